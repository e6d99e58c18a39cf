"""What the log tells of a failover; and a standard error that nobody reads, or that is closed."""
import fcntl
import os
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from harness import RINGCACHED, wait_healed, wait_until
from operating import fill, status, wait_healthy

LOG_QUEUE_BYTES = 64 << 10


class Story:
    """Reads on in a node's log."""

    def __init__(self, node):
        self.node = node
        self.position = len(node.log())

    def tells(self, *patterns):
        """Waits for lines that start so, in that order. Returns all up to the last."""
        lines = "(?s:.*?)".join(rf"^\S+Z {pattern}.*\n" for pattern in patterns)
        found = wait_until(lambda: re.compile(lines, re.M).search(self.node.log(), self.position),
                           f"{patterns} in the log of {self.node.name}")
        start, self.position = self.position, found.end()
        return found.string[start:self.position]


def test_the_log_alone_tells_of_crashes_a_pause_and_a_restart(cluster, ring):
    victim, router = ring[0], cluster.router(ring)
    wait_healthy(*ring, router)
    name = f"node {status(victim)['node']} at {victim.peer_address}"
    own, *others = [Story(node) for node in (*ring, router)]

    def failover(story):
        """A router has no vote, and may hear of the new primaries before it misses the old."""
        return () if story.node is router else (
            r"warning: \d+ partitions have no primary; 2 of 3 members are up",
            r"info: every partition has a primary again, after \d+ ms")
    down = f"warning: problem node-down: .*{victim.peer_address}"
    healthy = r"info: the ring is healthy again, after [\d.]+ s"

    for _ in range(2):  # the second is not taken for a repeated line
        victim.kill()
        for story in others:
            wait_until(lambda: re.search(down, story.node.log()[story.position:]), down)
            told = story.tells(f"warning: lost the link to {name}", *failover(story))
            assert story.node is router or "was elected primary of" in told
        fill(router)
        victim.start()
        own.tells("warning: the last run did not stop cleanly", "info: has caught up on 64")
        for story in others:
            assert "link-down" not in story.tells(
                f"info: linked to {name}", "info: problem node-down has ended", healthy)
        wait_healed(ring)

    victim.freeze()
    for story in others:
        story.tells(f"warning: {name} does not answer", *failover(story))
    time.sleep(0.5)
    victim.thaw()
    own.tells(r"warning: this node stood still for \d+ ms")
    for story in others:
        story.tells(f"info: {name} answers again")
    wait_healed(ring)

    victim.restart()
    own.tells("info: stopping", r"info: handed over \d+ partitions", "info: stopped")
    for story in others:
        assert "lost the link" not in story.tells(f"info: {name} is stopping")


@pytest.fixture
def full_pipe():
    """Its two ends."""
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    os.set_blocking(reader, False)
    yield reader, writer
    os.close(reader)
    os.close(writer)


def start(node, stderr):
    node.process = subprocess.Popen([RINGCACHED, *map(str, node.args)], stderr=stderr)
    return node


@pytest.mark.threaded
def test_a_full_pipe_stops_neither_requests_nor_a_stop(cluster, full_pipe):
    node = start(cluster.new_node("-U", 1), full_pipe[1])
    node.wait_stats(ready=1)
    node.signal(signal.SIGHUP)
    with node.connect() as client:
        assert client.set("k", "v") == b"STORED"
    node.stop()


def test_a_full_pipe_does_not_keep_a_hopeless_node_alive(cluster, node, full_pipe):
    node.stop()
    node.args.append("--memory-only")
    assert start(node, full_pipe[1]).wait_exit() == 78


def test_lines_that_find_no_room_are_counted_and_the_log_says_so(cluster, full_pipe):
    strays = [letter * size for letter in "abcdefghij" for size in range(900, 920)]
    node = cluster.new_node("--memory-only", "-v", *strays)
    dropped = start(node, full_pipe[1]).wait_stats(ready=1)["log_lines_dropped"]
    assert 0 < dropped < len(strays)
    seen = bytearray()

    def told():
        node.signal(signal.SIGHUP)
        with suppress(BlockingIOError):
            seen.extend(os.read(full_pipe[0], 1 << 20))
        return b"lines were lost" in seen
    wait_until(told, "word of the loss")
    assert seen.count(b"is skipped\n") >= LOG_QUEUE_BYTES // 1024


def test_closed_standard_descriptors_are_not_reused_for_data(cluster):
    node = cluster.new_node()
    node.wrapper = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    node.start(wait=False).wait_stats(ready=1)
    for descriptor in range(3):
        assert os.readlink(f"/proc/{node.process.pid}/fd/{descriptor}") == "/dev/null"
