"""The servers under test. Each service is a group of processes in a directory of its own."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Optional, Sequence, TypeVar

from .lab import CORES, LOAD_CORE, PATIENCE_S, Failure, Lab, wait_for
from .process import Process, free_port

AMPLE = ("-m", "4096")
TLS = ("-Z", "-o", "ssl_chain_cert=cert.pem,ssl_key=key.pem")
READ_ENGINE = ("--read-quorum", "1", "--write-quorum", "all")
PARTITIONS = 1024
REPLICAS = 3

Self = TypeVar("Self", bound="Service")


class Service:
    """A context manager: processes start on entry and are killed on exit."""

    protocol: Optional[str] = None  # if it speaks only one

    def __init__(self, lab: Lab, *flags: str) -> None:
        self.lab = lab
        self.flags = flags
        self.processes: list[Process] = []
        self.fronts: list[Process] = []  # those that clients connect to

    @staticmethod
    def at_hand(lab: Lab) -> bool:
        return True

    def launch(self) -> None:
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        self.directory = Path(tempfile.mkdtemp(dir=self.lab.scratch))
        try:
            self.launch()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.stop()
        shutil.rmtree(self.directory)

    @property
    def ports(self) -> list[int]:
        return [process.port for process in self.fronts]

    def cpu_ns(self) -> int:
        return sum(process.cpu_ns() for process in self.processes)

    def drain(self) -> None:
        """Returns once the work that writes left behind is done, or has gone on for 3 s more."""
        for _ in range(100):
            before_ns = self.cpu_ns()
            time.sleep(0.03)
            if self.cpu_ns() - before_ns < 3_000_000:
                return

    def flush(self) -> None:
        """Of caches, and of those behind a proxy."""
        for process in [each for each in self.processes if each not in self.fronts] or self.fronts:
            process.client.flush_all()

    def place(self, command: list[str], port: int) -> Process:
        """A process that is not started yet."""
        process = Process(command, port, self.directory / str(port))
        process.directory.mkdir()
        return process

    def run(self, process: Process) -> Process:
        process.start()
        self.processes.append(process)
        process.await_port()
        return process

    def place_cache(self, program: str, *flags: str) -> Process:
        """The same for memcached and ringcached, which take the same flags."""
        port = free_port()
        process = self.place([program, "-l", "127.0.0.1", "-p", str(port), *AMPLE, *flags], port)
        if os.geteuid() == 0:
            process.command += ["-u", "root"]
        if "-t" in flags:
            process.cores = CORES[:int(flags[flags.index("-t") + 1])]
        if "-Z" in flags:
            run_tool("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=b",
                     "-addext", "subjectAltName=IP:127.0.0.1",
                     "-keyout", process.directory / "key.pem",
                     "-out", process.directory / "cert.pem")
        return process

    def run_memcached(self, *flags: str) -> Process:
        """With one thread, which suits its one core best, unless the flags say otherwise."""
        threads = () if "-t" in flags else ("-t", "1")
        return self.run(self.place_cache(self.lab.memcached, *threads, *flags))

    def run_backends(self) -> list[int]:
        return [self.run_memcached().port for _ in range(REPLICAS)]


def run_tool(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], stdin=subprocess.DEVNULL, text=True,
                          capture_output=True, timeout=PATIENCE_S)
    if done.returncode:
        raise Failure(f"{Path(str(command[0])).name} failed: {done.stderr.strip()[-200:]}")
    return done.stdout


class Memcached(Service):
    def launch(self) -> None:
        self.fronts = [self.run_memcached(*self.flags)]


class Pogocache(Service):
    protocol = "text"

    @staticmethod
    def at_hand(lab: Lab) -> bool:
        return bool(lab.pogocache)

    def launch(self) -> None:
        port = free_port()
        self.fronts = [self.run(self.place(
            [self.lab.pogocache, "-h", "127.0.0.1", "-p", str(port), "--threads", "1",
             "--cas", "yes"], port))]


class Proxy(Service):
    """memcached's proxy: a write goes to all three backends, a read to one."""

    @staticmethod
    def at_hand(lab: Lab) -> bool:
        return "proxy_config" in run_tool(lab.memcached, "-h")

    def launch(self) -> None:
        ports = "+".join(map(str, self.run_backends()))
        options = f"proxy_config={Path(__file__).with_name('proxy.lua')},proxy_arg={ports}"
        self.fronts = [self.run_memcached("-o", options)]


class Twemproxy(Service):
    def launch(self) -> None:
        servers = "".join(f"   - 127.0.0.1:{port}:1\n" for port in self.run_backends())
        port = free_port()
        program = shutil.which("nutcracker") or "/usr/sbin/nutcracker"
        process = self.place([program, "-c", "pool.yml", "-a", "127.0.0.1", "-s", str(free_port())],
                             port)
        (process.directory / "pool.yml").write_text(
            f"pool:\n  listen: 127.0.0.1:{port}\n  hash: murmur\n  distribution: ketama\n"
            f"  preconnect: true\n  servers:\n{servers}")
        self.fronts = [self.run(process)]


class Redis(Service):
    """Syncs before each reply, and is spared snapshots and the rewriting of its log."""

    protocol = "redis"

    @staticmethod
    def at_hand(lab: Lab) -> bool:
        return bool(shutil.which("redis-server"))

    def launch(self) -> None:
        port = free_port()
        self.fronts = [self.run(self.place(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "",
             "--appendonly", "yes", "--appendfsync", "always",
             "--auto-aof-rewrite-percentage", "0"], port))]


class Node(Service):
    """A lone ringcached."""

    def launch(self) -> None:
        self.fronts = [self.run(self.place_node())]
        self.await_settled()

    def place_node(self, *flags: str) -> Process:
        return self.place_cache(str(self.lab.build / "ringcached"), "--data-dir", "data",
                                *self.flags, *flags)

    def total(self, name: str, nodes: Optional[Sequence[Process]] = None) -> int:
        return sum(metric(node, name) for node in nodes or self.processes)

    def settled(self) -> bool:
        states = [node.stats("ring") for node in self.fronts]
        size = len(states)
        return (all(state["members"] == state["members_up"] == size and state["ready"]
                    and state["settled"] and state["partitions_owned"]
                    and not state["hints_pending"] for state in states)
                and sum(state["partitions_owned"] for state in states)
                == PARTITIONS * min(size, REPLICAS))

    def await_settled(self) -> None:
        wait_for(self.settled, "the ring to settle", pause_s=0.05)

    def drain(self) -> None:
        wait_for(lambda: not self.total("dirty_items"), "the drain", pause_s=0.03)
        super().drain()

    def flush(self) -> None:
        self.fronts[0].client.flush_all()
        wait_for(lambda: not self.total("curr_items"), "the sweep")

    def restart(self, node: Process, how: signal.Signals = signal.SIGTERM) -> None:
        node.stop(how)
        node.start()
        node.await_port()
        self.await_settled()

    def ringctl(self, node: Process, *words: object) -> None:
        run_tool(self.lab.build / "ringctl", "--data-dir", node.directory / "data", *words)


def metric(node: Process, name: str) -> int:
    for section in ("ring", ""):
        if name in (values := node.stats(section)):
            return values[name]
    raise Failure(f"ringcached has no statistic {name}")


class Ring(Node):
    """Three nodes, and any that join them."""

    def __init__(self, lab: Lab, *flags: str, environment: Optional[dict[str, str]] = None) -> None:
        super().__init__(lab, *flags)
        self.environment = environment or {}
        self.seed = ""

    def launch(self) -> None:
        secret = self.directory / "secret"
        secret.touch(0o600)
        secret.write_text(secrets.token_hex(32) + "\n")
        for _ in range(REPLICAS):
            self.fronts.append(self.run(self.place_member()))
        self.await_settled()

    def place_peer(self, *flags: str) -> Process:
        seeds = ["--join", self.seed] if self.seed else []
        node = self.place_node("--secret-file", str(self.directory / "secret"), *seeds, *flags)
        node.environment = self.environment
        return node

    def place_member(self) -> Process:
        address = f"127.0.0.1:{free_port()}"
        node = self.place_peer("--peer-listen", address)
        self.seed = self.seed or address
        return node

    def add_node(self) -> None:
        """It gets the other core, as it would have a machine of its own."""
        node = self.place_member()
        node.cores = [LOAD_CORE]
        self.fronts.append(self.run(node))


class Router(Ring):
    """A ring that is reached through one router."""

    def launch(self) -> None:
        super().launch()
        router = self.run(self.place_peer("--router"))
        wait_for(lambda: metric(router, "ready"), "the router")
        self.fronts = [router]
