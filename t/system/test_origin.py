"""--policy PREFIX,origin=URL, against origins that the tests start."""
import base64
import http.client
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import PATIENCE_S, RINGCACHED, SOURCE, run, wait_healed, wait_until
from operating import fill_up, nginx_serving, succeed
from origin_server import Origin, Page
from test_security import make_certificate

FAILED = b"SERVER_ERROR origin failed"


@pytest.fixture(scope="module")
def origin():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(module_cluster, origin):
    return module_cluster.ring(3, "--policy", f"page:,origin={origin.url}",
                               "--policy", f"in:,origin={origin.url}/public",
                               "--policy", f"id:,origin={origin.url}/item?id=",
                               "--policy", "page:/own/,durability=one")


def get(node, key):
    with node.connect() as client:
        return client.get(key)


def ask(node, line):
    with node.connect() as client:
        return client.ask(line)


def readers(stack, nodes, key, count):
    """Connections on all nodes, each of which has asked for the key."""
    clients = [stack.enter_context(nodes[i % len(nodes)].connect()) for i in range(count)]
    for client in clients:
        client.send(f"get {key}\r\n")
    return clients


def values(clients):
    return [dict(client.values()).popitem()[1] for client in clients]


@pytest.mark.threaded
@pytest.mark.parametrize("body, chunked", [(b"", False), (b"small", False), (b"L" * 900000, True)],
                         ids=["empty", "small", "large"])
def test_many_readers_make_one_fetch(origin, nodes, body, chunked):
    path = f"/one/{len(body)}"
    gate = origin.hold(path, body, chunked=chunked)
    with ExitStack() as stack:
        clients = readers(stack, nodes, f"page:{path}", 30)
        origin.wait_requests(path)
        for node in nodes:  # the waiters delay no other key, and plain commands see no placeholder
            with node.connect() as client:
                assert client.set("other", body) == b"STORED" and client.get("other") == body
                assert client.ask(f"mg page:{path} s") == b"EN"
        gate.set()
        assert values(clients) == [body] * 30
    with nodes[0].connect() as client:
        assert 590 <= int(client.ask(f"mg page:{path} t")[4:]) <= 600
        assert client.ask(f"touch page:{path} 0") == b"TOUCHED"
    assert [get(node, f"page:{path}") for node in nodes] == [body] * 3
    assert origin.count(path) == 1


def test_a_set_during_a_fetch_wins(origin, nodes):
    gate = origin.hold("/set", b"fetched")
    with ExitStack() as stack, nodes[1].connect() as writer:
        clients = readers(stack, nodes, "page:/set", 3)
        origin.wait_requests("/set")
        assert writer.set("page:/set", "written") == b"STORED"
        assert values(clients) == [b"written"] * 3
        gate.set()
        for node in nodes:
            node.wait_stats(origin_fetches_running=0)
        assert writer.get("page:/set") == b"written"


@pytest.mark.parametrize("delete", ["delete page:%s", "md page:%s I"])
def test_a_delete_during_a_fetch_wins(origin, nodes, delete):
    path = "/" + delete.split()[0]
    gate = origin.hold(path, b"before")
    with ExitStack() as stack:
        clients = readers(stack, nodes[:1], f"page:{path}", 1)
        origin.wait_requests(path)
        origin.pages[path] = Page(b"after")
        assert ask(nodes[2], delete % path) in (b"NOT_FOUND", b"NF")
        assert get(nodes[0], f"page:{path}") == b"after"
        gate.set()
        assert values(clients) == [b"after"]
    nodes[0].wait_stats(origin_fetches_running=0)
    assert get(nodes[1], f"page:{path}") == b"after" and origin.count(path) == 2


def test_a_connection_keeps_its_order_around_a_fetch(origin, nodes):
    gate = origin.hold("/order", b"fetched")
    with nodes[0].connect() as client:
        client.send("get page:/order\r\nset page:/order 0 0 3\r\nown\r\n"
                    "set later 0 0 1\r\nx\r\nget later page:/order\r\n")
        origin.wait_requests("/order")
        assert get(nodes[1], "later") is None
        gate.set()
        assert client.values() == [(b"page:/order", b"fetched")]
        assert [client.line(), client.line()] == [b"STORED"] * 2
        assert client.values() == [(b"later", b"x"), (b"page:/order", b"own")]


@pytest.mark.parametrize("cache_control", ["no-store", "private, max-age=600"])
def test_a_private_response_goes_to_one_reader(origin, nodes, cache_control):
    path = "/" + cache_control[:7]
    origin.pages[path] = Page(b"mine", cache_control)
    with ExitStack() as stack:
        assert values(readers(stack, nodes, f"page:{path}", 6)) == [b"mine"] * 6
    assert origin.count(path) == 6 and ask(nodes[0], f"mg page:{path}") == b"EN"


def test_a_stale_page_is_confirmed_by_its_etag(origin, nodes):
    origin.pages["/etag"] = Page(b"E" * 50000, "no-cache", headers={"ETag": '"1"'})
    assert [get(node, "page:/etag") for node in nodes] == [b"E" * 50000] * 3
    origin.pages["/etag"] = Page(b"changed", headers={"ETag": '"2"'})
    assert [get(node, "page:/etag") for node in nodes] == [b"changed"] * 3
    assert [headers["If-None-Match"] for target, headers in origin.requests
            if target == "/etag"] == [None, '"1"', '"1"', '"1"']


def test_stale_while_revalidate(origin, nodes):
    origin.pages["/swr"] = Page(b"old", "max-age=100, stale-while-revalidate=600",
                                headers={"Age": "100"})
    assert get(nodes[0], "page:/swr") == b"old"
    gate = origin.hold("/swr", b"new")
    assert [get(node, "page:/swr") for node in nodes * 3] == [b"old"] * 9
    assert ask(nodes[0], "mg page:/swr v") == b"VA 3 Z X"
    gate.set()
    wait_until(lambda: get(nodes[1], "page:/swr") == b"new", "the refresh")
    assert origin.count("/swr") == 2


@pytest.mark.parametrize("cache_control, status, served", [
    ("max-age=0, stale-if-error=600", 503, True),
    ("max-age=0, stale-if-error=600", 403, False),
    ("max-age=0, stale-if-error=600, must-revalidate", 500, False),
    ("max-age=0", 502, False),
])
def test_stale_if_error(origin, nodes, cache_control, status, served):
    origin.pages[f"/sie{status}"] = Page(b"old", cache_control)
    assert get(nodes[0], f"page:/sie{status}") == b"old"
    origin.pages[f"/sie{status}"] = Page(b"error page", status=status)
    for node in nodes:
        assert ask(node, f"get page:/sie{status}").startswith(b"VALUE" if served else FAILED)


def test_a_missing_page_is_remembered_briefly(origin, nodes):
    assert [get(node, "page:/missing") for node in nodes] == [None] * 3
    assert origin.count("/missing") == 1
    origin.pages["/missing"] = Page()
    wait_until(lambda: get(nodes[0], "page:/missing"), "the page to be asked for again")


def test_failures_are_errors(origin, nodes):
    with Origin() as elsewhere:
        failures = {
            "/redirect": Page(status=302, headers={"Location": elsewhere.url + "/"}),
            "/cut": Page(b"part", headers={"Content-Length": 100}),
            "/large": Page(bytes(1 << 20)),
            "/endless": Page(bytes(2 << 20), chunked=True),
            "/gzip": Page(headers={"Content-Encoding": "gzip"}),
            "/header": Page(headers={f"X-{i}": "x" * 4000 for i in range(20)}),
            "/unasked": Page(b"", status=304),
        }
        origin.pages.update(failures)
        assert {path: ask(nodes[0], f"get page:{path}") for path in failures} == dict.fromkeys(
            failures, FAILED)
        assert not elsewhere.requests


def test_a_key_is_only_text(origin, nodes):
    with Origin() as elsewhere, nodes[0].connect() as client:
        host = elsewhere.url.removeprefix("http://")
        targets = {
            b"in:a/b": "/public/a/b", b"in:/a/c": "/public/a/c", b"in:-not": "/public/-not",
            b"in:a?b=c#d": "/public/a%3Fb%3Dc%23d", b"in:%2e%2e/x": "/public/%252e%252e/x",
            b"in:a b\r\nX: y\0\xff": "/public/a%20b%0D%0AX%3A%20y%00%FF",
            b"in:..;/x": "/public/..%3B/x", b"id:7&admin=1": "/item?id=7%26admin%3D1",
            b"page:@" + host.encode(): "/%40" + host.replace(":", "%3A"),
            b"in:../x": None, b"in:a/..": None, b"in:.": None, b"in:..\\x": None,
            b"page:/own/x": None,
        }
        for key, target in targets.items():
            before = len(origin.requests)
            assert client.ask(b"mg %s b v" % base64.b64encode(key)) == b"EN"
            assert [seen for seen, _ in origin.requests[before:]] == ([target] if target else [])
        assert not elsewhere.requests


def test_a_backup_leaves_pages_out(origin, nodes, tmp_path):
    origin.pages["/backed-up"] = Page(b"unmistakable")
    assert get(nodes[0], "page:/backed-up")
    succeed(nodes[0], "backup", tmp_path / "backup")
    assert ask(nodes[0], "delete page:/backed-up") == b"DELETED"
    succeed(nodes[0], "restore", tmp_path / "backup")
    assert ask(nodes[0], "mg page:/backed-up") == b"EN"


def test_time_and_the_number_of_fetches_are_bounded(cluster):
    with Origin() as slow, Origin() as quick, ExitStack() as stack:
        node = cluster.lone("--policy", f"slow:,origin={slow.url}", "--origin-fetches", 2,
                            "--policy", f"quick:,origin={quick.url}")
        gate = slow.hold("/0")
        slow.otherwise, quick.otherwise = slow.pages["/0"], Page(b"quick")
        clients = [readers(stack, [node], f"slow:/{i}", 1)[0] for i in range(5)]
        wait_until(lambda: len(slow.requests) == 2, "two fetches")
        assert get(node, "quick:/") == b"quick" and len(slow.requests) == 2
        gate.set()
        assert values(clients) == [b"page"] * 5

        node.args += ["--origin-timeout", 1]
        node.restart()
        stack.callback(slow.hold("/never").set)
        assert ask(node, "get slow:/never") == FAILED
        node.wait_log("timed out")


def test_slow_bodies_take_turns_and_delay_no_other_origin(cluster):
    with Origin() as slow, Origin() as quick, ExitStack() as stack:
        node = cluster.lone("--memory-only", "--policy", f"slow:,origin={slow.url}",
                            "--policy", f"quick:,origin={quick.url}", "--origin-timeout", 600)
        body = b"B" * 1000000
        gate = slow.hold("/0", body, stalls=True)
        slow.otherwise, quick.otherwise = slow.pages["/0"], Page(body)
        clients = [readers(stack, [node], f"slow:/{i}", 1)[0] for i in range(12)]
        wait_until(lambda: len(slow.requests) == 12, "all fetches")
        node.wait_stats("", budget_used_bytes=4 * len(body))
        assert get(node, "quick:/") == body
        gate.set()
        with ThreadPoolExecutor(12) as pool:
            assert all(pool.map(lambda client: values([client]) == [body], clients))
    node.wait_stats("", budget_used_bytes=0)


def test_a_full_node_still_reads_through(cluster):
    with Origin() as origin:
        origin.otherwise = Page()
        node = cluster.lone("--memory-only", "-M", "-m", 8, "--policy", f"p,origin={origin.url}")
        fill_up(node)
        assert [get(node, "p/") for _ in range(2)] == [b"page"] * 2 and origin.count("/") == 2


def test_certificates_are_verified(cluster):
    certificate, key = make_certificate(cluster.directory, "origin")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Origin(tls) as origin:
        origin.otherwise = Page(b"secure")
        node = cluster.lone("--policy", f"page:,origin={origin.url}", "--policy",
                            "ip:,origin=" + origin.url.replace("localhost", "127.0.0.1"))
        assert ask(node, "get page:/untrusted") == FAILED
        node.wait_log("certificate")
        node.args += ["--origin-ca", certificate]
        node.restart()
        assert get(node, "page:/trusted") == b"secure" and ask(node, "get ip:/name") == FAILED
        assert len(origin.requests) == 1


@pytest.mark.parametrize("policy, cause", [
    ("p,origin=ftp://localhost/", "http:// or https://"), ("p,origin=", "http:// or https://"),
    ("p,origin=http://user:secret@localhost/", "no login"),
    ("p,origin=http://localhost/#a", "no fragment"),
    ("p,origin=http://localhost/,conflicts=siblings", "cannot have an origin"),
])
def test_a_bad_origin_is_refused(tmp_path, policy, cause):
    done = run(RINGCACHED, "--check-config", "--policy", policy, cwd=tmp_path)
    assert done.returncode == 64 and cause in done.stderr and "secret" not in done.stderr


def test_the_meta_recipe_loses_to_an_invalidation(nodes):
    recipe = {}
    exec(recipe_block("python", "def cached").replace("11211", str(nodes[0].port)), recipe)

    def invalidated_meanwhile():
        assert get(nodes[1], "report") is None  # not the placeholder
        recipe["invalidate"](b"report")
        return b"outdated"
    with recipe["server"], recipe["replies"]:
        assert recipe["cached"](b"report", invalidated_meanwhile) == b"outdated"
        assert get(nodes[2], "computed:report") is None
        assert recipe["cached"](b"report", lambda: b"current") == b"current"
        assert recipe["cached"](b"report", None) == b"current"


def recipe_block(language, containing):
    blocks = re.findall(f"```{language}\n(.*?)```", (SOURCE / "doc/recipes.md").read_text(), re.S)
    return next(block for block in blocks if containing in block)


def nginx(cluster, nodes, origin):
    """Runs the manual's configuration on the test's ports. Returns its address too."""
    address = ("127.0.0.1", cluster.free_port())
    site = recipe_block("nginx", "memcached_pass").replace("listen 80", "listen %s:%d" % address)
    site = site.replace("http://backend:8080", origin.url)
    for i, node in enumerate(nodes):
        site = site.replace(f"192.0.2.{i + 1}:11211", "%s:%d" % node.address)
    assert "192.0.2" not in site and "backend:" not in site
    return address, nginx_serving(cluster, address, site)


def test_nginx_serves_a_site_across_a_killed_node(cluster):
    with Origin() as origin:
        nodes = cluster.ring(3, "--policy", f"page:,origin={origin.url}")
        paths = [f"/wiki/{i}.html" for i in range(40)]
        origin.pages = {path: Page(path.encode() * 500) for path in paths}
        address, server = nginx(cluster, nodes, origin)

        def browse(path):
            connection = http.client.HTTPConnection(*address, timeout=PATIENCE_S)
            connection.request("GET", path)
            with connection.getresponse() as reply:
                return reply.status, reply.read()

        def crowd(some):
            visits = [path for path in some for _ in range(6)]
            with ThreadPoolExecutor(30) as pool:
                assert list(pool.map(browse, visits)) == [
                    (200, origin.pages[path].body) for path in visits]

        with server:
            crowd(paths[:20])
            nodes[1].kill()
            crowd(paths)
            assert [origin.count(path) for path in paths] == [1] * len(paths)

            origin.pages[paths[0]] = Page(b"edited")
            assert ask(nodes[0], f"delete page:{paths[0]}") == b"DELETED"
            crowd(paths[:1] * 5)
            assert origin.count(paths[0]) == 2
            assert [browse("/gone")[0] for _ in range(5)] == [404] * 5
            assert origin.count("/gone") == 1


def test_a_fetch_does_not_supersede_a_degraded_write(cluster):
    with Origin() as origin:
        origin.otherwise = Page(b"fetched")
        nodes = cluster.ring(3, "--policy", f"page:,origin={origin.url}", "--write-quorum", 1)
        items = {b"page:/%d" % i: b"written" for i in range(50)}
        for node in nodes[1:]:
            node.kill()
        nodes[0].wait_stats(partitions_leaderless=64)
        with nodes[0].connect() as client:
            client.set_many(items)
            for node in nodes[1:]:
                node.start(wait=False)

            def read_during_handoff():
                client.send(b"".join(b"mg %s v q\r\n" % key for key in items) + b"mn\r\n")
                while client.line() != b"MN":
                    pass
                return not nodes[0].stats("ring")["hints_pending"]
            wait_until(read_during_handoff, "the handoff")
            wait_healed(nodes)
            assert client.get_many(items) == items


def test_another_node_takes_over_a_dead_nodes_fetch(cluster):
    with Origin() as origin, ExitStack() as stack:
        nodes = cluster.ring(3, "--policy", f"page:,origin={origin.url}", "--origin-timeout", 600)
        stack.callback(origin.hold("/lost").set)
        readers(stack, nodes[:1], "page:/lost", 1)
        origin.wait_requests("/lost")
        origin.pages["/lost"] = Page(b"found")
        clients = readers(stack, nodes[1:], "page:/lost", 6)
        nodes[0].kill()
        assert values(clients) == [b"found"] * 6 and origin.count("/lost") == 2
