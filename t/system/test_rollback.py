"""A node whose data has gone back in time is found out, and harms nobody."""
import shutil

import pytest

from harness import wait_settled, wait_until
from operating import fill, holds, refused_start, succeed
from snapshots import restore_snapshot, take_snapshot


def items_of(name, count=300):
    return {b"%s%d" % (name.encode(), number): name.encode() for number in range(count)}


def store(node, items):
    with node.connect() as client:
        client.set_many(items)
    return items


def wait_copies(nodes, count):
    for node in nodes:
        node.wait_stats("", curr_items=count)


@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize("durability", ["one", "quorum"])
def test_a_restored_node_does_not_make_a_majority_with_one_that_was_away(cluster, durability,
                                                                         running):
    intact, restored, away = nodes = cluster.ring(3, "--durability", durability)
    old = store(intact, items_of("old"))
    away.stop()
    if running:
        take_snapshot(restored)
    else:
        restored.stop()
        take_snapshot(restored)
        restored.start().wait_stats(members_up=2, ready=1)
    new = store(intact, items_of("new"))
    restored.stop()
    intact.stop()
    restore_snapshot(restored)

    intact.start()
    restored.start().wait_log("older than what it has acknowledged")
    intact.stop()
    with away.start().connect() as client:
        client.send(b"get " + b" ".join(new) + b"\r\n")
        away.wait_stats(members_up=2, ready=0)
        wait_until(lambda: away.stats("ring")["requests_in_flight"], "the reads to wait")
        intact.start()
        assert dict(client.values()) == new
    wait_settled(nodes)
    wait_copies(nodes, len(old) + len(new))
    assert restored.stats("ring")["partitions_rolled_back"] == 0


def test_the_dead_do_not_return_from_an_old_copy(ring):
    restored = ring[0]
    doomed = store(restored, items_of("doomed"))
    restored.stop()
    take_snapshot(restored)
    wait_settled([restored.start(), *ring[1:]])
    with restored.connect() as client:
        assert {client.ask(b"delete " + key) for key in doomed} == {b"DELETED"}
    for node in ring:
        node.wait_stats(tombstones=0)
    for node in ring:
        node.stop()
    restore_snapshot(restored)
    for node in ring:
        node.start(wait=False)
    wait_settled(ring)
    with restored.connect() as client:
        assert not client.get_many(doomed)
    wait_copies(ring, 0)


def test_followers_that_lost_unsynced_writes_wait_for_the_primary(cluster):
    """The boot id stays the same, as when a volume is mounted again."""
    nodes = cluster.ring(3, "--partitions", 1)
    store(nodes[0], items_of("first"))
    primary, *followers = sorted(nodes, key=lambda node: -node.stats("ring")["partitions_led"])
    for node in followers:
        take_snapshot(node)
    wait_settled(nodes)
    items = store(primary, items_of("acknowledged", 39))
    for node in nodes:
        node.freeze()
    for node in nodes:
        node.kill()
    for node in followers:
        restore_snapshot(node)
        node.start()
    with followers[0].connect() as client:
        followers[0].wait_stats(members_up=2)
        assert client.ask("get acknowledged0").startswith(b"SERVER_ERROR")
    wait_settled([primary.start(), *followers])
    assert holds(followers[0], items)


def test_two_of_three_go_on_after_all_were_killed(ring):
    items = fill(ring[0])
    for node in ring:
        node.freeze()
    for node in ring:
        node.kill()
    for node in ring[1:]:
        node.start()
    assert holds(ring[1], items)


def ring_with_a_copy_of_its_lone_founder(cluster):
    founder = cluster.ring(1)[0]
    items = store(founder, items_of("early"))
    founder.stop()
    take_snapshot(founder)
    nodes = [founder.start(), cluster.join([founder]), cluster.join([founder])]
    wait_settled(nodes)
    items.update(store(founder, items_of("late", 1000)))
    founder.stop()
    restore_snapshot(founder)
    return nodes, items


def test_a_copy_of_the_lone_founder_does_not_overwrite_the_ring(cluster):
    nodes, items = ring_with_a_copy_of_its_lone_founder(cluster)
    nodes[1].stop()
    nodes[0].start(wait=False)
    nodes[1].start()
    wait_settled(nodes)
    assert all(holds(node, items) for node in nodes)
    wait_copies(nodes, len(items))


def test_a_copy_of_the_lone_founder_that_took_writes_keeps_them_apart(cluster):
    (founder, *others), items = ring_with_a_copy_of_its_lone_founder(cluster)
    for node in others:
        node.stop()
    own = store(founder.start(), items_of("own"))
    for node in others:
        node.start()
    assert founder.wait_exit() == 78 and "two histories" in founder.log()
    wait_until(lambda: any("two histories" in node.log() for node in others), "the others to say")
    assert holds(others[0], items)
    assert refused_start(founder).count("two histories") == 2

    copy = cluster.new_member("--secret-file", cluster.write("other secret", "0" * 64))
    shutil.copytree(founder.data_dir, copy.data_dir, ignore=shutil.ignore_patterns("control*"))
    copy.start().wait_stats(joined=1)
    succeed(copy, "recover", "--yes")
    assert holds(copy, own)

    succeed(founder, "set-aside", input="yes\n")
    wait_settled([founder.start(), *others])
    assert holds(founder, items)


def test_recover_after_the_survivors_have_restarted(cluster):
    nodes = cluster.ring(5, "--partitions", 256)
    for node in nodes[:3]:
        node.kill()
        shutil.rmtree(node.data_dir)
    survivors = [node.restart() for node in nodes[3:]]
    for node in survivors:
        node.wait_stats(members_up=2)
    wait_until(lambda: survivors[0].ringctl("recover", "--yes").returncode == 0,
               "the elections that are still possible to end")
    wait_settled(survivors)
    assert holds(survivors[1], fill(survivors[0], 2000))
