"""Figures by prefix: memcached's `stats detail`."""
import pytest

import binary
from binary import Op
from harness import Client, storage_command
from memcached_server import memcached


def detail(client):
    client.send("stats detail dump\r\n")
    return sorted(client.lines_until())


def use_and_dump(address):
    with Client(address) as client, Client(address) as other:
        seen = [detail(client), client.set("early:1", 1), client.ask("stats detail on"),
                client.ask("stats detail"), client.ask("stats detail sideways")]
        client.set_many({"fruit:1": 1, "fruit:2:x": 2, "nut:1": 3, "bare": 4})
        client.get_many(["fruit:1", "fruit:9", "nut:1", "bare", "fruit:2:x", "seed:1"])
        for command in ("delete nut:1", "delete nut:2", "incr fruit:1 1", "touch fruit:1 0",
                        "gat 0 fruit:9", "add fruit:1 0 0 1\r\n1", "append nut:7 0 0 1\r\n1"):
            client.ask(command)
        binary.pipeline(other, binary.request(Op.GETQ, b"seed:2"),
                        binary.request(Op.SET, b"seed:2", b"1", binary.item()),
                        binary.request(Op.DELETE, b"seed:2"))
        seen += [detail(client), client.ask("stats detail off"), client.get("fruit:1"),
                 detail(client), client.ask("stats reset"), detail(client)]
        for action in (b"on", b"sideways", b"dump"):
            client.get("fruit:1")
            replies = binary.pipeline(other, binary.request(Op.STAT, b"detail " + action))
            seen.append([(reply.status, reply.key, reply.value) for reply in replies])
        return seen


def test_stats_detail_answers_as_memcached_does(cluster):
    with memcached(cluster) as address:
        expected = use_and_dump(address)
    assert b"PREFIX fruit get 4 hit 2 set 3 del 0" in expected[5]
    assert use_and_dump(cluster.lone("--memory-only").address) == expected


@pytest.mark.threaded
def test_stats_detail_is_bounded_and_keeps_its_lines_whole(cluster):
    with cluster.lone("--memory-only", "-D", "/").connect() as client:
        settings = client.stats("settings")
        assert (settings["stat_key_prefix"], settings["detail_enabled"]) == ("/", "yes")
        assert client.ask("mg DQpFTkQNCi8x b") == b"EN"  # \r\nEND\r\n/1
        assert detail(client) == [b"PREFIX ??END?? get 1 hit 0 set 0 del 0"]
        client.get_many(f"{i}/k" for i in range(5000))
        client.send(storage_command("0/k", 1))
        assert client.line() == b"STORED"
        lines = detail(client)
        assert len(lines) == 4096 and b"PREFIX 0 get 1 hit 0 set 1 del 0" in lines
        assert client.stats()["detail_left_out"] == 5001 - 4096


def test_stats_detail_is_refused_where_dumps_are(cluster):
    with cluster.lone("--memory-only", "-X").connect() as client:
        assert client.ask("stats detail dump") == b"CLIENT_ERROR stats detail not allowed"
