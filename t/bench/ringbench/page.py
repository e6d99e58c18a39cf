"""Turns the stored outcomes into the tables and the chart of doc/performance.md."""

from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

from .chart import Chart
from .results import Comparison, Outcome, Row, Sample, amount, duration

BEGIN, END = "<!-- begin: written by make bench -->", "<!-- end: written by make bench -->"
VERDICTS: dict[Optional[bool], str] = {True: "met", False: "**missed**", None: ""}
COMPARISON_HEAD = ["Load", "Peer", "Peer's", "Ours", "Ratio", "Target", "", "Operations a second",
                   "p99", "p99.9", "Rounds"]
FINDING_HEAD = ["What", "Measured", "Target", ""]


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    rows: list[Row]
    charted: bool = False


def figure(value: float, unit: str) -> str:
    if unit == "/s":
        return f"{amount(value)}/s"
    return duration(value / 1000) if unit == "ns" and value >= 100_000 else f"{value:,.0f} {unit}"


def title_of(row: Row, comparison: Comparison) -> str:
    ours = comparison.ours.server
    return row.title if ours == "ringcached" else f"{row.title}; {ours}"


def comparison_cells(row: Row, entry: Comparison) -> list[str]:
    def both(describe: Callable[[Sample], str]) -> str:
        return f"{describe(entry.peer)} / {describe(entry.ours)}" if entry.ours.per_second else ""
    others = "".join(f" ({other.server}: {figure(other.figure, entry.unit)})"
                     for other in entry.others)
    return [title_of(row, entry), entry.peer.server + others, figure(entry.peer.figure, entry.unit),
            figure(entry.ours.figure, entry.unit), f"**{entry.ratio:.2f}x**",
            f"{entry.target:g}x" if entry.target else "", VERDICTS[entry.met],
            both(lambda sample: amount(sample.per_second)),
            both(lambda sample: duration(sample.p99_us)),
            both(lambda sample: duration(sample.p999_us)), entry.rounds]


def finding_lines(row: Row, outcome: Outcome) -> list[list[str]]:
    if outcome.failure:
        return [[row.title, outcome.failure, "", "**no figure**"]]
    return [[entry.what, entry.measured, entry.target, VERDICTS[entry.met]]
            for entry in outcome.findings]


def line(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def table(head: list[str], lines: list[list[str]]) -> list[str]:
    return [line(head), "|---" * len(head) + "|", *map(line, lines), ""] if lines else []


def summary(outcomes: list[Outcome]) -> list[str]:
    verdicts = [entry.met for outcome in outcomes for entry in outcome.comparisons]
    verdicts += [entry.met for outcome in outcomes for entry in outcome.findings]
    failures = sum(bool(outcome.failure) for outcome in outcomes)
    return [f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}. "
            f"Rows without a figure: {failures}.", ""]


def setups(outcomes: dict[str, Outcome]) -> list[str]:
    """Rows are named where the machine, peer or scale differs; durations show in their rounds."""
    names: dict[str, list[str]] = {}
    flags: dict[str, set[str]] = {}
    for name, outcome in outcomes.items():
        if outcome.setup:
            before, given, after = outcome.setup.split("`")
            machine = before.removesuffix(", with ") + after.rstrip(".")
            names.setdefault(machine, []).append(f"`{name}`")
            flags.setdefault(machine, set()).add(f"`{given}`")
    ranked = sorted(names, key=lambda machine: -len(names[machine]))
    return [text for rank, machine in enumerate(ranked) for text in (
        f"{', '.join(names[machine]) + ': measured' if rank else 'Measured'} on {machine}, "
        f"with {' or '.join(sorted(flags[machine]))}.", "")]


def draw(groups: list[Group], outcomes: dict[str, Outcome]) -> str:
    chart = Chart()
    for group in groups:
        bars = [(title_of(row, entry), entry) for row in group.rows
                for entry in outcomes[row.name].comparisons]
        if group.charted and bars:
            chart.heading(f"{group.title}: times better than the peer "
                          "(grey: the peer; black: the target; orange: missed)")
            chart.bars(bars)
    if traces := [trace for outcome in outcomes.values() for trace in outcome.traces]:
        chart.heading("Time slices a second granted to background work (grey: a repair runs)")
        chart.traces(traces)
    return chart.render()


def write(groups: list[Group], results: Path, template: Path) -> None:
    """Writes performance.md and performance.svg beside the outcomes."""
    paths = {row.name: results / f"{row.name}.json" for group in groups for row in group.rows}
    outcomes = {name: Outcome.load(path) if path.exists() else Outcome(failure="not measured")
                for name, path in paths.items()}
    lines = summary(list(outcomes.values())) + setups(outcomes)
    for group in groups:
        lines += [f"### {group.title}", ""]
        lines += table(COMPARISON_HEAD, [comparison_cells(row, entry) for row in group.rows
                                         for entry in outcomes[row.name].comparisons])
        lines += table(FINDING_HEAD, [cells for row in group.rows
                                      for cells in finding_lines(row, outcomes[row.name])])
    page = template.read_text()
    (results / "performance.md").write_text(
        "\n".join([page[:page.index(BEGIN)] + BEGIN, "", *lines, page[page.index(END):]]))
    (results / "performance.svg").write_text(draw(groups, outcomes))
