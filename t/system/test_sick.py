"""One node of three with a hung, slow or full disk, or with other settings, harms nobody."""
import os
import subprocess

import pytest

from faulty_disk import Faults
from harness import wait_settled, wait_until
from operating import fill, holds, wait_healthy, wait_problem
from storing import drained, keys_of, present, put
from test_clocks import Clocks
from test_storage import small_filesystem  # noqa: F401, a fixture


def assert_named_and_not_counted_on(sick, others, code):
    for node in (sick, *others):
        problem = wait_problem(node, code)
        assert node is sick or sick.peer_address in problem["what"]
    for node in others:
        assert node.ringctl("ok-to-stop").returncode == 1


@pytest.mark.parametrize("strike", [Faults.hang, lambda faults: faults.slow(0.6)],
                         ids=["hung", "slow"])
def test_a_node_whose_disk_stalls_hands_over(cluster, strike):
    sick = cluster.new_member()
    faults = Faults(sick)
    others = [cluster.join([sick.start()]), cluster.join([sick])]
    wait_settled([sick, *others])
    strike(faults)
    try:
        with others[0].connect() as client:
            wait_until(lambda: fill(others[0], 100) and sick.stats("ring")["partitions_led"] == 0,
                       "the handover")
            assert client.set("lock", "held", verb="add") == b"STORED"
        items = fill(sick, 1000)
        assert holds(sick, items) and holds(others[1], items)
        assert_named_and_not_counted_on(sick, others, "disk-stalled")
    finally:
        faults.heal()
    wait_healthy(sick, *others)
    wait_until(lambda: sick.stats("ring")["partitions_led"], "the partitions to return")


@pytest.mark.parametrize("fault", ["hold-write", "hold-read"])
def test_a_disk_that_hangs_under_the_table_alone_is_stalled(cluster, fault):
    sick = cluster.new_member("-m", 8)
    faults = Faults(sick)
    others = [cluster.join([sick.start()]), cluster.join([sick])]
    wait_settled([sick, *others])
    keys = keys_of("key", 300)
    try:
        if fault == "hold-write":
            faults.begin(fault, "/table/")
        put(others[0], keys, 50000)
        if fault == "hold-read":
            drained(sick)
            faults.begin(fault, str(sick.data_dir))  # a value may still lie in a journal file
        assert present(sick, keys, 50000) == keys
        assert_named_and_not_counted_on(sick, others, "disk-stalled")
    finally:
        faults.heal()
    wait_healthy(sick, *others)


def test_one_full_disk_refuses_no_write(small_filesystem, cluster):  # noqa: F811
    sick = cluster.new_member("--data-dir", small_filesystem / "data")
    sick.data_dir = small_filesystem / "data"
    others = [cluster.join([sick.start()]), cluster.join([sick])]
    wait_settled([sick, *others])
    items = {b"large%d" % number: os.urandom(100000) for number in range(700)}
    with sick.connect() as client:
        client.set_many(items)
    assert holds(sick, items)
    sick.wait_stats(disk_full=1, partitions_led=0)
    assert_named_and_not_counted_on(sick, others, "disk-full")

    taken = sick.stats()["curr_items"]
    others[0].kill()
    wait_until(lambda: others[1].stats("ring")["partitions_led"] and
               others[1].stats("ring")["ready"], "the failover")
    others[0].start()
    for node in others:
        node.wait_stats(members_up=3, partitions_behind=0)
    assert sick.stats()["curr_items"] < taken + 20

    subprocess.run(["mount", "-o", "remount,size=512m", small_filesystem], check=True)
    wait_settled([sick, *others])
    sick.wait_stats("", curr_items=len(items))


def test_two_go_on_when_one_of_them_reboots_uncleanly(cluster):
    clocks = Clocks(cluster)
    away, rebooting, steady = clocks.start(3)
    away.kill()
    items = fill(steady)
    rebooting.kill()
    clocks.write(rebooting, 8, 1)
    rebooting.start().wait_log("did not stop cleanly")
    assert holds(rebooting, items) and holds(steady, fill(rebooting, 600))


def test_a_lease_is_honoured_by_nodes_that_lack_its_policy(cluster):
    other_policy = ("--policy", "other:,durability=quorum")
    nodes = cluster.ring(2, *other_policy)
    holder = cluster.join(nodes, *other_policy, "--policy", "flag:,read-quorum=1,write-quorum=all")
    wait_settled([*nodes, holder])
    keys = [b"flag:%d" % number for number in range(100)]
    with nodes[0].connect() as writer, holder.connect() as reader:
        for value in map(b"%d".__mod__, range(30)):
            holder.wait_stats(partitions_leased=64)
            writer.set_many(dict.fromkeys(keys, value))
            assert reader.get_many(keys) == dict.fromkeys(keys, value)
