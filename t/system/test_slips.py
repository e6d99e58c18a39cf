"""Lost volumes, old copies and mistaken commands neither make a second ring nor lose data."""
import shutil

import pytest

from harness import wait_settled, wait_until
from namespaces import needs_root
from operating import (fetch, fill, holds, refusal, refused_start, serve_http, status, succeed,
                       wait_problem)


def wipe(node):
    node.kill()
    shutil.rmtree(node.data_dir)


def files_of(node):
    return {path: path.read_bytes() for path in node.data_dir.rglob("*") if path.is_file()}


def test_an_empty_founder_takes_its_old_place_and_grants_no_held_lock(ring):
    founder, old = ring[0], status(ring[0])
    with founder.connect() as client:
        assert client.set("lock", "held", verb="add") == b"STORED"
    wipe(founder)
    with founder.start().connect() as client:
        assert client.set("lock", "taken", verb="add") != b"STORED"
    wait_settled(ring)
    assert status(founder)["ring"] == old["ring"] and holds(founder, {b"lock": b"held"})


def test_an_empty_member_is_not_ready_until_it_is_refilled(cluster, ring):
    items, empty = fill(ring[0]), ring[2]
    serve_http(cluster, empty)
    wipe(empty)
    ring[1].stop()
    empty.start().wait_log("waits to take the place")
    assert "waits to take the place" in wait_problem(empty, "not-joined")["what"]
    assert fetch(empty, "/readyz")[0] == 503 and ring[0].stats("ring")["members"] == 3

    ring[1].start()
    wait_until(lambda: fetch(empty, "/readyz")[0] == 200, "readiness")
    assert empty.stats("ring")["members"] == 3 and empty.stats()["curr_items"] == len(items)
    ring[0].stop()
    empty.wait_stats(members_up=2, ready=1)
    assert holds(empty, items)


def test_two_empty_members_wait_for_recover(ring):
    items = fill(ring[0])
    ring[0].wait_stats("", curr_items=len(items))
    for node in ring[1:]:
        wipe(node)
    for node in ring[1:]:
        node.start().wait_log("ringctl recover")
    assert "Every partition has a primary" in succeed(ring[0], "recover", "--yes")
    wait_settled(ring)
    assert holds(ring[2], items)


def make_seeds(cluster, nodes):
    for node in nodes:
        node.args += ["--secret-file", cluster.secret_file, "--peer-listen", node.peer_address,
                      "--join", ",".join(each.peer_address for each in nodes), "--expect", 3]


def test_lone_nodes_join_unless_they_have_items(cluster):
    nodes = [cluster.lone() for _ in range(3)]
    items, alone = fill(nodes[2]), list(nodes[2].args)
    with nodes[1].connect() as client:
        assert (client.set("gone", 1), client.ask("delete gone")) == (b"STORED", b"DELETED")
    make_seeds(cluster, nodes)
    for node in nodes:
        node.stop()
    for node in nodes[:2]:
        node.start()
    assert "start it without --join" in refused_start(nodes[2])

    joining, nodes[2].args = nodes[2].args, alone
    assert holds(nodes[2].start(), items)
    nodes[2].stop()
    succeed(nodes[2], "set-aside", "--yes")
    nodes[2].args = joining
    nodes[2].start()
    wait_settled(nodes)
    items = fill(nodes[0], 50)
    wait_settled([nodes[0].restart(), *nodes[1:]])
    assert holds(nodes[0], items)


@pytest.mark.threaded
def test_a_router_follows_a_rebuilt_ring(cluster):
    ring = cluster.ring(2)
    router = cluster.router(ring)
    fill(router)
    for node in ring:
        wipe(node)
    for node in ring:
        node.args += ["--partitions", 16]
        node.start()
    wait_settled(ring)
    items = fill(ring[0], 50)
    with router.connect() as client:
        wait_until(lambda: client.ask("mg key:0 v") == b"VA 7", "the router to follow")
    router.wait_stats(ready=1)
    assert holds(router, items) and status(router)["ring"] == status(ring[0])["ring"]


def test_a_missing_or_old_ring_file_harms_nothing(cluster):
    founder = cluster.new_member().start()
    record = founder.data_dir / "ring"
    alone = record.read_bytes()
    ring = [founder, cluster.join([founder]), cluster.join([founder])]
    wait_settled(ring)
    items, old = fill(founder), status(founder)
    founder.stop()
    record.unlink()
    before = files_of(founder)
    assert "ring is damaged (it is missing)" in refused_start(founder)
    assert files_of(founder) == before

    record.write_bytes(alone)
    assert "(members 3," in founder.start().log().split("is back in")[-1]
    wait_settled(ring)
    assert status(founder)["node"] == old["node"] and holds(founder, items)


def test_nodes_that_partitions_need_are_not_removed(cluster):
    nodes = cluster.ring(5)
    items = fill(nodes[0])
    for node in nodes[3:]:
        node.kill()
    for node in nodes[:3]:
        node.wait_stats(members_up=3)
    for command in ["remove"], ["remove", "--force"], ["replace"]:
        said = refusal(nodes[0].ringctl(*command, nodes[4].peer_address))
        assert "no caught-up majority" in said and "ringctl recover" in said
    for node in nodes[3:]:
        node.start()
    wait_settled(nodes)
    assert holds(nodes[4], items)


@needs_root
def test_commands_on_the_wrong_side_of_a_split_stop_nobody(network):
    few, *most = nodes = network.ring(3)
    items = fill(few)
    few.wait_stats("", curr_items=len(items))
    network.split_and_wait([few])
    assert "no majority" in refusal(few.ringctl("remove", "--force", most[0].peer_address))
    succeed(few, "recover", "--yes")
    for node in few, most[0]:
        node.wait_stats(ready=1)
        with node.connect() as client:
            assert client.set("side", node.name) == b"STORED"

    network.heal()
    for node in nodes:
        wait_problem(node, "ring-split")
    assert holds(few, {**items, b"side": few.name.encode()})
    assert holds(most[1], {**items, b"side": most[0].name.encode()})

    # The remedy that status gives.
    few.stop()
    succeed(few, "set-aside", "--yes")
    few.start()
    wait_settled(nodes)
    assert holds(few, {**items, b"side": most[0].name.encode()})


def test_a_second_ring_is_named_on_both_sides(cluster):
    founder, other = ring = cluster.ring(2)
    other.freeze()
    wipe(founder)
    founder.start().wait_stats(joined=1)
    other.thaw()
    for node in ring:
        wait_problem(node, "other-ring")
