"""ringctl backup, verify and restore."""
import random
import shutil
import signal
import stat
import subprocess
import time
from contextlib import contextmanager

import pytest

from harness import RINGCTL, SOURCE, run, wait_until
from operating import FAR_FUTURE, contents, fill, holds, put, refusal, succeed, varied_items
from test_siblings import POLICY, vget, vset

FIXTURE = SOURCE / "t/system/fixtures/backup-1"


@pytest.mark.threaded
def test_restore_into_a_ring_of_another_size(cluster, tmp_path):
    ring = cluster.ring(3, *POLICY)
    items = varied_items(3000)
    put(ring[0].address, items)
    with ring[1].connect() as client:
        client.set("deleted", "x")
        client.ask("delete deleted")
        client.set("expired", "x", exptime=-1)
    assert vset(ring[0], "cart:1", "left") == vset(ring[1], "cart:1", "right") == b"STORED"

    # One node is enough to start from, and a ring that lacks one is still backed up whole.
    ring[0].kill()
    backup = tmp_path / "my backup"
    assert f"Backed up {len(items) + 1} items" in succeed(ring[2], "backup", backup)
    assert len(list(backup.glob("*.lz4"))) == 64
    assert {stat.S_IMODE(path.stat().st_mode) for path in backup.iterdir()} == {0o600}
    assert run("lz4", "-tm", *backup.glob("*.lz4")).returncode == 0

    pair = cluster.ring(2, "--partitions", 7, *POLICY)
    assert f"Restored {len(items) + 1} items" in succeed(pair[0], "restore", backup)
    assert contents(pair[1].address, [*items, b"deleted", b"expired"]) == items
    assert vget(pair[1], "cart:1")[0] == [b"left", b"right"]
    pair[1].wait_stats("", curr_items=len(items) + 1)


@pytest.mark.threaded
@pytest.mark.parametrize("size", [1, 2])
def test_huge_values_keep_their_flags_expiry_and_versions(cluster, tmp_path, size):
    """A scan leaves them out, and they are asked for one by one."""
    node, value = cluster.ring(size, "-I", "6m", "--partitions", 2, *POLICY)[0], b"v" * 4_500_000
    items = {b"huge%d" % i: value + b"%d" % i for i in range(3)} | {b"small": b"value"}
    with node.connect() as client:
        for key, each in items.items():
            assert client.set(key, each, flags=7, exptime=1000) == b"STORED"
    assert vset(node, "cart:1", "left") == vset(node, "cart:1", value.decode()) == b"STORED"
    assert "Backed up 5 items" in succeed(node, "backup", tmp_path / "backup")
    node.wait_stats("", budget_used_bytes=0)

    target = cluster.lone("-I", "6m", *POLICY)
    succeed(target, "restore", tmp_path / "backup")
    assert vget(target, "cart:1")[0] == [b"left", value]
    with target.connect() as client:
        assert client.get_many(items) == items
        for key in items:
            _, flags, ttl = client.ask(b"mg %s f t" % key).split()
            assert flags == b"f7" and 0 < int(ttl[1:]) <= 1000


def test_one_prefix_is_saved_and_restored_alone(cluster, tmp_path):
    node = cluster.lone("--memory-only", *POLICY)
    old = {b"%s%d" % (prefix, i): b"old" for prefix in (b"a:", b"a:b:", b"ab", b"\xff\x1b")
           for i in range(50)} | {b"a": b"old"}
    whole, part = tmp_path / "whole", tmp_path / "part"
    with node.connect() as client:
        client.set_many(old | {b"large": b"x" * 5000})
    succeed(node, "backup", whole)
    assert 'up 100 items with the prefix "a:" to' in succeed(node, "backup", "--prefix=a:", part)
    assert 'Intact: 100 items with the prefix "a:" of' in succeed(node, "verify", part)
    assert 'up 50 items with the prefix "\\xff\\x1b" to' in succeed(
        node, "backup", "--prefix", "\udcff\x1b", tmp_path / "odd")

    # The value that is too large for it is no obstacle, as it is not wanted.
    with (small := cluster.lone("--memory-only", "-I", "2k")).connect() as client:
        for args, prefix in (([part], b"a:"), (["--prefix", "a:", whole], b"a:"),
                             (["--prefix", "a", part], b"a:"), ([tmp_path / "odd"], b"\xff"),
                             (["--prefix", "a:b:", part], b"a:b:"), (["--prefix=ab", part], b"-")):
            client.set_many(dict.fromkeys(old, b"new"))
            said = succeed(small, "restore", *args)
            assert client.get_many(old) == {
                key: b"old" if key.startswith(prefix) else b"new" for key in old}
        assert 'holds no items with the prefix "ab"' in said

    for args in (["--prefix", ""], ["--prefix", "x" * 251], ["--prefix=a", "--prefix=b"]):
        assert "--prefix" in refusal(node.ringctl("restore", *args, whole))
    assert "usage" in refusal(node.ringctl("verify", "--prefix", "a:", whole))
    manifest = part / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"613a"', '"623a"'))
    assert "lacks the prefix" in refusal(node.ringctl("verify", part))


@pytest.mark.parametrize("size", [1, 3])
def test_restore_replaces_older_contents_and_keeps_other_keys(cluster, tmp_path, size):
    node = cluster.ring(size)[-1]
    items = fill(node)
    succeed(node, "backup", tmp_path / "backup")
    with node.connect() as client:
        client.set("key:1", "changed")
        client.ask("delete key:2")
        client.set("other", "stays")
    assert "Restored 500 items" in succeed(node, "restore", tmp_path / "backup")
    assert holds(node, {**items, b"other": b"stays"})
    with node.connect() as client:
        assert client.ask("flush_all") == b"OK"
    succeed(node, "restore", tmp_path / "backup")
    assert holds(node, items)


@contextmanager
def restore_halted(target, backup):
    """Yields ringctl, stopped with its first rows written and not its last."""
    with target.connect() as client:
        restore = subprocess.Popen([RINGCTL, "--data-dir", target.data_dir, "restore", backup],
                                   stdout=subprocess.PIPE)
        restore.send_signal(signal.SIGSTOP)
        try:
            while not client.stats()["curr_items"]:
                restore.send_signal(signal.SIGCONT)
                time.sleep(0.001)
                restore.send_signal(signal.SIGSTOP)
            yield restore
        finally:
            restore.send_signal(signal.SIGCONT)


def test_restore_loses_to_what_happens_meanwhile(cluster, node, tmp_path):
    items = fill(node, 60000)
    succeed(node, "backup", tmp_path / "backup")
    target = cluster.lone()
    with target.connect() as client:
        with restore_halted(target, tmp_path / "backup") as restore:
            client.set_many({b"key:%d" % i: "newer" for i in range(100)})
            client.send("".join(f"delete key:{i}\r\n" for i in range(100, 200)))
            assert b"NOT_FOUND" in [client.line() for _ in range(100)]
        assert b"Skipped" in restore.communicate()[0] and restore.returncode == 0
        assert client.get_many(list(items)[:300]) == {
            **dict.fromkeys(list(items)[:100], b"newer"), **dict(list(items.items())[200:300])}

    target = cluster.lone()
    with restore_halted(target, tmp_path / "backup") as restore, target.connect() as client:
        assert client.ask("flush_all") == b"OK"
    assert b"NOT copied, since the ring" in restore.communicate()[0] and restore.returncode == 1


def test_restore_and_backup_wait_out_a_lost_quorum(ring, backups, tmp_path):
    for node in ring[1:]:
        node.kill()
    ring[0].wait_stats(members_up=1, ready=0)
    commands = [subprocess.Popen([RINGCTL, "--data-dir", ring[0].data_dir, *args])
                for args in (["restore", backups[0]], ["backup", tmp_path / "backup"])]
    wait_until(lambda: ring[0].stats("ring")["quorum_errors"] > 600, "every row to be refused")
    ring[1].start()
    assert [command.wait() for command in commands] == [0, 0]
    assert holds(ring[1], {b"key:%d" % i: b"value %d" % i for i in range(500)})
    assert run(RINGCTL, "verify", tmp_path / "backup").returncode == 0


@pytest.fixture(scope="module")
def backups(module_cluster):
    """Two backups of the same contents."""
    source = module_cluster.lone()
    fill(source)
    paths = [module_cluster.directory / name for name in ("first", "second")]
    for path in paths:
        succeed(source, "backup", path)
    return paths


def flip_a_bit(path, _):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["manifest.json", "partition-00063.lz4"])
@pytest.mark.parametrize("damage", [
    flip_a_bit,
    lambda path, _: path.unlink(),
    lambda path, _: path.write_bytes(path.read_bytes()[:-5]),
    lambda path, other: shutil.copy(other / path.name, path),
], ids=["flipped", "missing", "cut", "foreign"])
def test_a_damaged_backup_writes_nothing(shared_node, backups, tmp_path, name, damage):
    copy = shutil.copytree(backups[0], tmp_path / "copy")
    assert "Intact: 500 items" in run(RINGCTL, "verify", copy).stdout
    damage(copy / name, backups[1])
    assert str(copy) in refusal(run(RINGCTL, "verify", copy))
    assert "nothing was restored" in refusal(shared_node.ringctl("restore", copy))
    assert shared_node.stats()["curr_items"] == 0


def test_backup_overwrites_nothing(shared_node, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "not empty" in refusal(shared_node.ringctl("backup", tmp_path))
    assert "Not a directory" in refusal(shared_node.ringctl("backup", tmp_path / "notes"))
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    assert "Backed up 0 items" in succeed(shared_node, "backup", tmp_path / "empty")
    assert "Restored 0 items" in succeed(shared_node, "restore", tmp_path / "empty")


def test_large_values_and_the_item_size_limit(cluster, shared_node, tmp_path):
    source, target = cluster.lone("-I", "8m"), cluster.lone("-I", "8m")
    items = {b"large%d" % i: (random.Random(i).randbytes(6 << 20), 0, 0) for i in range(4)}
    put(source.address, items)
    succeed(source, "backup", tmp_path / "backup")
    assert "--max-item-size" in refusal(shared_node.ringctl("restore", tmp_path / "backup"))
    succeed(target, "restore", tmp_path / "backup")
    assert contents(target.address, items) == items


def test_the_first_format_still_restores(cluster):
    node = cluster.lone(*POLICY)
    assert "Expired: 1" in succeed(node, "restore", FIXTURE)
    items = {b"plain": (b"hello", 0, 0), b"empty": (b"", 0xffffffff, 0),
             b"a b\n\0": (b"\xff" * 1000, 7, FAR_FUTURE)}
    assert contents(node.address, [*items, b"brief"]) == items
    assert vget(node, "cart:1")[0] == [b"left", b"right"]
