"""memcached's `watch`, and the counters in `stats conns`. test_grants.py has confined watchers."""
import re
import socket
import time
from contextlib import ExitStack

import pytest

import binary
from binary import Op
from harness import Client, storage_command, wait_until

LINE = re.compile(r"ts=(\d+\.\d{6}) gid=(\d+) (.*)\n")


def watch(node, kinds="", **options):
    watcher = Client(node.address, **options)
    assert watcher.ask(f"watch {kinds}") == b"OK"
    return watcher


def event(watcher):
    """The next line, from its type on."""
    moment, _, rest = LINE.fullmatch(watcher.input.readline().decode()).groups()
    assert abs(float(moment) - time.time()) < 600
    return rest


def own_stats(client):
    """Its descriptor on the node, and its figures."""
    shown = client.stats("conns")
    [name] = [name for name, value in shown.items()
              if value == "tcp:%s:%d" % client.socket.getsockname()]
    descriptor = name.split(":")[0]
    return descriptor, {name.split(":")[1]: value for name, value in shown.items()
                        if name.startswith(descriptor + ":")}


# memcached 1.6.45 gives these lines, and one for each lookup of its own.
COMMANDS = [
    ("set a,b 0 0 3\r\nabc", "store key=a%2Cb status=stored cmd=set ttl=0 clsid=1 cfd=@ size=3"),
    ("add a,b 0 9 1\r\nx", "store key=a%2Cb status=not_stored cmd=add ttl=9 clsid=1 cfd=@ size=1"),
    ("cas a,b 0 0 1 1\r\nx", "store key=a%2Cb status=exists cmd=cas ttl=0 clsid=1 cfd=@ size=1"),
    ("cas no 0 0 1 1\r\nx", "store key=no status=not_found cmd=cas ttl=0 clsid=1 cfd=@ size=1"),
    ("ms a,b 2 MA\r\nde", "store key=a%2Cb status=stored cmd=append ttl=0 clsid=1 cfd=@ size=5"),
    ("mg a,b", "get key=a%2Cb status=found clsid=1 cfd=@ size=5"),
    ("touch a,b 900", "get key=a%2Cb status=found clsid=1 cfd=@ size=5"),
    ("get no", "get key=no status=not_found clsid=0 cfd=@ size=0"),
    ("mg DQobIP8= b", "get key=%0D%0A%1B%20%FF status=not_found clsid=0 cfd=@ size=0"),
    ("delete no", None),
    ("md a,b", "deleted key=a%2Cb cmd=md clsid=1 size=5"),
    ("set k 0 0 0\r\n", "store key=k status=stored cmd=set ttl=0 clsid=1 cfd=@ size=0"),
    ("delete k", "deleted key=k cmd=delete clsid=1 size=0"),
]


@pytest.mark.threaded
@pytest.mark.parametrize("where", ["lone", "ring"])
def test_each_watcher_gets_its_kinds_in_memcacheds_words(shared_node, shared_ring, where):
    node = shared_node if where == "lone" else shared_ring[1]
    with (watch(node, "fetchers mutations deletions") as everything, watch(node) as fetchers,
          watch(node, "del proxyreqs") as deletions, node.connect() as client):
        descriptor, _ = own_stats(client)
        for command, line in COMMANDS:
            assert b"ERROR" not in client.ask(command)
            if line:
                kind = line.split()[0]
                line = ("type=" if kind == "deleted" else "type=item_") + line
                for watcher in (everything, {"get": fetchers, "deleted": deletions}.get(kind)):
                    assert not watcher or event(watcher) == line.replace("@", descriptor)
        keys = [f"k{i}" for i in range(300)]
        client.get_many(keys)
        assert [event(fetchers).split()[1] for _ in keys] == [f"key={key}" for key in keys]


def test_binary_and_refused_stores_are_shown(shared_node):
    with watch(shared_node, "mutations") as watcher:
        with shared_node.connect() as client:
            binary.pipeline(client, binary.request(Op.ADD, b"b", b"12", binary.item()))
        assert "key=b status=stored cmd=add" in event(watcher)
        with shared_node.connect() as client:
            assert b"too large" in client.set("huge", bytes(1 << 20))
            assert "key=huge status=too_large cmd=set" in event(watcher)
            client.set("dated", 1, exptime=int(time.time()) + 10_000_000)
            assert re.search(r" ttl=(99\d{5}|10000000) ", event(watcher))


@pytest.mark.threaded
def test_connections_are_shown_with_the_reason_for_their_end(cluster):
    node = cluster.lone("--memory-only", "-o", "idle_timeout=1")
    with watch(node, "connevents") as watcher:
        for reason in ("normal", "error", "idle_timeout"):
            with node.connect() as client:
                where = "rip=127.0.0.1 rport=%d transport=tcp" % client.socket.getsockname()[1]
                opened = re.fullmatch(rf"type=conn_new {where} (cfd=\d+)", event(watcher))
                if reason == "error":
                    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))
                elif reason == "idle_timeout":
                    client.read_to_end()
            assert event(watcher) == f"type=conn_close {where} reason={reason} {opened[1]}"
        node.stop()
        assert watcher.read_to_end() == b""


@pytest.mark.parametrize("options", [("--memory-only", "-m", 8), ("--disk-limit", 16),
                                     ("--policy", "page:,quota=1")], ids=["ram", "disk", "quota"])
def test_evictions_are_shown_however_they_come_about(cluster, options):
    node = cluster.lone("--durability", "buffered", *options)
    with watch(node, "evictions") as watcher, node.connect() as client:
        count = 0
        while not client.stats()["evictions"]:
            client.send(b"".join(storage_command(f"page:{count + i}", bytes(30000), exptime=5000)
                                 for i in range(50)))
            assert [client.line() for _ in range(50)] == [b"STORED"] * 50
            count += 50
        number = re.fullmatch(r"type=eviction key=page%3A(\d+) fetch=no ttl=(?:4\d\d\d|500[01]) "
                              r"la=\d{1,3} clsid=1 size=30000", event(watcher))[1]
        wait_until(lambda: client.ask(f"mg page:{number}") == b"EN", "the item to go")


@pytest.mark.threaded
def test_a_slow_watcher_is_told_how_many_lines_it_lost(cluster):
    node = cluster.lone("--memory-only")
    keys = [f"{i}".ljust(250, "%") for i in range(100)]
    with watch(node, segment_bytes=1000) as slow, node.connect() as client:
        asked = 0
        while not client.stats()["log_watcher_skipped"]:
            client.get_many(keys)
            asked += len(keys)
        client.get_many(keys)
        asked += len(keys)
        serial = skipped = 0
        while serial < asked:
            line = slow.input.readline().decode()
            if lost := re.fullmatch(r"skipped=(\d+)\n", line):
                serial += int(lost[1])
                skipped += int(lost[1])
            else:
                serial += 1
                assert int(LINE.fullmatch(line)[2]) == serial
        client.get("again")
        assert "key=again" in event(slow)
        stats = client.stats()
        assert (stats["log_watcher_skipped"], stats["log_watcher_sent"]) == (
            skipped, asked + 1 - skipped)


def test_refusals_and_what_a_watcher_may_still_send(cluster):
    with cluster.lone("--memory-only", "-W").connect() as client:
        assert client.ask("watch") == b"CLIENT_ERROR watch commands not allowed"
    node = cluster.lone("--memory-only")
    with node.connect() as client, ExitStack() as watchers:
        for command in ("watch fetchersx", "watch fetchers nothing", "watch noreply"):
            assert client.ask(command) == b"ERROR"
        first, *_ = [watchers.enter_context(watch(node, "deletions")) for _ in range(20)]
        assert client.ask("watch") == b"WATCHER_TOO_MANY log watcher limit reached"
        wait_until(lambda: list(client.stats("conns").values()).count("conn_watch") == 20)
        first.close()
        node.wait_stats("", log_watchers=19)

        client.send("set k 0 0 1\r\n1\r\nwatch deletions\r\ndelete k\r\nversion\r\n")
        assert [client.line(), client.line()] == [b"STORED", b"OK"]
        with node.connect() as other:
            assert other.ask("md k") == b"HD"
        assert event(client) == "type=deleted key=k cmd=md clsid=1 size=1"


def test_each_connection_has_its_own_counters(cluster):
    node = cluster.lone("--memory-only", "-Y", cluster.write("users", "ann:pw\nbob:pw"))
    with node.connect() as ann, node.connect() as bob:
        assert ann.set("login", "ann pw") == bob.set("login", "bob pw") == b"STORED"
        ann.set("k", "x" * 5000)
        ann.get_many(["k"] * 10)
        assert all(b"ERROR" in ann.ask(command) for command in ("incr k 1", "nonsense"))
        figures = own_stats(ann)[1]
        assert (figures["user"], figures["requests"], figures["errors"]) == ("ann", 15, 2)
        assert 5000 < figures["bytes_read"] < 5200 and 50000 < figures["bytes_written"] < 50400
        figures = own_stats(bob)[1]
        assert (figures["user"], figures["requests"], figures["errors"]) == ("bob", 2, 0)
