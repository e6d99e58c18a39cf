"""What monitoring and administration tools ask of a node."""
import re

import pytest

from harness import wait_until


def test_counters_tell_what_happened_until_they_are_reset(node):
    with node.connect() as client:
        client.set_many({"a": "12345", "bb": "1"})
        assert client.get_many(["a", "absent"]) == {b"a": b"12345"}
        stats = client.stats()
        assert {"pid": node.process.pid, "cmd_set": 2, "cmd_get": 2, "get_hits": 1, "get_misses": 1,
                "total_items": 2, "curr_items": 2, "curr_connections": 1, "threads": 2,
                "bytes_read": 59, "bytes_written": 41, "limit_maxbytes": 64 << 20,
                "version": "1.6.45"}.items() <= stats.items()
        assert client.stats("items")["items:1:number"] == 2
        assert client.stats("slabs")["1:used_chunks"] == 2
        assert client.ask("stats reset") == b"RESET"
        stats = client.stats()
        assert (stats["cmd_get"], stats["curr_items"], stats["curr_connections"]) == (0, 2, 1)


@pytest.mark.parametrize(
    "group", ["", "settings", "slabs", "sizes", "conns", "ring", "admission"])
def test_each_stat_has_one_value(shared_ring, group):
    with shared_ring[0].connect() as client:
        client.send(f"stats {group}\r\n")
        lines = client.lines_until()
    assert lines and all(re.fullmatch(rb"STAT \S+ \S+", line) for line in lines)
    assert len({line.split()[1] for line in lines}) == len(lines)


@pytest.mark.threaded
def test_stats_conns_shows_every_workers_connections(shared_node):
    with shared_node.connect() as first, shared_node.connect() as second:
        assert first.ask("version") == b"VERSION 1.6.45"
        shown = second.stats("conns").values()
        for client in (first, second):
            assert "tcp:%s:%d" % client.socket.getsockname() in shown


def test_settings_follow_the_commands_that_change_them(cluster):
    node = cluster.lone("--memory-only")
    with node.connect() as client:
        client.set_many({i: "v" * 10000 for i in range(2000)})
        assert client.stats()["evictions"] == 0
        assert client.ask("cache_memlimit 8") == client.ask("verbosity 1") == b"OK"
        settings = client.stats("settings")
        assert (settings["maxbytes"], settings["verbosity"]) == (8 << 20, 1)
        assert client.set("one", "more") == b"STORED"
        wait_until(lambda: client.stats()["bytes"] < 8 << 20, "eviction")


@pytest.mark.threaded
def test_dumps_list_each_key_of_the_ring_once(cluster):
    nodes = cluster.ring(2, "--replicas", 1, "--durability", "buffered")
    keys = [b"key%04d" % i for i in range(5000)]
    with nodes[0].connect() as client:
        client.set_many(dict.fromkeys(keys, "v"))
        assert client.stats()["curr_items"] < len(keys)
        client.send("lru_crawler metadump all\r\nlru_crawler mgdump all\r\n"
                    "stats cachedump 1 7\r\nget key0001\r\n")
        assert sorted(re.findall(rb"key=(\S+) exp=-1", b"\n".join(client.lines_until()))) == keys
        assert sorted(re.findall(rb"mg (\S+)", b"\n".join(client.lines_until(b"EN")))) == keys
        assert len(client.lines_until()) == 7
        assert client.values() == [(b"key0001", b"v")]
