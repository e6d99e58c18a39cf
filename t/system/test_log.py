"""A node whose standard error is a pipe that nobody reads, or is closed."""
import fcntl
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from harness import RINGCACHED, wait_until

LOG_QUEUE_BYTES = 64 << 10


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
