"""Turns the stored outcomes into the tables and the chart of doc/performance.md."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Callable, Optional

from .chart import Chart
from .mixes import DEPTHS, LAYOUTS, MIXES, PROFILES, Layout, Profile
from .results import Comparison, Outcome, Row, Sample, amount, duration

BEGIN, END = "<!-- begin: written by make bench -->", "<!-- end: written by make bench -->"
VERDICTS: dict[Optional[bool], str] = {True: "met", False: "**missed**", None: ""}
COMPARISON_HEAD = ["Load", "Peer", "Figure", "Ratio", "Target", "", "Operations a second", "p99",
                   "p99.9", "Rounds"]
MEAN_HEAD = ["Load", "Peer", "Ratio", "Target", "", "Tuning half", "Other half", "Range",
             "Throughput", "p99", "p99.9"]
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
    return [title_of(row, entry), entry.peer.server,
            " / ".join(figure(each.figure, entry.unit) for each in (entry.peer, entry.ours)),
            f"**{entry.ratio:.2f}x**",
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


def mix_results(outcomes: dict[str, Outcome], layout: Layout, column: int
                ) -> list[tuple[Profile, Comparison]]:
    return [(profile, outcome.comparisons[column]) for profile in PROFILES
            if (outcome := outcomes.get(layout.row(profile).name)) and outcome.comparisons]


def mean(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f}x" if ratios else ""


def mean_cells(layout: Layout, column: int, results: list[tuple[Profile, Comparison]]) -> list[str]:
    ratios = [entry.ratio for _, entry in results]
    target, least = layout.targets[column], layout.least[column]
    whole = len(results) == len(PROFILES)
    return [f"{layout.title}, {list(DEPTHS)[column]}"
            + ("" if whole else f" ({len(results)} of {len(PROFILES)} profiles)"),
            layout.peer.name, f"**{mean(ratios)}**",
            f"{target:g}x" + (f", none under {least:g}x" if least else ""),
            VERDICTS[geometric_mean(ratios) >= target and min(ratios) >= least if whole else None],
            *(mean([entry.ratio for profile, entry in results if profile.tuning == tuning])
              for tuning in (True, False)),
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            mean([entry.ours.per_second / entry.peer.per_second for _, entry in results]),
            mean([entry.peer.p99_us / entry.ours.p99_us for _, entry in results]),
            mean([entry.peer.p999_us / entry.ours.p999_us for _, entry in results])]


def mix_tables(outcomes: dict[str, Outcome]) -> list[str]:
    columns = [(layout, column, results) for layout in LAYOUTS for column in range(len(DEPTHS))
               if (results := mix_results(outcomes, layout, column))]
    if not columns:
        return []
    ratios = [{profile.cluster: f"{entry.ratio:.2f}" for profile, entry in results}
              for _, _, results in columns]
    rounds = {entry.rounds for _, _, results in columns for profile, entry in results
              if profile.write_percent}
    head = ["Cluster", "Key", "Value", "Writes", "Misses", "Skew",
            *(f"{layout.title}, {list(DEPTHS)[column]}" for layout, column, _ in columns)]
    lines = [[f"{profile.cluster}{'†' if profile.tuning else ''}", str(profile.key_size),
              f"{profile.value_size:,}", f"{profile.write_percent}%", f"{profile.miss_ratio:.0%}",
              f"{profile.skew:.1f}", *(each.get(profile.cluster, "") for each in ratios)]
             for profile in PROFILES]
    return [*table(MEAN_HEAD, [mean_cells(*column) for column in columns]),
            "<details><summary>Each profile: sizes in bytes, and CPU ratios. † marks the tuning "
            f"half. Rounds with writes: {', '.join(sorted(rounds))}.</summary>", "",
            *table(head, lines), "</details>", ""]


def setups(outcomes: dict[str, Outcome]) -> list[str]:
    """Rows are named where the machine, peers or scale differ from those of most."""
    names: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        names.setdefault(outcome.setup, []).append(f"`{name}`")
    ranked = sorted(names, key=lambda setup: -len(names[setup]))
    return [text for rank, setup in enumerate(ranked) for text in (
        f"{', '.join(names[setup]) + ': measured' if rank else 'Measured'} on {setup}.", "")]


def unmeasured(groups: list[Group], outcomes: dict[str, Outcome]) -> list[str]:
    names = []
    for group in groups:
        missing = [row.name for row in group.rows if row.name not in outcomes]
        if missing and group.rows is MIXES:
            names.append(f"{len(missing)} rows of `{group.name}`")
        elif len(missing) == len(group.rows):
            names.append(f"all of `{group.name}`")
        else:
            names += [f"`{name}`" for name in missing]
    return ["### Not measured", "", *textwrap.wrap(", ".join(names) + ".", 120,
                                                   break_on_hyphens=False), ""] if names else []


def group_tables(group: Group, outcomes: dict[str, Outcome]) -> list[str]:
    rows = [row for row in group.rows if row.name in outcomes]
    lines = mix_tables(outcomes) if group.rows is MIXES else table(
        COMPARISON_HEAD, [comparison_cells(row, entry) for row in rows
                          for entry in outcomes[row.name].comparisons])
    lines += table(FINDING_HEAD, [cells for row in rows
                                  for cells in finding_lines(row, outcomes[row.name])])
    return [f"### {group.title}", "", *lines] if lines else []


def draw(groups: list[Group], outcomes: dict[str, Outcome]) -> str:
    chart = Chart()
    for group in groups:
        bars = [(title_of(row, entry), entry) for row in group.rows if row.name in outcomes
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
    outcomes = {row.name: Outcome.load(path) for group in groups for row in group.rows
                if (path := results / f"{row.name}.json").exists()}
    lines = [*setups(outcomes),
             *(text for group in groups for text in group_tables(group, outcomes)),
             *unmeasured(groups, outcomes)]
    page = template.read_text()
    (results / "performance.md").write_text(
        "\n".join([page[:page.index(BEGIN)] + BEGIN, "", *lines, page[page.index(END):]]))
    (results / "performance.svg").write_text(draw(groups, outcomes))
