"""Debian's memcached clients and tools, which write through one node and read through another."""
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bmemcached
import memcache
import pylibmc
import pymemcache
import pytest
from django.core.cache.backends.memcached import PyLibMCCache, PyMemcacheCache

import binary
from binary import Op
from harness import PATIENCE_S, run, wait_until

PROGRAMS = Path(__file__).with_name("clients")
LARGE = bytes(range(256)) * 2000


def address(node):
    return f"{node.host}:{node.port}"


def pylibmc_client(node, is_binary):
    patience_ms = PATIENCE_S * 1000
    return pylibmc.Client([address(node)], binary=is_binary, behaviors={
        "cas": True, "tcp_nodelay": True, "_poll_timeout": patience_ms})


@pytest.fixture
def nodes(shared_ring):
    with shared_ring[0].connect() as client:
        assert client.ask("flush_all") == b"OK"
    return shared_ring


def exercise(writer, reader):
    """The calls that the Python clients spell alike."""
    items = {f"key{number}": b"%d" % number for number in range(50)} | {"large": LARGE}
    writer.set_multi(items)
    assert reader.get_multi([*items, "absent"]) == items
    assert not reader.add("key1", b"late")
    assert reader.replace("key1", b"40")
    assert writer.incr("key1", 3) == 43
    assert reader.decr("key1", 1) == 42
    assert writer.delete("key2")
    assert reader.get("key2") is None


def test_pymemcache(nodes):
    writer, reader = (pymemcache.Client(node.address, default_noreply=False) for node in nodes[:2])
    exercise(writer, reader)
    _, token = reader.gets("key3")
    assert writer.cas("key3", b"new", token) is True
    assert reader.cas("key3", b"stale", token) is False
    writer.set("quiet", b"v", noreply=True)
    assert writer.get("quiet") == b"v"
    assert reader.stats()[b"version"] == b"1.6.45"


def test_python_memcached(nodes):
    writer, reader = (memcache.Client([address(node)], cache_cas=True, socket_timeout=PATIENCE_S)
                      for node in nodes[1:])
    exercise(writer, reader)
    assert writer.gets("key3") == reader.gets("key3")
    assert writer.cas("key3", {"pickled": True})
    assert not reader.cas("key3", "stale")
    assert reader.get("key3") == {"pickled": True}


@pytest.mark.parametrize("is_binary", [False, True])
def test_pylibmc(nodes, is_binary):
    writer, reader = (pylibmc_client(node, is_binary) for node in nodes[::2])
    exercise(writer, reader)
    _, token = reader.gets("key3")
    assert writer.cas("key3", b"new", token)
    assert not reader.cas("key3", b"stale", token)


def test_bmemcached_with_sasl(cluster):
    founder = cluster.new_member().start()  # without a login, so that it can show the ring settle
    login = ("-S", "-Y", cluster.write("logins", "app:secret\n"))
    ring = [cluster.join([founder], *login) for _ in range(2)]
    founder.wait_stats(members_up=3, ready=1, settled=1)
    writer, reader = (bmemcached.Client([address(node)], "app", "secret",
                                        socket_timeout=PATIENCE_S) for node in ring)
    exercise(writer, reader)
    with pytest.raises(bmemcached.exceptions.MemcachedException):
        bmemcached.Client([address(ring[0])], "app", "wrong").get("key1")


@pytest.mark.parametrize("backend", [PyMemcacheCache, PyLibMCCache])
def test_django(nodes, backend):
    writer, reader = (backend(address(node), {}) for node in nodes[:2])
    assert writer.set_many({"a": {"x": 1}, "n": 41}) == []
    assert reader.get_many(["a", "n", "absent"]) == {"a": {"x": 1}, "n": 41}
    assert reader.incr("n") == 42
    assert reader.get_or_set("a", "late") == {"x": 1}
    assert writer.touch("n", timeout=90 * 86400) and reader.get("n") == 42
    writer.set("a", "gone", timeout=0)
    assert reader.get("a") is None
    writer.clear()
    assert reader.get("n") is None


@pytest.mark.parametrize("command", [
    ("php", "memcached.php"), ("ruby", "dalli.rb"), ("perl", "fast.pl"),
    ("java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/spymemcached.jar", "Spy.java"),
], ids=lambda command: command[-1])
def test_other_languages(nodes, command):
    done = run(*command, address(nodes[0]), address(nodes[2]), cwd=PROGRAMS)
    assert done.returncode == 0 and done.stdout.endswith("done\n"), done.stdout + done.stderr


def test_a_locked_php_session_loses_no_update(nodes):
    def visit(node):
        done = run("php", PROGRAMS / "session.php", address(node), 20)
        assert done.returncode == 0, done.stdout + done.stderr
        return int(done.stdout)
    with ThreadPoolExecutor(len(nodes)) as pool:
        assert max(pool.map(visit, nodes)) == 20 * len(nodes)


def test_memcached_tools(nodes):
    keys = [f"tool{number}" for number in range(100)]
    with nodes[0].connect() as client:
        client.set_many(dict.fromkeys(keys, "value"))

    def output(*command):
        done = run(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout
    server = address(nodes[1])
    tool = ("/usr/share/memcached/scripts/memcached-tool", server)
    assert sorted(output("memcdump", "--servers", server).split()) == sorted(keys)
    assert "curr_items" in output("memcstat", "--servers", server)
    assert "curr_items" in output("memcstat", "--servers", server, "--binary")
    assert "get_hits" in output(*tool, "stats")
    assert "item_size_max" in output(*tool, "settings")
    assert output(*tool, "display").splitlines()[1].split()[0] == "1"
    dumped = [line.split()[1] for line in output(*tool, "dump").splitlines() if line != "value"]
    assert sorted(dumped) == sorted(keys)


def test_clients_see_a_missed_quorum_as_an_error(ring):
    survivor = ring[0]
    with survivor.connect() as client:
        client.set_many({"a": "1", "b": "2"})
        for node in ring[1:]:
            node.kill()
        wait_until(lambda: survivor.stats("ring")["members_up"] == 1, "the loss to be noticed")
        assert client.ask("get a b").startswith(b"SERVER_ERROR ")
        assert client.ask("mn") == b"MN"
    with survivor.connect() as client:
        [reply] = binary.pipeline(client, binary.request(Op.GETKQ, b"a"))
        assert reply.status == binary.TEMPORARY_FAILURE

    with pytest.raises(pymemcache.MemcacheServerError):
        pymemcache.Client(survivor.address).get_many(["a", "b"])
    # libmemcached hides the error of a read, but must not lose its place in the stream.
    clients = [pylibmc_client(survivor, is_binary) for is_binary in (False, True)]
    for client in clients:
        assert client.get_multi(["a", "b"]) == {}
    ring[1].start()
    survivor.wait_stats(members_up=2, ready=1)
    for client in clients:
        assert (client.get("b"), client.get("a")) == (b"2", b"1")
