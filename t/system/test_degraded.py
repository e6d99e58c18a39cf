"""Degraded writes, flushes and eviction, where they meet other features."""
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

from harness import storage_command, wait_healed, wait_until

KEYS = [f"key{number}" for number in range(200)]


def store_all(node, keys):
    with node.connect() as client:
        client.send(b"".join(storage_command(key, "new") for key in keys))
        return {client.line() for _ in keys}


def kill_two_of(nodes):
    for node in nodes[3:]:
        node.kill()
    for node in nodes[:3]:
        node.wait_stats(members_up=3)


def test_a_router_started_during_an_outage_degrades_too(cluster):
    nodes = cluster.ring(5, "--partitions", "64")
    kill_two_of(nodes)
    router = cluster.new_node("--router", "--secret-file", cluster.secret_file,
                              "--join", nodes[0].peer_address).start()
    router.wait_stats(members_up=3)
    assert store_all(router, KEYS) == {b"STORED"}
    assert int(router.stats("ring")["degraded_writes"]) > 0


def test_a_delayed_flush_spares_degraded_writes_made_after_its_time(cluster):
    nodes = cluster.ring(5, "--partitions", "64")
    with nodes[0].connect() as client:
        assert client.ask("flush_all 3") == b"OK"
    due = time.time() + 3
    kill_two_of(nodes)
    wait_until(lambda: time.time() > due, "the time of the flush")
    assert store_all(nodes[1], KEYS) == {b"STORED"}
    assert int(nodes[1].stats("ring")["degraded_writes"]) > 0
    for node in nodes[3:]:
        node.start()
    wait_healed(nodes)
    with nodes[0].connect() as client:
        assert len(client.get_many(KEYS)) == len(KEYS)


def test_a_restore_goes_on_after_the_first_eviction(cluster):
    source = cluster.lone("--partitions", "16", "--durability", "buffered")
    with source.connect() as client:
        client.set_many({f"key{number}": os.urandom(10000) for number in range(4000)})
    assert source.ringctl("backup", cluster.directory / "backup").returncode == 0
    target = cluster.ring(2, "--partitions", "16", "--memory-only", "-m", "16")[0]
    done = target.ringctl("restore", cluster.directory / "backup")
    assert done.returncode == 0
    assert "Skipped" not in done.stdout
    assert int(target.stats("ring")["evicted_items"]) > 0


def test_eviction_does_not_wait_for_the_writes_that_wait_for_it(cluster):
    node = cluster.ring(2, "--partitions", "4", "--memory-only", "-m", "16")[0]
    filler = os.urandom(20000)

    def churn(name):
        hot = [f"hot{name}.{number}" for number in range(40)]
        replies = set()
        with node.connect() as client:
            for burst in range(8):
                commands = [storage_command(f"{name}.{burst}.{number}", filler)
                            for number in range(150)] + [storage_command(key, "x") for key in hot]
                client.send(b"".join(commands))
                replies.update(client.line() for _ in commands)
                client.get_many(hot)
        return replies

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(churn, range(4))) == {b"STORED"}
    assert int(node.stats("ring")["evicted_items"]) > 0


def test_many_flushes_at_once_all_succeed(cluster):
    node = cluster.ring(3, "--partitions", "1024")[0]
    assert store_all(node, KEYS) == {b"STORED"}
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(node.connect()) for _ in range(500)]
        for client in clients:
            client.send("flush_all\r\n")
        assert {client.line() for client in clients} == {b"OK"}
        assert not clients[0].get_many(KEYS)
