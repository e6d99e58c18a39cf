"""One server process: its port, its statistics and its use of the machine."""

import ctypes
import os
import random
import re
import signal
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheError

from .lab import PATIENCE_S, SERVER_CORE, Failure, pinned, wait_for

_ports_given: set[int] = set()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    """Below the ephemeral range, so that no connection takes it while its server is down."""
    while True:
        port = random.randrange(12000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port


@dataclass
class Process:
    command: list[str]
    port: int
    directory: Path
    cores: list[int] = field(default_factory=lambda: [SERVER_CORE])
    environment: dict[str, str] = field(default_factory=dict)
    child: "subprocess.Popen[bytes]" = field(init=False)
    client: Any = field(init=False)

    def start(self) -> None:
        tls: Optional[ssl.SSLContext] = None
        if "-Z" in self.command:
            tls = ssl.create_default_context(cafile=self.directory / "cert.pem")
        self.client = Client(("127.0.0.1", self.port), timeout=PATIENCE_S, tls_context=tls,
                             default_noreply=False)
        with open(self.directory / "log", "ab") as log:
            self.child = subprocess.Popen(
                pinned(self.cores, self.command), cwd=self.directory, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log, env=os.environ | self.environment)

    def await_port(self) -> None:
        def listens() -> bool:
            self.check_alive()
            return is_listening(self.port)
        wait_for(listens, f"{self.command[0]} to listen", pause_s=0.005)

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            last = (self.directory / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise Failure(f"{Path(self.command[0]).name} ended ({self.child.returncode}): {last}")

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.client.close()
        self.child.send_signal(how)
        self.child.wait(PATIENCE_S)

    def stats(self, section: str) -> dict[str, int]:
        try:
            values = self.client.stats(*section.split())
        except (OSError, MemcacheError) as error:
            self.check_alive()
            raise Failure(f"no answer to stats: {error!r}") from error
        return {name.decode(): value for name, value in values.items() if isinstance(value, int)}

    def has(self, key: str) -> bool:
        try:
            return self.client.get(key) is not None
        except MemcacheError:
            return False

    def cpu_ns(self) -> int:
        """User and system time of all its threads, past ones too, by the scheduler's count."""
        self.check_alive()
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.child.pid, ctypes.byref(clock)):
            raise Failure("the server's CPU clock cannot be read")
        return time.clock_gettime_ns(clock.value)

    def written_bytes(self) -> int:
        """Of the pages that it has made dirty, whether or not they reached the disk."""
        counts = Path(f"/proc/{self.child.pid}/io").read_text()
        return int(re.findall(r"(?m)^write_bytes: (\d+)", counts)[0])

    def resident_bytes(self, peak: bool = False) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(re.findall(rf"Vm{'HWM' if peak else 'RSS'}:\s*(\d+)", status)[0])
