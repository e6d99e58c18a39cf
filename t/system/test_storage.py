"""Durability, limits, and disks that are slow, full, failing or damaged."""
import os
import re
import select
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from faulty_disk import Faults
from harness import (RINGCACHED, run, skip_if_sanitized, storage_command, wait_settled,
                     wait_until)
from storing import (MEGABYTE, NO_SPACE, delete, drained, fill_filesystem, fill_until_refused,
                     keys_of, present, put, space_taken, value_of, wait_writable)


def faulty_nodes(cluster, count, *args):
    """Returns the nodes, settled, and the Faults of each."""
    nodes, faults = [], []
    for _ in range(count):
        nodes.append(cluster.new_member(*args, seeds=nodes[:1]))
        faults.append(Faults(nodes[-1]))
        nodes[-1].start()
    wait_settled(nodes)
    put(nodes[0], keys_of("warm", 500), 10)
    return nodes, faults


def has_reply(client, node):
    """After enough turns of the node for any reply that was free to go."""
    for _ in range(20):
        node.stats("ring")
    return bool(select.select([client.socket], [], [], 0.1)[0])


# ---- The reply and the sync ----


@pytest.mark.parametrize("durability, count, syncs_needed",
                         [("one", 1, 1), ("one", 3, 1), ("quorum", 3, 2)])
def test_the_reply_follows_the_sync(cluster, durability, count, syncs_needed):
    nodes, faults = faulty_nodes(cluster, count, "--durability", durability)
    for fault in faults:
        fault.begin("hold-sync", "/journal/")
    with nodes[0].connect() as client:
        client.send(storage_command("key", "value"))
        wait_until(lambda: any((fault.directory / "held").exists() for fault in faults), "a sync")
        for fault in faults[:syncs_needed]:
            assert not has_reply(client, nodes[0])
            fault.end("hold-sync")
        for fault in faults[syncs_needed:]:
            fault.end("hold-sync")
        assert client.line() == b"STORED"


def test_a_write_outwaits_a_disk_that_hangs_and_then_crawls(cluster):
    (node,), (fault,) = faulty_nodes(cluster, 1)
    fault.hang()
    with node.connect() as client:
        client.send(storage_command("key", "value"))
        fault.wait_held()
        assert not has_reply(client, node)
        fault.heal()
        assert client.line() == b"STORED"
        fault.slow(0.2)
        began = time.monotonic()
        assert client.set("key", "value") == b"STORED"
        assert time.monotonic() - began >= 0.4
    fault.heal()


@pytest.mark.parametrize("durability", ["buffered", "one-async"])
def test_other_modes_write_on_during_a_sync(cluster, durability):
    (node,), (fault,) = faulty_nodes(cluster, 1, "--durability", durability)
    fault.begin("hold-sync", "/journal/")
    put(node, ["first"], 10)
    fault.wait_held()
    keys = keys_of("key", 1000)
    put(node, keys, 100)
    node.kill()
    fault.end("hold-sync")
    assert present(node.start(), keys, 100) == keys


def test_a_slow_read_delays_no_other_connection(cluster):
    (node,), (fault,) = faulty_nodes(cluster, 1, "-m", 8, "-t", 1)
    put(node, keys_of("cold", 400), 50000)
    drained(node)
    put(node, ["hot"], 10)
    fault.begin("hold-read", str(node.data_dir))
    reads = node.stats("ring")["disk_reads"]
    with node.connect() as first, node.connect() as second:
        for client in first, second:
            client.send(b"get cold:0\r\n")
        fault.wait_held()
        assert present(node, ["hot"], 10) == ["hot"]
        assert not has_reply(second, node)
        fault.end("hold-read")
        assert first.values() == second.values() == [(b"cold:0", value_of("cold:0", 50000))]
    assert node.stats("ring")["disk_reads"] == reads + 1


# ---- Failing and damaged disks ----


@pytest.mark.parametrize("fault_name", ["fail-write", "fail-sync"])
def test_a_failed_journal_is_never_acknowledged(cluster, fault_name):
    (node,), (fault,) = faulty_nodes(cluster, 1)
    keys = keys_of("key", 100)
    put(node, keys, 100)
    drained(node)
    with node.connect() as client:
        fault.begin(fault_name, "/journal/0")
        client.send(storage_command("lost", "value"))
        assert client.read_to_end() == b""
    assert node.wait_exit() > 0
    assert f"{node.data_dir}/journal/0" in node.log() and "Input/output error" in node.log()
    fault.end(fault_name)
    assert present(node.start(), keys, 100) == keys


def test_what_a_failed_sync_left_in_the_page_cache_is_written_again(cluster):
    """The kernel calls those pages clean, so a sync alone would not bring them to the disk."""
    (node,), (fault,) = faulty_nodes(cluster, 1)
    drained(node)
    fault.begin("fail-sync", "/journal/0")
    with node.connect() as client:
        client.send(storage_command("key", "unsynced"))
        assert client.read_to_end() == b""
    node.wait_exit()
    fault.heal()
    file, = (path for path in (node.data_dir / "journal").iterdir()
             if b"unsynced" in path.read_bytes())
    fault.begin("fail-write", file.name)
    assert node.start(wait=False).wait_exit() == 1 and f"cannot write {file}" in node.log()
    fault.heal()
    with node.start().connect() as client:
        assert client.get("key") == b"unsynced"


def test_a_failed_read_is_not_damage(cluster):
    (node,), (fault,) = faulty_nodes(cluster, 1)
    node.stop()
    fault.begin("fail-read", "rows.wt")
    assert node.start(wait=False).wait_exit() == 1
    assert "cannot read" in node.log() and "set-aside" not in node.log()
    fault.heal()
    assert len(present(node.start(), keys_of("warm", 500), 10)) == 500


@pytest.mark.parametrize("fault_name", ["fail-write", "fail-sync"])
def test_a_failed_drain_loses_nothing(cluster, fault_name):
    (node,), (fault,) = faulty_nodes(cluster, 1)
    drained(node)
    fault.begin(fault_name, "rows.wt")
    keys = keys_of("key", 100)
    put(node, keys, 100)
    assert node.wait_exit() > 0
    assert f"{node.data_dir}/table/rows.wt" in node.log()
    fault.end(fault_name)
    assert present(node.start(), keys, 100) == keys


def damage(path, start):
    content = bytearray(path.read_bytes())
    for offset in range(start, len(content), 512):
        content[offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("part", ["journal", "table"])
def test_a_damaged_node_stops_and_refills_from_its_peers(cluster, part):
    nodes, faults = faulty_nodes(cluster, 3, "--durability", "quorum", "--write-quorum", 3)
    victim, keys = nodes[2], keys_of("key", 2000)
    if part == "journal":
        faults[2].begin("hold-sync", "/table/")
    put(nodes[0], keys, 200)
    if part == "journal":
        victim.kill()
        faults[2].end("hold-sync")
        damaged = max((victim.data_dir / "journal").glob("0*"), key=lambda p: p.stat().st_size)
    else:
        victim.stop()
        damaged = victim.data_dir / "table" / "rows.wt"
    damage(damaged, 5000)

    victim.start(wait=False)
    assert victim.wait_exit() > 0
    assert f"{damaged} is damaged" in victim.log()
    assert f"ringctl --data-dir {victim.data_dir} set-aside" in victim.log()
    assert present(nodes[0], keys, 200) == keys

    assert victim.ringctl("set-aside", input="yes\n").returncode == 0
    victim.start()
    wait_settled(nodes)
    victim.wait_stats(curr_items=len(keys) + 500)
    nodes[0].kill()
    assert present(victim, keys, 200) == keys


def contents_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def refusal_of(node):
    """What a stopped node says when it will not start. It must change nothing."""
    before = contents_of(node.data_dir)
    done = run(RINGCACHED, *node.args)
    assert done.returncode > 0 and contents_of(node.data_dir) == before
    return done.stderr


def test_an_unknown_format_is_refused_untouched(node):
    node.stop()
    (node.data_dir / "FORMAT").write_text("ringcached data format 999\n")
    assert "unknown format" in refusal_of(node)


def test_a_table_of_a_newer_wiredtiger_is_not_damage(node):
    node.stop()
    turtle = node.data_dir / "table" / "WiredTiger.turtle"
    turtle.write_text(re.sub(r"(?m)^major=\d+", "major=99", turtle.read_text()))
    said = refusal_of(node)
    assert "WiredTiger 99." in said and "damaged" not in said and "set-aside" not in said


@pytest.mark.parametrize("lost", ["table journal", "table journal/*", "journal", "ring"])
def test_a_directory_that_lost_a_part_is_refused(node, lost):
    put(node, keys_of("key", 10), 10)
    node.stop()
    subprocess.run(f"rm -r {lost}", shell=True, cwd=node.data_dir, check=True)
    said = refusal_of(node)
    assert "is damaged (it is missing" in said and "if this is the only copy, keep it" in said


# ---- Space ----


@pytest.fixture
def small_filesystem(tmp_path):
    """Ask for it before `cluster`, so that the nodes stop first."""
    path = tmp_path / "small"
    path.mkdir()
    if os.geteuid() != 0:
        pytest.skip("mounting needs root")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,nr_inodes=200", "small", path],
                   check=True)
    yield path
    subprocess.run(["umount", path], check=True)


def node_on(cluster, filesystem):
    node = cluster.new_node("--data-dir", filesystem / "data")
    node.data_dir = filesystem / "data"
    return node


def test_a_node_that_fills_its_disk_refuses_writes_until_deletes_make_room(small_filesystem,
                                                                           cluster):
    node = node_on(cluster, small_filesystem).start()
    keys = fill_until_refused(node, 50000)
    assert len(keys) * 50000 > 30 * MEGABYTE
    node.wait_log("writes are refused")
    assert node.log().index("nearly full") < node.log().index("writes are refused")
    node.wait_stats(disk_low=1)
    assert present(node, keys, 50000) == keys
    delete(node, keys[100:])
    wait_writable(node)
    node.wait_stats(disk_low=0, disk_full=0)
    node.kill()
    assert present(node.start(), keys, 50000) == keys[:100]


def test_a_disk_filled_by_another_program_still_takes_reads_and_deletes(small_filesystem, cluster):
    """It fills just as a drain is about to write."""
    node = node_on(cluster, small_filesystem)
    fault = Faults(node)
    put(node.start(), ["first"], 10)
    drained(node)  # which makes the table's files
    fault.begin("hold-write", "rows.wt")
    keys = keys_of("key", 2000)
    put(node, keys, 1000)
    fault.wait_held()
    node.freeze()  # or it may give up its reserve early, and that would be taken too
    hog = fill_filesystem(small_filesystem)
    node.thaw()
    fault.end("hold-write")
    node.wait_stats(disk_full=1)
    with node.connect() as client:
        assert client.set("key", "value") == NO_SPACE
    delete(node, keys[1000:])
    node.kill()
    assert present(node.start(), keys, 1000) == keys[:1000]
    hog.unlink()
    wait_writable(node)


def test_a_member_whose_disk_has_no_byte_left_outlives_a_join(small_filesystem, cluster):
    first = cluster.new_member().start()
    sick = cluster.join([first], "--data-dir", small_filesystem / "data")
    sick.data_dir = small_filesystem / "data"
    wait_settled([first, sick])
    keys = keys_of("key", 100)
    put(first, keys, 100)
    # Nothing may be left that the node could free: neither a journal nor its reserve.
    drained(sick)
    sick.freeze()
    (sick.data_dir / "reserve").unlink()
    hog = fill_filesystem(small_filesystem)
    sick.thaw()
    third = cluster.join([first])
    sick.wait_log("changes of members wait")
    sick.wait_stats(disk_full=1)
    hog.unlink()
    wait_settled([first, sick, third])
    assert present(sick, keys, 100) == keys


def test_a_filesystem_without_inodes_is_full(small_filesystem, cluster):
    node = node_on(cluster, small_filesystem).start()
    keys = keys_of("key", 100)
    put(node, keys, 100)
    drained(node)
    hog = small_filesystem / "hog"
    hog.mkdir()
    for number in range(os.statvfs(hog).f_favail - 8):
        (hog / str(number)).touch()
    node.wait_stats(disk_full=1)
    with node.connect() as client:
        assert client.set("key", "value") == NO_SPACE
    delete(node, keys[50:])
    assert present(node, keys, 100) == keys[:50]
    shutil.rmtree(hog)
    wait_writable(node)


def test_a_quota_that_is_used_up_is_a_full_disk(cluster):
    (node,), (fault,) = faulty_nodes(cluster, 1)
    drained(node)
    fault.begin("quota-write", "/")
    with node.connect() as first, node.connect() as second:
        first.send(storage_command("first", "value"))
        node.wait_stats(disk_full=1)
        assert second.set("second", "value") == NO_SPACE
        assert present(node, ["warm:0"], 10) == ["warm:0"]
        fault.heal()
        assert first.line() == b"STORED"
    wait_writable(node)


def test_reads_go_on_while_their_values_are_moved(cluster):
    """Writes that stall leave the readers with pointers to bytes that are not there yet."""
    (node,), (fault,) = faulty_nodes(cluster, 1, "-m", 8, "--durability", "buffered")
    keys = keys_of("key", 2000)
    put(node, keys, 20000)
    before = drained(node)["disk_bytes"]
    kept = keys[::3]
    delete(node, set(keys) - set(kept))
    drained(node)
    done = threading.Event()

    def read():
        while not done.is_set():
            assert present(node, kept, 20000) == kept

    def pause_until_shrunk():
        fault.begin("hold-write", "/segments/")
        time.sleep(0.3)
        fault.heal()
        time.sleep(0.05)
        return node.stats("ring")["disk_bytes"] < before * 2 / 3

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            wait_until(pause_until_shrunk, "a cleaning")
        finally:
            done.set()
        for reader in readers:
            reader.result()


@pytest.mark.threaded
def test_ten_times_ram(cluster):
    node = cluster.lone("-m", 8, "--durability", "buffered")
    small, large = keys_of("small", 20000), keys_of("large", 60)
    put(node, small, 1000)
    put(node, large, 1000000)
    assert present(node, small[::7], 1000) == small[::7]
    assert present(node, large, 1000000) == large
    stats = drained(node)
    assert stats["ram_bytes"] <= stats["ram_limit_bytes"] < 8 * MEGABYTE
    node.kill()
    assert present(node.start(), small, 1000) == small
    before = node.wait_stats(partitions_warming=0)["disk_reads"]
    assert present(node, keys_of("absent", 10000), 0) == []
    assert node.stats("ring")["disk_reads"] - before < 100
    skip_if_sanitized()
    assert node.resident_bytes(peak=True) < (8 + 64) * MEGABYTE


@pytest.mark.parametrize("how", ["flush", "delete", "expiry"])
def test_space_is_given_back(node, how):
    empty = space_taken(node)
    keys = keys_of("key", 300)
    put(node, keys, 50000)
    drained(node)
    assert space_taken(node) > empty + 14 * MEGABYTE
    with node.connect() as client:
        if how == "flush":
            assert client.ask("flush_all") == b"OK"
        elif how == "delete":
            delete(node, keys)
        else:
            assert {client.ask(f"touch {key} 1") for key in keys} == {b"TOUCHED"}
    wait_until(lambda: space_taken(node) < empty + 3 * MEGABYTE, "the files to shrink")
