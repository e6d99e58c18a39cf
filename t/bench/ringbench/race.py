"""The side-by-side method: the same load on each server in turn, and the median of the rounds."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from typing import Optional

from .lab import Lab
from .load import Generator, Load, apply, checked, sweep
from .results import Comparison, Outcome, Row, Sample
from .services import Proxy, Service, Twemproxy


@dataclass(frozen=True)
class Contender:
    name: str
    service: type[Service]
    flags: tuple[str, ...] = ()


PROXY = Contender("memcached's proxy", Proxy)
TWEMPROXY = Contender("twemproxy", Twemproxy)


@dataclass(frozen=True)
class Race:
    load: Load
    peers: tuple[Contender, ...]  # the best of them counts
    targets: dict[Contender, Optional[float]]  # for ringcached's configurations
    by: str = "cpu"  # or "throughput", or "front": the CPU of the process that clients reach
    before: str = ""  # a command to run on every key before each round
    proxy_share: float = 1  # the proxy's usual cost over twemproxy's, for when it is not at hand
    length: float = 1  # of the run's durations

    def row(self, name: str, title: str) -> Row:
        return Row(name, title, self.measure, in_arena=True)

    @property
    def writes(self) -> bool:
        return self.load.mix not in ("get", "gets")

    def seconds(self, lab: Lab, contender: Contender) -> float:
        drains = self.writes and self.by == "cpu" and "--memory-only" not in contender.flags
        if drains and self.targets.get(contender):
            return lab.drain_seconds
        return self.length * (lab.write_seconds if self.writes else lab.read_seconds)

    def run_round(self, contender: Contender, service: Service, number: int) -> Sample:
        if self.before:
            apply(service, sweep(self.before, self.load.data), may_miss=True)
            service.drain()
        counted = service.fronts if self.by == "front" else service.processes
        load = replace(self.load, seed=number)
        with Generator(service, load, self.seconds(service.lab, contender)) as generator:
            time.sleep(0.02 + load.connections / 20_000)  # accepting is not part of the load
            spent_ns = -sum(process.cpu_ns() for process in counted)
            generator.begin()
            report = checked(generator.report(), may_miss=load.first_key > 0)
            if self.writes:
                service.drain()
            spent_ns += sum(process.cpu_ns() for process in counted)
        rate, cost_ns = report["per_second"], spent_ns / report["operations"]
        return Sample(contender.name, rate if self.by == "throughput" else cost_ns, rate,
                      report["p99_us"], report["p999_us"])

    def measure(self, lab: Lab) -> Outcome:
        peers = self.peers
        estimated = PROXY in peers and not Proxy.at_hand(lab)
        if estimated:
            peers = (TWEMPROXY,)
        services = ARENA.set_up(lab, (*peers, *self.targets), self)
        rounds = [[self.run_round(contender, service, number)
                   for contender, service in services.items()] for number in range(lab.rounds)]
        samples = dict(zip(services, map(median_sample, zip(*rounds))))
        rivals = [samples[peer] for peer in peers]
        if estimated:
            scaled = replace(rivals[0], server="twemproxy, scaled to the proxy",
                             figure=rivals[0].figure * self.proxy_share)
            rivals = [scaled, *rivals] if TWEMPROXY in self.peers else [scaled]
        return Outcome([self.compare(lab, rivals, samples[contender], contender)
                        for contender in self.targets])

    def compare(self, lab: Lab, rivals: list[Sample], ours: Sample,
                contender: Contender) -> Comparison:
        rising = self.by == "throughput"
        peer, *others = sorted(rivals, key=lambda sample: sample.figure, reverse=rising)
        ratio = ours.figure / peer.figure if rising else peer.figure / ours.figure
        bound = "≤" if self.load.order == "sequential" else ""
        lengths = {f"{self.seconds(lab, each):g}": None for each in (self.peers[0], contender)}
        return Comparison(peer, ours, "/s" if rising else "ns", ratio, self.targets[contender],
                          f"{lab.rounds} × {bound}{' / '.join(lengths)} s", others)


def median_sample(rounds: tuple[Sample, ...]) -> Sample:
    return Sample(rounds[0].server, *(median(getattr(sample, name) for sample in rounds)
                                      for name in ("figure", "per_second", "p99_us", "p999_us")))


class Arena:
    """Keeps filled servers for as long as consecutive races can use them."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        self.services: dict[Contender, Service] = {}
        self.contents: object = None

    def set_up(self, lab: Lab, contenders: tuple[Contender, ...],
               race: Race) -> dict[Contender, Service]:
        contents = (contenders, race.load.data, bool(race.before))
        if contents != self.contents:
            self.clear()
            for contender in contenders:
                service = self.stack.enter_context(contender.service(lab, *contender.flags))
                apply(service, sweep("set", race.load.data, race.load.tls))
                service.drain()
                self.services[contender] = service
            self.contents = contents
        return self.services

    def clear(self) -> None:
        self.services, self.contents = {}, None
        self.stack.close()


ARENA = Arena()
