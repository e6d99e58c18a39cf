"""The rows that race ringcached against a peer. Those that share servers stand together."""

from dataclasses import replace
from typing import Optional

from .capacity import ram_per_item
from .load import Data, Load
from .race import MEMCACHED, NODE, POGOCACHE, PROXY, TWEMPROXY, Contender, Race, writes
from .results import Row
from .services import READ_ENGINE, TLS, Node, Redis, Ring, Router
from .tails import lone_set

GET = Load(depth=16)
SET = Load("set", depth=16)
MOSTLY_GET = Load("get=90,set", order="zipf")
MEMORY_ONLY = ("--memory-only",)
LARGE_ITEMS = ("-I", "16m")


def alone(load: Load, target: Optional[float], *flags: str) -> Race:
    """One node against one memcached; `flags` go to both."""
    return Race(load, (replace(MEMCACHED, flags=flags),),
                {replace(NODE, flags=flags): target})


def sized(mix: str, value_size: int, values: str = "random") -> Load:
    """At most 256 MB of data, and about as much in flight whatever the size."""
    data = Data(min(Data.keys, 256_000_000 // value_size), value_size=value_size, values=values)
    return Load(mix, data, depth=16 if value_size <= 10_000 else 1,
                connections=32 if value_size <= 1_000_000 else 4)


def against_both(load: Load, target: float, *flags: str) -> Race:
    """Pogocache speaks only the text protocol. `flags` go to ringcached."""
    return Race(load, (POGOCACHE, MEMCACHED), {replace(NODE, flags=flags): target})


def each_key_once(verb: str, before: str, target: Optional[float]) -> Row:
    race = replace(alone(Load(verb, depth=16, order="sequential"), target), before=before)
    return race.row(verb, f"{verb}, pipelined, each key once")


ONE_NODE = [
    against_both(Load(multi=100), 2.5).row("get-100", "get, 100 keys a request"),
    against_both(Load(multi=32), 1.8).row("get-32", "get, 32 keys a request"),
    *(against_both(replace(GET, protocol=protocol), 1.5).row(f"get-{protocol}",
                                                             f"get, pipelined, {protocol}")
      for protocol in ("text", "meta", "binary")),
    against_both(Load(), 1.1).row("get-single", "get, one at a time"),
    against_both(SET, 1.5, *MEMORY_ONLY).row("set-memory", "set, pipelined, `--memory-only`"),
    alone(replace(SET, order="zipf"), 1.2).row("set-skewed", "set, pipelined, skewed"),
    alone(Load("touch", depth=16), 1).row("touch", "touch, pipelined"),
    each_key_once("append", "set", 1),
    each_key_once("delete", "set", 1),
    each_key_once("add", "delete", 1),
    alone(sized("get", 100_000), 1).row("get-100kb", "get, 100 KB values"),
    alone(sized("set", 100_000), 0.35).row("set-100kb", "set, 100 KB values"),
    alone(sized("get", 1_000_000), 1).row("get-1mb", "get, 1 MB values"),
    alone(sized("set", 1_000_000), 0.35).row("set-1mb", "set, 1 MB values"),
    alone(sized("get", 8_000_000), 1, *LARGE_ITEMS).row("get-8mb", "get, 8 MB values"),
    alone(sized("set", 8_000_000), 0.35, *LARGE_ITEMS).row("set-8mb", "set, 8 MB values"),
    Race(SET, (Contender("Redis, `appendfsync always`", Redis),), {NODE: 2}, by="throughput").row(
        "set-redis", "set, pipelined: throughput"),
    Row("ram-per-item", "RAM per item beyond key and value, `--memory-only`", ram_per_item),
]


def ring_race(load: Load, read_engine: float, quorum: float,
              peers: tuple[Contender, ...] = (PROXY, TWEMPROXY),
              flags: tuple[str, ...] = ()) -> Race:
    return Race(load, peers, {Contender("R=2, W=2", Ring, flags): quorum,
                              Contender("R=1, W=all", Ring, READ_ENGINE + flags): read_engine})


THREE_NODES = [
    ring_race(Load(multi=32), 5, 2.2).row("ring-get-32", "get, 32 keys a request"),
    ring_race(GET, 5.5, 2.6).row("ring-get", "get, pipelined"),
    ring_race(Load(), 2, 1.2).row("ring-get-single", "get, one at a time"),
    ring_race(replace(MOSTLY_GET, depth=16), 2, 1.5).row("ring-mix", "90% get, pipelined, skewed"),
    ring_race(MOSTLY_GET, 1.2, 1).row("ring-mix-single", "90% get, one at a time, skewed"),
    ring_race(SET, 2.1, 2.1, (PROXY,), MEMORY_ONLY).row(
        "ring-set-memory", "set, pipelined, `--memory-only`"),
    Row("ring-lone-set", "A lone client's set", lone_set),
]


def wide(name: str, title: str, load: Load, *flags: str) -> Row:
    """A shorter race. No read from RAM may cost more than memcached's; writes have no target."""
    return replace(alone(load, None if writes(load) else 1, *flags), length=0.4).row(name, title)


def command(verb: str) -> Row:
    return wide(verb, "gets, then cas" if verb == "cas" else verb, Load(verb, depth=16))


HOT_COUNTER = Load("incr=50,decr", Data(keys=1, values="counter"), depth=16)

COMMANDS = [
    wide("miss", "get of absent keys", replace(GET, first_key=Data.keys)),
    wide("get-32-meta", "get, 32 quiet keys a request, meta", Load(multi=32, protocol="meta")),
    wide("get-32-binary", "get, 32 quiet keys a request, binary",
         Load(multi=32, protocol="binary")),
    *map(command, ("gets", "set", "replace", "cas", "gat")),
    wide("set-meta", "set, meta", replace(SET, protocol="meta")),
    wide("set-binary", "set, binary", replace(SET, protocol="binary")),
    wide("set-single", "set, one at a time", Load("set")),
    each_key_once("prepend", "set", None),
    wide("counter", "incr and decr of one hot counter", HOT_COUNTER),
]


def get_and_set(name: str, title: str, load: Load, *flags: str) -> list[Row]:
    return [wide(f"{mix}-{name}", f"{mix}, {title}", replace(load, mix=mix), *flags)
            for mix in ("get", "set")]


SIZES = [
    *get_and_set("10b", "10-byte values", sized("get", 10)),
    *get_and_set("1kb", "1 KB values", sized("get", 1000)),
    *get_and_set("10kb", "10 KB values", sized("get", 10_000)),
    *get_and_set("10kb-text", "10 KB compressible values", sized("get", 10_000, "text")),
    *get_and_set("long-keys", "250-byte keys", replace(GET, data=Data(key_size=250))),
    *get_and_set("10m", "10M items", replace(GET, data=Data(10_000_000)), "-m", "8192"),
]

MANY = ("-c", "11000")
TWO_THREADS = ("-t", "2")


def routed(name: str, title: str, load: Load, by: str) -> Row:
    return Race(load, (TWEMPROXY,), {Contender("router, R=2, W=2", Router): None}, by=by,
                length=0.4).row(name, title)


def with_policies(name: str, title: str, load: Load, *flags: str) -> Row:
    policies = (word for number in range(1, 101)
                for word in ("--policy", f"tenant{number}:,evict=never"))
    return Race(replace(load, data=Data(prefixes=100)),
                (Contender("ringcached without", Node, flags),),
                {Contender("100 policies in use", Node, (*flags, *policies)): 0.95},
                length=0.4).row(name, title)


CONNECTIONS = [
    *(wide(f"connections-{count}", f"get, one at a time, {count:,} connection{'s'[:count - 1]}",
           Load(connections=count), *MANY) for count in (1, 1000, 10_000)),
    wide("reconnect", "get, a new connection for each", Load(reconnect=True), *MANY),
    wide("tls-single", "get, one at a time, TLS", Load(tls=True), *TLS),
    *get_and_set("tls", "TLS", replace(GET, tls=True), *TLS),
    *get_and_set("2-threads", "2 worker threads", GET, *TWO_THREADS),
    Race(GET, (replace(NODE, name="ringcached, 1 thread"),),
         {replace(NODE, flags=TWO_THREADS): None}, by="throughput", length=0.4).row(
        "threads", "get, 2 worker threads against 1: throughput"),
    routed("router-get", "get: all processes", GET, "cpu"),
    routed("router-get-front", "get: the sidecar alone", GET, "front"),
    routed("router-mix", "90% get, one at a time, skewed: all processes", MOSTLY_GET, "cpu"),
    with_policies("policies-get-100", "get, 100 keys a request", Load(multi=100)),
    with_policies("policies-get", "get", GET),
    with_policies("policies-set", "set, `--memory-only`", SET, *MEMORY_ONLY),
]
