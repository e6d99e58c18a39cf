"""A connection's writes take effect in the order sent, whatever their keys."""
import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from faulty_disk import Faults
from harness import storage_command, wait_settled

READ_ENGINE = ("--read-quorum", 1, "--write-quorum", "all")
KEYS = [f"step{number}" for number in range(12)]


def watch_order(writer, readers, rounds, disturb=lambda: None):
    """
    One client writes a rising number to all the keys, first to last, without waiting. The others
    read them last to first, and must never find a lower number than they have just seen.
    """
    done = threading.Event()

    def read(node):
        seen = set()
        with node.connect() as client:
            while not done.is_set():
                numbers = [int(client.get(key) or 0) for key in reversed(KEYS)]
                assert numbers == sorted(numbers)
                seen.update(numbers)
        return len(seen)

    with ThreadPoolExecutor(len(readers)) as pool, writer.connect() as client:
        watching = [pool.submit(read, node) for node in readers]
        try:
            for number in range(1, rounds + 1):
                client.send(b"".join(storage_command(key, number) for key in KEYS))
                disturb()
                assert [client.line() for _ in KEYS] == [b"STORED"] * len(KEYS)
        finally:
            done.set()
        assert all(reader.result() > 1 for reader in watching)


@pytest.mark.threaded
@pytest.mark.parametrize("count, quorums", [(5, ()), (3, READ_ENGINE)], ids=["five", "read_engine"])
def test_no_reader_sees_a_later_write_and_misses_an_earlier(cluster, count, quorums):
    nodes = cluster.ring(count, *quorums)
    watch_order(nodes[0], nodes[1:3], 400)


def test_order_holds_through_a_router_while_nodes_restart(cluster):
    nodes = cluster.ring(3)
    router = cluster.router(nodes)
    turns = itertools.count()

    def restart_one_now_and_then():
        if next(turns) % 100 == 50:
            nodes[2].restart()
            wait_settled(nodes)
    watch_order(router, nodes[:2], 300, restart_one_now_and_then)


def test_a_pipeline_that_writes_each_key_twice_shares_its_syncs(ring):
    patterns = [["delete {}\r\n", "set {} 0 0 1\r\n1\r\n"],
                ["add {} 0 0 1\r\n1\r\n", "incr {} 1\r\n"],
                ["set {} 0 0 1\r\n1\r\n", "mg {}\r\n", "touch {} 0\r\n"]]
    keys = range(300)
    with ring[0].connect() as client:
        for number, pattern in enumerate(patterns):
            before = sum(node.stats("ring")["journal_syncs"] for node in ring)
            commands = [each.format(f"{number}:{key}") for key in keys for each in pattern]
            client.send("".join(commands))
            assert not [line for line in (client.line() for _ in commands) if b"ERROR" in line]
            syncs = sum(node.stats("ring")["journal_syncs"] for node in ring) - before
            assert syncs < len(keys)


def key_led_by(node):
    for key in map("key{}".format, itertools.count()):
        replicas = json.loads(node.ringctl("locate", "--json", key).stdout)["replicas"]
        if any(each["primary"] and each["address"] == node.peer_address for each in replicas):
            return key


def test_an_unlock_waits_for_the_data_before_it(ring):
    entrance, other, slow = ring
    data, lock = key_led_by(slow), key_led_by(other)
    with entrance.connect() as holder, other.connect() as waiter:
        for number in range(5):
            wait_settled(ring)
            assert holder.set(lock, "held", verb="add") == b"STORED"
            slow.freeze()
            holder.send(f"set {data} 0 0 1 noreply\r\n{number}\r\ndelete {lock} noreply\r\n")
            tries = itertools.count()
            while waiter.set(lock, "next", verb="add") != b"STORED":
                if next(tries) == 20:
                    slow.thaw()
            assert waiter.get(data) == str(number).encode()
            slow.thaw()
            assert waiter.ask(f"delete {lock}") == b"DELETED"


def test_a_write_to_a_cold_key_is_not_passed_on_a_lone_node(cluster):
    node = cluster.new_node("-m", 8, "--partitions", 4)
    faults = Faults(node)
    cold = {b"cold%d" % number: os.urandom(4000) for number in range(8000)}
    with node.start().connect() as writer, node.connect() as reader:
        writer.set_many(cold)
        node.wait_stats(dirty_items=0)
        assert writer.set("pointer", "old") == b"STORED"
        faults.begin("hold-read", str(node.data_dir))
        try:
            writer.send(b"".join(b"touch %s 0\r\n" % key for key in list(cold)[:200]) +
                        storage_command("pointer", "new"))
            faults.wait_held()
            assert reader.get("pointer") == b"old"
        finally:
            faults.heal()
        assert [writer.line() for _ in range(201)] == [b"TOUCHED"] * 200 + [b"STORED"]
