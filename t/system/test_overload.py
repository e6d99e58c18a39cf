"""Clients that ask for more than a node has room for. They wait; nothing fails or piles up.

Each load meets a lone node, a ring of three, and that ring through a router. `make check-overload`
runs the cases marked `overload`: at full size and at ten times the clients, under a memory cap,
and with a bound on a bystander's latency.
"""
import multiprocessing
import random
import resource
import selectors
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from faulty_disk import Faults
from harness import (PATIENCE_S, SANITIZED, Client, skip_if_sanitized, storage_command,
                     wait_settled, wait_until)

MB = 1 << 20
CONNECTION_BYTES = 16 << 10
VALUE = random.Random(1).randbytes(800_000)
TROUBLES = ("elections_won", "links_broken", "quorum_errors", "doubt_errors", "overload_errors")
SHAPES = ("lone", "ring", "router")
BYSTANDER_MAX_S = 0.1


class Bystander:
    """Times small requests, in a process of its own so that the test's threads do not delay it."""

    def __init__(self, node):
        self.pipe, pipe = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=self.run, args=(node, pipe), daemon=True)
        self.process.start()
        pipe.close()
        self.pipe.recv()

    @staticmethod
    def run(node, pipe):
        gets, sets = [], []
        with node.connect() as client:
            while not gets or not pipe.poll(0.02):
                key, started = f"small{len(gets) % 16}", time.monotonic()
                assert client.set(key, started) == b"STORED"
                stored = time.monotonic()
                assert client.get(key) in (str(started).encode(), None)  # one load flushes
                sets.append(stored - started)
                gets.append(time.monotonic() - stored)
                if len(gets) == 1:
                    pipe.send("ready")
        pipe.send((sorted(gets), sorted(sets)))

    def finish(self):
        """The sorted times of each command. Fails if a request did."""
        self.pipe.send("stop")
        times = self.pipe.recv()
        self.process.join()
        return dict(zip(("get", "set"), times))


def percentiles(times):
    return "/".join(f"{times[(len(times) - 1) * part // 100] * 1e3:.0f}" for part in (50, 99, 100))


def count_troubles(nodes):
    stats = [node.stats("ring") for node in nodes]
    return {name: sum(each[name] for each in stats) for name in TROUBLES}


def faulty_ring(cluster, count, *args):
    """Settled nodes, and the switches of their disks."""
    nodes = []
    for _ in range(count):
        nodes.append(cluster.new_member(*args, seeds=nodes[:1]))
    disks = [Faults(node) for node in nodes]
    wait_settled([node.start() for node in nodes])
    return nodes, disks


class Setting:
    """Fresh nodes, and the bounds that they are held to.

    `times` multiplies the clients of a load. At 0, loads are cut down to what CI can afford.
    """

    def __init__(self, cluster, shape, times, capsys):
        self.cluster, self.shape, self.times, self.capsys = cluster, shape, times, capsys
        self.bystander = None

    def size(self, count):
        if self.times:
            return count
        return max(1, count // (1 if self.shape == "lone" else 5) // (5 if SANITIZED else 1))

    def clients(self, count):
        return self.size(count) * max(1, self.times)

    def start(self, clients, *args, memory_mb=64, item_mb=1, members=3, down=0):
        self.promised_bytes = ((memory_mb + 64 + (2 * item_mb if item_mb > 1 else 0)) * MB +
                               clients * CONNECTION_BYTES)
        self.args = ["-m", memory_mb, "-I", f"{item_mb}m", "-c", clients + 100, *args]
        if self.shape == "lone":
            self.members = [self.launch(self.cluster.new_node(*self.args))]
        else:
            self.members = []
            for _ in range(members):
                self.members.append(
                    self.launch(self.cluster.new_member(*self.args, seeds=self.members[:1])))
            wait_settled(self.members)
        self.entry = self.add_router() if self.shape == "router" else self.members[0]
        for _ in range(down):
            self.members.pop().kill()
        self.whole = not down
        for node in self.running():
            node.wait_stats(ready=1, members_up=len(self.members), partitions_leaderless=0)
        self.troubles = count_troubles(self.running())
        self.bystander = Bystander(self.entry)
        self.started = time.monotonic()
        return self.entry

    def running(self):
        return [node for node in self.cluster.nodes if node.process]

    def launch(self, node):
        if self.times and not SANITIZED:
            # The kernel refuses more private memory. It counts what is mapped, touched or not.
            node.wrapper = ["prlimit", f"--data={self.promised_bytes}", f"--stack={MB // 4}"]
            node.env["MALLOC_CONF"] = "retain:false"
        return node.start()

    def add_router(self):
        router = self.launch(self.cluster.new_node(
            "--router", "--secret-file", self.cluster.secret_file, "--join",
            self.members[0].peer_address, *self.args))
        router.wait_stats(ready=1, members_up=len(self.members))
        return router

    def load(self, count):
        keys = [b"large%d" % i for i in range(count)]
        with self.entry.connect() as client:
            client.set_many(dict.fromkeys(keys, VALUE))
        return keys

    def check(self, **figures):
        """Once the clients have left."""
        seconds, latencies = time.monotonic() - self.started, self.bystander.finish()
        for node in self.running():
            node.wait_stats("", budget_used_bytes=0, budget_waiters=0)
            node.wait_stats(requests_in_flight=0, **({"settled": 1} if self.whole else {}))
        peaks = [node.resident_bytes(peak=True) for node in self.running()]
        troubles = {name: count - self.troubles[name]
                    for name, count in count_troubles(self.running()).items()
                    if count != self.troubles[name]}
        if self.times:
            with self.capsys.disabled():
                print(f"\n    {seconds:.1f} s; peak MB {[peak // MB for peak in peaks]} of "
                      f"{self.promised_bytes // MB}; bystander p50/p99/max ms:",
                      *(f"{name} {percentiles(times)}" for name, times in latencies.items()),
                      figures or "", troubles or "")
        assert not troubles
        skip_if_sanitized()
        assert max(peaks) <= self.promised_bytes
        if self.times:
            assert max(times[-1] for times in latencies.values()) < BYSTANDER_MAX_S


@pytest.fixture(autouse=True)
def many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def cases(shapes, sizes):
    return [pytest.param((shape, times), id=f"{shape}-x{times}" if times else shape,
                         marks=[pytest.mark.overload] if times else [])
            for times in sizes for shape in shapes]


@pytest.fixture(params=cases(SHAPES, (0, 1, 10)))
def setting(request, cluster, capsys):
    setting = Setting(cluster, *request.param, capsys)
    yield setting
    if setting.bystander:
        setting.bystander.process.kill()


def only(*shapes, sizes=(0,)):
    """For a test that needs no other shapes, or not all sizes."""
    return pytest.mark.parametrize("setting", cases(shapes, sizes), indirect=True)


@contextmanager
def crowd(node, count):
    """Connects to a node, or in rotation to a list of them.

    A large crowd gets small buffers, or the kernel would run short and drop peers' packets.
    """
    nodes = node if isinstance(node, list) else [node]
    segment_bytes = 1460 if count > 200 else None
    with ExitStack() as stack:
        yield [stack.enter_context(Client(nodes[i % len(nodes)].address, None, segment_bytes))
               for i in range(count)]


def together(node, count, work):
    with crowd(node, count) as clients, ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count), clients))


def offer(clients, data):
    """Sends each client's copy of `data` as far as the sockets take it."""
    sent = dict.fromkeys((client.socket for client in clients), 0)
    with selectors.DefaultSelector() as selector:
        for each in sent:
            each.setblocking(False)
            selector.register(each, selectors.EVENT_WRITE)
        while ready := selector.select(0.2):
            for key, _ in ready:
                try:
                    with suppress(BlockingIOError):
                        sent[key.fileobj] += key.fileobj.send(memoryview(data)[sent[key.fileobj]:])
                except ConnectionError:  # it was closed for stalling while others were served
                    sent[key.fileobj] = len(data)
                if sent[key.fileobj] == len(data):
                    selector.unregister(key.fileobj)


def assert_others_are_served(node):
    """Small requests pass the queue, and a large one does not wait for all of it."""
    wait_until(lambda: node.stats()["budget_waiters"], "a queue")
    with node.connect() as client:
        for value in (b"small", VALUE[:50_000], VALUE):
            assert client.set("bystander", value) == b"STORED"
            assert client.get("bystander") == value
            assert value is VALUE or client.stats()["budget_waiters"]


def test_clients_that_do_not_read(setting):
    count = max(100, setting.clients(100))
    node = setting.start(count)
    keys = setting.load(25)
    with crowd(node, count) as clients:
        for client in clients:
            client.send(b"get %s\r\n" % b" ".join(keys))
        assert_others_are_served(node)
    setting.check()


def test_uploads_that_stop_short(setting):
    count = max(60, setting.clients(900))
    node = setting.start(count)
    with crowd(node, count) as clients:
        # Unread, the whole of 9,000 uploads would use up the kernel's memory for sockets.
        upload = storage_command("short", bytes(1_000_000))
        offer(clients, upload[:-1000] if count < 1000 else upload[:20000])
        assert_others_are_served(node)
        assert node.stats()["budget_kicks"]
    setting.check()


def test_many_clients_write_very_large_values(setting):
    count = setting.clients(150)
    commands = [storage_command(i, VALUE * 5) for i in range(10)]

    def write(i, client):
        client.send(commands[i % len(commands)])
        assert client.line() == b"STORED"
    together(setting.start(count, item_mb=5), count, write)
    setting.check()


def test_many_clients_pipeline_large_sets(setting):
    count = setting.clients(64)

    def write(i, client):
        client.set_many({f"{i}:{j}": VALUE[:500_000] for j in range(4)})
    together(setting.start(count), count, write)
    setting.check()


def set_and_get_huge_values(setting, count, value, item_mb):
    """On a ring the clients are spread, so that each member has values in every role."""
    def write_and_read(i, client):
        for part in (b"set huge%d 0 0 %d\r\n" % (i, len(value)), value, b"\r\n"):
            client.send(part)
        assert client.line() == b"STORED"
        client.send(b"get huge%d\r\n" % i)
        assert client.line() == b"VALUE huge%d 0 %d" % (i, len(value))
        assert all(client.read(len(VALUE)) == VALUE for _ in range(len(value) // len(VALUE)))
        assert client.read(7) == b"\r\nEND\r\n"
    entry = setting.start(count, item_mb=item_mb)
    together(setting.members if setting.shape == "ring" else entry, count, write_and_read)
    setting.check()


def test_clients_set_and_get_huge_values(setting):
    if setting.times:
        set_and_get_huge_values(setting, setting.clients(3), VALUE * 125, 128)
    else:
        set_and_get_huge_values(setting, 3, VALUE * 12, 12)


@only("lone", "ring", sizes=(1,))
def test_values_of_the_largest_size(setting):
    set_and_get_huge_values(setting, 6, VALUE * 167, 128)


@only("lone", "ring", sizes=(1,))
def test_appends_to_values_of_the_largest_size(setting):
    """A follower reads the old value from disk while the writes behind it wait."""
    def append(i, client):
        assert client.set(i, bytes(133_000_000)) == b"STORED"
        stored.wait(PATIENCE_S)
        assert client.set(i, "end", verb="append") == b"STORED"
        assert client.ask(f"mg {i} s T100") == b"HD s133000003"
    stored = threading.Barrier(3)
    setting.start(3, item_mb=128)
    together(setting.members, 3, append)
    setting.check()


class HugeValues:
    """A ring with more values of the largest size than its members have room for."""

    def __init__(self, setting):
        self.setting, self.keys = setting, [f"huge{i // 3}:{i}" for i in range(8)]
        self.value = VALUE * (167 if setting.times else 6)
        setting.start(2, memory_mb=64 if setting.times else 8, item_mb=len(self.value) // MB + 1)
        setting.bystander.finish()

    def write(self, node):
        with node.connect() as client:
            for key in self.keys:
                assert client.set(key, self.value) == b"STORED"

    def read(self, node):
        with node.connect() as client:
            for key in self.keys:
                assert client.get(key) == self.value

    def while_reading(self, nodes, work):
        """A client's value takes the first half of "twice -I", so the work has the other."""
        with ThreadPoolExecutor(len(nodes)) as pool:
            readers = pool.map(self.read, nodes)
            work()
            list(readers)

    def check(self):
        peaks = [node.resident_bytes(peak=True) for node in self.setting.running()]
        if self.setting.times:
            with self.setting.capsys.disabled():
                print(f"\n    peak MB {[peak // MB for peak in peaks]} of "
                      f"{self.setting.promised_bytes // MB}")
        skip_if_sanitized()
        assert max(peaks) <= self.setting.promised_bytes


@only("ring", sizes=(0, 1))
def test_repair_of_values_of_the_largest_size(setting):
    huge = HugeValues(setting)
    first, second, away = setting.members
    away.stop()
    huge.write(first)
    away.start()
    huge.while_reading([first], lambda: wait_settled(setting.members))
    assert away.stats()["curr_items"] == first.stats()["curr_items"]
    huge.check()


@only("ring", sizes=(0, 1))
def test_failover_with_values_of_the_largest_size(setting):
    """Each new primary either lacks them, or has an elector that does."""
    huge = HugeValues(setting)
    first, second, away = setting.members
    away.stop()
    huge.write(first)
    first.kill()
    items = second.stats()["curr_items"]
    away.start().wait_stats(ready=1, partitions_leaderless=0)
    huge.while_reading([second, away], lambda: away.wait_stats("", curr_items=items))
    huge.check()


@only("lone", "ring", sizes=(0, 1))
def test_backup_and_restore_of_values_of_the_largest_size(setting, tmp_path):
    def back_up():
        assert "Backed up 8 items" in node.ringctl("backup", "--prefix", "huge", backup).stdout
    huge, node, backup = HugeValues(setting), setting.entry, tmp_path / "backup"
    huge.write(node)
    huge.while_reading([node], back_up)
    node.wait_stats("", budget_used_bytes=0)
    huge.check()
    assert "Restored 3 items" in node.ringctl("restore", "--prefix", "huge0", backup).stdout
    shutil.rmtree(backup)
    huge.check()


@only("ring", sizes=(0, 1))
def test_cas_of_values_of_the_largest_size(setting):
    def replace():
        with setting.entry.connect() as client:
            for key in huge.keys[:4]:
                token = int(client.ask(f"mg {key} c").split(b" c")[1])
                for compared, reply in ((token + 1, b"EX"), (token, b"HD")):
                    client.send(f"ms {key} {len(huge.value)} C{compared}\r\n")
                    client.send(huge.value)
                    assert client.ask("") == reply
    huge = HugeValues(setting)
    huge.write(setting.entry)
    huge.while_reading(setting.members[1:], replace)
    huge.check()


@pytest.mark.threaded
@pytest.mark.parametrize("members", [1, 3])
def test_small_writes_pass_a_huge_value_on_its_way_to_the_disk(cluster, members):
    value = VALUE * 6
    nodes, disks = faulty_ring(cluster, members, "-I", "5m")
    with nodes[0].connect() as writer, nodes[-1].connect() as other:
        for disk in disks:
            disk.begin("hold-write", "journal/staged")
        writer.send(storage_command("huge", value))
        for disk in disks:
            disk.wait_held()
        assert other.set("small", "value") == b"STORED"
        for disk in disks:
            disk.heal()
        assert writer.line() == b"STORED"
    for node in nodes:
        node.kill()
    wait_settled([node.start() for node in nodes])
    with nodes[-1].connect() as client:
        assert client.get_many(["huge", "small"]) == {b"huge": value, b"small": b"value"}


def test_one_get_of_many_large_values(setting):
    count = setting.clients(1)
    node = setting.start(count)
    keys = setting.load(540) if setting.times else setting.load(setting.size(45)) * 6

    def read(_, client):
        client.send(b"get %s\r\n" % b" ".join(keys))
        for key in keys:
            assert client.line() == b"VALUE %s 0 %d" % (key, len(VALUE))
            assert client.read(len(VALUE) + 2)[:-2] == VALUE
        assert client.line() == b"END"
    together(node, count, read)
    setting.check()


def test_pipelined_appends_to_a_large_value(setting):
    count, appends = setting.clients(1), setting.size(1000 if setting.times else 300)
    node = setting.start(count)
    keys = setting.load(count)

    def append(i, client):
        client.send(storage_command(keys[i], "0123456789", verb="append") * appends)
        assert [client.line() for _ in range(appends)] == [b"STORED"] * appends
        assert client.get(keys[i]) == VALUE + b"0123456789" * appends
    together(node, count, append)
    setting.check()


def test_pipelined_touches_of_large_values(setting):
    count = setting.clients(1)
    node = setting.start(count)
    keys = setting.load(250) if setting.times else setting.load(setting.size(25)) * 6

    def touch(_, client):
        client.send(b"".join(b"touch %s %d\r\n" % (key, 1000 + i) for i, key in enumerate(keys)))
        assert [client.line() for _ in keys] == [b"TOUCHED"] * len(keys)
    together(node, count, touch)
    setting.check()


def test_many_clients_flush_at_once(setting):
    count = max(200, setting.clients(200))
    with crowd(setting.start(count), count) as clients:
        for client in clients:
            client.send("flush_all\r\n")
        assert [client.line() for client in clients] == [b"OK"] * count
    setting.check()


@only(*SHAPES, sizes=(1, 10))
def test_short_lived_keys_do_not_pile_up(setting):
    """More clients share the rate. Tombstones stay up to 12 s."""
    count, rate, seconds, rounds_per_second = setting.clients(3), 30_000, 45, 20
    node = setting.start(count, "--partitions", 1024)
    sets, gets = rate // rounds_per_second // count, 2000 // rounds_per_second // count + 1
    command = storage_command("%d:%d", bytes(100), exptime=1)
    most, began = {"curr_items": 0, "tombstones": 0}, time.monotonic()

    def churn(i, client):
        for turn in range(seconds * rounds_per_second):
            time.sleep(max(0, began + (turn + i / count) / rounds_per_second - time.monotonic()))
            client.send(b"get absent\r\n" * gets + b"".join(
                command % (i, key) for key in range(turn * sets, (turn + 1) * sets)))
            assert client.read(5 * gets + 8 * sets) == b"END\r\n" * gets + b"STORED\r\n" * sets
            if not i and not turn % rounds_per_second:
                for stats in (member.stats("ring") for member in setting.members):
                    most.update({name: max(seen, stats[name]) for name, seen in most.items()})
    together(node, count, churn)
    reached = round(rate * seconds / (time.monotonic() - began))
    setting.check(keys_per_second=reached, **most)
    assert reached > 0.98 * rate
    assert most["curr_items"] < 5 * rate and most["tombstones"] < 15 * rate


@only("ring", "router", sizes=(1, 10))
def test_tombstones_do_not_pile_up_while_one_of_five_members_is_down(setting):
    count, keys, limit = setting.clients(4), range(5000), 4000
    node = setting.start(count, "--tombstone-limit", limit, members=5, down=1)

    def expire_and_delete(i, client):
        for start in keys[::100]:
            client.send(b"".join(storage_command(f"{i}:{key}", "value", exptime=1) +
                                 b"delete absent%d:%d\r\n" % (i, key)
                                 for key in keys[start:start + 100]))
            assert client.read(19 * 100) == b"STORED\r\nNOT_FOUND\r\n" * 100
    together(node, count, expire_and_delete)

    def rows():
        return max(stats["curr_items"] + stats["tombstones"]
                   for stats in (member.stats("ring") for member in setting.members))
    wait_until(lambda: rows() <= limit, "the tombstones to go")
    setting.check(rows=rows())


@only("router")
def test_many_routers_write_and_read_at_once(setting):
    sizes = (100, 100_000, 800_000)
    setting.start(12)
    routers = [setting.entry, *(setting.add_router() for _ in range(3))]

    def converse(i):
        items = {f"{i}:{j}": VALUE[:sizes[j % len(sizes)]] for j in range(9)}
        with routers[i % len(routers)].connect() as client:
            client.set_many(items)
            assert list(client.get_many(items).values()) == list(items.values())
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(converse, range(12)))
    setting.check()


@only("router")
def test_connections_that_turn_from_small_values_to_large(setting):
    node = setting.start(4)
    keys = setting.load(12)

    def read(_, client):
        assert client.get("absent") is None
        client.send(b"get %s\r\n" % b" ".join(keys * 2))
        assert client.values() == [(key, VALUE) for key in keys * 2]

    def declined():
        together(node, 4, read)
        return node.stats()["repeated_reads"]
    wait_until(declined, "a value to be declined")
    setting.check()


@only("lone", "router")
def test_many_clients_that_do_not_read_small_values(setting):
    count = setting.clients(500)
    node = setting.start(count)
    with node.connect() as other, crowd(node, count) as clients:
        assert other.set("k", VALUE[:16000]) == b"STORED"
        for client in clients:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        # The write keeps the reads from being answered as they are parsed.
        offer(clients, b"delete absent\r\n" + b"get k\r\n" * 10000)
        assert other.get("k") == VALUE[:16000]
    setting.check()


def test_slow_clients_are_not_cut_off_with_the_stalled(cluster):
    node = cluster.lone("--memory-only", "-I", "10m", "-m", 256)
    value = VALUE * 10
    upload, reply = storage_command("up", value), b"VALUE down 0 8000000\r\n%s\r\nEND\r\n" % value
    with crowd(node, 3) as (other, reader, writer), crowd(node, 20) as stalled:
        assert other.set("down", value) == b"STORED"
        reader.send("get down\r\n")
        writer.send(upload[:100])
        wait_until(lambda: other.stats()["budget_used_bytes"] == 2 * len(value))
        for client in stalled:
            client.send("set short 0 0 4000000\r\n")
        sent, received = 100, b""
        # Two rounds of closing, each of which would have taken these two.
        while other.stats()["budget_kicks"] < 2:
            writer.send(upload[sent:sent + 1])
            sent += 1
            received += reader.read(30000)
            time.sleep(0.1)
        assert other.stats()["budget_waiters"]
        writer.send(upload[sent:])
        assert writer.line() == b"STORED"
        assert received + reader.read(len(reply) - len(received)) == reply


def test_an_upload_that_fails_gives_its_room_back(node):
    with node.connect() as client:
        client.send(b"set k 0 0 %d\r\n%sxx" % (len(VALUE), VALUE))
        assert client.line() == b"CLIENT_ERROR bad data chunk"
        assert client.stats()["budget_used_bytes"] == 0


def test_a_frozen_follower_holds_no_large_write_up(ring):
    items = {b"large%d" % i: VALUE[i:] for i in range(30)}
    ring[2].freeze()
    with ring[0].connect() as client:
        client.set_many(items)
        ring[2].thaw()
        wait_settled(ring)
        ring[1].kill()
        assert client.get_many(items) == items


@pytest.mark.overload
def test_a_disk_that_cannot_keep_up_fails_only_requests_that_time_out(cluster):
    node = cluster.new_node("-m", 32)
    disk = Faults(node)
    node.start().wait_stats(ready=1)
    disk.begin("hold-write", ".wt")
    with node.connect() as client:
        for key in range(100_000):
            sent = time.monotonic()
            if (reply := client.set(key, VALUE[:10_000])) != b"STORED":
                break
        assert b"overloaded" in reply and time.monotonic() - sent >= 8
        disk.heal()
        assert client.set("after", "all") == b"STORED"
    skip_if_sanitized()
    assert node.resident_bytes(peak=True) <= (32 + 64) * MB


@pytest.mark.overload
def test_a_ring_of_slow_disks_makes_writers_wait(cluster, capsys):
    """The load is more than they take: some writes time out, and no other error occurs."""
    nodes, disks = faulty_ring(cluster, 3, "-m", 32)
    router = cluster.router(nodes)
    before, times = count_troubles(cluster.nodes), {b"STORED": [], b"SERVER_ERROR overloaded": []}
    for disk in disks:
        disk.slow(0.1)
    began = time.monotonic()

    def write(i, client):
        while (sent := time.monotonic()) < began + (15 if all(times.values()) else 120):
            reply = client.set(f"{i}:{sent}", VALUE[:100_000 if i % 2 else 500_000])
            times[reply].append(time.monotonic() - sent)
    together(router, 40, write)
    for disk in disks:
        disk.heal()
    with capsys.disabled():
        for reply, each in times.items():
            print(f"\n    {len(each)} {reply.decode()}", each and percentiles(sorted(each)), end="")
    assert times[b"STORED"] and min(times[b"SERVER_ERROR overloaded"]) >= 8
    assert {**count_troubles(cluster.nodes), "overload_errors": 0} == before
    skip_if_sanitized()
    assert max(node.resident_bytes(peak=True) for node in nodes) <= (32 + 64) * MB


@pytest.mark.threaded
@only("lone", "router")
def test_commands_of_every_size_keep_their_order_while_they_queue(setting):
    setting.start(42)

    def converse(seed, client):
        rng, items, asked, expected = random.Random(seed), {}, [], []
        for _ in range(15):
            key, verb = b"%d:%d" % (seed, rng.randrange(3)), rng.choice([*"ggggsat"])
            if verb == "s" or key not in items:
                items[key] = VALUE[seed:seed + rng.choice([10, 100_000, 700_000])]
                asked.append(storage_command(key, items[key]))
            elif verb == "a":
                items[key] += b"more"
                asked.append(storage_command(key, "more", verb="append"))
            else:
                asked.append(b"%s %s\r\n" % (b"get" if verb == "g" else b"gat 1000", key))
            shown = b"VALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(items[key]), items[key])
            expected.append(shown if asked[-1].startswith(b"g") else b"STORED\r\n")
        sender = threading.Thread(target=client.send, args=(b"".join(asked),))
        sender.start()
        queue.wait(PATIENCE_S)
        assert all(client.read(len(reply)) == reply for reply in expected)
        sender.join()

    # Uploads hold the budget until all have queued behind them.
    def wait_for_queue():
        wait_until(lambda: setting.entry.stats()["budget_waiters"], "a queue")
        for holder in holders:
            holder.close()
    queue = threading.Barrier(30 if setting.shape == "lone" else 10, wait_for_queue)
    with crowd(setting.entry, 12) as holders:
        for holder in holders:
            holder.send("set held 0 0 1000000\r\n")
        together(setting.entry, queue.parties, converse)
    setting.check()


@pytest.mark.parametrize("members, value_bytes", [(1, 100_000), (3, 500_000)])
def test_memory_returns_to_the_system_after_a_burst(cluster, members, value_bytes):
    skip_if_sanitized()
    nodes, count = cluster.ring(members, "--memory-only", "-m", 256), 60_000_000 // value_bytes
    before = [node.resident_bytes() for node in nodes]

    def growths():
        return [node.resident_bytes() - size for node, size in zip(nodes, before)]
    with nodes[0].connect() as client:
        client.set_many(dict.fromkeys(range(count), VALUE[:value_bytes]))
        assert growths()[0] > 50 * MB
        for key in range(count - 1):
            assert client.ask(f"delete {key}") == b"DELETED"
    wait_until(lambda: max(growths()) < 16 * MB, "memory to return")
