"""The rows on what storage costs as the data grows, beside RocksDB and extstore."""

import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

from .capacity import MEGABYTE, SMALL, SMALL_MB, ten_times_memory
from .lab import SERVER_CORE, Failure, Lab, pinned, wait_for
from .load import Data, Generator, Load, apply, checked, fill, key_name, sweep
from .results import Finding, Outcome, Row, amount, found, megabytes
from .services import Memcached, Node, Service

ITEM_BYTES = Data.key_size + Data.value_size
BUFFERED = ("--durability", "buffered")
EXTSTORE = (*SMALL, "-o", "ext_path=extstore:2G,ext_max_sleep=10000")
PARTS = 20


@dataclass
class Cost:
    """Of one set."""

    cpu_us: float
    written_bytes: float
    per_second: float = 0


def load_in_parts(node: Node, keys: int, parts: int) -> list[Cost]:
    """Sets new keys. No part waits for its drain, so the next one pays for it."""
    costs, process = [], node.fronts[0]
    for part in range(parts):
        cpu_ns, written = process.cpu_ns(), process.written_bytes()
        load = replace(sweep("set", Data(keys // parts)), first_key=keys // parts * part)
        report = apply(node, load)
        costs.append(Cost((process.cpu_ns() - cpu_ns) / 1000 / report["operations"],
                          (process.written_bytes() - written) / report["operations"],
                          report["per_second"]))
    return costs


def mean(costs: list[Cost]) -> Cost:
    return Cost(sum(cost.cpu_us for cost in costs) / len(costs),
                sum(cost.written_bytes for cost in costs) / len(costs))


def rocksdb_cost(lab: Lab, keys: int) -> Cost:
    """With its log, and 32 MB in write buffers and cache. It has no network to pay for."""
    if not shutil.which("db_bench"):
        raise Failure("db_bench, of rocksdb-tools, is not installed")
    before, count = resource.getrusage(resource.RUSAGE_CHILDREN), lab.count(keys)
    with tempfile.TemporaryDirectory(dir=lab.scratch) as directory:
        subprocess.run(pinned([SERVER_CORE], [
            "db_bench", "--benchmarks=filluniquerandom,waitforcompaction", f"--db={directory}",
            f"--num={count}", f"--key_size={Data.key_size}", f"--value_size={Data.value_size}",
            "--compression_type=lz4", "--compression_ratio=1", "--bloom_bits=10",
            f"--write_buffer_size={12 * MEGABYTE}", f"--cache_size={8 * MEGABYTE}"]),
            check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(cpu_s * 1e6 / count, (after.ru_oublock - before.ru_oublock) * 512 / count)


def growth(lab: Lab) -> Outcome:
    keys = 6_000_000
    with Node(lab, "-m", "32", *BUFFERED) as node:
        costs = load_in_parts(node, keys, 10)
    ours, peer = mean(costs), rocksdb_cost(lab, keys)
    title = f"{amount(lab.count(keys))} new keys of {ITEM_BYTES} bytes into `-m 32`"
    return Outcome(findings=[
        Finding(f"{title}: CPU a set",
                f"{ours.cpu_us:.1f} µs; {costs[0].cpu_us:.1f} in the first tenth, "
                f"{costs[-1].cpu_us:.1f} in the last; RocksDB {peer.cpu_us:.1f} µs",
                "half RocksDB's; the last at most twice the first",
                ours.cpu_us <= peer.cpu_us / 2 and costs[-1].cpu_us <= 2 * costs[0].cpu_us),
        Finding(f"{title}: bytes written for each stored",
                f"{ours.written_bytes / ITEM_BYTES:.1f}; "
                f"{costs[-1].written_bytes / ITEM_BYTES:.1f} in the last tenth; "
                f"RocksDB {peer.written_bytes / ITEM_BYTES:.1f}",
                "at most 6", ours.written_bytes <= 6 * ITEM_BYTES)])


def steadiness(title: str, costs: list[Cost]) -> Finding:
    slowest = min(cost.per_second for cost in costs)
    return Finding(
        title, f"{amount(costs[0].per_second)}/s at first, {amount(slowest)}/s at the slowest; "
        f"{costs[0].cpu_us:.1f} µs of CPU at first, "
        f"{max(cost.cpu_us for cost in costs):.1f} at most",
        "within a third of the first", slowest >= costs[0].per_second * 2 / 3)


def steady(lab: Lab) -> Outcome:
    with Node(lab, "-m", "256") as node:
        costs = load_in_parts(node, 21_000_000, 7)
    return Outcome(findings=[steadiness(
        f"Sets of {amount(lab.count(21_000_000))} new keys in 7 parts, default settings", costs)])


def fifty_million(lab: Lab) -> Outcome:
    data = Data(50_000_000)
    with Node(lab, "-m", "256") as node:
        costs = load_in_parts(node, data.keys, 10)
        process = node.fronts[0]
        peak = process.resident_bytes(peak=True)
        process.stop()
        began = time.monotonic()
        process.start()
        process.await_port()
        wait_for(lambda: process.has(key_name(0)), "the first hit", pause_s=0.005)
        seconds, cpu_s = time.monotonic() - began, process.cpu_ns() / 1e9
        apply(node, Load(data=data, depth=16, operations=100_000))
    title = f"{amount(lab.count(data.keys))} new keys into `-m 256`"
    return Outcome(findings=[
        steadiness(f"{title}, in 10 parts", costs),
        Finding(f"{title}: restart after `kill -9`",
                f"first hit after {seconds:.1f} s, and {cpu_s:.1f} s of CPU; "
                f"peak resident size before, {megabytes(peak)}", "within 5 s", seconds <= 5)])


def drop_page_cache(service: Service) -> None:
    for path in filter(Path.is_file, service.directory.rglob("*")):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def set_cost(service: Service, data: Data) -> tuple[float, int]:
    """CPU, and the keys lost. extstore drops what it cannot write in time, so this is paced."""
    with service:
        spent_ns = -service.cpu_ns()
        stored = apply(service, Load("set", data, order="sequential",
                                     rate=50_000_000 // data.value_size))["operations"]
        service.drain()
        spent_ns += service.cpu_ns()
        return spent_ns / 1000 / stored, stored - service.fronts[0].stats("")["curr_items"]


def fill_in_parts(service: Service, data: Data) -> None:
    """Half of `-m` at a time, so that extstore keeps every key."""
    stored, part = 0, replace(data, keys=data.keys // PARTS)
    for first_key in range(0, PARTS * part.keys, part.keys):
        load = Load("set", part, order="sequential", first_key=first_key)
        stored += apply(service, load)["operations"]
        if isinstance(service, Memcached):
            wait_for(lambda: service.fronts[0].stats("")["extstore_objects_written"] >= stored,
                     "extstore to write", pause_s=0.1)
    service.drain()


def get_cost(service: Service, data: Data, seed: int) -> tuple[float, int]:
    spent_ns = -service.cpu_ns()
    stored = replace(data, keys=data.keys // PARTS * PARTS)
    report = apply(service, Load(data=stored, operations=data.keys // 2, seed=seed), may_miss=True)
    return (spent_ns + service.cpu_ns()) / 1000 / report["operations"], report["misses"]


def get_costs(services: list[Service], data: Data, cached: bool) -> list[tuple[float, int]]:
    """They take turns. Of each, the median round's CPU, and the misses of all rounds."""
    rounds: list[list[tuple[float, int]]] = [[] for _ in services]
    for number in range(services[0].lab.rounds):
        for service, costs in zip(services, rounds):
            if not cached:
                drop_page_cache(service)
            costs.append(get_cost(service, data, 2 * number + 1 + cached))
    return [(median(cpu_us for cpu_us, _ in costs), sum(misses for _, misses in costs))
            for costs in rounds]


def large_costs(lab: Lab, data: Data) -> list[list[tuple[float, int]]]:
    """Of sets, and of gets with the page cache and without: extstore's, then ringcached's."""
    sets = [set_cost(Memcached(lab, *EXTSTORE), data), set_cost(Node(lab, *SMALL, *BUFFERED), data)]
    with (Memcached(lab, *EXTSTORE, "-o", "ext_item_age=1") as peer,
          Node(lab, *SMALL, *BUFFERED) as node):
        fill_in_parts(peer, data)
        fill_in_parts(node, data)
        return [sets, get_costs([peer, node], data, True), get_costs([peer, node], data, False)]


def large(lab: Lab, value_size: int) -> Outcome:
    data = ten_times_memory(value_size)
    findings = []
    for (what, target), ((peer_us, peer_misses), (our_us, misses)) in zip(
            [("sets, `buffered`", 1), ("cold gets", 1.2), ("cold gets, page cache dropped", 1.2)],
            large_costs(lab, data)):
        findings.append(Finding(
            f"Values of {value_size:,} bytes, ten times `-m {SMALL_MB}`: {what}",
            f"{peer_us / our_us:.2f}x: {our_us:.1f} µs of CPU and {misses} keys lost; "
            f"extstore {peer_us:.1f} µs and {peer_misses}", f"{target}x; no key lost",
            peer_us / our_us >= target and not misses))
    return Outcome(findings=findings)


def limit_share(lab: Lab) -> Outcome:
    findings, limit_mb = [], max(lab.count(256), 16)
    for value_size in 6000, 1000:
        data = Data(3 * 256 * MEGABYTE // value_size, value_size=value_size)
        with Node(lab, *SMALL, *BUFFERED, "--disk-limit", str(limit_mb)) as node:
            most, load = 0, replace(sweep("set", data), depth=4)
            with Generator(node, load) as generator:
                generator.begin()
                while node.total("cmd_set") < lab.count(data.keys):
                    most = max(most, node.total("disk_bytes"))
                    time.sleep(0.05)
                checked(generator.report())
            node.drain()
            share = node.total("curr_items") * (data.key_size + value_size) / limit_mb / MEGABYTE
            written = node.fronts[0].written_bytes() / lab.count(data.keys) / value_size
        findings.append(Finding(
            f"Share of `--disk-limit {limit_mb}` in keys and values of {value_size:,} bytes",
            f"{share:.1%}; the directory reached {most / limit_mb / MEGABYTE:.1%}; "
            f"{written:.1f} bytes written for each stored", "85%, and within the limit",
            share >= 0.85 and most <= limit_mb * MEGABYTE))
    return Outcome(findings=findings)


def disk_bytes_at_rest(node: Node) -> int:
    """Once cleaning has ended. It starts 2 s after the last write."""
    def rests() -> bool:
        before_ns = node.cpu_ns()
        time.sleep(3)
        return node.cpu_ns() - before_ns < 60_000_000

    wait_for(rests, "the cleaning")
    return node.total("disk_bytes")


def shrinking(lab: Lab) -> Outcome:
    data = Data(2_400_000, value_size=1000)
    kept = replace(data, keys=data.keys // 3)
    with Node(lab, "-m", "256", *BUFFERED) as node:
        fill(node, data)
        full = disk_bytes_at_rest(node)
        with Generator(node, Load("set", kept, rate=2000)) as generator:
            generator.begin()
            apply(node, replace(sweep("delete", replace(data, keys=data.keys - kept.keys)),
                                first_key=kept.keys))
            began = time.monotonic()
            wait_for(lambda: node.total("disk_bytes") < full * 2 / 3, "the files to shrink")
            seconds = time.monotonic() - began
            checked(generator.stop())
        loaded = node.total("disk_bytes")
        idle = disk_bytes_at_rest(node)
        apply(node, sweep("get", kept))
    return found(f"Two thirds of {megabytes(full)} deleted, beside 2,000 sets a second",
                 f"{megabytes(loaded)} after {seconds:.0f} s; {megabytes(idle)} once idle",
                 "shrinks, under load too", True)


def empty_start(lab: Lab) -> Outcome:
    with Node(lab) as node:
        seconds = node.cpu_ns() / 1e9
        process = node.fronts[0]
        process.stop(signal.SIGTERM)
        process.start()
        process.await_port()
        node.await_settled()
        again_s = node.cpu_ns() / 1e9
    return found("CPU to start an empty node",
                 f"{seconds:.2f} s; {again_s:.2f} s to start it again after a clean stop, which "
                 "makes the table", "0.1 s", seconds <= 0.1)


STORAGE = [
    Row("growth", "New keys beside RocksDB", growth),
    Row("steady", "The rate of sets as the data grows", steady),
    Row("fifty-million", "50M items in `-m 256`", fifty_million),
    Row("large-6kb", "6 KB values beside extstore", partial(large, value_size=6000)),
    Row("large-60kb", "60 KB values beside extstore", partial(large, value_size=60000)),
    Row("limit-share", "Share of `--disk-limit` that holds items", limit_share),
    Row("shrinking", "Files after deletes", shrinking),
    Row("empty-start", "Start of an empty node", empty_start),
]
