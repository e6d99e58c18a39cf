"""The rows on tail latency. In an open loop, a stall counts against every request due."""

import os
import signal
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Callable

from .lab import PATIENCE_S, Failure, Lab, wait_for
from .load import Data, Generator, Load, Report, apply, checked, fill, key_name, sweep
from .operations import SOME, timed
from .race import PROXY, at_hand
from .results import Finding, Outcome, Row, Trace, amount, duration, found
from .services import PARTITIONS, Memcached, Node, Proxy, Ring, Service, metric

DISTURBED = Data(200_000, value_size=1000)
HINTED = replace(DISTURBED, keys=30_000, key_size=DISTURBED.key_size + 1)
FOREGROUND = Load("get=90,set", DISTURBED)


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


def sync_us(lab: Lab) -> float:
    """The median time to overwrite a little of a file and sync it, as the journal does."""
    with tempfile.TemporaryFile(dir=lab.scratch) as file:
        def sync() -> None:
            os.pwrite(file.fileno(), bytes(200), 0)
            os.fdatasync(file.fileno())
        return 1e6 * median(timed(sync) for _ in range(200))


def lone_set(lab: Lab) -> Outcome:
    def measure(service: Service) -> int:
        with service:
            return apply(service, Load("set", SOME, connections=1), lab.read_seconds)["p50_us"]
    at_hand(lab, (PROXY,))
    peer, ours, sync = measure(Proxy(lab)), measure(Ring(lab)), sync_us(lab)
    factor = (ours - sync) / peer
    return found("A lone client's set: median latency, less one sync",
                 f"{factor:.2f}x the proxy's {duration(peer)}: {duration(ours)}, of which a sync "
                 f"takes {duration(sync)}", "at most 1.3x", factor <= 1.3)


def slow_disk(lab: Lab, delay_us: int) -> dict[str, str]:
    return {"LD_PRELOAD": str(lab.build / "disk_faults.so"),
            "DISK_FAULTS_SYNC_DELAY_US": str(delay_us)}


def one_slow_disk(lab: Lab) -> Outcome:
    load = Load("set", SOME, rate=5000)
    with Ring(lab) as ring:
        fast_us = apply(ring, load, lab.write_seconds)["p99_us"]
        ring.fronts[-1].environment = slow_disk(lab, 50_000)
        ring.restart(ring.fronts[-1])
        slow_us = apply(ring, load, lab.write_seconds)["p99_us"]
    return found("Write p99 when one disk of three has 50 ms syncs, 5k sets a second",
                 f"{duration(slow_us)}: {slow_us / fast_us:.1f}x that with fast disks "
                 f"({duration(fast_us)})", "within 2x", slow_us <= 2 * fast_us)


def slow_syncs(lab: Lab) -> Outcome:
    slow = slow_disk(lab, 5000)

    def measure(durability: str, environment: dict[str, str]) -> Report:
        with Ring(lab, "--durability", durability, environment=environment) as ring:
            fill(ring, SOME)
            rounds = [apply(ring, Load("set", SOME, rate=5000), lab.write_seconds / lab.rounds)
                      for _ in range(lab.rounds)]
            return sorted(rounds, key=lambda report: report["p999_us"])[lab.rounds // 2]
    quorum = measure("quorum", slow)
    quorum_us = quorum["p999_us"]
    outcome = Outcome()
    for mode in ("buffered", "one-async"):
        report = measure(mode, slow)
        slow_us, fast_us = report["p999_us"], measure(mode, {})["p999_us"]
        outcome.findings.append(Finding(
            f"Write p99.9 with 5 ms syncs, `{mode}`, 5k sets a second, median of "
            f"{lab.rounds} × {report['seconds']:.0f} s",
            f"{duration(slow_us)}: {quorum_us / slow_us:.1f}x lower than `quorum` "
            f"({duration(quorum_us)}), {slow_us / fast_us:.1f}x a fast disk's "
            f"({duration(fast_us)}); p99 {duration(report['p99_us'])} against "
            f"{duration(quorum['p99_us'])}", "5x lower, and within 1.5x of a fast disk's",
            quorum_us >= 5 * slow_us and slow_us <= 1.5 * fast_us))
    return outcome


@dataclass(frozen=True)
class Disturbance:
    before: Report
    during: Report
    after: Report
    trace: Trace

    @property
    def factor(self) -> float:
        """Against the lower quiet p99, so that a stall of the machine cannot flatter it."""
        return self.during["p99_us"] / min(self.before["p99_us"], self.after["p99_us"])


class Watch:
    """Runs a foreground load on the first two nodes of a ring, and notes the slices granted."""

    def __init__(self, ring: Ring, load: Load, name: str = "") -> None:
        self.ring = ring
        self.load = load
        self.trace = Trace(name, [], [])
        self.elapsed_s = 0.0  # under the foreground load; the trace leaves out the time between
        fill(ring, DISTURBED)
        self.before = self.run(ring.lab.read_seconds)

    def run(self, seconds: float, done: Callable[[], bool] = lambda: False) -> Report:
        with Generator(self.ring, self.load, ports=self.ring.ports[:2]) as generator:
            generator.begin()
            origin, end_s = time.monotonic() - self.elapsed_s, self.elapsed_s + seconds
            while True:
                time.sleep(0.5)
                self.elapsed_s = round(time.monotonic() - origin, 2)
                slices = self.ring.fronts[0].stats("admission")["slices"]
                self.trace.slices.append([self.elapsed_s, slices])
                if self.elapsed_s >= end_s or done():
                    return checked(generator.stop())

    def until_settled(self) -> Disturbance:
        began_s = self.elapsed_s
        during = self.run(PATIENCE_S, self.ring.settled)
        self.trace.repair_s = [began_s, self.elapsed_s]
        self.ring.await_settled()
        self.ring.drain()
        return Disturbance(self.before, during, self.run(self.ring.lab.read_seconds), self.trace)


def transfer(load: Load, lab: Lab) -> Disturbance:
    with Ring(lab) as ring:
        watch = Watch(ring, load)
        ring.add_node()
        return watch.until_settled()


def hint_delivery(load: Load, lab: Lab) -> Disturbance:
    """One node takes writes alone, of longer keys that may have W=1, and then hands them over."""
    prefix = "k" + key_name(0).rstrip("0")
    with Ring(lab, "--policy", f"{prefix},write-quorum=1") as ring:
        watch = Watch(ring, load)
        holder, *others = ring.fronts
        for node in others:
            node.child.send_signal(signal.SIGSTOP)
        wait_for(lambda: metric(holder, "partitions_leaderless") == PARTITIONS, "the outage")
        apply(ring, sweep("set", HINTED), ports=[holder.port])
        for node in others:
            node.child.send_signal(signal.SIGCONT)
        wait_for(lambda: all(metric(node, "settled") for node in ring.fronts), "the elections")
        if not metric(holder, "hints_pending"):
            raise Failure("the hints were delivered before the load began")
        return watch.until_settled()


def heavy_repair(flags: tuple[str, ...], load: Load, lab: Lab) -> Disturbance:
    """A node returns after missing a write of every key."""
    with Ring(lab, *flags) as ring:
        watch = Watch(ring, load, f"controller {'off' if flags else 'on'}")
        *live, absent = ring.fronts
        absent.stop(signal.SIGTERM)
        apply(ring, sweep("set", DISTURBED), ports=ring.ports[:2])
        wait_for(lambda: not ring.total("dirty_items", live), "the drain")
        watch.run(1)
        absent.start()
        absent.await_port()
        return watch.until_settled()


def disturbed(title: str, scenario: Callable[[Load, Lab], Disturbance], load: Load, judged: bool,
              lab: Lab) -> Outcome:
    rounds = sorted((scenario(load, lab) for _ in range(lab.rounds if judged else 1)),
                    key=lambda each: each.factor)
    middle = rounds[len(rounds) // 2]
    before, during, after = middle.before, middle.during, middle.after
    measured = (f"{duration(during['p99_us'])} for {during['seconds']:.0f} s, "
                f"**{middle.factor:.2f}x** the quiet p99 ({duration(before['p99_us'])} before, "
                f"{duration(after['p99_us'])} after), "
                f"at {during['per_second'] / before['per_second']:.0%} of the throughput; "
                f"rounds: {', '.join(f'{each.factor:.2f}x' for each in rounds)}")
    finding = Finding(title, measured, "within 1.5x" if judged else "",
                      middle.factor <= 1.5 if judged else None)
    traces = [middle.trace] if middle.trace.name and not load.rate else []
    return Outcome(findings=[finding], traces=traces)


def disturbances(suffix: str, load: Load) -> list[Row]:
    def row(name: str, what: str, scenario: Callable[[Load, Lab], Disturbance],
            judged: bool = True) -> Row:
        pace = f"{amount(load.rate)} a second" if load.rate else "closed loop"
        title = f"Foreground p99 ({pace}) during {what}"
        return Row(f"during-{name}{suffix}", title,
                   partial(disturbed, title, scenario, load, judged))
    return [
        row("transfer", "a transfer to a new node", transfer),
        row("hints", "the delivery of hints", hint_delivery),
        row("repair", "a repair of every item", partial(heavy_repair, ())),
        row("repair-off", "that repair with `--admission-p99 0`",
            partial(heavy_repair, ("--admission-p99", "0")), judged=False),
    ]


TAILS = [
    Row("tail-growth", "Latency while the table grows",
        partial(beside_memcached, "Sets of new keys into an empty node",
                Load("set", Data(10_000_000), order="sequential", rate=50_000))),
    Row("tail-steady", "Latency across drains and checkpoints",
        partial(beside_memcached, "90% get across drains and checkpoints",
                Load("get=90,set", rate=50_000))),
    Row("slow-syncs", "Write latency on a slow disk", slow_syncs),
    Row("one-slow-disk", "Write latency with one slow disk", one_slow_disk),
    *disturbances("", FOREGROUND),
    *disturbances("-light", replace(FOREGROUND, rate=5000)),
]
