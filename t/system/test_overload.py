"""Clients that ask for more than a node has room for. They wait; nothing fails or piles up."""
import random
import resource
import selectors
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from harness import PATIENCE_S, SANITIZED, skip_if_sanitized, storage_command, wait_until

MB = 1 << 20
VALUE = random.Random(1).randbytes(800_000)


class Setting:
    """A fresh lone node. Peer links have no flow control, so a ring is not held to these bounds."""

    def __init__(self, cluster, memory_mb=64, item_mb=1):
        self.entry = cluster.lone("-m", memory_mb, "-I", f"{item_mb}m", "-c", 2000)
        self.promised_bytes = (memory_mb + 64 + (2 * item_mb if item_mb > 1 else 0)) * MB

    def load(self, count):
        keys = [b"large%d" % i for i in range(count)]
        with self.entry.connect() as client:
            client.set_many(dict.fromkeys(keys, VALUE))
        return keys

    def check(self):
        """Once the clients have left."""
        self.entry.wait_stats("", budget_used_bytes=0, budget_waiters=0)
        skip_if_sanitized()
        assert self.entry.resident_bytes(peak=True) <= self.promised_bytes


@pytest.fixture(autouse=True)
def many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@pytest.fixture
def setting(cluster):
    return Setting(cluster)


def scaled(count):
    """Sanitizers are slow, and measure no memory."""
    return count // 5 if SANITIZED else count


@contextmanager
def crowd(node, count):
    with ExitStack() as stack:
        yield [stack.enter_context(node.connect()) for _ in range(count)]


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
                with suppress(BlockingIOError):
                    sent[key.fileobj] += key.fileobj.send(memoryview(data)[sent[key.fileobj]:])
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
    keys = setting.load(25)
    with crowd(setting.entry, 100) as clients:
        for client in clients:
            client.send(b"get %s\r\n" % b" ".join(keys))
        assert_others_are_served(setting.entry)
    setting.check()


def test_uploads_that_stop_short(setting):
    with crowd(setting.entry, scaled(900)) as clients:
        offer(clients, storage_command("short", bytes(1_000_000))[:-1000])
        assert_others_are_served(setting.entry)
        assert setting.entry.stats()["budget_kicks"]
    setting.check()


def test_many_clients_write_very_large_values(cluster):
    setting = Setting(cluster, item_mb=5)
    commands = [storage_command(i, VALUE * 5) for i in range(10)]

    def write(i, client):
        client.send(commands[i % len(commands)])
        assert client.line() == b"STORED"
    together(setting.entry, scaled(150), write)
    setting.check()


def test_many_clients_pipeline_large_sets(setting):
    def write(i, client):
        client.set_many({f"{i}:{j}": VALUE[:500_000] for j in range(4)})
    together(setting.entry, scaled(64), write)
    setting.check()


def test_one_get_of_many_large_values(setting):
    keys = setting.load(scaled(45)) * 6
    with setting.entry.connect() as client:
        client.send(b"get %s\r\n" % b" ".join(keys))
        for key in keys:
            assert client.line() == b"VALUE %s 0 %d" % (key, len(VALUE))
            assert client.read(len(VALUE) + 2)[:-2] == VALUE
        assert client.line() == b"END"
    setting.check()


def test_pipelined_appends_to_a_large_value(setting):
    (key,), count = setting.load(1), scaled(300)
    with setting.entry.connect() as client:
        client.send(storage_command(key, "0123456789", verb="append") * count)
        assert [client.line() for _ in range(count)] == [b"STORED"] * count
        assert client.get(key) == VALUE + b"0123456789" * count
    setting.check()


def test_pipelined_touches_of_large_values(setting):
    keys = setting.load(scaled(25)) * 6
    with setting.entry.connect() as client:
        client.send(b"".join(b"touch %s %d\r\n" % (key, 1000 + i) for i, key in enumerate(keys)))
        assert [client.line() for _ in keys] == [b"TOUCHED"] * len(keys)
    setting.check()


def test_many_clients_that_do_not_read_small_values(cluster):
    setting = Setting(cluster)
    with setting.entry.connect() as other, crowd(setting.entry, scaled(500)) as clients:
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


@pytest.mark.threaded
def test_commands_of_every_size_keep_their_order_while_they_queue(setting):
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
    queue = threading.Barrier(30, wait_for_queue)
    with crowd(setting.entry, 12) as holders:
        for holder in holders:
            holder.send("set held 0 0 1000000\r\n")
        together(setting.entry, queue.parties, converse)
    setting.check()


def test_memory_returns_to_the_system_after_a_burst(cluster):
    skip_if_sanitized()
    node = cluster.lone("--memory-only", "-m", 256)
    resident = node.resident_bytes()
    with node.connect() as client:
        client.set_many(dict.fromkeys(range(1000), VALUE[:100_000]))
        assert node.resident_bytes() > resident + 90 * MB
        for key in range(999):
            assert client.ask(f"delete {key}") == b"DELETED"
    wait_until(lambda: node.resident_bytes() < resident + 16 * MB, "memory to return")
