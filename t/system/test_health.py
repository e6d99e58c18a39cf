"""Healthy means healthy: every node tells of every other's faults and errors, and of no others."""
import json
import threading
from contextlib import contextmanager

import pytest
import yaml

from harness import SOURCE, Client, run, wait_settled, wait_until
from operating import fetch, fill, scrape, serve_http, status, wait_healthy, wait_problem
from storing import NO_SPACE, fill_filesystem, keys_of, put
from test_storage import small_filesystem  # noqa: F401, a fixture


def watched(cluster, *args, seeds=()):
    return serve_http(cluster, cluster.new_member(*args, seeds=seeds))


def test_a_full_disk_and_its_errors_show_on_every_node(small_filesystem, cluster):  # noqa: F811
    first = watched(cluster, "--write-quorum", 3).start()
    sick = cluster.new_member("--data-dir", small_filesystem / "data", seeds=[first])
    nodes = [first, sick.start(), cluster.join([first])]
    sick.data_dir = small_filesystem / "data"
    wait_settled(nodes)
    router = cluster.router([first], "--write-quorum", 3)
    wait_healthy(*nodes, router)

    hog = fill_filesystem(small_filesystem, leave=24 << 20)
    for node in (*nodes, router):
        assert sick.peer_address in wait_problem(node, "disk-low")["what"]
    fill_filesystem(small_filesystem)
    for node in (*nodes, router):
        assert sick.peer_address in wait_problem(node, "disk-full")["what"]
    with first.connect() as client:
        assert client.set("key", 1).startswith(b"SERVER_ERROR")
    assert scrape(first)["ringcached_server_errors_total"] == 1
    for node in (*nodes, router):
        assert first.peer_address in wait_problem(node, "writes-refused")["what"]
    wait_until(lambda: scrape(first)["ringcached_unhealthy"])

    hog.unlink()
    wait_healthy(*nodes, router)
    assert ("ended", "disk-full") in [(each["kind"], each["code"])
                                      for each in status(first)["events"]]


@pytest.mark.threaded
def test_members_tell_of_a_routers_clients(cluster):
    member = cluster.new_member().start()
    router = cluster.router([member], "--conn-limit", 64)
    with router.connect() as client:
        client.get_many(keys_of("key", 100))
    wait_until(lambda: router.stats("admission")["read_p99_us"], "the router's read p99")
    wait_until(lambda: status(member)["vitals"]["misses"] == 100, "the router's figures")
    assert status(member)["health"] == "healthy"
    clients = [Client(router.address) for _ in range(70)]
    assert status(router)["node"] in wait_problem(member, "connections-refused")["what"]
    for client in clients:
        client.close()


@contextmanager
def problems_seen(nodes):
    """Yields a set that gets the severity, code and text of each problem that a node shows."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.02):
            for node in nodes:
                try:
                    problems = json.loads(fetch(node, "/status.json")[1])["problems"]
                except (OSError, ValueError):  # it is not running
                    continue
                seen.update((each["severity"], each["code"], each["what"]) for each in problems)
    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


def test_a_join_and_a_restart_are_only_settling(cluster):
    nodes = [watched(cluster).start()]
    nodes += [watched(cluster, seeds=nodes) for _ in range(3)]
    with problems_seen(nodes) as seen:
        for count in (3, 4):
            for node in nodes[:count]:
                if not node.running:
                    node.start()
            wait_settled(nodes[:count])
            fill(nodes[0])
        nodes[1].stop()
        wait_problem(nodes[0], "node-stopped")
        assert status(nodes[0])["health"] == "settling"
        wait_healthy(nodes[1].start(), *nodes)
    # A busy machine can stall a disk or a process in earnest.
    alarms = {each for each in seen
              if each[0] in ("error", "warning") and each[1] != "disk-stalled"}
    assert not alarms and "node-stopped" in {each[1] for each in seen}

    nodes[1].kill()
    wait_problem(nodes[0], "node-down")
    nodes[0].restart()
    down = wait_problem(nodes[0], "node-down")
    assert f"ringctl remove {down['node']}" in down["remedy"]
    assert [each["items"] for each in status(nodes[0])["members"] if not each["up"]] == [None]


def test_readiness_does_not_depend_on_being_asked(cluster):
    """With one replica, a dead member takes some primaries with it for good."""
    asked = watched(cluster, "--replicas", 1).start()
    unasked, third = watched(cluster, seeds=[asked]).start(), cluster.join([asked])
    wait_settled([asked, unasked, third])
    wait_until(lambda: fetch(asked, "/readyz")[0] == 200)
    wait_until(lambda: scrape(unasked)["ringcached_settling"] == 0)
    third.kill()
    for node in (asked, unasked):
        node.wait_stats(ready=0)
        assert fetch(node, "/readyz") == (200, "ready\n")


def test_a_full_memory_only_node_is_told_of_its_memory(cluster):
    node = serve_http(cluster, cluster.new_node("--memory-only", "-M", "-m", 8)).start()
    with node.connect() as client:
        assert any(client.set(key, bytes(50000)) != b"STORED" for key in keys_of("key", 400))
    problem = wait_problem(node, "memory-full")
    assert "-m" in problem["remedy"] and "disk" not in node.ringctl("status").stdout
    values = scrape(node)
    assert (values["ringcached_memory_full"], values["ringcached_disk_full"]) == (1, 0)


def test_what_clients_bring_on_themselves_is_no_fault(cluster):
    node = cluster.lone("--policy", "key:,quota=1,evict=never")
    wait_healthy(node)
    with node.connect() as client:
        assert any(client.set(key, bytes(50000)) == NO_SPACE for key in keys_of("key", 100))
        assert client.set("large", bytes(2 << 20)).startswith(b"SERVER_ERROR object too large")
        assert client.stats()["server_errors"] == 0
    assert status(node)["vitals"]["errors"] == status(node)["vitals"]["space_errors"] == 0


def test_stats_and_metrics_agree_and_bytes_fit_the_limit(cluster):
    node = serve_http(cluster, cluster.new_node("-m", 8, "--disk-limit", 64)).start()
    put(node, keys_of("key", 1500), 50000)

    def agreed():
        stats, values = node.stats(), scrape(node)
        return (stats["evictions"] == values["ringcached_evictions_total"] > 0 and
                stats["bytes"] == values["ringcached_bytes"]) and (stats, values)
    stats, values = wait_until(agreed)
    assert 0 < stats["bytes"] <= stats["limit_maxbytes"] < values["ringcached_data_bytes"] / 2


@pytest.mark.parametrize("series, alerts", [
    ({"read_p99_seconds": "0.1x30", "threshold_seconds": "0x30"}, []),
    ({"read_p99_seconds": "0.1x30", "threshold_seconds": "0.05x30"}, ["SlowReads"]),
    ({"server_errors_total": "0+60x30", "quorum_errors_total": "0x30"}, ["RequestsFailing"]),
    ({"server_errors_total": "7x30", "settling": "1x30", "unhealthy": "0x30"}, []),
    ({"unhealthy": "1x30"}, ["Unhealthy"]),
    ({"memory_full": "1x30", "disk_full": "0x30"}, ["MemoryFull"]),
])
def test_alerts_fire_when_they_should(tmp_path, series, alerts):
    (tmp_path / "test.yml").write_text(yaml.safe_dump({
        "rule_files": [str(SOURCE / "packaging/alerts.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": [{"series": f"ringcached_{name}", "values": values}
                             for name, values in series.items()],
            "promql_expr_test": [{
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25m",
                "exp_samples": [{"labels": f'{{alertname="Ringcached{name}"}}', "value": 1}
                                for name in alerts]}]}]}))
    checked = run("promtool", "test", "rules", tmp_path / "test.yml")
    assert checked.returncode == 0, checked.stdout + checked.stderr
