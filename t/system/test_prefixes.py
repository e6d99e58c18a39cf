"""Several uses on one ring: evict=never, quota, max-ttl and flush_prefix."""
import time
from functools import partial

import pytest

from harness import RINGCACHED, run, storage_command, wait_settled, wait_until
from storing import (MEGABYTE, NO_SPACE, delete, drained, fill_until_refused, keys_of, present,
                     put, value_of)

LIMIT_MB = 16
ON_DISK = ("--disk-limit", LIMIT_MB, "-m", 8, "--durability", "buffered")
IN_RAM = ("--memory-only", "-m", LIMIT_MB)
PAGE = 20000


def flood(node, name, megabytes):
    keys = keys_of(name, megabytes * MEGABYTE // PAGE)
    put(node, keys, PAGE)
    return keys


def test_a_flood_of_pages_costs_no_session_across_a_failover(cluster):
    """Only the node that dies has the policy, which must hold without it."""
    nodes = [cluster.new_member(*ON_DISK, "--policy", "session:,evict=never,durability=one")]
    nodes[0].start()
    nodes += [cluster.join(nodes, *ON_DISK) for _ in range(2)]
    wait_settled(nodes)
    sessions = keys_of("session", 900)
    put(nodes[0], sessions, 300)
    with nodes[0].connect() as client:
        assert client.set("session:lock", "held", verb="add") == b"STORED"
        token = client.ask("mg session:lock c")

    early = flood(nodes[1], "page:early", 5 * LIMIT_MB)
    nodes[0].kill()
    nodes[2].wait_stats(members_up=2, ready=1)
    late = flood(nodes[2], "page:late", 5 * LIMIT_MB)
    with nodes[1].connect() as client:
        assert all(client.ask(f"mg {key} u") == b"HD" for key in late[-20:])
    nodes[0].start()
    wait_settled(nodes)
    assert present(nodes[0], sessions, 300) == sessions
    assert present(nodes[0], early, PAGE) == []
    assert present(nodes[0], late[-20:], PAGE) == late[-20:]
    with nodes[1].connect() as client:
        assert client.ask("mg session:lock c") == token


@pytest.mark.parametrize("options", [IN_RAM, ON_DISK], ids=["ram", "disk"])
def test_items_that_are_never_evicted_leave_room_for_the_rest(cluster, options):
    node = cluster.lone(*options, "--policy", "key:,evict=never")
    kept = fill_until_refused(node, 5000)
    assert len(kept) * 5000 > LIMIT_MB * MEGABYTE / 4
    pages = flood(node, "page", LIMIT_MB)
    assert present(node, pages[-5:], PAGE) == pages[-5:]
    assert present(node, kept, 5000) == kept
    put(node, kept[:100], 5000)
    delete(node, kept[:len(kept) // 2])
    with node.connect() as client:
        wait_until(lambda: client.set("key:new", "value") == b"STORED", "writes to resume")


def test_one_members_policy_does_not_jam_the_others(cluster):
    """They have items of the prefix before they hear of it."""
    nodes = cluster.ring(2, *IN_RAM)
    early = keys_of("key:early", 200)
    put(nodes[0], early, PAGE)
    nodes.append(cluster.join(nodes, *IN_RAM, "--policy", "key:,evict=never"))
    wait_settled(nodes)
    kept = early + fill_until_refused(nodes[0], PAGE)
    flood(nodes[1], "page", 4)
    assert present(nodes[2], kept, PAGE) == kept


@pytest.mark.parametrize("count, size", [(1, 1000), (3, PAGE)])
def test_a_prefix_at_its_quota_evicts_its_own_oldest_items(cluster, count, size):
    nodes = cluster.ring(count, "--durability", "buffered", "--policy", "page:,quota=2",
                         "--policy", "page:own:,durability=one")
    others = keys_of("other", 100) + keys_of("page:own", 100)
    put(nodes[0], others, size)
    pages = keys_of("page", 8 * MEGABYTE // size)
    put(nodes[0], pages, size)
    kept = present(nodes[-1], pages, size)
    assert 1.5 * MEGABYTE < len(kept) * size < 2.1 * MEGABYTE
    assert set(pages[-len(kept) // 4:]) <= set(kept) <= set(pages[len(pages) // 2:])
    assert present(nodes[-1], others, size) == others
    with nodes[0].connect() as client:
        assert client.ask("flush_prefix page:") == b"OK"
    put(nodes[0], pages[:20], size)


def test_a_quota_without_eviction_refuses_growth_also_after_a_restart(cluster):
    node = cluster.lone("-m", 8, "--policy", "key:,quota=1,evict=never")
    kept = fill_until_refused(node, 10000)
    assert len(kept) == MEGABYTE // (10000 + len("key:99"))
    put(node, kept, 10000)
    node.kill()
    node.start().wait_stats(ready=1)
    drained(node)
    node.restart().wait_stats(ready=1, partitions_warming=0)
    with node.connect() as client:
        assert client.set("key:more", value_of("more", 10000)) == NO_SPACE
        assert client.set("other", value_of("other", 10000)) == b"STORED"
        delete(node, kept[:1])
        assert client.set("key:more", value_of("more", 10000)) == b"STORED"
    assert present(node, kept, 10000) == kept[1:]


def test_a_quota_needs_every_member_and_the_largest_holds(cluster):
    nodes = [cluster.new_member("--policy", "a:,quota=1", "--policy", "b:,quota=1").start()]
    nodes.append(cluster.join(nodes, "--policy", "a:,quota=100"))
    wait_settled(nodes)
    keys = flood(nodes[0], "a", 3) + flood(nodes[0], "b", 3)
    assert present(nodes[0], keys, PAGE) == keys


@pytest.mark.parametrize("policy, status, cause", [
    ("evict=never,quota=1", 64, "the prefix comes first"),
    ("prefix=s:,evict=never", 64, "the prefix comes first"),
    ("s:*,evict=never", 0, "not a wildcard"), ('"s:",evict=never', 0, "the quotes are part"),
    ("kept:x,durability=quorum", 0, "may be evicted")])
def test_a_policy_that_would_miss_its_keys_gets_one_line(cluster, policy, status, cause):
    done = run(RINGCACHED, "--check-config", "--memory-only", "-p", cluster.free_port(),
               "--policy", "kept:,evict=never", "--policy", "origin=,quota=1", "--policy", policy)
    line, = done.stderr.splitlines()
    assert done.returncode == status and policy in line and cause in line


def ttl_of(client, key):
    return int(client.ask(f"mg {key} t").split()[1][1:])


def test_max_ttl_caps_every_way_to_give_an_expiry(cluster):
    year = 365 * 86400
    node = cluster.lone("--memory-only", "--policy", "k,max-ttl=500",
                        "--policy", f"long,max-ttl={year}")
    with node.connect() as client:
        ttl = partial(ttl_of, client)
        date = int(time.time())
        for exptime, expected in [(0, 500), (9000, 500), (200, 200), (date + 9000, 500),
                                  (date + 200, 200)]:
            client.set("k", "1", exptime=exptime)
            assert expected - 100 < ttl("k") <= expected + 1
        for command in ["touch k 0", "mg k T9000", "ma k T0", "md k I T0"]:
            client.set("k", "1", exptime=100)
            client.ask(command)
            assert 400 < ttl("k") <= 500
        for key, command in [("k1", "mg k1 N0"), ("k2", "ma k2 N9000")]:
            client.ask(command)
            assert 400 < ttl(key) <= 500
        client.set("k", "1", exptime=-1)
        assert client.get("k") is None
        client.set("long", "1")
        assert year - 100 < ttl("long") <= year + 1
        client.set("other", "1")
        assert ttl("other") == -1


def test_max_ttl_caps_what_is_restored_imported_or_carried_over(cluster):
    old = cluster.lone("--memory-only", "--policy", "cart,conflicts=siblings")
    with old.connect() as client:
        for key, exptime in [("never", 0), ("late", 9000), ("soon", 200)]:
            client.set(f"k{key}", "1", exptime=exptime)
        client.set("other", "1")
    address = "%s:%d" % old.address
    capped = ("--memory-only", "--policy", "k,max-ttl=500")
    imported = cluster.lone(*capped)
    restored = cluster.lone(*capped, "--policy", "cart,conflicts=siblings,max-ttl=500")
    assert imported.ringctl("import", address).returncode == 0
    with old.connect() as client:
        assert client.set("cart", "first") == b"STORED"
    assert old.ringctl("backup", cluster.directory / "backup").returncode == 0
    assert restored.ringctl("restore", cluster.directory / "backup").returncode == 0
    for node in (imported, restored, cluster.lone(*capped, "--migrate-from", address)):
        with node.connect() as client:
            for key, expected in [("knever", 500), ("klate", 500), ("ksoon", 200), ("other", -1)]:
                assert expected - 100 < ttl_of(client, key) <= expected + 1
    with restored.connect() as client:
        # A set lasts as long as its last version.
        client.send("vset cart 0 100 6 -\r\nsecond\r\n")
        assert client.line().startswith(b"STORED")
        assert 400 < ttl_of(client, "cart") <= 501


def test_a_flushed_prefix_stays_dead_through_an_absence_and_a_crash(cluster):
    nodes = cluster.ring(3)
    gone, stay = keys_of("user:1", 1000), keys_of("user:2", 300) + ["user:"]
    put(nodes[0], gone + stay, 100)
    nodes[2].stop()
    with nodes[0].connect() as client:
        assert client.ask("flush_prefix user:1") == b"OK"
        assert client.set(gone[0], value_of(gone[0], 100), verb="add") == b"STORED"
    for node in nodes[:2]:
        node.kill()
    nodes[2].start()
    nodes[1].start()
    nodes[2].wait_stats(ready=1)
    assert present(nodes[2], gone + stay, 100) == gone[:1] + stay
    nodes[0].start()
    for node in nodes:
        node.wait_stats("", curr_items=len(stay) + 1)
    assert nodes[1].ringctl("flush", "user:2:").returncode == 0
    assert present(nodes[0], gone + stay, 100) == gone[:1] + ["user:"]


def test_a_flush_of_a_prefix_is_refused_or_quiet_like_flush_all(cluster):
    node, guarded = cluster.lone(), cluster.lone("-F")
    with node.connect() as client:
        client.set("key", "value")
        for bad in ["", "k e", "k" * 251, "noreply x"]:
            assert client.ask(f"flush_prefix {bad}") == b"CLIENT_ERROR bad command line format"
        assert client.get("key") == b"value"
        client.send(b"flush_prefix k noreply\r\n" + storage_command("kept", "value"))
        assert client.line() == b"STORED"
        assert client.get_many(["key", "kept"]) == {b"kept": b"value"}
    assert "not a wildcard" in node.ringctl("flush", "k*").stdout
    assert "1 to 250 bytes" in node.ringctl("flush", "").stderr
    with guarded.connect() as client:
        client.set("key", "value")
        assert client.ask("flush_prefix k") == b"CLIENT_ERROR flush_all not allowed"
        assert guarded.ringctl("flush", "k").returncode == 2
        assert client.get("key") == b"value"
