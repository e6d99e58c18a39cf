"""What --http-listen serves; test_status_page.py has the page in a browser."""
import re
import socket

import pytest

from harness import BUILD, PATIENCE_S, SOURCE, Client, run, wait_settled, wait_until
from operating import fetch, serve_http

CONNECTIONS_MAX = 64


def watched(cluster, *args, seeds=()):
    return serve_http(cluster, cluster.new_member(*args, seeds=seeds)).start()


@pytest.fixture(scope="module")
def lone(module_cluster):
    node = watched(module_cluster)
    with node.connect() as client:
        client.set("private-key", "private-value")
        client.get_many(["private-key"] * 1000)
    wait_until(lambda: fetch(node, "/readyz")[0] == 200, "the monitor to see it ready")
    return node


def test_the_manual_is_current():
    manual = run(BUILD / "t/system/metrics_manual").stdout
    assert (SOURCE / "doc/metrics.md").read_text() == manual, "run make metrics-manual"


@pytest.mark.threaded
def test_metrics(lone):
    wait_until(lambda: "read_duration_seconds_count 1000\n" in fetch(lone, "/metrics")[1])
    page = fetch(lone, "/metrics")[1]
    checked = run("promtool", "check", "metrics", input=page)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    values = dict(line.split() for line in page.splitlines() if not line.startswith("#"))
    assert values["ringcached_get_hits_total"] == "1000"
    assert values["ringcached_curr_items"] == "1"
    assert float(values["ringcached_threshold_seconds"]) == 0.05
    buckets = [int(value) for name, value in values.items() if "sync_duration_seconds_b" in name]
    assert buckets == sorted(buckets) and buckets[-1] > 0
    alerts = (SOURCE / "packaging/alerts.yml").read_text()
    used = set(re.findall(r"ringcached_\w+", alerts))
    assert used and used <= {name.split("{")[0] for name in values}


def test_pages_are_read_only_and_show_no_items(lone):
    for path in ("/", "/status.js", "/status.json", "/metrics?x=1", "/livez", "/readyz"):
        code, body = fetch(lone, path)
        assert code == 200 and body and "private" not in body
        assert fetch(lone, path, "HEAD") == (200, "")
        assert fetch(lone, path, "POST")[0] == 501
    assert fetch(lone, "/absent")[0] == 404


@pytest.mark.parametrize("request_text", [
    "nonsense\r\n\r\n",
    "GET / HTTP/1.1\r\nX: " + "x" * 20000,
    "GET /" + "x" * 20000,
], ids=["nonsense", "long header", "long line"])
def test_bad_requests_are_cut_short(lone, request_text):
    with Client(lone.http) as client:
        client.send(request_text)
        assert b" 200 " not in client.read_to_end()
    assert fetch(lone, "/livez")[0] == 200


def test_idle_connections_make_way(lone):
    idle = [socket.create_connection(lone.http, PATIENCE_S) for _ in range(CONNECTIONS_MAX + 10)]
    assert fetch(lone, "/livez")[0] == 200
    assert [each.recv(1) for each in idle[:11]] == [b""] * 11
    idle[11].sendall(b"GET /livez HTTP/1.0\r\n\r\n")
    assert b" 200 " in idle[11].recv(100)
    for each in idle:
        each.close()


def test_readiness(cluster):
    seed = cluster.new_member()
    node = watched(cluster, seeds=[seed])
    assert fetch(node, "/livez")[0] == fetch(node, "/metrics")[0] == 200
    assert fetch(node, "/readyz") == (503, "not joined\n")
    assert '"ring":null' in fetch(node, "/status.json")[1]
    wait_settled([seed.start(), node])
    wait_until(lambda: fetch(node, "/readyz") == (200, "ready\n"))
    seed.kill()
    wait_until(lambda: fetch(node, "/readyz") == (503, "no partition has a primary\n"))
