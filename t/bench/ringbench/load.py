"""Runs ringload. Its --help explains the fields of Data and Load."""

import json
import signal
import subprocess
from dataclasses import asdict, dataclass, replace
from typing import Optional, TypedDict, cast

from .lab import LOAD_CORE, Failure, Lab, pinned
from .services import Service

UNTIL_DONE_S = 600  # for loads that end by themselves or are stopped


@dataclass(frozen=True)
class Data:
    keys: int = 1_000_000  # before scaling
    key_size: int = 20
    value_size: int = 100
    values: str = "random"
    generation: int = 0
    ttls: str = "0"
    prefixes: int = 0


@dataclass(frozen=True)
class Load:
    mix: str = "get"
    data: Data = Data()
    protocol: str = "text"
    tls: bool = False
    connections: int = 32
    depth: int = 1
    multi: int = 1
    reconnect: bool = False
    rate: int = 0
    order: str = "uniform"
    skew: int = 1000
    first_key: int = 0  # before scaling
    operations: int = 0  # before scaling
    scan_percent: int = 0
    refill: bool = False
    apart: bool = False
    absent: int = 0
    seed: int = 1

    def arguments(self, lab: Lab) -> list[str]:
        options = asdict(self)
        options |= options.pop("data")
        for name in ("keys", "first_key", "operations"):
            options[name] = options[name] and lab.count(options[name])
        return [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
                for name, value in options.items() if value is not False]


def sweep(mix: str, data: Data = Data(), tls: bool = False) -> Load:
    """One command on each key, as fast as may be."""
    small = data.value_size <= 10_000
    return Load(mix, data, tls=tls, order="sequential", depth=64 if small else 1,
                connections=32 if small else 4)


def key_name(number: int) -> str:
    return f"{number:08x}".rjust(Data.key_size, "k")


class Report(TypedDict):
    seconds: float
    per_second: float
    operations: int
    hits: int
    misses: int
    refused: int
    errors: int
    wrong: int
    first_error: str
    p50_us: int
    p99_us: int
    p999_us: int
    max_us: int


class Generator:
    """A context manager. On entry it has connected, and has sent nothing yet."""

    def __init__(self, service: Service, load: Load, seconds: float = UNTIL_DONE_S,
                 ports: Optional[list[int]] = None) -> None:
        load = replace(load, protocol=service.protocol or load.protocol)
        self.command = [
            str(service.lab.build / "ringload"), "--pause", *load.arguments(service.lab),
            "--ports", ",".join(map(str, ports or service.ports)),
            "--milliseconds", str(max(1, round(seconds * 1000)))]

    def __enter__(self) -> "Generator":
        self.child = subprocess.Popen(
            pinned([LOAD_CORE], self.command), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True)
        try:
            self.read_line("connected")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.communicate()

    def read_line(self, prefix: str) -> str:
        assert self.child.stdout
        line: str = self.child.stdout.readline()
        if not line.startswith(prefix):
            raise Failure(line.strip() or "ringload ended without a report")
        return line

    def begin(self) -> None:
        print(file=self.child.stdin, flush=True)

    def report(self) -> Report:
        """Waits for the end. A wrong value fails any row; errors are for the caller to judge."""
        report = cast(Report, json.loads(self.read_line("{")))
        if report["wrong"]:
            raise Failure(f"{report['wrong']} wrong values")
        return report

    def stop(self) -> Report:
        self.child.send_signal(signal.SIGTERM)
        return self.report()


def checked(report: Report, may_miss: bool = False) -> Report:
    if report["errors"] or not report["operations"]:
        raise Failure(f"{report['errors']} errors: {report['first_error']}")
    if report["misses"] and not may_miss:
        raise Failure(f"{report['misses']} misses of stored keys")
    return report


def apply(service: Service, load: Load, seconds: float = UNTIL_DONE_S, may_miss: bool = False,
          ports: Optional[list[int]] = None) -> Report:
    """Runs a load to its end. It must meet no error."""
    with Generator(service, load, seconds, ports) as generator:
        generator.begin()
        return checked(generator.report(), may_miss)


def fill(service: Service, data: Data = Data()) -> None:
    apply(service, sweep("set", data))
    service.drain()
