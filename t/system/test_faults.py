"""The promises on real processes, through kills, freezes and partitions."""
import shutil

import pytest

from harness import wait_healed, wait_settled, wait_until
from namespaces import needs_root
from recorder import Recorder

READ_ENGINE = ("--read-quorum", 1, "--write-quorum", "all")
QUORUMS = pytest.mark.parametrize("quorums", [(), READ_ENGINE], ids=["majority", "read_engine"])


def without(nodes, node):
    return [other for other in nodes if other is not node]


def wait_missed(nodes, absent):
    """Until the others have given the node up, and serve every partition without it."""
    for node in without(nodes, absent):
        node.wait_stats(members_up=len(nodes) - 1, ready=1)


def items_of(name, count=200):
    return {f"{name}{index}".encode(): f"{name}-value{index}".encode() for index in range(count)}


def assert_all_serve(nodes, items):
    for node in nodes:
        with node.connect() as client:
            assert client.get_many(items) == items


@pytest.mark.threaded
def test_history_through_kills_and_freezes(ring):
    entrances = list(ring)
    with Recorder(entrances) as recorder:
        for victim, strike, mend in [(ring[0], ring[0].kill, ring[0].start),
                                     (ring[1], ring[1].freeze, ring[1].thaw)]:
            recorder.wait_answers(300)
            entrances.remove(victim)
            strike()
            wait_missed(ring, victim)
            recorder.wait_answers(300)
            mend()
            entrances.append(victim)
        recorder.wait_answers(300)
        for node in ring:
            node.process.kill()
        for node in ring:
            node.wait_exit()
            node.start(wait=False)
        wait_settled(ring)
        recorder.wait_answers(300)
    assert recorder.fates["lost"] > 0
    recorder.verify()


def suspicions_and_breaks(node):
    stats = node.stats("ring")
    return stats["peer_suspicions"] + stats["links_broken"]


@needs_root
@QUORUMS
def test_history_through_partitions(network, quorums):
    nodes = first, second, third = network.ring(3, *quorums)
    with Recorder(nodes) as recorder:
        for cut, doubter in [(lambda: network.split([first]), first),
                             (lambda: network.deafen(second, [first, third]), second),
                             (lambda: network.deafen(third, [first]), third)]:
            recorder.wait_answers(200)
            before = suspicions_and_breaks(doubter)
            cut()
            wait_until(lambda: suspicions_and_breaks(doubter) > before, "the cut to be noticed")
            recorder.wait_answers(200)
            network.heal()
            for node in nodes:
                node.wait_stats(members_up=3, ready=1, peer_links_relayed=0)
    assert sum(node.stats("ring")["peer_suspicions"] for node in nodes) >= 3
    recorder.verify()


@QUORUMS
def test_rolling_restart_gives_no_error(cluster, quorums):
    nodes = cluster.ring(3, *quorums)
    with Recorder(nodes) as recorder:
        for node in nodes:
            recorder.wait_answers(200)
            node.restart()
            wait_settled(nodes)
        recorder.wait_answers(200)
    assert recorder.fates["error"] == 0
    recorder.verify()


@needs_root
def test_small_side_of_a_split_never_shows_a_stale_answer(network):
    nodes = network.ring(5)
    few, many = nodes[:2], nodes[2:]
    deleted, stored = items_of("deleted", 100), items_of("stored", 100)
    with many[0].connect() as client:
        client.set_many(deleted)
    network.split_and_wait(few)
    with many[0].connect() as client:
        assert {client.ask(b"delete " + key) for key in deleted} == {b"DELETED"}
        client.set_many(stored)
    with few[0].connect() as client:
        client.set_many(items_of("minority"))
        client.send(b"".join(b"mg %s\r\n" % key for key in [*deleted, *stored]))
        replies = [client.line().split()[0] for _ in [*deleted, *stored]]
        # Of some keys this side has the majority, and the other's writes wait as hints.
        assert replies.count(b"SERVER_ERROR") > len(replies) / 2
    assert not any(node.stats("ring")["degraded_reads"] for node in nodes)


@needs_root
def test_nothing_goes_on_without_a_majority_under_degrade_none(network):
    nodes = network.ring(5, "--degrade", "none")
    network.split_and_wait(nodes[:2])
    with nodes[0].connect() as client:
        assert b"SERVER_ERROR no quorum" in {client.set(key, "x") for key in items_of("key", 40)}
    assert nodes[0].stats("ring")["degraded_writes"] == 0


@needs_root
def test_split_ring_takes_sets_on_both_sides(network):
    nodes = network.ring(5, "--degrade", "all")
    few, many = nodes[:2], nodes[2:]
    network.split_and_wait(few)
    expected = {}
    with few[0].connect() as left, many[0].connect() as right:
        for client, items in [(left, items_of("left")), (right, items_of("right")),
                              (left, dict.fromkeys(items_of("both"), b"earlier")),
                              (right, items_of("both"))]:
            client.set_many(items)
            assert client.get_many(items) == items
            expected.update(items)
        replies = {left.set(key, "x", verb="add").split()[0] for key in items_of("left", 40)}
        assert b"SERVER_ERROR" in replies and b"STORED" not in replies
    assert all(side[0].stats("ring")["degraded_writes"] for side in (few, many))

    network.heal()
    wait_healed(nodes)
    assert_all_serve(nodes, expected)
    wait_until(lambda: sum(node.stats()["curr_items"] for node in nodes) == 3 * len(expected),
               "three copies of each item")


@needs_root
def test_ring_converges_when_a_node_loses_its_hints(network):
    nodes = network.ring(5)
    keeper, loser = nodes[:2]
    network.split_and_wait([keeper, loser])
    items = items_of("hinted")
    with keeper.connect() as client:
        client.set_many(items)
    assert loser.stats("ring")["hints_pending"] > 0
    loser.kill()
    shutil.rmtree(loser.data_dir)

    network.heal()
    for node in without(nodes, loser):
        node.wait_stats(members_up=4, ready=1, partitions_behind=0)
    removal = nodes[2].ringctl("remove", loser.peer_address)
    assert removal.returncode == 0, removal.stderr
    wait_healed(without(nodes, loser))
    assert_all_serve(without(nodes, loser), items)


def test_absent_node_catches_up_though_its_peers_crashed(ring):
    *peers, absent = ring
    items, doomed = items_of("kept"), items_of("doomed", 50)
    with absent.connect() as client:
        client.set_many({**doomed, **dict.fromkeys(items, b"old")})
    absent.stop()
    with peers[0].connect() as client:
        client.set_many(items)
        assert {client.ask(b"delete " + key) for key in doomed} == {b"DELETED"}
    for node in peers:
        node.kill()
    for node in ring:
        node.start()
    wait_healed(ring)

    # With R=1 and no peer left, the answers are this node's own.
    for node in ring:
        node.kill()
    absent.args += ["--read-quorum", 1, "--degrade", "all"]
    with absent.start().connect() as client:
        assert client.get_many([*items, *doomed]) == items


def read_engine_holding(nodes, items):
    """The last node, once it serves the items by lease."""
    with nodes[0].connect() as client:
        client.set_many(items)
    nodes[-1].wait_stats(partitions_leased=nodes[-1].stats("ring")["partitions_owned"])
    assert_all_serve(nodes[-1:], items)
    return nodes[-1]


def overwrite(node, items):
    items = dict.fromkeys(items, b"new")
    with node.connect() as client:
        client.set_many(items)
    return items


def test_read_engine_is_not_stale_after_a_freeze(cluster):
    nodes = cluster.ring(3, *READ_ENGINE)
    sleeper = read_engine_holding(nodes, items_of("flag"))
    with sleeper.connect() as client:
        assert client.get("flag0")
        sleeper.freeze()
        items = overwrite(nodes[0], items_of("flag"))
        client.send(b"get " + b" ".join(items) + b"\r\n")
        sleeper.thaw()
        assert dict(client.values()) == items


@needs_root
def test_read_engine_is_not_stale_when_cut_off(network):
    nodes = network.ring(3, *READ_ENGINE)
    outcast = read_engine_holding(nodes, items_of("flag"))
    network.split([outcast])
    items = overwrite(nodes[0], items_of("flag"))
    with outcast.connect() as client:
        client.send(b"".join(b"mg %s v\r\n" % key for key in items))
        assert {client.line().split()[0] for _ in items} == {b"SERVER_ERROR"}
    network.heal()
    wait_settled(nodes)
    assert_all_serve([outcast], items)
