"""SIGHUP applies --config again."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from operating import fill, holds, reload, status, wait_problem
from origin_server import Origin

FEW_PARTITIONS = ("--partitions", 8)


def configured(cluster, text, *args):
    """A lone node that takes its -m from the file, and that file."""
    config = cluster.write("config", text)
    node = cluster.new_node("--config", config, *FEW_PARTITIONS, *args)
    del node.args[node.args.index("-m"):node.args.index("-m") + 2]
    return node.start(), config


def test_options_reload_and_the_others_are_named(cluster):
    node, config = configured(cluster, "-m 64\n--hint-limit 5\n-F\n", "--degrade", "none")
    with node.connect() as client:
        assert b"not allowed" in client.ask("flush_all")
        config.write_text("-m 32\n-c 2\n--durability quorum\n--read-quorum 1\n--degrade all\n"
                          "--admission-p99 7\n-I 2m\n--zone east\n-t 3\n")
        reload(node)
        settings = client.stats("settings")
        assert {"maxbytes": 32 << 20, "maxconns": 2, "durability": "quorum", "read_quorum": 1,
                "hint_limit": 1024, "degrade": "none", "item_size_max": 1 << 20, "zone": "NULL",
                "num_threads": 2}.items() <= settings.items()
        assert client.stats("admission")["threshold_us"] == 7000
        assert client.stats("ring")["ram_limit_bytes"] <= 32 << 20
        assert client.ask("flush_all") == b"OK"
        node.wait_log("need a restart: --max-item-size, --zone\n")
        wait_until(lambda: client.stats()["curr_connections"] == 1)
        with node.connect() as second, node.connect() as third:
            assert second.ask("mn") == b"MN" and b"Too many open" in third.line()

        # What was not applied is named again; what a client has set stays.
        assert client.ask("cache_memlimit 48") == b"OK"
        reload(node)
        node.wait_log("need a restart: --max-item-size, --zone\n", 2)
        assert client.stats("settings")["maxbytes"] == 48 << 20


def test_a_bad_file_changes_nothing_and_gets_one_line(cluster):
    node, config = configured(cluster, "-m 64\n--policy a:,max-ttl=100\n")
    before = node.stats("settings")
    for bad, named in (("--durability always", f"{config}:2: --durability takes"),
                       ("--policy b:,quota=none", "--policy b:,quota=none"),
                       ("--grant ann,prefix=a:", "--grant ann,prefix=a:"),
                       ("'", "a quote is not closed"), (None, f"cannot read {config}")):
        config.write_text(f"-m 32\n{bad}\n") if bad else config.unlink()
        start = len(node.log())
        reload(node, "reloaded nothing")
        assert node.stats("settings") == before
        lines = [line for line in node.log()[start:].splitlines() if " info: " not in line]
        assert len(lines) == 1 and named in lines[0], lines


def test_policies_come_and_go(cluster):
    node, config = configured(cluster, "-m 64\n--policy old:,max-ttl=100\n")
    items = fill(node, 300)
    with node.connect() as client:
        config.write_text("-m 64\n--policy key:,max-ttl=50\n--policy big:,quota=1,evict=never\n")
        reload(node)
        assert client.set("old:k", 1) == client.set("key:new", 1) == b"STORED"
        assert client.ask("mg old:k t") == b"HD t-1"
        assert 0 < int(client.ask("mg key:new t")[4:]) <= 50
        wait_until(lambda: client.stats("prefixes")["key::items"] == 301, "the items' count")
        assert client.stats("prefixes")["key::writes"] == 1
        replies = {client.set(f"big:{i}", bytes(100000)) for i in range(12)}
        assert replies == {b"STORED", b"SERVER_ERROR out of memory storing object"}

        config.write_text(f"-m 64\n--policy web:,origin=http://127.0.0.1:{cluster.free_port()}/\n")
        reload(node)
        node.wait_log("need a restart: --policy (since its origins differ)")
        assert client.get("web:page") is None and "big::items" in client.stats("prefixes")

        config.write_text("-m 64\n")
        reload(node)
        assert client.set("big:11", bytes(100000)) == b"STORED" and not client.stats("prefixes")
    assert holds(node, items)


@pytest.mark.threaded
def test_a_fetch_outlasts_a_reload_of_other_policies(cluster):
    with Origin() as origin:
        fetched = f"-m 64\n--policy page:,origin={origin.url}"
        node, config = configured(cluster, fetched)
        release = origin.hold("/slow", b"body")
        with node.connect() as client:
            client.send("get page:/slow\r\n")
            origin.wait_requests("/slow")
            config.write_text(f"--policy a:,max-ttl=5\n{fetched},durability=quorum")
            reload(node)
            node.wait_log("and changed --policy")
            release.set()
            assert client.values() == [(b"page:/slow", b"body")]
            assert client.get("page:/absent") is None and origin.count("/absent") == 1

            # This prefix would hide the origin from some keys.
            config.write_text(f"{fetched}\n--policy page:/own,max-ttl=5")
            reload(node)
            node.wait_log("since its origins differ")


@pytest.mark.threaded
def test_reads_are_never_stale_while_leases_come_and_go(cluster):
    texts = ["", "--read-quorum 1\n--write-quorum all\n",
             "--policy a:,read-quorum=1,write-quorum=all\n--policy b:,durability=buffered\n",
             "--policy b:,read-quorum=1,write-quorum=all\n"]
    config = cluster.write("config", texts[0])
    ring = cluster.ring(3, "--config", config, *FEW_PARTITIONS)
    done, rounds = threading.Event(), {"a:k": 0, "b:k": 0}

    def write_and_read(key, nodes):
        with nodes[0].connect() as writer, nodes[1].connect() as reader:
            while not done.is_set():
                rounds[key] += 1
                assert writer.set(key, rounds[key]) == b"STORED"
                assert int(reader.get(key)) == rounds[key]

    with ThreadPoolExecutor() as threads:
        load = [threads.submit(write_and_read, "a:k", ring[:2]),
                threads.submit(write_and_read, "b:k", ring[1:])]
        try:
            for text in texts[1:] + texts[:1]:
                config.write_text(text)
                for node in ring:
                    reload(node)
                    if node is ring[0]:
                        wait_problem(ring[2], "settings-differ")
                    goal = min(rounds.values()) + 10
                    wait_until(lambda: min(rounds.values()) > goal or any(
                        each.done() for each in load))
                ring[1].wait_stats(partitions_leased=8 if text else 0)
                wait_until(lambda: "settings-differ" not in str(status(ring[0])["problems"]))
        finally:
            done.set()
        for each in load:
            each.result()
