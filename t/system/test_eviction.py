"""What goes when a cache is full, and that nothing does unless every member asks."""
import threading

import pytest

from harness import wait_settled, wait_until
from storing import (MEGABYTE, delete, drained, fill_until_refused, keys_of, present, put,
                     space_taken, value_of, wait_writable)

IN_RAM = ("--memory-only", "-m", 16)
ON_DISK = ("--disk-limit", 24, "-m", 8, "--durability", "buffered")
caches = pytest.mark.parametrize("count, options", [(1, IN_RAM), (3, IN_RAM), (1, ON_DISK)],
                                 ids=["lone", "ring", "disk"])


def evictions(nodes):
    return sum(node.stats()["evictions"] for node in nodes)


@caches
def test_what_was_just_stored_is_there(cluster, count, options):
    """Every older value has been read, and some keys are stored again or after their eviction."""
    nodes = cluster.ring(count, *options)
    with nodes[0].connect() as client:
        for number in range(200):
            key = f"key:{number if number % 4 else number % 52}"
            assert client.set(key, value := value_of(str(number), 350000)) == b"STORED"
            assert [client.get(key) == value for _ in range(3)] == [True] * 3, number
    assert evictions(nodes) > 100


@pytest.mark.parametrize("count, options, restart", [
    (1, IN_RAM, False), (3, IN_RAM, False), (1, ON_DISK, False), (1, ON_DISK, True)])
def test_the_oldest_items_of_the_whole_node_go(cluster, count, options, restart):
    """Most partitions have one item or none."""
    nodes = cluster.ring(count, *options, "--partitions", 256)
    keys = keys_of("key", 700)
    for number, key in enumerate(keys):
        if restart and number == 600:
            nodes[0].restart().wait_stats(ready=1, partitions_warming=0)
        put(nodes[0], [key], 50000)
    kept = present(nodes[-1], keys, 50000)
    assert len(kept) > 230
    assert set(keys[-len(kept) * 3 // 4:]) <= set(kept) <= set(keys[-len(kept) * 5 // 4:])


def test_reads_count_after_an_item_has_left_ram(cluster):
    node = cluster.lone("--disk-limit", 41, "-m", 8, "--durability", "buffered")
    read, unread = keys_of("read", 500), keys_of("unread", 500)
    put(node, read + unread, 10000)
    put(node, keys_of("before", 500), 10000)
    assert present(node, read, 10000) == read
    others = keys_of("other", 1000)
    put(node, others, 10000)
    for _ in range(3):
        present(node, others[-400:], 10000)
    put(node, keys_of("after", 1700), 10000)
    assert present(node, unread, 10000) == []
    assert len(present(node, read, 10000)) > 400


def churn(node, rounds):
    """Sets and deletes a thousand keys in each round."""
    for number in range(rounds):
        keys = keys_of(f"a-key-that-is-soon-to-be-deleted:{number}", 1000)
        with node.connect() as client:
            client.set_many(dict.fromkeys(keys, "value"))
        delete(node, keys)


@pytest.mark.parametrize("count, down, live", [(1, 0, 20000), (3, 0, 20000), (3, 1, 5000)])
def test_tombstones_go_before_live_items(cluster, count, down, live):
    nodes = cluster.ring(count, "--memory-only", "-m", 4)
    keys = keys_of("live", live)
    put(nodes[0], keys, 100)
    for node in nodes[count - down:]:
        node.stop()
    churn(nodes[0], 100)
    assert present(nodes[0], keys, 100) == keys


@caches
def test_expired_items_go_before_live_ones(cluster, count, options):
    nodes = cluster.ring(count, *options)
    old, new = keys_of("old", 200), keys_of("new", 400)
    put(nodes[0], old, 20000)
    with nodes[0].connect() as client:
        for key in keys_of("brief", 400):
            assert client.set(key, value_of(key, 20000), exptime=1) == b"STORED"
        wait_until(lambda: client.get(key) is None, "the last to expire")
    put(nodes[0], new, 20000)
    assert present(nodes[0], old + new, 20000) == old + new


@pytest.mark.parametrize("option", [("--disk-limit", 16), ("--memory-only", "-m", 8)])
def test_one_member_with_a_limit_evicts_nothing(cluster, option):
    """It is the only one to ask, and holds more than its limit from the start."""
    nodes = cluster.ring(3 if option[0] == "--disk-limit" else 2)
    keys = keys_of("key", 1000)
    put(nodes[0], keys, 20000)
    if len(nodes) == 3:
        nodes[2].stop()
        nodes[2].args += option
        nodes[2].start()
    else:
        nodes.append(cluster.join(nodes, *option))
    nodes[2].wait_stats(**{"disk_full" if option[0] == "--disk-limit" else "memory_full": 1})
    for node in nodes:
        node.wait_stats(ready=1)
        assert present(node, keys, 20000) == keys
    assert evictions(nodes) == 0


def test_eviction_begins_once_every_member_asks(cluster):
    nodes = [cluster.new_member("--disk-limit", 16, "-M").start()]
    nodes.append(cluster.join(nodes, "--disk-limit", 16))
    wait_settled(nodes)
    keys = fill_until_refused(nodes[1], 50000)
    assert present(nodes[1], keys, 50000) == keys
    nodes[0].args.remove("-M")
    nodes[0].restart()
    wait_settled(nodes)
    wait_writable(nodes[1])
    put(nodes[1], keys_of("more", 100), 50000)
    assert evictions(nodes) > 0


def test_a_ring_sent_ten_times_its_disk_limit_stays_within_it(cluster):
    limit = 16 * MEGABYTE
    nodes = cluster.ring(3, "--disk-limit", limit // MEGABYTE, "--durability", "buffered",
                         "--partitions", 8)
    most, done = [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            most[0] = max(most[0], *map(space_taken, nodes))

    watcher = threading.Thread(target=watch)
    watcher.start()
    hot, keys = keys_of("hot", 20), keys_of("key", 10 * limit // 20000)
    try:
        put(nodes[0], hot, 1000)
        for start in range(0, len(keys), 50):
            assert all(present(node, hot, 1000) == hot for node in nodes)
            put(nodes[start % 3], keys[start:start + 50], 20000)
    finally:
        done.set()
        watcher.join()
    assert limit / 2 < most[0] <= limit
    for node in nodes:
        drained(node)
    kept = present(nodes[1], keys, 20000)
    assert len(kept) * 20000 > limit / 4 and keys[0] not in kept
    assert nodes[0].ringctl("repair").returncode == 0
    wait_settled(nodes)
    assert set(present(nodes[2], keys, 20000)) <= set(kept)


@pytest.mark.parametrize("count", [1, 3])
def test_memory_only_evicts_and_keeps_what_is_in_use(cluster, count):
    nodes = cluster.ring(count, "--memory-only", "-m", 8)
    hot, keys = keys_of("hot", 100), keys_of("key", 8000)
    put(nodes[0], hot, 4000)
    for start in range(0, len(keys), 100):
        assert present(nodes[0], hot, 4000) == hot
        put(nodes[0], keys[start:start + 100], 4000)
    assert 4 * MEGABYTE < len(present(nodes[-1], keys, 4000)) * 4000 < 8 * MEGABYTE


def test_memory_only_refuses_instead_with_capital_m(cluster):
    node = cluster.lone("--memory-only", "-m", 8, "-M")
    keys = fill_until_refused(node, 8000)
    assert len(keys) > 800
    assert present(node, keys, 8000) == keys
    delete(node, keys[:100])
    wait_writable(node)
