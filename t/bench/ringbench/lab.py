"""The settings of a run, and what all of its parts share."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

# Read before the driver pins itself. With two cores, two worker threads share one with the load.
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE = CORES[0]
LOAD_CORE = CORES[-1]

PATIENCE_S = 120


class Failure(Exception):
    """A row could not be measured. The run goes on with the next one."""


@dataclass(frozen=True)
class Lab:
    build: Path
    scratch: Path
    memcached: str
    pogocache: str  # empty if there is none
    read_seconds: float
    write_seconds: float
    drain_seconds: float
    mix_seconds: float
    rounds: int
    scale: float

    def count(self, items: int) -> int:
        """A row's number of items at this run's scale."""
        return max(1, round(items * self.scale))


def wait_for(condition: Callable[[], object], what: str, pause_s: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_S} s for {what}")
        time.sleep(pause_s)


def pinned(cores: list[int], command: list[str]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores)), *command]
