"""The rows on failures, repair, resizing and the operator's tools."""

import shutil
import signal
import time
from functools import partial
from typing import Callable

from .lab import Failure, Lab, wait_for
from .load import Data, Generator, Load, Report, apply, checked, fill, sweep
from .results import Finding, Outcome, Row, amount, duration, found, megabytes
from .services import READ_ENGINE, Memcached, Node, Ring, metric, run_tool

SOME = Data(100_000)
STEADY = Load("get=50,set", SOME, rate=5000)


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def faults(report: Report) -> str:
    reason = f" ({report['first_error']})" if report["errors"] else ""
    return f"{report['errors']} errors{reason}, {report['misses']} false misses"


def lose_node(ring: Ring, index: int, how: signal.Signals) -> Report:
    victim = ring.fronts[index]
    if not metric(victim, "partitions_led"):
        raise Failure("the node to be lost leads no partition")
    live = [port for port in ring.ports if port != victim.port]
    with Generator(ring, STEADY, 2, live) as generator:
        generator.begin()
        time.sleep(0.3)
        victim.child.send_signal(how)
        report = generator.report()
    if how == signal.SIGSTOP:
        victim.child.send_signal(signal.SIGCONT)
        ring.await_settled()
    else:
        ring.restart(victim, how)
    return report


def slowest(what: str, reports: list[Report], limit_s: float) -> Outcome:
    slowest_us = max(report["max_us"] for report in reports)
    worst = max(reports, key=lambda report: report["errors"] + report["misses"])
    return found(what, f"{duration(slowest_us)}; {faults(worst)}", f"{limit_s:g} s, no errors",
                 slowest_us <= limit_s * 1e6 and not worst["errors"] + worst["misses"])


def failover(how: signal.Signals, limit_s: float, flags: tuple[str, ...], lab: Lab) -> Outcome:
    reports = []
    with Ring(lab, *flags) as ring:
        fill(ring, SOME)
        for _ in range(lab.rounds):
            led = [metric(node, "partitions_led") for node in ring.fronts]
            reports.append(lose_node(ring, led.index(max(led)), how))
    return slowest(
        f"Slowest `get` or `set` when another node is "
        f"{'frozen' if how == signal.SIGSTOP else 'killed'}{', R=1, W=all' if flags else ''} "
        f"(worst of {lab.rounds})", reports, limit_s)


def rolling_restart(lab: Lab) -> Outcome:
    """The load keeps to the nodes that stay up, as a router would."""
    reports = []
    with Ring(lab) as ring:
        fill(ring, SOME)
        for node in ring.fronts:
            with Generator(ring, STEADY, ports=[port for port in ring.ports
                                                if port != node.port]) as generator:
                generator.begin()
                ring.restart(node)
                reports.append(generator.stop())
    return slowest("Slowest `get` or `set` during a rolling restart", reports, 0.5)


def restart_in_place(lab: Lab) -> Outcome:
    """The load stays on every node, and would count a closed connection as an error."""
    with Ring(lab) as ring:
        fill(ring, SOME)
        with Generator(ring, STEADY) as generator:
            generator.begin()
            for node in ring.fronts:
                ring.ringctl(node, "restart")
                ring.await_settled()
            report = generator.stop()
    return slowest("Slowest `get` or `set`, through any node, during `ringctl restart` of each",
                   [report], 0.5)


def repair(lab: Lab) -> Outcome:
    """One node goes back to a copy of its data from before the writes, so nobody owes it hints."""
    changed = Data(round(100 / lab.scale), value_size=Data.value_size + 1)
    with Ring(lab) as ring:
        fill(ring)
        *others, stale = ring.fronts
        data, copy = stale.directory / "data", stale.directory / "copy"
        stale.stop(signal.SIGTERM)
        run_tool("cp", "-a", data, copy)
        stale.start()
        stale.await_port()
        ring.await_settled()
        fill(ring, changed)
        ring.await_settled()
        stale.stop(signal.SIGTERM)
        shutil.rmtree(data)
        copy.rename(data)
        wanted = metric(others[0], "data_bytes")
        repair_bytes = -ring.total("repair_bytes", others)
        all_bytes = -ring.total("peer_bytes_sent", others)

        def heal() -> None:
            stale.start()
            stale.await_port()
            wait_for(lambda: metric(stale, "data_bytes") == wanted and ring.settled(), "the repair")
        seconds = timed(heal)
        repair_bytes += ring.total("repair_bytes")
        all_bytes += ring.total("peer_bytes_sent")
    return found(f"100 differing keys among {amount(lab.count(Data.keys))}, no hints",
                 f"repaired {seconds:.1f} s after the stale node's start, for "
                 f"{repair_bytes / 1000:,.0f} KB ({all_bytes / 1000:,.0f} KB with elections and "
                 "all other peer traffic)", "10 s, under 500 KB",
                 seconds <= 10 and repair_bytes < 500_000)


def anti_entropy(lab: Lab) -> Outcome:
    """A ring compares each partition once a minute, so a shorter run has to ask for a pass."""
    load, seconds = Load("set", SOME, rate=20_000), 3 * lab.write_seconds
    with Ring(lab) as ring:
        fill(ring, SOME)
        repair_bytes, all_bytes = -ring.total("repair_bytes"), -ring.total("peer_bytes_sent")
        with Generator(ring, load, seconds) as generator:
            generator.begin()
            ring.ringctl(ring.fronts[0], "repair")
            checked(generator.report())
        repair_bytes += ring.total("repair_bytes")
        all_bytes += ring.total("peer_bytes_sent")
    return found(f"Replicas in step, {amount(load.rate)} sets a second for {seconds:g} s, with "
                 "one extra comparison of all partitions",
                 f"anti-entropy is {repair_bytes / all_bytes:.2%} of {megabytes(all_bytes)}",
                 "under 1% of peer traffic", 0 < repair_bytes < all_bytes / 100)


def join(ring: Ring) -> None:
    ring.add_node()
    ring.await_settled()


def leave(ring: Ring) -> None:
    ring.ringctl(ring.fronts.pop(), "leave")
    ring.await_settled()


def resize(lab: Lab) -> Outcome:
    with Ring(lab) as ring:
        fill(ring, SOME)
        with Generator(ring, STEADY) as generator:
            generator.begin()
            join_s, leave_s = timed(lambda: join(ring)), timed(lambda: leave(ring))
            report = generator.stop()
        report["misses"] += apply(ring, sweep("get", SOME), may_miss=True)["misses"]
    return found(f"Join and leave under load, {amount(lab.count(SOME.keys))} items",
                 f"{join_s:.1f} s and {leave_s:.1f} s; {faults(report)}; slowest request "
                 f"{duration(report['max_us'])}", "no errors, no false miss",
                 not report["errors"] + report["misses"])


def fill_node(lab: Lab) -> Outcome:
    with Ring(lab) as ring:
        fill(ring, Data(600_000, value_size=1000))
        seconds = timed(lambda: join(ring))
        size = metric(ring.fronts[-1], "data_bytes")
    rate = size / 2**20 / seconds
    return found("Filling a fourth node with 1 KB items, from its start until all is settled",
                 f"{rate:.0f} MB/s ({megabytes(size)} in {seconds:.1f} s)", "100 MB/s", rate >= 100)


def placement(lab: Lab) -> Outcome:
    rings, worst = run_tool(lab.build / "t/bench/balance").split()
    return found("Placement, 3 to 300 equal nodes in one zone and in three equal zones",
                 f"at most {float(worst):.2f} partitions from its share, over {rings} rings",
                 "within one partition", float(worst) <= 1)


def idle(lab: Lab) -> Outcome:
    with Ring(lab) as ring:
        fill(ring, SOME)
        before = [node.cpu_ns() for node in ring.fronts]
        seconds = timed(lambda: time.sleep(lab.write_seconds))
        share = max(node.cpu_ns() - ns for node, ns in zip(ring.fronts, before)) / 1e9 / seconds
    return found(f"An idle ring of three, over {lab.write_seconds:g} s",
                 f"{share:.2%} of a core on the busiest node", "under 1%", share < 0.01)


def moved(what: str, target: Node, action: Callable[[], None]) -> Finding:
    seconds = timed(action)
    items = apply(target, sweep("get"))["hits"]
    return Finding(what, f"{seconds:.1f} s for {amount(items)} items, {amount(items / seconds)}/s")


def tools(lab: Lab) -> Outcome:
    with Node(lab) as source, Node(lab) as target:
        backup = source.directory / "backup"
        fill(source)
        findings = [
            moved("`ringctl backup` of a lone node", source,
                  lambda: source.ringctl(source.fronts[0], "backup", backup)),
            moved("`ringctl restore` into a lone node", target,
                  lambda: target.ringctl(target.fronts[0], "restore", backup))]
    with Memcached(lab) as peer, Node(lab) as target:
        fill(peer)
        findings.append(
            moved("`ringctl import` from memcached", target,
                  lambda: target.ringctl(target.fronts[0], "import", f"127.0.0.1:{peer.ports[0]}")))
    return Outcome(findings=findings)


OPERATIONS = [
    Row("kill", "Failover after a kill", partial(failover, signal.SIGKILL, 0.5, ())),
    Row("freeze", "Failover after a freeze", partial(failover, signal.SIGSTOP, 1, ())),
    Row("kill-read-engine", "Failover after a kill, R=1, W=all",
        partial(failover, signal.SIGKILL, 1, READ_ENGINE)),
    Row("rolling-restart", "A rolling restart", rolling_restart),
    Row("restart-in-place", "A rolling restart in place", restart_in_place),
    Row("repair", "Repair of 100 keys", repair),
    Row("anti-entropy", "Anti-entropy's share of peer traffic", anti_entropy),
    Row("resize", "Join and leave under load", resize),
    Row("fill-node", "Filling a new node", fill_node),
    Row("placement", "Placement", placement),
    Row("idle", "An idle ring", idle),
    Row("ringctl", "Backup, restore and import", tools),
]
