"""The rows on tail latency. All use an open loop, so a stall counts against every request due."""

import signal
import time
from functools import partial
from typing import Callable

from .lab import Lab, wait_for
from .load import Data, Generator, Load, Report, apply, checked, fill, sweep
from .operations import SOME, join, timed
from .results import Finding, Outcome, Row, Trace, amount, duration, found
from .services import Memcached, Node, Ring, Service

DISTURBED = Data(300_000, value_size=1000)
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


def disturbance(what: str, quiet: Report, busy: Report, judged: bool = True) -> Finding:
    factor = busy["p99_us"] / quiet["p99_us"]
    return Finding(f"Foreground p99 during {what}",
                   f"{duration(busy['p99_us'])} over {busy['seconds']:.1f} s, {factor:.1f}x the "
                   f"quiet {duration(quiet['p99_us'])}", "within 1.5x" if judged else "",
                   factor <= 1.5 if judged else None)


def foreground(ring: Ring, action: Callable[[], object]) -> Report:
    """The load enters by the first two nodes, for as long as the action takes."""
    with Generator(ring, FOREGROUND, ports=ring.ports[:2]) as generator:
        generator.begin()
        action()
        return checked(generator.stop())


def transfer(lab: Lab) -> Outcome:
    with Ring(lab) as ring:
        fill(ring, DISTURBED)
        quiet = foreground(ring, lambda: time.sleep(lab.write_seconds))
        busy = foreground(ring, lambda: join(ring))
    return Outcome(findings=[disturbance("a transfer to a new node", quiet, busy)])


def heavy_repair(name: str, flags: tuple[str, ...], aftermath: float, lab: Lab) -> Outcome:
    """A node returns after missing a write of every key. `aftermath` is in write durations."""
    trace = Trace(name, [], [])
    with Ring(lab, *flags) as ring:
        fill(ring, DISTURBED)
        quiet = foreground(ring, lambda: time.sleep(lab.write_seconds))
        *live, absent = ring.fronts
        absent.stop(signal.SIGTERM)
        apply(ring, sweep("set", DISTURBED), ports=ring.ports[:2])
        wait_for(lambda: not ring.total("dirty_items", live), "the drain")
        began = time.monotonic()

        def watch(done: Callable[[], bool]) -> None:
            def sample() -> bool:
                trace.slices.append([round(time.monotonic() - began, 2),
                                     live[0].stats("admission")["slices"]])
                return done()
            wait_for(sample, "the repair", pause_s=0.25)

        def watch_for(seconds: float) -> None:
            end = time.monotonic() + seconds
            foreground(ring, lambda: watch(lambda: time.monotonic() >= end))

        def repair() -> None:
            trace.repair_s.append(time.monotonic() - began)
            absent.start()
            absent.await_port()
            trace.repair_s.append(trace.repair_s[0] + timed(lambda: watch(ring.settled)))
        watch_for(lab.read_seconds)
        busy = foreground(ring, repair)
        watch_for(aftermath * lab.write_seconds)
    what = f"a repair of {amount(lab.count(DISTURBED.keys))} 1 KB items, {name}"
    return Outcome(findings=[disturbance(what, quiet, busy, judged=not flags)], traces=[trace])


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
        partial(heavy_repair, "default controller", (), 1)),
    Row("during-repair-off", "The same without the controller",
        partial(heavy_repair, "`--admission-p99 0` (off)", ("--admission-p99", "0"), 1)),
    Row("during-repair-tight", "The same with a tight threshold",
        partial(heavy_repair, "`--admission-p99 1`", ("--admission-p99", "1"), 3)),
]
