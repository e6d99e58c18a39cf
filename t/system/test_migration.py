"""--migrate-from and ringctl import, in front of memcached servers that the tests start."""
import random
import select
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from harness import PATIENCE_S, Client, serving, storage_command, wait_settled, wait_until
from memcached_server import memcached
from operating import contents, fill_up, put, refusal, status, succeed, varied_items, wait_problem
from test_security import make_certificate
from visitors import SITE, Visitors

# No stall of a loaded machine may pass for an outage.
PATIENT = ("--migrate-timeout", 30000)


def names(pool):
    return ",".join("%s:%d" % address for address in pool)


def get(address, key):
    with Client(address) as client:
        return client.get(key)


def ask(address, line):
    with Client(address) as client:
        return client.ask(line)


def store(address, key, value, **options):
    with Client(address) as client:
        assert client.set(key, value, **options) == b"STORED"


def wait_repaired(*nodes):
    for node in nodes:
        node.wait_stats(old_servers_down=0, old_servers_owed=0)


class Wire:
    """A TCP relay to one server, which a test can stall, or have hold one reply back."""

    def __init__(self, target):
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.cut = False
        self.trap = None
        self.ends = []
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                self.ends.append(near)
                threading.Thread(target=self.relay, args=(near,), daemon=True).start()

    def relay(self, near):
        with suppress(OSError), near, socket.create_connection(self.target) as far:
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if (trap := self.trap) and trap[0] in data:
                    self.trap = None
                    trap[1].set()
                    trap[2].wait(PATIENCE_S)
                if not self.cut:
                    (far if source is near else near).sendall(data)

    def hang_up(self):
        for near in list(self.ends):
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def holding(self, text, cause):
        """Calls `cause`, and holds the first bytes with `text` back for the block."""
        self.trap = _, caught, released = text, threading.Event(), threading.Event()
        cause()
        assert caught.wait(PATIENCE_S)
        yield
        released.set()


@pytest.fixture(scope="module")
def pool(module_cluster):
    with memcached(module_cluster) as first, memcached(module_cluster) as second:
        yield [first, second]


@pytest.fixture(scope="module")
def wire(pool):
    with Wire(pool[0]) as relay:
        yield relay


@pytest.fixture(scope="module")
def nodes(module_cluster, pool, wire):
    return module_cluster.ring(3, "--migrate-from", names([wire.address, pool[1]]), *PATIENT)


def test_items_carry_over_with_flags_and_expiry(pool, nodes):
    items = varied_items(60)
    for i, (key, item) in enumerate(items.items()):
        put(pool[i % 2], {key: item})
    assert contents(nodes[0].address, items) == items
    lookups = sum(node.stats("ring")["old_pool_lookups"] for node in nodes)
    assert contents(nodes[1].address, items) == items
    assert sum(node.stats("ring")["old_pool_lookups"] for node in nodes) == lookups
    wait_until(lambda: status(nodes[2])["migration"]["reads_in_last_minute"] >= len(items))
    assert "from the old pool in the last minute" in nodes[2].ringctl("status").stdout


@pytest.mark.parametrize("command, reply, after", [
    ("incr %s 5", b"15", b"15"), ("decr %s 1", b"9", b"9"), ("delete %s", b"DELETED", None),
    ("add %s 0 0 1\r\nx", b"NOT_STORED", b"10"), ("replace %s 0 0 1\r\nx", b"STORED", b"x"),
    ("append %s 0 0 1\r\nx", b"STORED", b"10x"), ("cas %s 0 0 1 1\r\nx", b"EXISTS", b"10"),
    ("touch %s 5000", b"TOUCHED", b"10"), ("touch %s -1", b"TOUCHED", None),
    ("mg %s s N30", b"HD s2", b"10"), ("ma %s N0 J77", b"HD", b"11"),
], ids=lambda value: value.split()[0] if isinstance(value, str) else "")
def test_every_command_meets_the_old_value(pool, nodes, command, reply, after):
    key = "meets:" + "".join(command.split()).replace("%", "")
    store(pool[1], key, "10", exptime=100)
    assert ask(nodes[0].address, command % key) == reply
    assert get(nodes[1].address, key) == get(pool[1], key) == after
    assert get(pool[0], key) in (after, None)
    if "5000" in command:
        assert int(ask(pool[1], f"mg {key} t")[4:]) > 4900


def test_writes_reach_every_old_server(pool, nodes):
    items = {b"out " + key[:180]: item for key, item in varied_items(30).items()}
    put(nodes[0].address, items)
    assert contents(pool[0], items) == contents(pool[1], items) == items
    store(pool[0], "refused", "old")
    store(nodes[0].address, "refused", bytes((1 << 20) - 1))
    assert get(pool[0], "refused") is None


def test_servers_that_disagree_make_a_miss(pool, nodes):
    for key, other in (("agreed", "1"), ("disputed", "2")):
        store(pool[0], key, "1")
        store(pool[1], key, other)
    assert get(nodes[0].address, "agreed") == b"1" and get(nodes[0].address, "disputed") is None
    assert ask(pool[1], "delete disputed") == b"DELETED"
    assert get(nodes[1].address, "disputed") is None


@pytest.mark.parametrize("command, after", [("delete %s", None), ("set %s 0 0 1\r\nn", b"n")])
def test_a_late_lookup_undoes_nothing(pool, wire, nodes, command, after):
    key = "late:" + command[:3]
    store(pool[0], key, "outdated")
    with nodes[0].connect() as reader:
        with wire.holding(b"outdated", lambda: reader.send(f"get {key}\r\n")):
            assert ask(nodes[1].address, command % key) in (b"DELETED", b"STORED")
        assert dict(reader.values()).get(key.encode()) == after


@pytest.mark.parametrize("present", [False, True])
@pytest.mark.parametrize("command, after", [("delete %s", None), ("set %s 0 0 1\r\nn", b"n")])
def test_a_late_result_does_not_overwrite_a_newer_one(pool, wire, nodes, present, command, after):
    key = f"overtaken:{command[:3]}{present}"
    if present:
        store(pool[0], key, "first")
    with nodes[0].connect() as writer:
        with wire.holding(b"outdated", lambda: writer.send(storage_command(key, "outdated"))):
            assert ask(nodes[1].address, command % key) in (b"DELETED", b"STORED")
        assert writer.line() == b"STORED"
    assert [get(address, key) for address in (*pool, nodes[2].address)] == [after] * 3


def test_a_closed_connection_makes_no_miss(pool, wire, nodes):
    store(pool[0], "reconnected", "still there")
    with nodes[0].connect() as reader:
        with wire.holding(b"still there", lambda: reader.send("get reconnected\r\n")):
            wire.hang_up()
        assert reader.values() == [(b"reconnected", b"still there")]


def test_a_connection_keeps_its_order_around_a_lookup(pool, wire, nodes):
    store(pool[0], "ordered", "4711")
    with nodes[0].connect() as client:
        with wire.holding(b"4711", lambda: client.send(
                "get ordered\r\nincr ordered 1\r\nset flag 0 0 1\r\nx\r\nget ordered\r\n")):
            assert get(nodes[1].address, "flag") is None
        assert client.values() == [(b"ordered", b"4711")]
        assert [client.line(), client.line()] == [b"4712", b"STORED"]
        assert client.values() == [(b"ordered", b"4712")]


@pytest.mark.threaded
def test_racing_coordinators_leave_the_pool_as_the_ring(pool, nodes):
    keys = [f"raced:{i}" for i in range(4)]
    store(pool[1], "raced:counter", "1000")

    def race(seed):
        rng = random.Random(seed)
        with nodes[seed % 3].connect() as client:
            for i in range(10):
                key = rng.choice(keys)
                if rng.random() < 0.4:
                    client.ask(f"delete {key}")
                else:
                    client.set(key, f"{seed}.{i}", verb=rng.choice(["set", "add", "append"]))
                counted = int(client.ask("incr raced:counter 1"))
                assert int(get(pool[seed % 2], "raced:counter")) >= counted
    with ThreadPoolExecutor(6) as threads:
        for lap in range(6):
            list(threads.map(race, range(6 * lap, 6 * lap + 6)))
            for key in keys:
                assert get(pool[0], key) == get(pool[1], key) == get(nodes[0].address, key)
    assert get(pool[0], "raced:counter") == get(pool[1], "raced:counter") == b"1360"


def test_a_flush_beats_lookups_and_imports(cluster):
    with memcached(cluster) as old, Wire(old) as wire:
        nodes = cluster.ring(2, "--migrate-from", names([wire.address]), *PATIENT)
        store(old, "flushed", "outdated")
        with nodes[0].connect() as reader:
            with wire.holding(b"outdated", lambda: reader.send("get flushed\r\n")):
                assert ask(nodes[1].address, "flush_all") == b"OK"
            assert reader.values() == [] and get(old, "flushed") is None
        store(old, "flushed", "as if it had missed the flush")
        for node in nodes:
            node.restart()
        wait_settled(nodes)
        assert "Imported 0 of 1" in succeed(nodes[0], "import", names([old]))
        assert get(nodes[1].address, "flushed") is None


def test_import_takes_a_pool_and_undoes_nothing(cluster):
    with memcached(cluster) as first, memcached(cluster) as second:
        pool = [first, second]
        node = cluster.lone("--migrate-from", names(pool), *PATIENT)
        for key in ("one", "both", "disputed", "deleted", "expired"):
            store(first, key, "old")
        for key, value in (("two", "old"), ("both", "old"), ("disputed", "other")):
            store(second, key, value)
        assert ask(node.address, "delete deleted") == b"DELETED"
        assert ask(node.address, "delete absent") == b"NOT_FOUND"
        store(node.address, "expired", "new", exptime=1)
        store(node.address, "written", "new")

        # A ring that is not migrating has forgotten its deletes by the time that this one has.
        control = cluster.lone()
        store(control.address, "later", "x", exptime=2)
        wait_until(lambda: not get(control.address, "later"), "an expiry")
        assert get(node.address, "expired") is None
        control.wait_stats(tombstones=0)
        assert node.stats("ring")["tombstones"] == 3
        node.kill()
        node.start()
        for key in ("deleted", "absent", "expired", "written"):
            store(first, key, "old")
        ask(second, "delete written")

        printed = succeed(node, "import", names(pool))
        assert "Imported 3 of 8" in printed and "different values: 1" in printed
    node.args = node.args[:node.args.index("--migrate-from")]
    with node.restart().connect() as client:
        assert client.get_many("one two both disputed deleted absent expired written".split()) == {
            b"one": b"old", b"two": b"old", b"both": b"old", b"written": b"new"}
    assert status(node)["migration"] is None


def test_a_server_that_was_down_gets_what_it_missed(cluster):
    with memcached(cluster) as old, Wire(old) as wire:
        nodes = cluster.ring(3, "--migrate-from", names([wire.address]), "--migrate-timeout", 300)
        items = {b"key:%d" % i: b"old" for i in range(200)}
        with Client(old) as client:
            client.set_many({**items, b"untouched": b"old", b"touched": b"old"})
        assert get(nodes[0].address, "touched") == b"old"
        wire.cut = True
        with nodes[0].connect() as client:
            for key in list(items)[:100]:
                client.ask(b"delete " + key)
                del items[key]
            client.set_many(items := dict.fromkeys(items, b"new"))
            assert client.ask("touch touched 5000") == b"TOUCHED"
        wait_problem(nodes[1], "old-server-down", "%s:%d" % wire.address)
        nodes[1].wait_stats(old_servers_owed=1)
        nodes[0].kill()
        wire.cut = False
        wait_repaired(*nodes[1:])
        with Client(old) as client:
            assert client.get_many(b"key:%d" % i for i in range(200)) == items
            assert client.get("untouched") == b"old" and client.ask("mg touched t") != b"HD t-1"

        wire.cut = True
        assert ask(nodes[1].address, "flush_all") == b"OK"
        store(nodes[1].address, "after", "flush")
        nodes[2].wait_stats(old_servers_owed=1)
        wire.cut = False
        wait_repaired(*nodes[1:])
        assert get(old, "untouched") is None and get(old, "after") == b"flush"


def test_a_degraded_write_reaches_the_old_pool(cluster):
    with memcached(cluster) as old:
        nodes = cluster.ring(3, "--migrate-from", names([old]), "--write-quorum", 1, *PATIENT)
        store(old, "deleted", "old")
        for node in nodes[1:]:
            node.kill()
        wait_until(lambda: nodes[0].stats("ring")["partitions_leaderless"] == 64)
        store(nodes[0].address, "written", "new")
        assert ask(nodes[0].address, "delete deleted") == b"DELETED"
        assert (get(old, "written"), get(old, "deleted")) == (b"new", None)
        assert ask(nodes[0].address, "incr counter 1") == b"SERVER_ERROR no quorum"


def test_a_full_node_and_a_server_without_tokens(cluster):
    with memcached(cluster, "-C") as old:
        node = cluster.lone("--memory-only", "-M", "-m", 8, "--migrate-from", names([old]),
                            *PATIENT)
        for key in ("written", "read", "deleted"):
            store(old, key, "old")
        store(node.address, "written", "new")
        fill_up(node)
        assert get(node.address, "read") == b"old"
        assert ask(node.address, "add read 0 0 1\r\nx").startswith(b"SERVER_ERROR out of memory")
        ask(node.address, "delete deleted")
        assert (get(old, "written"), get(old, "deleted")) == (b"new", None)


def test_a_failover_makes_no_miss(cluster):
    """A command that is retried at a new primary first leaves a tombstone over any orphan."""
    with memcached(cluster) as old:
        nodes = cluster.ring(3, "--migrate-from", names([old]), *PATIENT)
        items = {b"key:%d" % i: b"old" for i in range(60)}
        with Client(old) as client:
            client.set_many(items)
        with nodes[0].connect() as client:
            nodes[1].freeze()
            client.send(b"".join(storage_command(key, "new", verb="add") for key in items))
            wait_until(lambda: nodes[0].stats("ring")["retried_requests"], "a failover")
            nodes[1].kill()
            assert [client.line() for _ in items] == [b"NOT_STORED"] * len(items)
        with nodes[2].connect() as client:
            assert client.get_many(items) == items


def test_tls_and_login(cluster):
    certificate, key = make_certificate(cluster.directory, "old")
    both = cluster.write("both.pem", certificate.read_bytes() + key.read_bytes())
    login, wrong = cluster.write("login", "app:secret\n"), cluster.write("wrong", "app:guess\n")
    plain = ("127.0.0.1", cluster.free_port())
    with memcached(cluster, "-u", "root", "-Y", login, "-Z", "-l", "notls:%s:%d" % plain, "-o",
                   f"ssl_chain_cert={certificate},ssl_key={key},ssl_ca_cert={certificate},"
                   "ssl_verify_mode=2") as old, Client(plain) as direct:
        assert direct.set("login", "app secret") == b"STORED"
        direct.set_many({"read": "x" * 500000, "imported": "y" * 500000})
        name = f"localhost:{old[1]}"
        access = {"ca": certificate, "cert": both, "login": login}
        node = cluster.new_node()
        plain_args = list(node.args)
        for server, changed, cause in (
                (name, {"ca": None}, "self-signed"), (names([old]), {}, "mismatch"),
                (name, {"login": None}, "demands a login"), (name, {"login": wrong}, "refused the"),
                (name, {}, None)):
            given = [(flag, path) for flag, path in {**access, **changed}.items() if path]
            node.args = [*plain_args, *PATIENT, "--migrate-from", server,
                         *(f"--migrate-{flag}={path}" for flag, path in given)]
            flags = [f"--{flag}={path}" for flag, path in given]
            node.start()
            if cause:
                wait_problem(node, "old-server-down", cause)
                assert cause in refusal(node.ringctl("import", server, *flags))
                node.stop()
        assert get(node.address, "read") == b"x" * 500000
        assert "Imported 1 of 2" in succeed(node, "import", name, *flags)
        store(node.address, "written", "z" * 500000)
        assert direct.get("written") == b"z" * 500000 and "secret" not in node.log()


def test_a_login_is_not_sent_to_a_server_that_would_store_it(cluster):
    with memcached(cluster) as old:
        login = cluster.write("login", "app:secret\n")
        node = cluster.lone("--migrate-from", names([old]), "--migrate-login", login, *PATIENT)
        assert get(node.address, "login") is None
        assert "Imported 0 of 0" in succeed(node, "import", names([old]), "--login", login)


def test_a_ring_is_not_its_own_old_pool(cluster):
    node = cluster.new_node()
    node.args += ["--migrate-from", names([node.address])]
    node.start().wait_log("--migrate-from itself")
    store(node.address, "key", "value")


def test_django_moves_in_and_back_under_load(cluster):
    with ExitStack() as stack:
        pool = [stack.enter_context(memcached(cluster)) for _ in range(2)]
        nodes = cluster.ring(3, "--migrate-from", names(pool), *PATIENT)
        router = cluster.router(nodes, "--migrate-from", names(pool), *PATIENT)
        on_pool, on_ring = (("127.0.0.1", cluster.free_port()) for _ in range(2))
        for site, servers in ((on_pool, pool), (on_ring, [router.address])):
            stack.enter_context(serving(
                site, sys.executable, SITE, site[1], *names(servers).split(",")))

        visitors = Visitors(on_pool)
        active, idle, leaving, new = (list(range(i, i + 12)) for i in (0, 100, 200, 300))
        for user in active + idle + leaving:
            visitors.log_in(user)
        with visitors.browsing(on_pool, active):
            pass
        for address in pool:
            with Client(address) as client:
                assert client.stats()["curr_items"] > 10
        with visitors.browsing(on_ring, active):
            for user in leaving:
                visitors.request(user, "/out")
            for user in new:
                visitors.log_in(user)
            succeed(nodes[0], "import", names(pool))
            lookups = router.stats("ring")["old_pool_hits"]
            for user in idle + new:
                visitors.visit(user)
            assert router.stats("ring")["old_pool_hits"] == lookups
        with visitors.browsing(on_pool, active + idle + new):
            assert [visitors.request(user) for user in leaving] == [{"user": None}] * len(leaving)
        assert sorted(visitors.visits) == list(range(1, len(visitors.visits) + 1))
