"""Checks src/ against the layout table of doc/hacking.md, which explains the rules.

Usage: layers.py TOP_DIRECTORY OBJECT...

The objects must be built without sanitizers or link-time optimisation, which add or hide symbols.
"""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator, NamedTuple

RULES = {"pure", "acyclic"}
# Besides the project's own code, pure folders may call only what computes on memory.
PURE_LIBRARY = re.compile(
    r"(__)?(mem[a-z]+|str(n?len|n?(case)?cmp|n?cpy|r?chr|c?spn|str|tou?ll?)|v?snprintf|qsort(_r)?"
    r"|bsearch|aligned_alloc|free"
    r"|l?l?abs|ceil|floor|l?l?round|log2?|exp2?|pow|sqrt|fm(in|ax))(_chk)?"
    r"|__stack_chk_fail|__errno_location|__ctype_\w+|__(popcount|u?div|u?mod)\w+"
    r"|_GLOBAL_OFFSET_TABLE_|LZ4_\w+|XXH\w+"
)
WRITABLE_SECTION = re.compile(r"\.t?(bss|data)(?!\.rel\.ro)|\*COM\*")
TAG_DEFINITION = re.compile(
    r"\b(?:struct|union|enum) (\w+) \{|\b(?:S?LIST|S?TAILQ)_HEAD\((\w+),"
)
# The parts of the core read each other's structs. What only one folder of it may write:
ASSIGNED = r"[\w.\[\]]+(?:\+\+|--| [-+|&]?= )"
CORE_WRITERS = {
    "core/protocol": re.compile(r"\bpeer_(?:begin|end)|peer->out\b"),
    "core/replica": re.compile(r"\b(?:replica|route|record)(?:\.|->)" + ASSIGNED),
    "core/primary": re.compile(
        r"\bprimar(?:y|ies)->(?!anti_entropy|expiry|collection|eviction)" + ASSIGNED
    ),
}
UNDEFINED = "*UND*"


class Folder(NamedTuple):
    uses: set[str]
    rules: set[str]


class Use(NamedTuple):
    """Both ends are modules: paths below src/, without a suffix."""

    user: Path
    used: Path
    how: str


Layout = dict[str, Folder]
Sources = dict[Path, str]
Symbols = dict[Path, list[tuple[str, str]]]


def words(cell: str) -> set[str]:
    return set(re.findall(r"[\w/]+", cell))


def read_layout(page: str) -> Layout:
    table = page[page.index("| Folder in `src` |"):].split("\n\n")[0]
    rows = [line.split("|")[1:-1] for line in table.splitlines()[2:]]
    return {name.strip(" `"): Folder(words(uses), words(rules)) for name, _, uses, rules in rows}


def read_symbols(path: Path) -> list[tuple[str, str]]:
    """The name and section of each symbol that is global or is a writable variable."""
    table = subprocess.check_output(["nm", "--format=sysv", path], text=True)
    rows = [list(map(str.strip, line.split("|"))) for line in table.splitlines() if "|" in line]
    return [
        (name, section)
        for name, _, kind, *_, section in rows
        if kind.isupper() or WRITABLE_SECTION.match(section)
    ]


def folder_of(path: Path) -> str:
    return str(path.parent)


def exporters(symbols: Symbols) -> dict[str, Path]:
    return {
        name: module
        for module, table in symbols.items()
        for name, section in table
        if section != UNDEFINED
    }


def find_uses(sources: Sources, symbols: Symbols) -> Iterator[Use]:
    for path, text in sources.items():
        for included in map(Path, re.findall(r'^#include ["<](.+\.h)[">]', text, re.MULTILINE)):
            for header in {included, path.parent / included} & sources.keys():
                yield Use(path.with_suffix(""), header.with_suffix(""), f"includes {header}")
    defined_in = exporters(symbols)
    for module, table in symbols.items():
        for name, section in table:
            if section == UNDEFINED and name in defined_in:
                yield Use(module, defined_in[name], f"refers to {name}")


def layout_faults(layout: Layout, sources: Sources) -> Iterator[str]:
    """Rows name only rows above them, so there can be no circle between folders."""
    for name in sorted(layout.keys() ^ set(map(folder_of, sources))):
        yield f"src/{name}: a folder needs a row, and a row a folder"
    order = list(layout)
    pairs = {(name, used) for name, folder in layout.items() for used in folder.uses}
    pure = {name for name, folder in layout.items() if "pure" in folder.rules}
    upward = {(name, used) for name, used in pairs if used not in order[:order.index(name)]}
    impure = {(name, used) for name, used in pairs if name in pure and used not in pure}
    for name, used in sorted(upward):
        yield f"row {name}: {used} is not a row above it"
    for name, used in sorted(impure):
        yield f"row {name}: {used} is not pure"
    for name, folder in layout.items():
        for rule in sorted(folder.rules - RULES):
            yield f"row {name}: there is no rule '{rule}'"


def use_faults(layout: Layout, uses: list[Use]) -> Iterator[str]:
    for use in uses:
        user, used = folder_of(use.user), folder_of(use.used)
        if user in layout and used not in layout[user].uses | {user, "base"}:
            yield f"src/{use.user} {use.how}, but {user} may not use {used}"


def circle_faults(folder: str, uses: list[Use]) -> Iterator[str]:
    graph = defaultdict(set)
    for use in uses:
        if use.user != use.used and folder_of(use.user) == folder_of(use.used) == folder:
            graph[use.used.name].add(use.user.name)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"src/{folder} has a circle: {' -> '.join(error.args[1])}"


def purity_faults(folder: str, symbols: Symbols) -> Iterator[str]:
    own = exporters(symbols)
    for module, table in symbols.items():
        for name, section in table if folder_of(module) == folder else []:
            if WRITABLE_SECTION.match(section):
                yield f"src/{module}: {name} is a writable global"
            elif name not in own and not PURE_LIBRARY.fullmatch(name):
                yield f"src/{module}: {name} is not known to be free of I/O and hidden state"


def tag_faults(sources: Sources) -> Iterator[str]:
    places = defaultdict(list)
    for path, text in sources.items():
        for tag, list_tag in TAG_DEFINITION.findall(text):
            places[tag or list_tag].append(f"src/{path}")
    for tag, paths in places.items():
        if len(paths) > 1:
            yield f"the tag '{tag}' is defined in {' and '.join(paths)}"


def writer_faults(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        for owner, pattern in CORE_WRITERS.items():
            if path.parts[0] == "core" and folder_of(path) != owner:
                for write in pattern.findall(text):
                    yield f"src/{path} has '{write.strip()}', which only {owner} may do"


def faults(layout: Layout, sources: Sources, symbols: Symbols) -> Iterator[str]:
    uses = list(find_uses(sources, symbols))
    yield from layout_faults(layout, sources)
    yield from use_faults(layout, uses)
    yield from tag_faults(sources)
    yield from writer_faults(sources)
    for name, folder in layout.items():
        if "acyclic" in folder.rules:
            yield from circle_faults(name, uses)
        if "pure" in folder.rules:
            yield from purity_faults(name, symbols)


def main() -> None:
    top, *objects = map(Path, sys.argv[1:])
    layout = read_layout((top / "doc/hacking.md").read_text())
    src = top / "src"
    sources = {path.relative_to(src): path.read_text() for path in sorted(src.rglob("*.[ch]"))}
    symbols = {path.relative_to("src").with_suffix(""): read_symbols(path) for path in objects}
    found = list(faults(layout, sources, symbols))
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
