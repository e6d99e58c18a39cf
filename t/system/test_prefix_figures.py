"""Figures by prefix: those of the policies, and memcached's `stats detail`."""
import re

import pytest

import binary
from binary import Op
from harness import Client, run, storage_command, wait_until
from memcached_server import memcached
from operating import fetch, serve_http, status, succeed


def figures(node, prefix):
    return {name[len(prefix) + 1:]: value for name, value in node.stats("prefixes").items()
            if name.rsplit(":", 1)[0] == prefix}


@pytest.mark.threaded
def test_each_key_counts_under_its_longest_prefix_everywhere(cluster):
    node = serve_http(cluster, cluster.new_node(
        "--memory-only", "-I", "1k", "--policy=a:,conflicts=ordered", "--policy=a:b:,degrade=all"))
    with node.start().connect() as client, node.connect() as other:
        client.set_many({"a:1": "x", "a:2": "10", "a:3": "gone", "a:b:1": "y", "a": "z", "b:1": 1})
        client.get_many(["a:1", "a:2", "a:9", "a:b:1", "a:b:9", "b:1"])
        for command in ("mg a:1", "mg YTo4 b", "delete a:3", "delete a:9", "incr a:2 1",
                        "touch a:1 0", "add a:1 0 0 1\r\n1", "incr a:1 1", "vget a:1"):
            client.ask(command)
        assert client.set("a:4", "x" * 2000).startswith(b"SERVER_ERROR")
        assert binary.ask(other, Op.GET, b"a:1").status == binary.OK
    expected = {"requests": 17, "hits": 4, "misses": 2, "writes": 6, "errors": 3,
                "items": 2, "bytes": len("a:1x" "a:211"), "evictions": 0}
    assert figures(node, "a:") == expected
    assert figures(node, "a:b:").items() >= {"hits": 1, "misses": 1, "writes": 1}.items()
    assert status(node)["prefixes"][0] == {"prefix": "a:", **expected}
    assert re.search(r"\n  a: +2 +9 \w+ +4 +2 +6 +0 +3\n", succeed(node, "status"))
    shown = re.findall(r'ringcached_prefix_(\w+?)(?:_total)?\{prefix="a:"\} (\d+)',
                       fetch(node, "/metrics")[1])
    assert {name: int(value) for name, value in shown} == expected


def test_evictions_count_under_the_prefix_that_lost_the_items(cluster):
    node = cluster.lone("--memory-only", "--policy=keep:,evict=never", "--policy=page:,quota=1")
    with node.connect() as client:
        client.set_many({f"keep:{i}": "v" for i in range(10)})
        client.set_many({f"page:{i}": "v" * 4000 for i in range(600)})

    def all_accounted_for():
        pages = figures(node, "page:")
        return pages["evictions"] and pages["items"] + pages["evictions"] == pages["writes"] == 600
    wait_until(all_accounted_for, "each page to be kept or evicted")
    assert figures(node, "keep:").items() >= {"items": 10, "bytes": 70, "evictions": 0}.items()


def test_a_prefix_stays_text(cluster):
    prefixes = ['a"} 1\\', "b c%\n\x1b[2J", "\udcff", "é" * 125]
    node = serve_http(cluster, cluster.new_node(
        "--memory-only", *(f"--policy={prefix},conflicts=ordered" for prefix in prefixes))).start()
    with node.connect() as client:
        client.send("stats prefixes\r\n")
        names = [line.split(b" ")[1] for line in client.lines_until() if b":hits 0" in line]
    assert names == [b'a"}%201\\:hits', b"b%20c%25%0A%1B[2J:hits", b"\xff:hits",
                     prefixes[3].encode() + b":hits"]
    page = fetch(node, "/metrics")[1]
    assert run("promtool", "check", "metrics", input=page).returncode == 0
    assert page.count("ringcached_prefix_hits_total{") == 4 and r'{prefix="a\"} 1\\"}' in page
    assert "\x1b" not in succeed(node, "status")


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
