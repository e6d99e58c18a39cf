"""The log of slow and failed requests. Each test holds a request up by one cause."""
import re
import time

import pytest

from faulty_disk import Faults
from harness import Client, storage_command, wait_settled, wait_until
from operating import status
from origin_server import Origin

HELD_S = 0.4  # well past --slow-request


def logged(node, pattern):
    return wait_until(lambda: re.search(pattern, node.log()), f"{pattern} in the log")


def waited_most_for(node, phase, command="set"):
    return logged(node, rf"slow request.*: {command} took \d+ ms \({phase} \d+.*")[0]


def test_the_disk(cluster):
    node = cluster.new_node()
    faults = Faults(node)
    node.start().wait_stats(settled=1)
    with node.connect() as client:
        faults.begin("hold-sync", "/journal")
        try:
            client.send(storage_command("slow", "12345"))
            faults.wait_held()
            time.sleep(HELD_S)
        finally:
            faults.heal()
        assert client.line() == b"STORED"
        assert waited_most_for(node, "disk").endswith(
            '; client %s:%d, 5 bytes, key "slow"' % client.socket.getsockname())
        assert client.stats()["slow_requests"] == 1


def test_a_peer_and_then_a_primary(cluster):
    ring = cluster.ring(2, "--slow-request", 100)
    frozen = status(ring[1])["node"]
    with ring[0].connect() as client:
        ring[1].freeze()
        client.send(storage_command("k", "v", verb="add"))
        ring[0].wait_log("does not answer")
        time.sleep(0.1)
        ring[1].thaw()
        client.line()
        logged(ring[0], rf"add took .*peers \d+ at node {frozen}")

        wait_settled(ring)
        ring[1].kill()
        ring[0].wait_stats(members_up=1)
        wait_until(lambda: client.ask("incr k 1") == b"SERVER_ERROR no quorum", "a refusal")
    logged(ring[0], r"warning: failed request.*: incr took \d+ ms \(primary \d+.*"
                    r' and got SERVER_ERROR no quorum; client .*, key "k"')


def test_the_client_that_sends_or_reads_slowly(cluster):
    node = cluster.lone("--memory-only")
    command = storage_command("large", bytes(900_000))
    with Client(node.address, segment_bytes=1000) as client:
        client.send(command[:100_000])
        time.sleep(HELD_S)
        client.send(command[100_000:])
        assert client.line() == b"STORED"
        waited_most_for(node, "client")
        client.send("get large\r\n" * 20)
        time.sleep(HELD_S)
        assert all(client.values() for _ in range(20))
        waited_most_for(node, "client", "get")


def test_the_budget(cluster):
    node = cluster.lone("--memory-only", "-I", "16m")
    size = 15 << 20
    holders = [node.connect() for _ in range(4)]
    for holder in holders:
        holder.send(f"set held 0 0 {size}\r\n")
    wait_until(lambda: node.stats()["budget_waits"], "the budget to run out")
    with node.connect() as client:
        client.send(f"set waits 0 0 {size}\r\n")
        time.sleep(2 * HELD_S)
        for holder in holders:
            holder.close()
        client.send(bytes(size) + b"\r\n")
        assert client.line() == b"STORED"
    logged(node, r'set took .*budget \d{3}.*key "waits"')


def test_the_turn_of_a_process_that_was_paused(cluster):
    node = cluster.new_node()
    faults = Faults(node)
    node.start().wait_stats(settled=1)
    with node.connect() as client:
        faults.begin("hold-sync", "/journal")
        client.send(storage_command("k", "v"))
        faults.wait_held()
        node.freeze()
        faults.heal()
        time.sleep(2 * HELD_S)
        node.thaw()
        assert client.line() == b"STORED"
    logged(node, r"set took .*turn \d{3}")


def test_an_origin(cluster):
    with Origin() as origin:
        gate = origin.hold("/k")
        node = cluster.lone("--memory-only", "--policy", f"page:,origin={origin.url}/")
        with node.connect() as client:
            client.send("get page:k\r\n")
            wait_until(lambda: origin.requests, "the fetch")
            time.sleep(HELD_S)
            gate.set()
            client.values()
        waited_most_for(node, "origin", "get")


@pytest.mark.threaded
def test_a_flood_of_failures_is_a_few_lines_of_text_that_count_them_all(cluster):
    node = cluster.lone("--memory-only", "-I", "1k", "-Y", cluster.write("users", 'a"n:pw'))
    with node.connect() as first, node.connect() as second:
        for client in (first, second):
            assert client.set("login", 'a"n pw') == b"STORED"
            assert client.ask("nonsense") == b"ERROR"
            for _ in range(20):
                client.send(b"ms JXMiChtbMkqb 1024 b\r\n%s\r\n" % bytes(1024) * 100)
                assert all(b"too large" in client.line() for _ in range(100))
        assert "refused request" not in node.log()
        assert first.ask("verbosity 1") == b"OK" and first.ask("nonsense") == b"ERROR"
        node.wait_log("refused request: got ERROR; client 127.0.0.1:")
    node.stop()
    lines = re.findall(r"failed request(?: \(slowest of (\d+)\))?: (.*)", node.log())
    assert len(lines) < 30 and sum(int(count or 1) for count, _ in lines) == 4000
    assert all(text.endswith(r'user "a\x22n", key "%s\x22\x0a\x1b[2J\x9b"') for _, text in lines)


def test_it_can_be_turned_off(cluster):
    node = cluster.lone("--memory-only", "-I", "1k", "--slow-request", 0)
    with node.connect() as client:
        assert b"too large" in client.set("secret", bytes(1024))
    node.stop()
    assert "secret" not in node.log()
