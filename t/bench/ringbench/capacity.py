"""The rows on memory, and on data far larger than it."""

import time
from dataclasses import replace

from .lab import Lab, wait_for
from .load import Data, Load, apply, fill, key_name, sweep
from .results import Comparison, Finding, Outcome, Row, Sample, amount, duration, found, megabytes
from .services import Memcached, Node, Ring, Service

MEGABYTE = 2**20
SMALL_MB = 64
SMALL = ("-m", str(SMALL_MB))
# Small pages, so that extstore frees little at a time, and a short sleep, so that it keeps up.
EXTSTORE_64 = "ext_path=extstore:64M,ext_page_size=2,ext_wbuf_size=2,ext_max_sleep=1000"


def overhead(name: str, service: Service) -> Sample:
    with service:
        empty = service.fronts[0].resident_bytes()
        fill(service)
        items = apply(service, sweep("get"))["hits"]
        grown = service.fronts[0].resident_bytes() - empty
    return Sample(name, grown / items - Data.key_size - Data.value_size, 0, 0, 0)


def ram_per_item(lab: Lab) -> Outcome:
    peer = overhead("memcached", Memcached(lab))
    ours = overhead("ringcached", Node(lab, "--memory-only"))
    return Outcome([Comparison(peer, ours, "bytes", peer.figure / ours.figure, 2, "once")])


def restart(lab: Lab) -> Outcome:
    data = Data(10_000_000)
    newest = replace(sweep("get", Data(data.keys // 100)), first_key=data.keys - data.keys // 100)
    with Node(lab, "-m", "8192") as node:
        apply(node, sweep("set", data))
        process = node.fronts[0]
        process.stop()
        began = time.monotonic()
        process.start()
        process.await_port()
        wait_for(lambda: process.has(key_name(0)), "the first hit", pause_s=0.005)
        seconds = time.monotonic() - began
        reports = [apply(node, newest, may_miss=True),
                   apply(node, Load(data=data, depth=16), lab.write_seconds, may_miss=True)]
    misses = sum(report["misses"] for report in reports)
    return found(
        f"Restart after `kill -9` at the end of writing {amount(lab.count(data.keys))} items",
        f"first hit after {seconds:.2f} s; {misses} misses in "
        f"{amount(sum(report['operations'] for report in reports))} gets, the last 1% written "
        f"among them", "first hit within 5 s, no false miss", seconds <= 5 and not misses)


def ten_times_memory(value_size: int) -> Data:
    return Data(10 * SMALL_MB * MEGABYTE // (Data.key_size + value_size), value_size=value_size)


def ten_times(lab: Lab, value_size: int) -> Outcome:
    data = ten_times_memory(value_size)
    with Node(lab, *SMALL) as node:
        fill(node, data)
        present = apply(node, sweep("get", data), may_miss=True)
        node.drain()
        reads = -node.total("disk_reads")
        absent = apply(node, Load(data=data, first_key=data.keys, depth=16, operations=200_000),
                       may_miss=True)
        reads += node.total("disk_reads")
        peak = node.fronts[0].resident_bytes(peak=True)
    spared = 1 - reads / absent["misses"]
    title = (f"{amount(lab.count(data.keys))} values of {value_size:,} bytes in `-m {SMALL_MB}`")
    return Outcome(findings=[
        Finding(f"Data ten times `-m`: {title}",
                f"peak resident size {megabytes(peak)}; {present['misses']} keys unreadable; "
                f"all read at {amount(present['per_second'])}/s",
                "at most `-m` + 64 MB; every key readable",
                peak <= (SMALL_MB + 64) * MEGABYTE and not present["misses"]),
        Finding(f"Absent keys: {title}", f"{spared:.2%} answered without a disk read", "99%",
                spared >= 0.99)])


def cache_hits(service: Service, data: Data = Data(4_000_000), gets: int = 4_000_000
               ) -> tuple[float, int]:
    """The hit rate of a look-aside cache once it is warm, and its peak resident size."""
    load = Load(data=data, order="zipf", scan_percent=20, refill=True, depth=16, operations=gets)
    with service:
        apply(service, replace(load, scan_percent=0, seed=0), may_miss=True)
        report = apply(service, load, may_miss=True)
        return (report["hits"] / (report["hits"] + report["misses"]),
                service.fronts[0].resident_bytes(peak=True))


def skewed(lab: Lab, data: Data) -> str:
    return (f"{amount(lab.count(data.keys))} skewed keys of {data.value_size:,} bytes, and a fifth "
            "of all gets in scans")


def hit_rate(lab: Lab) -> Outcome:
    ours, our_size = cache_hits(Node(lab, "--memory-only", *SMALL))
    # memcached's -m leaves out its hash table and buffers, so this errs in its favour.
    peer, peer_size = cache_hits(Memcached(lab, "-m", str(our_size // MEGABYTE)))
    return found(
        f"Hit rate in `--memory-only`: {skewed(lab, Data(4_000_000))}",
        f"{ours:.1%} in {megabytes(our_size)} resident; memcached {peer:.1%} in "
        f"{megabytes(peer_size)}", "above memcached's at the same size", ours > peer)


def ring_hit_rate(lab: Lab) -> Outcome:
    findings = []
    for data in Data(1_000_000), Data(150_000, value_size=1000):
        ours, _ = cache_hits(Ring(lab, "--memory-only", "-m", "16"), data, data.keys)
        peer, _ = cache_hits(Memcached(lab, "-m", "16"), data, data.keys)
        findings.append(Finding(
            f"Hit rate of a `--memory-only` ring, `-m 16` for each copy: {skewed(lab, data)}",
            f"{ours:.1%}; memcached {peer:.1%}", "at least memcached's", ours >= peer))
    return Outcome(findings=findings)


def disk_hit_rate(lab: Lab) -> Outcome:
    data, gets = Data(150_000, value_size=4000), 100_000
    flags = ("-m", "16", "--disk-limit", "64", "--durability", "buffered")
    lone, _ = cache_hits(Node(lab, *flags), data, gets)
    ring, _ = cache_hits(Ring(lab, *flags), data, gets)
    peer, _ = cache_hits(Memcached(lab, "-m", "16", "-o", EXTSTORE_64), data, gets)
    return found(f"Hit rate with `-m 16 --disk-limit 64` for each copy: {skewed(lab, data)}",
                 f"{lone:.1%} alone, {ring:.1%} as a ring; extstore {peer:.1%}",
                 "at least extstore's", min(lone, ring) >= peer)


def cold_costs(service: Service, fill_rate: int) -> str:
    data = ten_times_memory(4000)
    with service:
        apply(service, Load("set", data, order="sequential", rate=fill_rate))
        service.drain()
        spent_ns = -service.cpu_ns()
        report = apply(service, Load(data=data), service.lab.read_seconds, may_miss=True)
        spent_ns += service.cpu_ns()
    return (f"{duration(spent_ns / 1000 / report['operations'])} of CPU a get, "
            f"{amount(report['per_second'])}/s, p99 {duration(report['p99_us'])}, "
            f"{report['misses'] / report['operations']:.1%} of keys lost")


def cold_reads(lab: Lab) -> Outcome:
    # extstore drops what it cannot write in time, so it is filled gently.
    extstore = Memcached(lab, *SMALL, "-o", "ext_path=extstore:2G,ext_max_sleep=10000")
    peer = cold_costs(extstore, fill_rate=25_000)
    ours = cold_costs(Node(lab, *SMALL), fill_rate=0)
    return found(f"Cold reads of 4 KB values, ten times `-m {SMALL_MB}`, from the page cache, "
                 f"{lab.read_seconds:g} s", f"{ours}; extstore {peer}")


CAPACITY = [
    Row("restart", "Restart with 10M items", restart),
    Row("ten-times-1kb", "Data ten times `-m`, 1 KB values", lambda lab: ten_times(lab, 1000)),
    Row("ten-times-100b", "Data ten times `-m`, 100-byte values", lambda lab: ten_times(lab, 100)),
    Row("hit-rate", "Hit rate beside memcached", hit_rate),
    Row("hit-rate-ring", "Hit rate of a ring beside memcached", ring_hit_rate),
    Row("hit-rate-disk", "Hit rate within a disk limit beside extstore", disk_hit_rate),
    Row("cold-reads", "Cold reads beside extstore", cold_reads),
]
