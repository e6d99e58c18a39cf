"""Starts real ringcached processes on free loopback ports, and talks to them.

Tests get a Cluster from the fixtures in conftest.py. The programs come from the build directory
that $RINGCACHED_BUILD names.
"""
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RINGCACHED_BUILD", SOURCE / "build")).resolve()
RINGCACHED = BUILD / "ringcached"
RINGCTL = BUILD / "ringctl"
SANITIZED = b"san_init" in RINGCACHED.read_bytes()

# Generous, since nothing waits this long unless the test is about to fail.
PATIENCE_S = int(os.environ.get("RINGCACHED_PATIENCE_S", 60))
CRASH_REPORT = re.compile(r"Sanitizer|runtime error:|ringcached: bug at")


def wait_until(condition, what="a condition", timeout=PATIENCE_S):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        # The last look begins after the deadline, so one slow look cannot use up the time.
        late = time.monotonic() > deadline
        if value := condition():
            return value
        if late:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def skip_if_sanitized():
    """Comes before a bound on memory: sanitizers keep what is freed, and add their own.

    What the test has asserted until here still counts. The release build runs the rest.
    """
    if SANITIZED:
        pytest.skip("memory is measured on the release build")


def as_bytes(text):
    return text if isinstance(text, bytes) else str(text).encode()


class Client:
    """A raw connection, with shorthands for the text protocol. Replies are bytes."""

    def __init__(self, address, tls=None, segment_bytes=None):
        """`address` is (host, port) or a Unix socket's path; `tls` is an ssl.SSLContext."""
        if segment_bytes:
            self.socket = socket.socket()
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, segment_bytes)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * segment_bytes)
            self.socket.settimeout(PATIENCE_S)
            self.socket.connect(address)
        elif isinstance(address, tuple):
            self.socket = socket.create_connection(address, PATIENCE_S)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(PATIENCE_S)
            self.socket.connect(str(address))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(as_bytes(data))

    def read(self, size):
        data = self.input.read(size)
        if len(data) < size:
            raise ConnectionError(f"closed after {data[-100:]!r}")
        return data

    def line(self):
        """The next line, without its ending."""
        line = self.input.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError(f"closed after {line!r}")
        return line.rstrip(b"\r\n")

    def lines_until(self, last=b"END"):
        lines = []
        while (line := self.line()) != last:
            assert b"ERROR" not in line.split(b" ")[0], line
            lines.append(line)
        return lines

    def read_to_end(self):
        """All that comes until the server closes."""
        try:
            return self.input.read()
        except ConnectionResetError:
            return b""

    def ask(self, command):
        """Sends one line and returns one."""
        self.send(as_bytes(command) + b"\r\n")
        return self.line()

    def set(self, key, value, flags=0, exptime=0, verb="set"):
        """Returns the reply, such as b"STORED"."""
        self.send(storage_command(key, value, flags, exptime, verb))
        return self.line()

    def values(self):
        """Reads one reply to a get, as a list of (key, value)."""
        found = []
        while (line := self.line()) != b"END":
            assert line.startswith(b"VALUE "), line
            _, key, _, size = line.split()[:4]
            found.append((key, self.read(int(size) + 2)[:-2]))
        return found

    def get_many(self, keys):
        """The hits, by their keys as bytes. An error reply fails the test."""
        self.send(b"get " + b" ".join(map(as_bytes, keys)) + b"\r\n")
        return dict(self.values())

    def get(self, key):
        return self.get_many([key]).get(as_bytes(key))

    def set_many(self, items):
        """Stores all of a dict, pipelined."""
        items = list(items.items())
        for start in range(0, len(items), 1000):
            batch = items[start:start + 1000]
            self.send(b"".join(storage_command(key, value) for key, value in batch))
            assert [self.line() for _ in batch] == [b"STORED"] * len(batch)

    def stats(self, group=""):
        """Whole numbers come as int, the rest as str."""
        self.send(f"stats {group}\r\n")
        pairs = [line.decode().split(" ", 2)[1:] for line in self.lines_until()]
        return {name: int(value) if value.isdigit() else value for name, value in pairs}


def storage_command(key, value, flags=0, exptime=0, verb="set"):
    value = as_bytes(value)
    return b"%s %s %d %d %d\r\n%s\r\n" % (
        as_bytes(verb), as_bytes(key), flags, exptime, len(value), value)


class Node:
    """One ringcached. Its ports, data directory and log stay the same across restarts."""

    def __init__(self, cluster, name, args):
        self.name = name
        self.host = "127.0.0.1"
        self.port = cluster.free_port()
        self.peer_port = cluster.free_port()
        self.directory = cluster.directory / name
        self.directory.mkdir()
        self.data_dir = self.directory / "data"
        self.log_path = self.directory / "log"
        # Later options win over earlier ones. Change these before start() as a test needs.
        self.args = ["-p", self.port, "-t", 2, "-m", 64, "--partitions", 64,
                     "--data-dir", self.data_dir, *args]
        self.program = RINGCACHED
        self.wrapper = []  # a command that runs the daemon, such as `ip netns exec NAME`
        self.env = {}
        self.process = None
        self.shared_memory = set()  # the files that kills have left behind

    @property
    def address(self):
        return (self.host, self.port)

    @property
    def peer_address(self):
        return f"{self.host}:{self.peer_port}"

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def resident_bytes(self, peak=False):
        """See skip_if_sanitized."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) * 1024

    def start(self, wait=True, pass_fds=()):
        """With `wait`, returns once it takes clients. A ring may not have formed yet."""
        assert not self.running
        starts = self.log().count("serves clients")
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (*self.wrapper, self.program, *self.args)],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.directory,
                env={**os.environ, **self.env}, pass_fds=pass_fds)
        if wait:
            self.wait_log("serves clients", starts + 1)
        return self

    def wait_log(self, text, count=1):
        def logged():
            alive = self.running
            found = self.log().count(text) >= count
            assert found or alive, f"{self.name} exited:\n{self.log()}"
            return found
        wait_until(logged, f"{text!r} in the log of {self.name}")

    def wait_stats(self, group="ring", **wanted):
        """Waits for those values, such as members=3, and returns all of the group."""
        seen = {}

        def reached():
            assert self.running, f"{self.name} exited:\n{self.log()}"
            try:
                seen.update(self.stats(group))
            except ConnectionError:
                return False
            return all(seen[name] == value for name, value in wanted.items())
        try:
            wait_until(reached, f"{wanted} on {self.name}")
        except AssertionError as error:
            raise AssertionError(f"{error}; last seen: {seen}") from None
        return seen

    def wait_exit(self):
        """For a node that ends by itself. Returns its exit status, for the test to judge."""
        status = self.process.wait(PATIENCE_S)
        self.process = None
        return status

    def signal(self, number):
        self.process.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        maps = Path(f"/proc/{self.process.pid}/maps").read_text() if self.running else ""
        self.shared_memory.update(map(Path, re.findall(r"/dev/shm/ringcached-\w+", maps)))
        self.process.kill()
        self.wait_exit()

    def stop(self):
        self.signal(signal.SIGTERM)
        self.thaw()
        status = self.wait_exit()
        assert status == 0, f"{self.name} stopped with status {status}:\n{self.log()}"

    def restart(self):
        self.stop()
        return self.start()

    def connect(self, tls=None):
        return Client(self.address, tls)

    def stats(self, group=""):
        with self.connect() as client:
            return client.stats(group)

    def ringctl(self, *args, **options):
        """Returns the subprocess.CompletedProcess, with text output."""
        return run(RINGCTL, "--data-dir", self.data_dir, *args, **options)


def run(*command, **options):
    """Runs a program to its end. A sanitizer's report fails the test; an exit status does not."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="replace", timeout=2 * PATIENCE_S, check=False, **options)
    assert not CRASH_REPORT.search(done.stderr), done.stderr
    return done


@contextmanager
def serving(address, *command):
    """Runs another project's server for the block, which begins once it listens at `address`."""
    def listens():
        assert process.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0
    with subprocess.Popen([str(word) for word in command]) as process:
        try:
            wait_until(listens, f"{command[0]} to listen")
            yield
        finally:
            process.kill()


class Cluster:
    """All the nodes of one test. Extra `args` are the daemon's options."""

    def __init__(self, directory):
        self.directory = directory
        self.nodes = []
        self.reserved = []
        self.secret_file = self.write("secret", secrets.token_hex(32) + "\n")

    def write(self, name, content):
        """Makes an owner-only file, and returns its path."""
        path = self.directory / name
        path.touch(0o600)
        path.write_bytes(as_bytes(content))
        return path

    def free_port(self):
        """The port stays bound, so that only a server with SO_REUSEADDR can take it."""
        holder = socket.socket()
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.append(holder)
        return holder.getsockname()[1]

    def new_node(self, *args):
        """Not started."""
        self.nodes.append(Node(self, f"node{len(self.nodes)}", args))
        return self.nodes[-1]

    def new_member(self, *args, seeds=()):
        """Not started. It joins the nodes in `seeds`, or founds a ring."""
        node = self.new_node("--secret-file", self.secret_file, *args)
        node.args += ["--peer-listen", node.peer_address]
        if seeds:
            node.args += ["--join", ",".join(seed.peer_address for seed in seeds)]
        return node

    def lone(self, *args):
        return self.new_node(*args).start()

    def join(self, seeds, *args):
        """Starts one more member; follow with wait_settled."""
        return self.new_member(*args, seeds=seeds).start()

    def router(self, seeds, *args):
        node = self.new_node("--router", "--secret-file", self.secret_file, "--join",
                             ",".join(seed.peer_address for seed in seeds), *args).start()
        node.wait_stats(ready=1)
        return node

    def ring(self, count, *args):
        """A list of `count` nodes, settled."""
        nodes = [self.new_member(*args).start()]
        nodes += [self.new_member(*args, seeds=nodes[:1]).start(wait=False)
                  for _ in range(count - 1)]
        wait_settled(nodes)
        return nodes

    def close(self):
        """Stops every node, and fails if one crashed, exited unnoticed or did not stop cleanly."""
        left = [node for node in self.nodes if node.process]
        problems = [f"{node.name} exited unnoticed" for node in left if not node.running]
        for node in left:
            node.signal(signal.SIGTERM)
            node.thaw()
        for node in left:
            try:
                if status := node.wait_exit():
                    problems.append(f"{node.name} ended with status {status}")
            except subprocess.TimeoutExpired:
                node.kill()
                problems.append(f"{node.name} did not stop")
        for holder in self.reserved:
            holder.close()
        for node in self.nodes:
            for path in node.shared_memory:
                path.unlink(missing_ok=True)
            print(f"---- log of {node.name} ----\n{node.log()[-8000:]}")
            if CRASH_REPORT.search(node.log()):
                problems.append(f"{node.name} reported a fault")
        assert not problems, problems


def wait_settled(nodes):
    """Waits until these nodes, and no others, are the ring, all caught up at the same time."""
    wanted = {"members": len(nodes), "members_up": len(nodes), "ready": 1, "settled": 1}

    def all_at_once():
        for node in nodes:
            node.wait_stats(**wanted)
        return all(wanted.items() <= node.stats("ring").items() for node in nodes)
    wait_until(all_at_once, "the ring to settle")


def wait_healed(nodes):
    """As wait_settled, and with every hint delivered."""
    wait_settled(nodes)
    for node in nodes:
        node.wait_stats(hints_pending=0)
    wait_settled(nodes)
