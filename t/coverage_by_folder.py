"""Sums gcovr's CSV report by folder.

Usage: coverage_by_folder.py FILE
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

KINDS = ("line", "branch")


def share(counts: Counter[str], kind: str) -> str:
    covered, total = counts[f"{kind}_covered"], counts[f"{kind}_total"]
    percent = f"{100 * covered / total:.1f}%" if total else "-"
    return f"{covered:>8}/{total:<6}{percent:>7}"


def main() -> None:
    folders: dict[str, Counter[str]] = defaultdict(Counter)
    with open(sys.argv[1], newline="") as report:
        for row in csv.DictReader(report):
            folders[str(Path(row["filename"]).parent)].update(
                {name: int(row[name]) for name in row if name.endswith(("_covered", "_total"))}
            )
    if not folders:
        sys.exit(f"{sys.argv[1]} lists no file")
    total: Counter[str] = sum(folders.values(), Counter())
    print(f"{'folder':<24}{'lines':>22}{'branches':>22}")
    for name, counts in [*sorted(folders.items()), ("all", total)]:
        print(f"{name:<24}" + "".join(share(counts, kind) for kind in KINDS))


if __name__ == "__main__":
    main()
