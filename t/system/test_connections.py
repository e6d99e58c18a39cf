"""Pipelining, and clients that are many, slow, silent or wrong."""
import os
import random
import resource
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import PATIENCE_S, skip_if_sanitized, storage_command, wait_until


def send_in_background(client, data):
    thread = threading.Thread(target=client.send, args=(data,))
    thread.start()
    return thread


def random_conversation(seed, count):
    """Pipelined commands on a few keys, and the replies that program order demands."""
    rng = random.Random(seed)
    items, asked, expected = {}, [], []
    for _ in range(count):
        key = b"%d:%d" % (seed, rng.randrange(8))
        choice = rng.random()
        if choice < 0.3:
            items[key] = rng.randbytes(rng.choice([0, 10, 10, 10, 300, 16383, 16384, 70000]))
            asked.append(storage_command(key, items[key]))
            expected.append(b"STORED\r\n")
        elif choice < 0.4:
            asked.append(b"delete %s\r\n" % key)
            expected.append(b"NOT_FOUND\r\n" if items.pop(key, None) is None else b"DELETED\r\n")
        elif choice < 0.45:
            command, reply = rng.choice([(b"bogus", b"ERROR"), (b"verbosity 0", b"OK")])
            asked.append(command + b"\r\n")
            expected.append(reply + b"\r\n")
        else:
            asked.append(b"get %s\r\n" % key)
            if key in items:
                expected.append(b"VALUE %s 0 %d\r\n%s\r\n" % (key, len(items[key]), items[key]))
            expected.append(b"END\r\n")
    return b"".join(asked), b"".join(expected)


def converse(node, seed):
    asked, expected = random_conversation(seed, 600)
    with node.connect() as client:
        sender = send_in_background(client, asked)
        same = client.read(len(expected)) == expected
        sender.join()
        return same


@pytest.mark.threaded
@pytest.mark.parametrize("threads", [1, 4])
def test_pipelined_commands_keep_their_order_on_a_lone_node(cluster, threads):
    node = cluster.lone("-t", threads)
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda seed: converse(node, seed), range(6)))


@pytest.mark.threaded
def test_pipelined_commands_keep_their_order_in_a_ring(shared_ring):
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda seed: converse(shared_ring[seed % 3], seed), range(6)))


def test_flush_and_stats_see_what_came_before_and_not_what_follows(node):
    with node.connect() as client:
        client.send(storage_command("a", "1") + b"stats\r\nflush_all\r\n" +
                    storage_command("b", "2") + b"get a b\r\n")
        assert client.line() == b"STORED"
        assert b"STAT cmd_set 1" in client.lines_until()
        assert [client.line(), client.line()] == [b"OK", b"STORED"]
        assert client.values() == [(b"b", b"2")]


@pytest.mark.parametrize("ending", ["half-close", "quit"])
def test_all_that_was_asked_before_the_end_is_answered(shared_node, ending):
    with shared_node.connect() as client:
        client.send(storage_command("end", "v") * 3000)
        if ending == "quit":
            client.send("quit\r\nget end\r\n")
        else:
            client.socket.shutdown(socket.SHUT_WR)
        assert client.read_to_end() == b"STORED\r\n" * 3000


@pytest.mark.threaded
def test_clients_that_vanish_with_requests_in_flight_leave_nothing_behind(node):
    for i in range(100):
        with node.connect() as client:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.send(storage_command(i, "v" * 20000) * 3 + b"get %d\r\nset x 0 0 99999\r\n" % i)
    node.wait_stats("", curr_connections=1)
    node.wait_stats(requests_in_flight=0)


def test_the_largest_values(cluster):
    node = cluster.lone("-I", "16m", "-m", 256)
    value = random.Random(1).randbytes((16 << 20) - 1)
    with node.connect() as client:
        assert client.set("big", value) == b"STORED"
        assert client.get("big") == value
        assert client.set("other", value + b"x").startswith(b"SERVER_ERROR object too large")


@pytest.mark.parametrize("size", [16000, 500000])
def test_a_client_that_never_reads_is_held_back(shared_ring, size):
    node, value = shared_ring[0], random.Random(size).randbytes(size)
    with node.connect() as other, node.connect() as greedy:
        assert other.set("unread", value) == b"STORED"
        before, resident = other.stats(), node.resident_bytes()
        greedy.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(10000):
                greedy.send(b"get unread\r\n" * 10000)
        assert other.get("unread") == value
        after = other.stats()
        assert after["conn_yields"] > before["conn_yields"]
        assert (after["cmd_get"] - before["cmd_get"]) * size < 64 << 20
        growth = node.resident_bytes() - resident
        greedy.socket.settimeout(PATIENCE_S)
        for _ in range(100):
            assert greedy.values() == [(b"unread", value)]
    skip_if_sanitized()
    assert growth < 100 << 20


@pytest.mark.threaded
@pytest.mark.parametrize("repeats", [1, 5])
def test_values_that_there_is_no_room_for_are_read_again_but_never_past_a_write(cluster, repeats):
    node = cluster.ring(2, "--durability", "buffered")[0]
    items = {b"large%d" % i: bytes([i]) * 900000 for i in range(24)}
    keys = list(items)[1:] * repeats
    with node.connect() as other, node.connect() as client:
        other.set_many(items)
        client.send(b"get %s\r\nget large0\r\n" % b" ".join(keys) +
                    storage_command("large0", "later"))
        wait_until(lambda: other.stats()["cmd_get"])
        node.wait_stats(requests_in_flight=0)
        assert client.values() == [(key, items[key]) for key in keys]
        assert client.values() == [(b"large0", items[b"large0"])]
        assert client.line() == b"STORED"
        assert other.get("large0") == b"later"
        assert client.stats()["repeated_reads"] > 0


@pytest.mark.parametrize("nonsense", [
    b"x" * 100000,
    b"set k 0 0 99999999999999999999\r\n",
    b"set k 0 0 2000000000\r\n" + b"x" * 100000,
    b"\x80\x01\x00\x01\x08\x00\x00\x00\xff\xff\xff\xff" + bytes(1000),
    random.Random(2).randbytes(100000),
], ids=["endless line", "absurd length", "huge length", "huge binary length", "noise"])
def test_nonsense_harms_no_other_connection(shared_node, nonsense):
    with shared_node.connect() as bystander, shared_node.connect() as client:
        assert bystander.set("safe", "v") == b"STORED"
        try:
            client.send(nonsense)
            client.socket.shutdown(socket.SHUT_WR)
        except OSError:
            pass  # already refused
        assert b"STORED" not in client.read_to_end()
        assert bystander.get("safe") == b"v"


def test_an_endless_line_is_cut_off(shared_node):
    with shared_node.connect() as client, pytest.raises(ConnectionError):
        for _ in range(1000):
            client.send(b"x" * 100000)


def assert_refused_at(node, limit):
    with ExitStack() as stack:
        clients = [stack.enter_context(node.connect()) for _ in range(limit)]
        with node.connect() as extra:
            assert extra.read_to_end() == b"ERROR Too many open connections\r\n"
        clients.pop().close()
        wait_until(lambda: clients[0].stats()["curr_connections"] == limit - 1)
        assert node.stats()["rejected_connections"] == 1
        assert clients[-1].set("k", "v") == b"STORED"


def test_connections_over_the_limit_are_refused_at_once(cluster):
    assert_refused_at(cluster.lone("-c", 10), 10)


def test_clients_cannot_take_the_descriptors_that_storage_needs(cluster):
    node = cluster.new_node()
    node.wrapper = ["prlimit", "--nofile=200"]
    if os.geteuid() == 0:
        node.wrapper += ["setpriv", "--bounding-set=-sys_resource"]
    assert "allows only 100 clients" in node.start().log()
    assert_refused_at(node, 100)


def test_accepting_resumes_when_there_are_descriptors_again(cluster):
    node = cluster.lone("--memory-only")
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with node.connect() as client:
        node.wait_log("cannot accept connections")
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)
        assert client.stats()["listen_disabled_num"] > 0


def test_a_flood_of_refusals_does_not_flood_the_log(cluster):
    node = cluster.lone("--memory-only", "-c", 1)
    with node.connect() as client:
        for _ in range(300):
            with node.connect() as extra:
                extra.read_to_end()
        assert client.stats()["rejected_connections"] == 300
    node.stop()
    assert 0 < node.log().count("raise --conn-limit") < 150


def test_idle_connections_are_small(cluster):
    skip_if_sanitized()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    count = min(10000, hard - 1000)
    node = cluster.lone("--memory-only", "-c", count + 1)
    resident = node.resident_bytes()
    with ExitStack() as stack:
        for _ in range(count):
            assert stack.enter_context(node.connect()).get("absent") is None
        assert node.stats()["curr_connections"] == count + 1
        assert (node.resident_bytes() - resident) / count < 2048


def test_stalled_clients_are_closed_and_idle_ones_only_if_asked(cluster):
    node = cluster.lone("--memory-only", "--stall-timeout", 1)
    strict = cluster.lone("--memory-only", "-o", "idle_timeout=1")
    with ExitStack() as stack:
        idle, half_line, half_value, deaf = (stack.enter_context(node.connect()) for _ in range(4))
        unwelcome = stack.enter_context(strict.connect())
        assert idle.set("k", "v" * 500000) == b"STORED"
        half_line.send("get k")
        half_value.send("set k 0 0 100000\r\nabc")
        deaf.send("get k\r\n" * 1000)
        node.wait_stats("", idle_kicks=3, curr_connections=2)
        assert half_line.read_to_end() == half_value.read_to_end() == b""
        assert idle.get("k") == b"v" * 500000
        assert unwelcome.read_to_end() == b""
