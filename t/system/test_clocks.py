"""Wall clocks that are wrong, that step and that are put right; never the machine's own."""
import os
import shutil
import struct
import time

import pytest

import binary
from harness import BUILD, SOURCE, wait_healed, wait_settled, wait_until
from operating import fill, holds, succeed
from test_degraded import KEYS, kill_two_of, store_all
from test_siblings import POLICY

YEAR = 365 * 86400
DAY = 86400


class Clocks:
    """The wall clocks and boot ids of a cluster's nodes, through clock_faults.c."""

    def __init__(self, cluster):
        self.cluster = cluster

    def start(self, count, *args, offset=0):
        """A settled ring whose clocks are so many seconds ahead."""
        nodes = []
        for _ in range(count):
            node = self.cluster.new_member(*args, seeds=nodes[:1])
            self.control(node, offset)
            nodes.append(node.start())
        wait_settled(nodes)
        return nodes

    @staticmethod
    def control(node, offset=0):
        """Before the node starts."""
        control = node.directory / "clock"
        control.write_bytes(struct.pack("qq", offset, 0))
        node.env.update(
            LD_PRELOAD=str(BUILD / "clock_faults.so"), CLOCK_FAULTS_CONTROL=str(control),
            ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")

    @staticmethod
    def write(node, position, number):
        with (node.directory / "clock").open("r+b") as control:
            control.seek(position)
            control.write(struct.pack("q", number))

    def step(self, nodes, offset):
        for node in nodes:
            self.write(node, 0, offset)

    def step_all(self, nodes, offset):
        """Returns once each node has heard of the others' steps."""
        self.step(nodes, offset)
        for node in nodes:
            with node.connect() as client:
                client.ask("delete nothing")  # stats show the clock as of the node's last turn
            wait_until(lambda: node.stats("ring")["clock_skew_max_us"] < 1e6, "equal clocks")

    def reboot(self, nodes, offsets):
        """All are down at once."""
        for node in nodes:
            node.stop()
        for node, offset in zip(nodes, offsets):
            self.write(node, 0, offset)
            self.write(node, 8, time.monotonic_ns())
            node.start()


@pytest.fixture
def clocks(cluster):
    return Clocks(cluster)


def store_for_a_day(node, keys=KEYS):
    with node.connect() as client:
        assert {client.set(key, "x", exptime=DAY) for key in keys} == {b"STORED"}


def assert_left(node, seconds, keys=KEYS):
    """Each key has so long to live, less what a test can take."""
    with node.connect() as client:
        for key in keys:
            reply = client.ask(f"mg {key} t")
            assert reply.startswith(b"HD t"), reply
            assert -2 <= seconds - int(reply.split()[1][1:]) < 900, reply


def wait_gone(node, key):
    with node.connect() as client:
        wait_until(lambda: client.get(key) is None, f"{key} to expire")


def only_listing(node):
    """The fields of the one item in a metadump."""
    with node.connect() as client:
        client.send("lru_crawler metadump all\r\n")
        return dict(word.split(b"=") for word in client.lines_until()[-1].split())


def degraded_writes_last(nodes):
    kill_two_of(nodes)
    assert store_all(nodes[1], KEYS) == {b"STORED"}
    assert nodes[1].stats("ring")["degraded_writes"] > 0
    for node in nodes[3:]:
        node.start()
    wait_healed(nodes)
    assert holds(nodes[0], {key.encode(): b"new" for key in KEYS})


@pytest.mark.parametrize("count", [1, 3])
def test_a_step_of_all_clocks_changes_no_ttl(clocks, count):
    nodes = clocks.start(count)
    store_for_a_day(nodes[0])
    for offset in (YEAR, -YEAR):
        clocks.step_all(nodes, offset)
        assert_left(nodes[-1], DAY)
        with nodes[0].connect() as client:
            assert client.set("lock", "x", exptime=2, verb="add") == b"STORED"
        clocks.step_all(nodes, 0)
        wait_gone(nodes[-1], "lock")
    assert_left(nodes[0], DAY)


@pytest.mark.parametrize("offset", [YEAR, -YEAR])
def test_dates_go_by_the_present_clocks(clocks, offset):
    nodes = clocks.start(3, offset=offset)
    clocks.step_all(nodes, 0)
    now = int(time.time())
    with nodes[0].connect() as client:
        client.set("past", "x", exptime=now - 10)
        assert client.get("past") is None
        client.set("dated", "x", exptime=now + DAY)
        assert b"W" not in client.ask(f"mg dated R{now + 1000}").split()
        assert b"W" in client.ask(f"mg dated R{now + 2 * DAY}").split()
        listed = only_listing(nodes[0])
        assert int(listed[b"exp"]) == now + DAY and -2 <= int(listed[b"la"]) - now < 900
        assert client.ask(f"flush_all {now + DAY}") == b"OK"
        assert_left(nodes[1], DAY, ["dated"])
        assert client.ask(f"flush_all {now + 2}") == b"OK"
    wait_gone(nodes[1], "dated")


def test_one_slow_clock_expires_nothing_with_a_node_down(clocks):
    nodes = clocks.start(3)
    nodes[2].stop()
    clocks.reboot(nodes[:2], [0, -YEAR])
    nodes[0].wait_stats(members_up=2, ready=1)
    store_for_a_day(nodes[0])
    nodes[2].start()
    wait_settled(nodes)
    assert_left(nodes[2], DAY)


def test_downtime_counts_by_the_least_of_the_clocks(clocks):
    nodes = clocks.start(3)
    store_for_a_day(nodes[0])
    clocks.reboot(nodes, [YEAR, DAY // 2, DAY // 2])
    wait_settled(nodes)
    assert_left(nodes[0], DAY // 2)


def test_a_process_that_restarts_under_a_wrong_clock_keeps_its_time(clocks):
    node, = clocks.start(1)
    store_for_a_day(node)
    node.kill()
    clocks.step([node], YEAR)
    assert_left(node.start(), DAY)


@pytest.mark.parametrize("mended_by", ["step", "reboot"])
def test_clocks_that_were_ahead_cost_no_later_write(clocks, tmp_path, mended_by):
    nodes = clocks.start(5, offset=YEAR if mended_by == "reboot" else 0)
    items = fill(nodes[0])
    succeed(nodes[0], "backup", tmp_path / "backup")
    clocks.step_all(nodes, YEAR)
    with nodes[0].connect() as client:
        assert client.ask("flush_all") == b"OK"
    store_for_a_day(nodes[0], KEYS[::2])
    if mended_by == "step":
        clocks.step_all(nodes, 0)
    else:
        clocks.reboot(nodes, [0] * 5)
        wait_settled(nodes)
    assert_left(nodes[0], DAY, KEYS[::2])
    assert f"Restored {len(items)} items" in succeed(nodes[2], "restore", tmp_path / "backup")
    assert holds(nodes[0], items)
    degraded_writes_last(nodes)


def test_backups_and_imports_carry_ttls_between_rings_of_different_times(clocks, tmp_path):
    source, = clocks.start(1, *POLICY, offset=-YEAR)
    restored, = clocks.start(1, *POLICY, offset=YEAR)
    imported, = clocks.start(1, offset=YEAR)
    clocks.step([source, restored], 0)
    store_for_a_day(source)
    succeed(imported, "import", "%s:%d" % source.address)
    assert_left(imported, DAY)

    store_for_a_day(source, ["cart:1"])
    succeed(source, "backup", tmp_path / "backup")
    succeed(restored, "restore", tmp_path / "backup")
    with restored.connect() as client:
        client.set("cart:1", "sibling", exptime=5)
    assert_left(restored, DAY, KEYS + ["cart:1"])

    printed = succeed(imported, "restore", tmp_path / "backup")
    assert "Restored 0 items" in printed and f"Expired: {len(KEYS) + 1} (by the ring's" in printed


def test_import_needs_no_right_clock_for_keys_that_only_binary_can_name(clocks, node):
    source, = clocks.start(1, offset=-YEAR)
    with source.connect() as client:
        binary.ask(client, binary.Op.SET, b" " * 250, b"odd", binary.item(0, DAY))
    assert "Imported 1 of 1" in succeed(node, "import", "%s:%d" % source.address)
    assert abs(int(only_listing(node)[b"exp"]) - time.time() - DAY) < 900


def test_an_empty_backup_says_so(node, tmp_path):
    succeed(node, "backup", tmp_path / "backup")
    assert "holds no items" in succeed(node, "restore", tmp_path / "backup")


def test_births_that_a_wrong_clock_left_in_format_1_shut_nothing_out(cluster, tmp_path):
    """Its clock showed 2090 for a flush_all and for key:0 to key:9, and was right for "dated"."""
    source = cluster.lone()
    items = fill(source)
    succeed(source, "backup", tmp_path / "backup")
    node = cluster.new_node("--partitions", 4)
    shutil.unpack_archive(SOURCE / "t/system/fixtures/data-format-1-ahead.tar.gz", node.data_dir)
    node.start()
    assert holds(node, {b"key:%d" % i: b"from 2090" for i in range(10)})
    assert_left(node, 2_100_000_000 - int(time.time()), ["dated"])
    assert f"Restored {len(items)} items" in succeed(node, "restore", tmp_path / "backup")
    assert holds(node.restart(), items)
