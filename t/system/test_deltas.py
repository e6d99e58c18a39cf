"""Commands that keep or extend a large value cost what they carry, between nodes and on disk."""
import pytest

from harness import storage_command, wait_healed
from storing import drained, keys_of, present, put, value_of

SIZE = 800_000


def written(nodes):
    """Bytes sent to peers and bytes journaled, by all nodes."""
    stats = [node.stats("ring") for node in nodes]
    return [sum(each[name] for each in stats) for name in ("peer_bytes_sent", "journal_bytes")]


def assert_cheap(nodes, commands, replies):
    """All the commands, on all nodes, cost less than their value would once."""
    before = written(nodes)
    elections = [node.stats("ring")["elections_won"] for node in nodes]
    with nodes[0].connect() as client:
        client.send(b"".join(commands))
        assert [client.line() for _ in commands] == replies
    sent, journaled = (after - earlier for after, earlier in zip(written(nodes), before))
    print(f"{len(commands)} commands: {sent} bytes sent, {journaled} journaled")
    assert sent < SIZE and journaled < SIZE
    assert [node.stats("ring")["elections_won"] for node in nodes] == elections
    assert not any(node.stats("ring")["missing_bases"] for node in nodes)


def extend(nodes, count):
    """Returns the value that "long" is left with."""
    value = value_of("long", SIZE)
    put(nodes[0], ["long"], SIZE)
    commands = []
    for number in range(count):
        piece = b"%10d" % number
        verb = "prepend" if number % 5 == 0 else "append"
        commands.append(storage_command("long", piece, verb=verb))
        value = piece + value if verb == "prepend" else value + piece
    assert_cheap(nodes, commands, [b"STORED"] * count)
    return value


def test_appends_on_a_lone_node_outlast_a_kill(node):
    value = extend([node], 1000)
    node.kill()
    with node.start().connect() as client:
        assert client.get("long") == value


def test_every_replica_makes_the_same_value(cluster):
    nodes = cluster.ring(3, "--read-quorum", 1, "--write-quorum", "all")
    value = b"<" + extend(nodes, 300) + b">"
    meta = [b"ms long 1 MA\r\n>\r\n", b"ms long 1 MP\r\n<\r\n", b"mg long T500\r\n",
            b"md long I T600\r\n", b"mg long\r\n", b"touch long 700\r\n"]
    assert_cheap(nodes, meta, [b"HD", b"HD", b"HD", b"HD", b"HD X W", b"TOUCHED"])
    for node in nodes:
        with node.connect() as client:
            journaled = written(nodes)[1]
            client.send(f"gat {1000 + node.port} long\r\n")
            assert client.values() == [(b"long", value)]
            assert written(nodes)[1] - journaled < SIZE
    for node in nodes:  # each reads its own copy
        node.wait_stats(partitions_leased=64)
        with node.connect() as client:
            assert client.get("long") == value


@pytest.mark.parametrize("memory_mb, count",
                         [(16, 30), pytest.param(64, 250, marks=pytest.mark.overload)])
def test_touches_of_values_that_are_on_disk(cluster, memory_mb, count):
    nodes = cluster.ring(3, "-m", memory_mb)
    keys = keys_of("large", count)
    with nodes[0].connect() as client:
        for key in keys:
            assert client.set(key, value_of(key, SIZE)) == b"STORED"
    wait_healed(nodes)
    reads = [drained(node)["disk_reads"] for node in nodes]
    assert_cheap(nodes, [b"touch %s 1000\r\n" % key.encode() for key in keys], [b"TOUCHED"] * count)
    assert all(node.stats("ring")["disk_reads"] > before for node, before in zip(nodes, reads))

    nodes[0].kill()
    assert present(nodes[1], keys, SIZE) == keys
    with nodes[2].connect() as client:
        assert all(0 < int(client.ask(f"mg {key} t")[4:]) <= 1000 for key in keys)
