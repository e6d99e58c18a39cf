"""ringctl's commands that look at a ring or change its members, and the socket that they use."""
import json
import os
import pty
import re
import stat
import struct
import subprocess

import pytest

from harness import RINGCTL, Client, run, wait_settled, wait_until
from operating import (fill, holds, refusal, refused_start, status, succeed, wait_healthy,
                       wait_problem)

FRAME = struct.Struct("<IBBH")
REFUSED, CALL, LOCATE, SCAN, OFFER, VALUE = *range(5), 8


@pytest.mark.parametrize("args, cause", [
    ([], "no command"),
    (["stratus"], "unknown command stratus"),
    (["--loud", "status"], "unknown option"),
    (["status", "--data-dir"], "needs a value"),
    (["locate"], "usage"),
    (["status", "extra"], "usage"),
    (["locate", "--force", "abcd"], "usage"),
    (["status"], "--data-dir"),
    (["--data-dir", ".", "status"], "no node is running"),
    (["--data-dir", ".", "set-aside"], "not a node's data directory"),
])
def test_bad_usage(tmp_path, args, cause):
    assert cause in refusal(run(RINGCTL, *args, cwd=tmp_path))
    assert not list(tmp_path.iterdir())


def test_socket_is_private_and_takes_a_long_path(cluster):
    node = cluster.new_node()
    node.data_dir = node.directory / ("long name " * 15)
    node.args += ["--data-dir", node.data_dir]
    node.start()
    assert stat.S_IMODE((node.data_dir / "control").stat().st_mode) == 0o600
    wait_healthy(node)
    node.kill()
    assert "no node is running" in refusal(node.ringctl("status"))
    wait_healthy(node.start())


def ask(client, kind, body, version=1):
    client.send(FRAME.pack(len(body), version, kind, 7) + body)
    size, _, kind, _ = FRAME.unpack(client.read(FRAME.size))
    return kind, client.read(size)


def test_malformed_frames_are_refused(node):
    with Client(node.data_dir / "control") as client:
        assert ask(client, CALL, b'{"call": "hold"}')[0] == CALL
        for kind, body in [(CALL, b""), (CALL, b"[1"), (CALL, b'{"call": "dance"}'),
                           (CALL, b'{"call": "remove", "node": 1}'), (CALL, b'{"call": "hold"}'),
                           (LOCATE, b""), (SCAN, b"short"), (SCAN, struct.pack("<IQ", 64, 0)),
                           (OFFER, b""), (OFFER, b"\0"), (OFFER, b"\0\5key"), (VALUE, b"\3key"),
                           (99, b"")]:
            assert ask(client, kind, body)[0] == REFUSED, (kind, body)
        assert b"different versions" in ask(client, CALL, b"{}", version=2)[1]
        assert client.read_to_end() == b""
    with Client(node.data_dir / "control") as client:
        client.send(FRAME.pack(0xffffffff, 1, OFFER, 0))
        assert b"too large" in client.read_to_end()
    wait_healthy(node)


@pytest.mark.threaded
def test_hanging_up_in_mid_request_harms_nothing(shared_ring):
    scans = b"".join(FRAME.pack(12, 1, SCAN, i) + struct.pack("<IQ", i, 0) for i in range(64))
    for _ in range(10):
        with Client(shared_ring[0].data_dir / "control") as client:
            client.send(scans + FRAME.pack(100, 1, OFFER, 0) + b"short")
            client.read(FRAME.size)
    wait_healthy(shared_ring[0])


@pytest.mark.threaded
def test_a_caller_that_takes_no_huge_value_gives_the_budget_back(cluster):
    node = cluster.lone("-I", "6m", "--partitions", 1, "--stall-timeout", 1)
    with node.connect() as client:
        assert client.set("huge", bytes(6_000_000)) == b"STORED"
    with Client(node.data_dir / "control") as client:
        row = ask(client, SCAN, struct.pack("<IQ", 0, 0))[1][10:]
        # The share has room for two.
        client.send((FRAME.pack(len(row), 1, VALUE, 0) + row) * 3)
        client.read(FRAME.size)
        assert node.wait_stats("", budget_used_bytes=0, budget_waiters=0)["budget_waits"] >= 3


def test_status_of_a_healthy_ring(shared_ring):
    wait_healthy(*shared_ring)
    report = status(shared_ring[0])
    assert (report["health"], report["problems"]) == ("healthy", [])
    assert {each["address"] for each in report["members"]} == {
        node.peer_address for node in shared_ring}
    assert [each["partitions_owned"] for each in report["members"]] == [64] * 3
    text = succeed(shared_ring[0], "status")
    assert "is healthy: 3 of 3 members up" in text and f"* {report['node']}" in text


def test_locate_shows_each_replica(shared_ring):
    with shared_ring[0].connect() as client:
        client.set("-found", "12345", flags=9)
        token = client.ask("mg -found c").split(b" c")[1].decode()

    def versions(key):
        replicas = json.loads(succeed(shared_ring[1], "locate", "--json", "--", key))["replicas"]
        assert sum(each["primary"] for each in replicas) == 1
        return [tuple(map(each.get, ("state", "cas", "size", "flags"))) for each in replicas]
    wait_until(lambda: versions("-found") == [("present", token, 5, 9)] * 3)
    assert versions("never set") == [("absent", None, None, None)] * 3
    assert succeed(shared_ring[2], "locate", "--", "-found").count(f"cas {token}  5 bytes") == 3
    assert "1 to 250 bytes" in refusal(shared_ring[0].ringctl("locate", "k" * 251))


def test_repair_compares_replicas(shared_ring):
    def compared():
        return sum(node.stats("ring")["repair_bytes"] for node in shared_ring)
    before = compared()
    succeed(shared_ring[0], "repair")
    wait_until(lambda: compared() > before, "comparisons")


@pytest.mark.threaded
def test_hot_keys_are_ranked_and_stay_text(node):
    assert "No key" in succeed(node, "hot-keys")
    with node.connect() as client:
        for i in range(200):
            client.get_many([b"hot\x1b[2J\xff"] * 120 + ["wärm"] * 40
                            + [f"cold{i}.{j}" for j in range(40)])
    keys = json.loads(succeed(node, "hot-keys", "--json"))["keys"]
    assert [each["key"] for each in keys] == ["hot\\x1b[2J\\xff", "wärm"]
    assert "\x1b" not in succeed(node, "hot-keys")


def test_hot_keys_go_by_bytes_too(node):
    with node.connect() as client:
        client.set_many({"large": "x" * 900_000, "small": "x"})
        for _ in range(5):
            client.get_many(["small"] * 4000)
            client.get("large")
    keys = {each["key"]: each for each in json.loads(succeed(node, "hot-keys", "--json"))["keys"]}
    assert 4e6 < keys["large"]["bytes"] < 8e6 and 10_000 < keys["small"]["requests"] < 40_000
    assert keys["small"]["per_second"] > keys["large"]["per_second"]


def test_status_before_joining(cluster):
    node = cluster.new_member(seeds=[cluster.new_member()]).start()
    done = node.ringctl("status")
    assert done.returncode == 1 and "has not joined" in done.stdout and "--join" in done.stdout
    for args in (["locate", "key"], ["backup", cluster.directory / "backup"], ["leave"]):
        assert "not joined" in refusal(node.ringctl(*args))


def test_status_names_settings_that_differ(cluster):
    first = cluster.new_member().start()
    second = cluster.join([first], "--durability", "quorum")
    wait_settled([first, second])
    assert wait_problem(first, "settings-differ")["what"].endswith(
        f"({second.peer_address}) has durability=quorum where this node has durability=one.")
    assert "only 2 of its 3 replicas" in wait_problem(first, "few-members")["what"]
    wait_healthy(first)


def test_status_names_a_vital_zone_and_a_lone_wish_to_evict(cluster):
    nodes = [cluster.new_member("--zone", "a").start()]
    nodes += [cluster.join(nodes, "--zone", "a"),
              cluster.join(nodes, "--zone", "b", "--disk-limit", 64)]
    wait_settled(nodes)
    assert 'zone "a" would leave 64 partitions' in wait_problem(nodes[2], "few-zones")["what"]
    assert f"({nodes[2].peer_address}) asks for" in wait_problem(
        nodes[0], "eviction-differs")["what"]
    nodes[1].args += ["--zone", "c"]
    nodes[1].restart()
    wait_until(lambda: all(each["code"] != "few-zones" for each in status(nodes[2])["problems"]))


def test_a_dead_node_is_reported_and_then_removed(ring):
    items = fill(ring[0])
    wait_until(lambda: ring[0].ringctl("ok-to-stop").returncode == 0)
    dead = status(ring[2])["node"]
    refusal(ring[0].ringctl("remove", "--force", dead))

    ring[2].kill()
    problem = wait_problem(ring[0], "node-down")
    assert dead in problem["what"] and "ringctl replace" in problem["remedy"]
    assert ring[0].ringctl("status").returncode == 1
    unsafe = ring[0].ringctl("ok-to-stop")
    assert unsafe.returncode == 1 and "64 partitions" in unsafe.stdout
    wait_until(lambda: "Nothing to recover" in ring[0].ringctl("recover", input="").stdout)

    refusal(ring[0].ringctl("remove", "--force", "no such node"))
    assert "--force" in refusal(ring[0].ringctl("remove", dead))
    assert dead in succeed(ring[0], "remove", "--force", dead[:6])
    wait_settled(ring[:2])
    assert holds(ring[1], items)


def test_replace_refills_a_new_node(cluster, ring):
    items = fill(ring[0])
    ring[1].kill()
    fresh = cluster.join(ring[:1])
    fresh.wait_stats(joined=1, members_up=3)
    succeed(fresh, "replace", ring[1].peer_address)
    assert "Settled" in succeed(fresh, "wait")
    wait_settled([ring[0], ring[2], fresh])
    assert status(fresh)["metrics"]["curr_items"] == len(items)


def test_wait_and_leave_follow_a_transfer(cluster, ring):
    items = fill(ring[0])
    assert "--force" in refusal(ring[0].ringctl("leave"))
    fourth = cluster.join(ring[:1])
    succeed(fourth, "wait")
    assert status(fourth)["metrics"]["partitions_owned"] == 48

    # Nothing can be handed to a frozen node, so the bar is sure to be drawn.
    fourth.freeze()
    screen, terminal = pty.openpty()
    with subprocess.Popen([RINGCTL, "--data-dir", ring[0].data_dir, "leave"], text=True,
                          stdout=subprocess.PIPE, stderr=terminal) as leave:
        os.close(terminal)
        drawn = b""
        while b"/s" not in drawn:
            drawn += os.read(screen, 4096)
        fourth.thaw()
        with pytest.raises(OSError):
            while os.read(screen, 4096):
                pass
        assert "has left" in leave.stdout.read()
    os.close(screen)
    assert re.search(rb"Leaving \[[#.]+\] \d+/48 partitions, [\d.]+ \w?B/s", drawn)
    assert (leave.returncode, ring[0].wait_exit()) == (0, 0)
    wait_settled([*ring[1:], fourth])
    assert holds(fourth, items)


def test_recover_asks_first(ring):
    items = fill(ring[0])
    ring[0].wait_stats("", curr_items=len(items))
    for node in ring[1:]:
        node.kill()
    wait_until(lambda: status(ring[0])["metrics"]["members_up"] == 1)
    assert "ringctl recover" in wait_problem(ring[0], "no-majority")["remedy"]
    for answer in ("", "y\n", "no\n"):
        declined = ring[0].ringctl("recover", input=answer)
        assert declined.returncode == 1 and "64 would go on from a minority" in declined.stdout
    assert status(ring[0])["metrics"]["members"] == 3

    # The answer comes too late: a majority is back.
    with subprocess.Popen([RINGCTL, "--data-dir", ring[0].data_dir, "recover"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as recover:
        assert "written off" in recover.stdout.readline()
        ring[1].start()
        ring[0].wait_stats(members_up=2, ready=1)
        assert "nothing was written off" in recover.communicate("yes\n")[1]
    ring[1].kill()
    ring[0].wait_stats(members=3, members_up=1)

    assert succeed(ring[0], "recover", input="yes\n").count("Wrote off") == 2
    wait_settled(ring[:1])
    assert holds(ring[0], items)


def test_set_aside_lets_the_founder_refill(ring):
    items = fill(ring[0])
    founder, old = ring[0], status(ring[0])
    assert "stop it first" in refusal(founder.ringctl("set-aside", "--yes"))
    founder.stop()
    for path in (founder.data_dir / "table").glob("*.wt"):
        path.write_bytes(b"rubbish" * 4096)
    assert "set-aside" in refused_start(founder)

    assert founder.ringctl("set-aside", input="no\n").returncode == 1
    assert (founder.data_dir / "table").exists()
    succeed(founder, "set-aside", "--yes")
    assert {path.name for path in (founder.data_dir / "set-aside-1").iterdir()} == {
        "FORMAT", "ring", "journal", "table"}
    assert "holds no data" in succeed(founder, "set-aside")

    founder.start()
    wait_settled(ring)
    new = status(founder)
    assert new["ring"] == old["ring"] and new["node"] != old["node"]
    assert new["metrics"]["curr_items"] == len(items)


def test_an_interrupted_set_aside_is_refused_until_finished(node):
    fill(node)
    node.stop()
    (node.data_dir / "FORMAT").write_text("")
    (node.data_dir / "ring").rename(node.data_dir / "predecessor")
    refused_start(node)
    assert "as before" in succeed(node, "set-aside", "--yes")
    assert node.start().stats()["curr_items"] == 0


def test_set_aside_with_a_damaged_record_or_another_format(node):
    node.stop()
    (node.data_dir / "FORMAT").write_text("ringcached data format 99\n")
    assert "format 99" in refusal(node.ringctl("set-aside", "--yes"))
    (node.data_dir / "FORMAT").write_text("rubbish")
    (node.data_dir / "ring").write_text("rubbish")
    assert "ringctl replace" in succeed(node, "set-aside", "--yes")
    wait_healthy(node.start())
