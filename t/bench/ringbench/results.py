"""What a row yields. Each row's outcome is one JSON file, so separate runs add up."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Callable, Optional

from .lab import Lab


@dataclass
class Sample:
    """The medians of one server's rounds."""

    server: str
    figure: float  # the one that is compared
    per_second: float
    p99_us: float
    p999_us: float


@dataclass
class Comparison:
    peer: Sample
    ours: Sample
    unit: str
    ratio: float  # above 1 when ringcached is better
    target: Optional[float]
    rounds: str
    others: list[Sample] = field(default_factory=list)  # peers that did worse

    @property
    def met(self) -> Optional[bool]:
        return None if self.target is None else self.ratio >= self.target


@dataclass
class Finding:
    what: str
    measured: str
    target: str = ""
    met: Optional[bool] = None


@dataclass
class Trace:
    """The slices granted over time, around a repair."""

    name: str
    repair_s: list[float]  # its start and end
    slices: list[list[float]]  # seconds, slices a second


@dataclass
class Outcome:
    comparisons: list[Comparison] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    failure: str = ""
    setup: str = ""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Outcome":
        stored = json.loads(path.read_text())
        for entry in stored["comparisons"]:
            entry |= {"peer": Sample(**entry["peer"]), "ours": Sample(**entry["ours"]),
                      "others": [Sample(**other) for other in entry["others"]]}
        return Outcome([Comparison(**entry) for entry in stored["comparisons"]],
                       [Finding(**entry) for entry in stored["findings"]],
                       [Trace(**entry) for entry in stored["traces"]],
                       stored["failure"], stored["setup"])


def found(what: str, measured: str, target: str = "", met: Optional[bool] = None) -> Outcome:
    return Outcome(findings=[Finding(what, measured, target, met)])


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Callable[[Lab], Outcome]
    in_arena: bool = False  # it may reuse the servers of the row before


def duration(microseconds: float) -> str:
    if microseconds >= 999_500:
        return f"{microseconds / 1e6:.3g} s"
    return f"{microseconds / 1e3:.3g} ms" if microseconds >= 1000 else f"{microseconds:.0f} µs"


def amount(count: float) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1e3:.3g}k" if count >= 1000 else f"{count:.0f}"


def megabytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MB"
