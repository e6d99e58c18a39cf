"""What was acknowledged is there after a stop or a kill that came in the middle of the load."""
import itertools
import threading

import pytest

from harness import storage_command, wait_settled, wait_until


class Writer(threading.Thread):
    """Pipelines sets of new keys until its connection ends."""

    def __init__(self, node, name):
        super().__init__(name=name)
        self.client = node.connect()
        self.acknowledged, self.unanswered, self.errors = [], [], []
        self.start()

    def run(self):
        keys = (f"{self.name}:{i}" for i in itertools.count())
        with self.client:
            try:
                while True:
                    self.unanswered = list(itertools.islice(keys, 20))
                    self.client.send(b"".join(storage_command(key, key) for key in self.unanswered))
                    while self.unanswered:
                        stored = self.client.line() == b"STORED"
                        key = self.unanswered.pop(0)
                        (self.acknowledged if stored else self.errors).append(key)
            except ConnectionError:
                pass


def interrupted_load(nodes, interrupt):
    writers = [Writer(node, f"{node.name}.{i}") for node in nodes for i in range(2)]
    wait_until(lambda: all(len(writer.acknowledged) > 300 for writer in writers), "some load")
    interrupt()
    for writer in writers:
        writer.join()
    for node in nodes:
        node.start(wait=False)
    wait_settled(nodes)
    return writers


def assert_kept(node, writers):
    with node.connect() as client:
        for writer in writers:
            keys = [key.encode() for key in writer.acknowledged]
            assert client.get_many(keys) == dict(zip(keys, keys))


@pytest.mark.parametrize("count", [1, 3])
def test_killing_every_node_under_load_loses_no_acknowledged_write(cluster, count):
    nodes = cluster.ring(count)

    def kill_all():
        for node in nodes:
            node.freeze()
        for node in nodes:
            node.kill()
    assert_kept(nodes[-1], interrupted_load(nodes, kill_all))


@pytest.mark.threaded
@pytest.mark.parametrize("durability", ["buffered", "one"])
def test_a_stop_answers_every_write_that_it_took(cluster, durability):
    node = cluster.lone("--durability", durability, "--flush-interval", 600000)
    writers = interrupted_load([node], node.stop)
    assert "gave up" not in node.log()
    assert_kept(node, writers)
    with node.connect() as client:
        for writer in writers:
            assert not writer.errors
            assert not client.get_many(writer.unanswered)


def test_a_restarted_node_holds_requests_until_it_is_linked(ring):
    node, *peers = ring
    with node.connect() as client:
        assert client.set("counter", 1) == b"STORED"
    node.stop()
    for peer in peers:
        peer.freeze()
    with node.start().connect() as client:
        client.send("incr counter 1\r\nget counter\r\n")
        node.wait_stats(requests_in_flight=2)
        wait_until(lambda: node.stats()["uptime"] >= 4, "longer than links usually take")
        for peer in peers:
            peer.thaw()
        assert client.line() == b"2"
        assert client.values() == [(b"counter", b"2")]


def test_a_joining_node_holds_requests_until_it_has_joined(cluster):
    seed = cluster.ring(1)[0]
    seed.freeze()
    joiner = cluster.join([seed])
    with joiner.connect() as client:
        client.send(storage_command("a", "1") + storage_command("b", "2") + b"get a b\r\n")
        joiner.wait_log("not in a ring yet")
        seed.thaw()
        assert [client.line(), client.line()] == [b"STORED"] * 2
        assert client.values() == [(b"a", b"1"), (b"b", b"2")]


def test_a_client_that_never_reads_does_not_hold_up_a_stop(cluster):
    node = cluster.lone("--memory-only")
    with node.connect() as client:
        assert client.set("k", "v" * 500000) == b"STORED"
        client.send("get k\r\n" * 1000)
        client.line()
        node.stop()
