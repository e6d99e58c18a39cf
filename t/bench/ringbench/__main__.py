"""Measures ringcached beside its peers, and writes the results as JSON, a page and a chart."""

import argparse
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import page
from .capacity import CAPACITY
from .lab import CORES, LOAD_CORE, Failure, Lab
from .mixes import MIXES, SELECTIONS
from .operations import OPERATIONS
from .page import Group
from .race import ARENA
from .results import Outcome, Row
from .services import run_tool
from .speed import COMMANDS, CONNECTIONS, ONE_NODE, SIZES, THREE_NODES
from .storage import STORAGE
from .tails import TAILS

GROUPS = [
    Group("mixes", "Production mixes", MIXES),
    Group("one-node", "One node", ONE_NODE, charted=True),
    Group("three-nodes", "Three nodes, three copies", THREE_NODES, charted=True),
    Group("operations", "Operations", OPERATIONS),
    Group("capacity", "Data beyond RAM", CAPACITY),
    Group("storage", "The cost of storage", STORAGE),
    Group("tails", "Tail latency", TAILS),
    Group("commands", "Commands and protocols", COMMANDS),
    Group("sizes", "Sizes", SIZES),
    Group("connections", "Connections, TLS, threads, the router and policies", CONNECTIONS),
]
TEMPLATE = Path(__file__).resolve().parents[3] / "doc/performance.md"


def parse_arguments() -> argparse.Namespace:
    names = "\n".join(f"  {group.name}: {' '.join(row.name for row in group.rows)}"
                      for group in GROUPS) + f"\nparts of the mixes: {' '.join(SELECTIONS)}"
    parser = argparse.ArgumentParser("ringbench", description=__doc__,
                                     epilog=f"groups and their rows:\n{names}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="*", help="groups or rows, in order (all)")
    add("--build", type=Path, default=Path(), help="where ringcached and ringload are (.)")
    add("--memcached", default="memcached", help="the peer (memcached)")
    add("--pogocache", default="", help="another peer; without it, its rows have no target")
    add("--results", type=Path, default=Path("bench-results"),
        help="where outcomes add up; the servers keep their data there too (bench-results)")
    add("--read-seconds", type=float, default=5, help="of a round of reads (5)")
    add("--write-seconds", type=float, default=20, help="of a round with writes (20)")
    add("--drain-seconds", type=float, default=20,
        help="of ringcached's rounds instead, where a target counts its drain to disk (20)")
    add("--mix-seconds", type=float, default=1,
        help="of ringcached's round of a production mix with writes; others take 0.3 of it (1)")
    add("--rounds", type=int, default=3, help="for each server (3)")
    add("--scale", type=float, default=1, help="multiplies every number of items (1)")
    add("--missing", action="store_true", help="skip rows that have a figure already")
    add("--page-only", action="store_true", help="measure nothing; write the page and the chart")
    arguments = parser.parse_args()
    if min(arguments.read_seconds, arguments.write_seconds, arguments.drain_seconds,
           arguments.mix_seconds, arguments.rounds, arguments.scale) <= 0:
        parser.error("durations, rounds and scale must be above 0")
    return arguments


def select(names: list[str]) -> list[Row]:
    known = {group.name: group.rows for group in GROUPS} | SELECTIONS
    known |= {row.name: [row] for group in GROUPS for row in group.rows}
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"ringbench: no group or row '{unknown[0]}'; see --help")
    return [row for name in names or [group.name for group in GROUPS] for row in known[name]]


def describe_setup(lab: Lab) -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    scale = "" if lab.scale == 1 else f", all numbers of items times {lab.scale:g}"
    peers = [run_tool(lab.memcached, "-V").strip()]
    peers += [run_tool(lab.pogocache, "--version").strip()] if lab.pogocache else []
    return (f"{len(CORES)} cores of {model[0] if model else platform.machine()}, {memory:.0f} GiB, "
            f"Linux {platform.release().partition('-')[0]}, beside {' and '.join(peers)}{scale}")


def measure(lab: Lab, row: Row) -> Outcome:
    if not row.in_arena:
        ARENA.clear()
    try:
        return row.measure(lab)
    except (Failure, OSError, subprocess.SubprocessError) as error:
        ARENA.clear()
        return Outcome(failure=f"failed: {error}".replace(f"{lab.scratch}/", ""))


def run(lab: Lab, rows: list[Row], results: Path) -> bool:
    """True if every row gave a figure, whether or not it met its target."""
    setup, whole = describe_setup(lab), True
    for row in rows:
        began = time.monotonic()
        outcome = measure(lab, row)
        outcome.setup = setup
        outcome.save(results / f"{row.name}.json")
        whole &= not outcome.failure
        for cells in [*(page.comparison_cells(row, entry) for entry in outcome.comparisons),
                      *page.finding_lines(row, outcome)]:
            print(f"{row.name} ({time.monotonic() - began:.0f} s)", page.line(cells), flush=True)
    return whole


def has_figure(path: Path) -> bool:
    return path.exists() and not Outcome.load(path).failure


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return os.path.abspath(path)
    sys.exit(f"ringbench: cannot run '{name}'; give its path")


def main() -> int:
    arguments = parse_arguments()
    results: Path = arguments.results.resolve()
    rows = [row for row in select(arguments.rows) if not arguments.page_only
            and not (arguments.missing and has_figure(results / f"{row.name}.json"))]
    memcached = find_program(arguments.memcached)
    pogocache = arguments.pogocache and find_program(arguments.pogocache)
    results.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [LOAD_CORE])
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(dir=results) as scratch:
        lab = Lab(arguments.build.resolve(), Path(scratch), memcached, pogocache,
                  arguments.read_seconds, arguments.write_seconds, arguments.drain_seconds,
                  arguments.mix_seconds, arguments.rounds, arguments.scale)
        try:
            return 0 if run(lab, rows, results) else 1
        except KeyboardInterrupt:
            return 130
        finally:
            ARENA.clear()
            page.write(GROUPS, results, TEMPLATE)
            print(f"The page and the chart are in {results}.")


sys.exit(main())
