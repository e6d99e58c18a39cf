"""ringctl replicas: the number of copies changes on a live ring."""
import json

from harness import wait_settled, wait_until
from operating import fill, holds, refusal, status, succeed

FEW_PARTITIONS = ("--partitions", 8, "-t", 1)


def copies(node, key="key:0"):
    replicas = json.loads(succeed(node, "locate", "--json", key))["replicas"]
    return [replica["state"] for replica in replicas].count("present")


def wait_items(nodes, count):
    wait_until(lambda: sum(node.stats()["curr_items"] for node in nodes) == count,
               f"{count} items on the nodes together")


def test_the_number_changes_for_all_and_outlasts_restarts(cluster):
    ring = cluster.ring(3, "--replicas", 1, *FEW_PARTITIONS)
    router = cluster.router(ring)
    items = fill(router, 200)
    assert "from 1 to 3" in succeed(ring[1], "replicas", 3)
    wait_items(ring, 600)
    assert copies(ring[0]) == 3
    assert "has 3 replicas already" in succeed(ring[0], "replicas", 3)
    assert "not an active member" in refusal(router.ringctl("replicas", 2))
    assert router.stats("settings")["replicas"] == 3

    # The copies are real, and the option of the first day neither stops a start nor undoes them.
    ring[0].kill()
    assert holds(router, items)
    ring[0].start()
    assert "--replicas 1 has no effect: this ring has 3" in ring[0].log()
    wait_settled(ring)

    declined = ring[2].ringctl("replicas", 1, input="no\n")
    assert declined.returncode == 1 and "from 3 copies to 1" in declined.stdout
    assert "acknowledged writes" in declined.stdout
    assert status(ring[2])["ring"]["replicas"] == 3
    succeed(ring[2], "replicas", 1, input="yes\n")
    wait_items(ring, 200)
    assert holds(router, items)


def test_a_member_that_is_down_follows_when_it_returns(cluster):
    ring = cluster.ring(3, "--replicas", 2, *FEW_PARTITIONS)
    items = fill(ring[0], 200)
    for wrong in (0, 8, "three", "3x", 2 ** 32 + 3):
        assert "1 to 7" in refusal(ring[0].ringctl("replicas", wrong))
    assert "add a node first" in refusal(ring[0].ringctl("replicas", 4))
    for node, up, reason in ((ring[2], 2, "a member is down"), (ring[1], 1, "no majority")):
        node.stop()
        ring[0].wait_stats(members_up=up)
        assert reason in refusal(ring[0].ringctl("replicas", 3))
    assert "no majority" in refusal(ring[0].ringctl("replicas", "--force", 3))

    ring[1].start()
    ring[0].wait_stats(members_up=2)
    assert "ringctl wait" in succeed(ring[0], "replicas", "--force", 3)
    ring[2].start()
    wait_settled(ring)
    wait_items(ring, 600)
    assert holds(ring[2], items)


def test_quorums_that_would_change_their_meaning_are_named(cluster):
    ring = cluster.ring(2, "--replicas", 1, *FEW_PARTITIONS)
    router = cluster.router(ring, "--policy", "a:,write-quorum=1")
    cluster.router(ring, "--read-quorum", 1, "--write-quorum", "all")
    wait_until(lambda: [each["vitals"] is not None
                        for each in status(ring[0])["routers"]] == [True, True])
    asked = ring[0].ringctl("replicas", 2, input="no\n")
    assert asked.returncode == 1 and asked.stdout.count("has a quorum of") == 1, asked.stdout
    assert f"{status(router)['node']} has a quorum of 1, which will be no majority" in asked.stdout
    succeed(ring[0], "replicas", "--yes", 2)
