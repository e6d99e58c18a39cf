"""One cut link, which the ring gets around through a third member."""
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from harness import storage_command, wait_settled, wait_until
from namespaces import needs_root

pytestmark = needs_root


@contextmanager
def sets_through(nodes):
    """No set may fail. Gives a function that waits until each node has done some more."""
    done = Event()
    rounds = dict.fromkeys(nodes, 0)

    def load(node):
        with node.connect() as client:
            while not done.is_set():
                keys = [f"{node.name}:{rounds[node] % 20}:{i}" for i in range(20)]
                client.send(b"".join(storage_command(key, "x") for key in keys))
                assert {client.line() for _ in keys} == {b"STORED"}
                rounds[node] += 1

    def go_on():
        before = dict(rounds)
        wait_until(lambda: any(each.done() for each in loads)
                   or all(rounds[node] > before[node] + 20 for node in nodes), "more sets")

    with ThreadPoolExecutor(len(nodes)) as pool:
        loads = [pool.submit(load, node) for node in nodes]
        try:
            yield go_on
        finally:
            done.set()
        for each in loads:
            each.result()


def test_a_cut_link_fails_no_set_in_a_ring_of_five(network):
    nodes = network.ring(5)
    first, second = nodes[:2]
    with sets_through(nodes[:3]) as go_on:
        go_on()
        network.deafen(first, [second])
        network.deafen(second, [first])
        for node in first, second:
            node.wait_stats(peer_links_relayed=1, members_up=5)
        go_on()
        network.heal()
        for node in first, second:
            node.wait_stats(peer_links_relayed=0, members_up=5)
        go_on()
    assert sum(node.stats("ring")["degraded_writes"] for node in nodes) == 0


def test_a_relayed_link_carries_large_values_and_conditional_commands(network):
    nodes = network.ring(3, "-I", "8m")
    network.deafen(nodes[0], [nodes[1]])
    for node in nodes[:2]:
        node.wait_stats(peer_links_relayed=1)
    wait_settled(nodes)
    items = {b"large:%d" % i: os.urandom(5 << 20) for i in range(4)}
    with nodes[0].connect() as client:
        assert {client.set(f"lock:{i}", "x", verb="add") for i in range(100)} == {b"STORED"}
        client.set_many(items)
    with nodes[1].connect() as client:
        assert client.get_many(items) == items
