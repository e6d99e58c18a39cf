"""Checks that includes point one way, and that the core does no I/O and has no globals.

Usage: layers.py SOURCE_DIRECTORY OBJECT...

The objects must be built without sanitizers or link-time optimisation, which add or hide symbols.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

BELOW_CORE = {"base", "model", "store", "ring"}
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "model": {"base"},
    "proto": {"base", "model"},
    "store": {"base", "model"},
    "ring": {"base", "model"},
    "quorum": BELOW_CORE | {"repair"},
    "repair": BELOW_CORE | {"quorum"},
    "net": BELOW_CORE | {"proto", "quorum", "repair"},
    "daemon": BELOW_CORE | {"proto", "quorum", "repair", "net"},
    "ctl": {"base", "model", "proto", "store"},
}

PURE_LAYERS = {"model", "ring", "quorum", "repair"}
# Besides each other, pure layers may call only what computes on memory.
PURE_LIBRARY = re.compile(
    r"(__)?(mem[a-z]+|str(n?len|n?(case)?cmp|n?cpy|r?chr|c?spn|str|tou?ll?)|v?snprintf|qsort(_r)?"
    r"|bsearch|aligned_alloc|free"
    r"|l?l?abs|ceil|floor|l?l?round|log2?|exp2?|pow|sqrt|fm(in|ax))(_chk)?"
    r"|__stack_chk_fail|__errno_location|__ctype_\w+|__(popcount|u?div|u?mod)\w+"
    r"|_GLOBAL_OFFSET_TABLE_|LZ4_\w+|XXH\w+"
)
WRITABLE_SECTION = re.compile(r"\.t?(bss|data)(?!\.rel\.ro)|\*COM\*")


def include_faults(source: Path) -> Iterator[str]:
    for path in sorted(source.glob("*/*.[ch]")):
        layer = path.parent.name
        for included in re.findall(r'^#include ["<]([a-z]+)/', path.read_text(), re.MULTILINE):
            if included in MAY_INCLUDE and included not in MAY_INCLUDE[layer] | {layer}:
                yield f"{path}: {layer} may not include {included}"


def symbols(path: Path) -> list[tuple[str, str]]:
    """The name and section of each symbol in an object file."""
    table = subprocess.check_output(["nm", "--format=sysv", path], text=True)
    rows = [line.split("|") for line in table.splitlines() if "|" in line]
    return [(row[0].strip(), row[-1].strip()) for row in rows]


def purity_faults(objects: list[Path]) -> Iterator[str]:
    tables = {path: symbols(path) for path in objects}
    own = {name for table in tables.values() for name, section in table if section != "*UND*"}
    for path, table in tables.items():
        if path.parent.name not in PURE_LAYERS:
            continue
        for name, section in table:
            if WRITABLE_SECTION.match(section):
                yield f"{path}: {name} is a writable global"
            elif name not in own and not PURE_LIBRARY.fullmatch(name):
                yield f"{path}: {name} is not known to be free of I/O and hidden state"


def main() -> None:
    source, *objects = map(Path, sys.argv[1:])
    faults = [*include_faults(source), *purity_faults(objects)]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
