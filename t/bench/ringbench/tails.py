"""The rows on tail latency. All use an open loop, so a stall counts against every request due."""

import signal
import time
from functools import partial
from typing import Callable

from .lab import Lab, wait_for
from .load import Data, Generator, Load, Report, apply, checked, fill, sweep
from .operations import SOME
from .results import Finding, Outcome, Row, Trace, amount, duration, found
from .services import Memcached, Node, Ring, Service

DISTURBED = Data(200_000, value_size=1000)
FOREGROUND = Load("get=90,set", DISTURBED, rate=5000)


def percentiles(report: Report) -> str:
    return (f"p99 {duration(report['p99_us'])}, p99.9 {duration(report['p999_us'])}, "
            f"max {duration(report['max_us'])}")


def beside_memcached(title: str, load: Load, lab: Lab) -> Outcome:
    def measure(service: Service) -> Report:
        with service:
            if load.order != "sequential":
                fill(service, load.data)
            return apply(service, load, 3 * lab.write_seconds)
    peer, ours = measure(Memcached(lab)), measure(Node(lab))
    return found(f"{title}, {amount(load.rate)} requests a second for {ours['seconds']:.0f} s",
                 f"{percentiles(ours)}; memcached {percentiles(peer)}")


def slow_syncs(lab: Lab) -> Outcome:
    slow = {"LD_PRELOAD": str(lab.build / "disk_faults.so"),
            "DISK_FAULTS_SYNC_DELAY_US": "5000"}

    def p999_us(durability: str, environment: dict[str, str]) -> int:
        with Ring(lab, "--durability", durability, environment=environment) as ring:
            ring.drain()
            return apply(ring, Load("set", SOME, rate=5000), lab.write_seconds)["p999_us"]
    quorum_us = p999_us("quorum", slow)
    outcome = Outcome()
    for mode in ("buffered", "one-async"):
        slow_us, fast_us = p999_us(mode, slow), p999_us(mode, {})
        outcome.findings.append(Finding(
            f"Write p99.9 with 5 ms syncs, `{mode}`, 5k sets a second for {lab.write_seconds:g} s",
            f"{duration(slow_us)}: {quorum_us / slow_us:.1f}x lower than `quorum` "
            f"({duration(quorum_us)}), {slow_us / fast_us:.1f}x a fast disk's "
            f"({duration(fast_us)})", "5x lower, and within 1.5x of a fast disk's",
            quorum_us >= 5 * slow_us and slow_us <= 1.5 * fast_us))
    return outcome


class Watch:
    """Runs the foreground load on the first two nodes of a ring, and notes the slices granted."""

    def __init__(self, ring: Ring, name: str) -> None:
        self.ring = ring
        self.trace = Trace(name, [], [])
        self.elapsed_s = 0.0  # under the foreground load; the trace leaves out the time between

    def run(self, seconds: float, done: Callable[[], bool] = lambda: False) -> Report:
        with Generator(self.ring, FOREGROUND, ports=self.ring.ports[:2]) as generator:
            generator.begin()
            origin, end_s = time.monotonic() - self.elapsed_s, self.elapsed_s + seconds
            while True:
                time.sleep(0.2)
                self.elapsed_s = round(time.monotonic() - origin, 2)
                slices = self.ring.fronts[0].stats("admission")["slices"]
                self.trace.slices.append([self.elapsed_s, slices])
                if self.elapsed_s >= end_s or done():
                    return checked(generator.stop())

    def compare(self, what: str, quiet: Report, judged: bool = True) -> Finding:
        """Watches until the ring is settled, or for five write durations."""
        began_s = self.elapsed_s
        busy = self.run(5 * self.ring.lab.write_seconds, self.ring.settled)
        self.trace.repair_s = [began_s, self.elapsed_s]
        factor = busy["p99_us"] / quiet["p99_us"]
        return Finding(
            f"Foreground p99 during {what}",
            f"{duration(busy['p99_us'])}, {factor:.1f}x the quiet {duration(quiet['p99_us'])}; "
            f"{'finished' if self.ring.settled() else 'still at work'} after "
            f"{busy['seconds']:.1f} s", "within 1.5x" if judged else "",
            factor <= 1.5 if judged else None)


def transfer(lab: Lab) -> Outcome:
    with Ring(lab) as ring:
        fill(ring, DISTURBED)
        watch = Watch(ring, "")
        quiet = watch.run(lab.write_seconds)
        ring.add_node()
        return Outcome(findings=[watch.compare("a transfer to a new node", quiet)])


def heavy_repair(name: str, flags: tuple[str, ...], lab: Lab) -> Outcome:
    """A node returns after missing a write of every key."""
    with Ring(lab, *flags) as ring:
        fill(ring, DISTURBED)
        *live, absent = ring.fronts
        watch = Watch(ring, name)
        quiet = watch.run(lab.write_seconds)
        absent.stop(signal.SIGTERM)
        apply(ring, sweep("set", DISTURBED), ports=ring.ports[:2])
        wait_for(lambda: not ring.total("dirty_items", live), "the drain")
        watch.run(lab.write_seconds)
        absent.start()
        absent.await_port()
        finding = watch.compare(f"a repair of {amount(lab.count(DISTURBED.keys))} 1 KB items, "
                                f"{name}", quiet, judged=not flags)
        watch.run(lab.write_seconds)
    return Outcome(findings=[finding], traces=[watch.trace])


TAILS = [
    Row("tail-growth", "Latency while the table grows",
        partial(beside_memcached, "Sets of new keys into an empty node",
                Load("set", Data(10_000_000), order="sequential", rate=50_000))),
    Row("tail-steady", "Latency across drains and checkpoints",
        partial(beside_memcached, "90% get across drains and checkpoints",
                Load("get=90,set", rate=50_000))),
    Row("slow-syncs", "Write latency on a slow disk", slow_syncs),
    Row("during-transfer", "Foreground latency during a transfer", transfer),
    Row("during-repair", "Foreground latency during a repair",
        partial(heavy_repair, "controller on", ())),
    Row("during-repair-off", "The same without the controller",
        partial(heavy_repair, "controller off (`--admission-p99 0`)", ("--admission-p99", "0"))),
]
