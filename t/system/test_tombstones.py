"""Tombstones are collected while members are away, and the dead stay dead."""
from harness import wait_healed, wait_until
from storing import delete, keys_of, present, put

LIMIT = 1500
SIZE = 20


def total(nodes, name):
    return sum(node.stats("ring")[name] for node in nodes)


def kill(victim, others):
    victim.kill()
    for node in others:
        node.wait_stats(members_up=len(others))


def test_tombstones_while_members_are_away(cluster):
    nodes = cluster.ring(5, "--tombstone-limit", LIMIT)
    few, many, kept = keys_of("few", 300), keys_of("many", 8000), keys_of("kept", 300)
    put(nodes[0], few, SIZE)
    wait_until(lambda: total(nodes, "curr_items") == 3 * len(few), "every copy")
    missed = nodes[4].stats("ring")["curr_items"]
    put(nodes[0], many + kept, SIZE)

    # One is away. Only its own partitions keep tombstones, and only of keys that were there.
    kill(nodes[4], nodes[:4])
    delete(nodes[0], few)
    wait_until(lambda: total(nodes[:4], "tombstones") == 2 * missed, "the others to go")
    absent = iter(keys_of("absent", 100_000))

    def deletes_add_none():
        before = total(nodes[:4], "tombstones")
        with nodes[1].connect() as client:
            assert {client.ask(f"delete {next(absent)}") for _ in range(50)} == {b"NOT_FOUND"}
        return total(nodes[:4], "tombstones") <= before
    wait_until(deletes_add_none, "deletes of absent keys to add no tombstone")
    assert total(nodes[:4], "forced_collections") == 0

    # Past the limit they go all the same.
    delete(nodes[0], many)
    wait_until(lambda: all(node.stats("ring")["tombstones"] <= LIMIT for node in nodes[:4]),
               "tombstones to keep to the limit")
    assert total(nodes[:4], "forced_collections") > 0

    # It returns with all the dead, and is needed for a majority before anybody has compared it.
    kill(nodes[3], nodes[:3])
    nodes[4].start()
    for node in nodes[:3] + nodes[4:]:
        node.wait_stats(members_up=4, ready=1)
    assert present(nodes[4], few + many + kept, SIZE) == kept
    nodes[3].start()
    wait_healed(nodes)
    assert present(nodes[3], few + many + kept, SIZE) == kept
    wait_until(lambda: total(nodes, "curr_items") == 3 * len(kept), "the dead to be gone")


def test_hints_that_cannot_be_delivered_keep_only_their_own_partitions_waiting(cluster):
    nodes = cluster.ring(5, "--tombstone-limit", 0)
    degraded, deleted = keys_of("degraded", 300), keys_of("deleted", 300)
    nodes[4].kill()
    kill(nodes[3], nodes[:3])
    put(nodes[0], degraded + deleted, SIZE)
    delete(nodes[0], deleted)
    assert total(nodes[:3], "degraded_writes") > 0 and total(nodes[:3], "tombstones") > 0
    wait_until(lambda: total(nodes[:3], "tombstones") == 0, "the tombstones to go")
    for node in nodes[3:]:
        node.start()
    wait_healed(nodes)
    assert present(nodes[4], degraded + deleted, SIZE) == degraded
