"""ringctl import, from Debian's memcached or the one that $MEMCACHED names, and from scripts."""
import socket
import threading
from contextlib import contextmanager

import pytest

import binary
from harness import Client
from memcached_server import memcached
from operating import FAR_FUTURE, contents, put, refusal, succeed, varied_items


@contextmanager
def scripted(*steps):
    """A server that sends each step's bytes after one line; a step may be a function."""
    def serve():
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            for step in steps:
                lines.readline()
                connection.sendall(step() if callable(step) else step)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield "%s:%d" % listener.getsockname()
        thread.join()


def test_import_keeps_values_flags_and_expiry(module_cluster, shared_ring):
    items = varied_items(3000)
    with memcached(module_cluster) as source:
        put(source, items)
        with Client(source) as client:
            client.set("stale", "old")
            client.ask("md stale I")
        with Client(source) as client:
            binary.ask(client, binary.Op.SET, b" " * 250, b"odd", binary.item(5, FAR_FUTURE))
        total = len(items) + 2
        assert f"Imported {total} of {total}" in succeed(shared_ring[0], "import", "%s:%d" % source)
    assert contents(shared_ring[1].address, items) == items
    with shared_ring[2].connect() as client:
        assert {b"X", b"W"} <= set(client.ask("mg stale").split())
    with shared_ring[2].connect() as client:
        reply = binary.ask(client, binary.Op.GET, b" " * 250)
        assert (reply.value, reply.extras) == (b"odd", b"\0\0\0\5")


@pytest.mark.parametrize("size", ["node", "ring"])
def test_import_loses_to_writes_and_deletes(request, size):
    nodes = request.getfixturevalue(f"shared_{size}")
    first, last = (nodes[0], nodes[-1]) if size == "ring" else (nodes, nodes)
    keys = [b"before", b"written", b"deleted", b"vanished", b"untouched"]
    with last.connect() as client:
        def meanwhile():
            client.set("written", "new")
            client.ask("delete deleted")
            return b"".join(b"key=%s exp=-1 la=1\n" % key for key in keys) + b"END\r\n"
        client.set("before", "new")
        answers = [b"EN\r\n" if key == b"vanished" else b"VA 3 f0 t-1\r\nold\r\n" for key in keys]
        with scripted(b"BUSY currently processing\r\n", meanwhile, *answers) as source:
            printed = succeed(first, "import", source)
        assert client.get_many(keys) == {
            b"before": b"new", b"written": b"new", b"untouched": b"old"}
    assert "Imported 1 of 5" in printed and "key: 3" in printed and "listed: 1" in printed


def test_items_that_are_too_large_are_counted(module_cluster, shared_node):
    with memcached(module_cluster, "-I", "4m") as source:
        assert "Imported 0 of 0" in succeed(shared_node, "import", "%s:%d" % source)
        put(source, {b"huge": (bytes(1 << 20), 0, 0), b"fits": (bytes((1 << 20) - 1), 0, 0)})
        done = shared_node.ringctl("import", "%s:%d" % source)
    assert done.returncode == 1
    assert "Imported 1 of 2" in done.stdout and "--max-item-size: 1" in done.stdout


def test_import_from_another_ring(node, shared_node):
    items = {b"from a ring": (b"value", 3, FAR_FUTURE)}
    put(node.address, items)
    succeed(shared_node, "import", "%s:%d" % node.address)
    assert contents(shared_node.address, items) == items


def test_a_source_that_cannot_be_read(module_cluster, shared_node):
    closed = f"127.0.0.1:{module_cluster.free_port()}"
    assert "Connection refused" in refusal(shared_node.ringctl("import", closed))
    for address in ("127.0.0.1:70000", "127.0.0.1:", ":1", ""):
        assert "not HOST:PORT" in refusal(shared_node.ringctl("import", address))
    with memcached(module_cluster, "-X") as source:
        assert "not allowed" in refusal(shared_node.ringctl("import", "%s:%d" % source))


LISTING = b"key=k exp=-1\nEND\r\n"


@pytest.mark.parametrize("steps, cause", [
    ([b"key=k exp=-1\n"], "closed the connection"),
    ([b"\x1b[2Jhello\r\n"], "\\x1b[2Jhello"),
    ([b"key=%4 exp=-1\n"], "answered"),
    ([b"key=" + b"k" * 251 + b" exp=-1\n"], "answered"),
    ([b"x" * 5000], "a line of over"),
    ([LISTING, b"SERVER_ERROR out of memory\r\n"], "out of memory"),
    ([LISTING, b"VA 99999999999 f0 t-1\r\n"], "more than any ring"),
    ([LISTING, b"VA 1 f0 t-1\r\nlonger\r\n"], "another size"),
], ids=range(8))
def test_a_source_that_talks_nonsense(shared_node, steps, cause):
    with scripted(*steps) as source:
        assert cause in refusal(shared_node.ringctl("import", source))
    assert not contents(shared_node.address, [b"k"])
