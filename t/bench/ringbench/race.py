"""The side-by-side method: the same load on each server in turn, and the median of the rounds."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from typing import Callable, Optional

from .lab import Failure, Lab
from .load import Generator, Load, apply, checked, sweep
from .results import Comparison, Outcome, Row, Sample
from .services import Memcached, Node, Pogocache, Proxy, Service, Twemproxy


@dataclass(frozen=True)
class Contender:
    name: str
    service: type[Service]
    flags: tuple[str, ...] = ()


NODE = Contender("ringcached", Node)
MEMCACHED = Contender("memcached", Memcached)
POGOCACHE = Contender("Pogocache", Pogocache)
PROXY = Contender("memcached's proxy", Proxy)
TWEMPROXY = Contender("twemproxy", Twemproxy)


def at_hand(lab: Lab, peers: tuple[Contender, ...]) -> tuple[Contender, ...]:
    if present := tuple(peer for peer in peers if peer.service.at_hand(lab)):
        return present
    raise Failure(f"it needs {peers[0].name}")


def writes(load: Load) -> bool:
    return load.mix not in ("get", "gets")


def run_round(name: str, service: Service, load: Load, seconds: float, by: str = "cpu",
              may_miss: Callable[[], bool] = lambda: False) -> Sample:
    counted = service.fronts if by == "front" else service.processes
    with Generator(service, load, seconds) as generator:
        time.sleep(0.02 + load.connections / 20_000)  # accepting is not part of the load
        spent_ns = -sum(process.cpu_ns() for process in counted)
        generator.begin()
        report = checked(generator.report(), may_miss())
        if writes(load):
            service.drain()
        spent_ns += sum(process.cpu_ns() for process in counted)
    rate, cost_ns = report["per_second"], spent_ns / report["operations"]
    return Sample(name, rate if by == "throughput" else cost_ns, rate, report["p99_us"],
                  report["p999_us"])


def median_sample(rounds: tuple[Sample, ...]) -> Sample:
    return Sample(rounds[0].server, *(median(getattr(sample, name) for sample in rounds)
                                      for name in ("figure", "per_second", "p99_us", "p999_us")))


@dataclass(frozen=True)
class Race:
    load: Load
    peers: tuple[Contender, ...]  # the best of them counts; the targets need them all
    targets: dict[Contender, Optional[float]]  # for ringcached's configurations
    by: str = "cpu"  # or "throughput", or "front": the CPU of the process that clients reach
    before: str = ""  # a command to run on every key before each round
    length: float = 1  # of the run's durations

    def row(self, name: str, title: str) -> Row:
        return Row(name, title, self.measure, in_arena=True)

    def seconds(self, lab: Lab, contender: Contender) -> float:
        drains = writes(self.load) and self.by == "cpu" and "--memory-only" not in contender.flags
        if drains and self.targets.get(contender):
            return lab.drain_seconds
        return self.length * (lab.write_seconds if writes(self.load) else lab.read_seconds)

    def run_round(self, contender: Contender, service: Service, number: int) -> Sample:
        if self.before:
            apply(service, sweep(self.before, self.load.data), may_miss=True)
            service.drain()
        return run_round(contender.name, service, replace(self.load, seed=number),
                         self.seconds(service.lab, contender), self.by,
                         lambda: self.load.first_key > 0)

    def fill(self, service: Service) -> None:
        apply(service, sweep("set", self.load.data, self.load.tls))

    def measure(self, lab: Lab) -> Outcome:
        peers = at_hand(lab, self.peers)
        services = ARENA.set_up(lab, (*peers, *self.targets), self.fill,
                                (self.load.data, bool(self.before)))
        rounds = [[self.run_round(contender, service, number)
                   for contender, service in services.items()] for number in range(lab.rounds)]
        samples = dict(zip(services, map(median_sample, zip(*rounds))))
        return Outcome([self.compare(lab, [samples[peer] for peer in peers], samples[contender],
                                     contender) for contender in self.targets])

    def compare(self, lab: Lab, rivals: list[Sample], ours: Sample,
                contender: Contender) -> Comparison:
        rising = self.by == "throughput"
        peer, *others = sorted(rivals, key=lambda sample: sample.figure, reverse=rising)
        ratio = ours.figure / peer.figure if rising else peer.figure / ours.figure
        bound = "≤" if self.load.order == "sequential" else ""
        lengths = {f"{self.seconds(lab, each):g}": None for each in (self.peers[0], contender)}
        return Comparison(peer, ours, "/s" if rising else "ns", ratio,
                          self.targets[contender] if len(rivals) == len(self.peers) else None,
                          f"{lab.rounds} × {bound}{' / '.join(lengths)} s", others)


class Arena:
    """Keeps filled servers for as long as consecutive races can use them."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        self.services: dict[Contender, Service] = {}
        self.contents: object = None

    def set_up(self, lab: Lab, contenders: tuple[Contender, ...], fill: Callable[[Service], None],
               contents: object, flushes: bool = False) -> dict[Contender, Service]:
        """`contents` names what `fill` stores. With `flushes`, others do not need new servers."""
        if contenders == tuple(self.services) and contents == self.contents:
            return self.services
        if flushes and contenders == tuple(self.services):
            for service in self.services.values():
                service.flush()
        else:
            self.clear()
            self.services = {each: self.stack.enter_context(each.service(lab, *each.flags))
                             for each in contenders}
        for service in reversed(self.services.values()):
            fill(service)
        for service in self.services.values():
            service.drain()
        self.contents = contents
        return self.services

    def clear(self) -> None:
        self.services, self.contents = {}, None
        self.stack.close()


ARENA = Arena()
