"""Runs the settings of doc/clients.md in the real clients, while processes die.

A driver in clients/drivers has the settings put in place of its line with @SETTINGS@. It reads
lines of `get|set|delete KEY VALUE`, and answers each with the value, `miss`, `ok` or `failed...`.
"""
import re
import select
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness import PATIENCE_S, SOURCE, Client, serving, wait_settled, wait_until

INTERPRETERS = {
    ".py": ("/usr/bin/python3", "-u"), ".php": ("php",), ".rb": ("ruby",), ".pl": ("perl",),
    ".java": ("java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/spymemcached.jar"),
}
# By the heading in the manual.
DRIVERS = {
    "pymemcache": "driver.py",
    "python-memcached": "driver.py",
    "pylibmc": "driver.py",
    "bmemcached": "driver.py",
    "Django with pymemcache": "django_sessions.py",
    "Django with pylibmc": "django_sessions.py",
    "php-memcached": "driver.php",
    "PHP sessions with php-memcached": "sessions.php",
    "PHP sessions with php-memcache": "sessions.php",
    "Dalli": "driver.rb",
    "spymemcached": "Driver.java",
    "Cache::Memcached::Fast": "driver.pl",
}


def documented_settings():
    page = (SOURCE / "doc/clients.md").read_text()
    settings = dict(re.findall(r"^### ([^\n]+).*?^```\w+\n(.*?)^```", page, re.M | re.S))
    assert settings.keys() == DRIVERS.keys()
    return settings


class Application:
    """One client with its documented settings, and what it has been told is stored."""

    def __init__(self, name, settings, port, directory):
        assert settings.count("11211") == 1, "one address"
        driver = Path(__file__).parent / "clients/drivers" / DRIVERS[name]
        directory.mkdir()
        (directory / driver.name).write_text(re.sub(
            r".*@SETTINGS@", lambda _: settings.replace("11211", str(port)), driver.read_text()))
        self.name, self.prefix = name, directory.name
        self.items = {}
        self.process = subprocess.Popen([*INTERPRETERS[driver.suffix], driver.name], cwd=directory,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, verb, key, value="-"):
        print(verb, f"{self.prefix}-{key}", value, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], f"{self.name} hangs"
        answer = self.process.stdout.readline()
        assert answer, f"{self.name} exited"
        return answer.strip()

    def expect(self, wanted, *request):
        assert self.ask(*request) == wanted, (self.name, *request)

    def work(self, rounds):
        """Each round adds a key, and then replaces or deletes an older one."""
        for _ in range(rounds):
            new = len(self.items)
            self.expect("ok", "set", new, "first")
            self.items[new] = "first"
            if new:
                old = new - 1
                self.expect("first", "get", old)
                self.expect("ok", "set" if old % 2 else "delete", old, "second")
                self.items[old] = "second" if old % 2 else "miss"

    def verify(self):
        for key, value in self.items.items():
            self.expect(value, "get", key)

    def await_connection(self):
        wait_until(lambda: self.ask("set", "probe", "up") == "ok", f"{self.name} to connect")

    def resume(self):
        self.await_connection()
        self.verify()
        self.work(4)


@contextmanager
def applications(cluster, port):
    with ExitStack() as stack:
        started = []
        for name, settings in documented_settings().items():
            started.append(Application(name, settings, port,
                                       cluster.directory / f"application{len(started)}"))
            stack.enter_context(started[-1].process)
            stack.callback(started[-1].process.kill)
        in_each(started, Application.await_connection)  # spymemcached connects in the background
        in_each(started, lambda application: application.work(10))
        yield started


def in_each(started, action):
    """At the same time. Reports every client that fails, not only the first."""
    with ThreadPoolExecutor(len(started)) as pool:
        outcomes = [pool.submit(action, application) for application in started]
    failures = [str(outcome.exception()) for outcome in outcomes if outcome.exception()]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_through_a_router_no_client_notices_the_loss_of_a_node(cluster, ring, fault):
    router = cluster.router(ring)
    with applications(cluster, router.port) as started:
        at_work = threading.Barrier(len(started) + 1, timeout=PATIENCE_S)
        noticed = threading.Event()

        def work_through_the_loss(application):
            at_work.wait()
            while not noticed.is_set():
                application.work(1)
            application.work(20)
            application.verify()
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(in_each, started, work_through_the_loss)
            try:
                at_work.wait()
                getattr(ring[0], fault)()
                router.wait_stats(members_up=2)
            finally:
                noticed.set()
            working.result()
        if fault == "kill":
            ring[0].start()
        else:
            ring[0].thaw()
        wait_settled(ring)
        in_each(started, Application.verify)


def test_no_delete_is_dropped_in_silence_while_the_router_is_away(cluster, ring):
    router = cluster.router(ring)

    def fail_to_delete(application):
        for _ in range(3):  # a client may go quiet only after its first failure
            assert application.ask("delete", 1).startswith("failed"), application.name
    with applications(cluster, router.port) as started:
        router.kill()
        in_each(started, fail_to_delete)
        router.start().wait_stats(ready=1)
        in_each(started, Application.resume)


@contextmanager
def haproxy(cluster, nodes):
    """packaging/haproxy.cfg with these nodes in place of its examples. Yields the port."""
    port = cluster.free_port()
    text = (SOURCE / "packaging/haproxy.cfg").read_text()
    text = text.replace("127.0.0.1:11211", f"127.0.0.1:{port}")
    for number, node in enumerate(nodes, 1):
        text = text.replace(f"192.0.2.{number}:11211 port 11280",
                            f"{node.host}:{node.port} port {node.http_port}")
    assert "192.0.2." not in text
    config = cluster.write("haproxy.cfg", text)
    with serving(("127.0.0.1", port), "/usr/sbin/haproxy", "-db", "-n", 500, "-f", config):
        yield port


def test_behind_haproxy_clients_move_to_the_nodes_that_are_left(cluster):
    founder = cluster.new_member()
    ring = [founder, cluster.new_member(seeds=[founder]), cluster.new_member(seeds=[founder])]
    for node in ring:
        node.http_port = cluster.free_port()
        node.args += ["--http-listen", f"{node.host}:{node.http_port}"]
        node.start()
    wait_settled(ring)
    with haproxy(cluster, ring) as port, applications(cluster, port) as started:

        def ports_reached():
            with ExitStack() as stack:
                clients = [stack.enter_context(Client(("127.0.0.1", port))) for _ in range(30)]
                return {client.stats("settings")["tcpport"] for client in clients}
        survivors = {node.port for node in ring[1:]}
        wait_until(lambda: ports_reached() == survivors | {founder.port}, "all to be in use")
        founder.kill()
        assert ports_reached() == survivors
        in_each(started, Application.resume)
