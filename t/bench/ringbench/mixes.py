"""The rows that replay the profiles of production caches, which mixes.tsv lists and credits."""

import csv
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .lab import Lab
from .load import Data, Load, apply, sweep
from .race import (ARENA, MEMCACHED, NODE, PROXY, Contender, at_hand, median_sample, run_round,
                   writes)
from .results import Comparison, Outcome, Row, Sample
from .services import Ring, Service

# The source gives no key counts that one machine could hold.
KEYS_MAX = 100_000
DATA_MAX_BYTES = 32_000_000
ADDED_MAX_BYTES = 256_000_000  # in a round, so that no server has to evict
UNDRAINED_LENGTH = 0.3  # of --mix-seconds, for a round that leaves nothing to drain
DEPTHS = {"one at a time": 1, "pipelined": 16}
UNITS_S = {"s": 1, "h": 3600, "d": 86400}


def percentages(listing: str) -> dict[str, int]:
    """Of "get:0.93 set:0.06". The source lists only the commonest, so they are scaled to 100."""
    shares = {name: float(share) for name, share in (part.split(":") for part in listing.split())}
    percents = {name: round(100 * share / sum(shares.values())) for name, share in shares.items()}
    percents[max(percents, key=percents.__getitem__)] += 100 - sum(percents.values())
    return percents


def seconds_of(ttl: str) -> int:
    return round(float(ttl[:-1]) * UNITS_S[ttl[-1]])


@dataclass(frozen=True)
class Profile:
    cluster: int
    key_size: int
    value_size: int
    miss_ratio: float
    skew: float
    commands: dict[str, int]
    ttls: dict[str, int]
    tuning: bool  # every other one; changes are chosen on these, and judged on the rest

    @property
    def write_percent(self) -> int:
        return 100 - self.commands.get("get", 0) - self.commands.get("gets", 0)

    @property
    def mix(self) -> str:
        """ringload's cas brings its own gets."""
        percents = dict(self.commands)
        if paired := min(percents.get("gets", 0), percents.get("cas", 0)):
            percents["gets"] -= paired
            percents["get"] += paired
        return ",".join(f"{verb}={percent}" for verb, percent in percents.items()
                        if percent).removesuffix("=100")

    @property
    def load(self) -> Load:
        item_bytes = self.key_size + self.value_size
        data = Data(min(KEYS_MAX, DATA_MAX_BYTES // item_bytes), self.key_size, self.value_size,
                    ttls=",".join(f"{seconds_of(ttl)}={percent}"
                                  for ttl, percent in self.ttls.items()))
        adds = self.commands.get("add", 0)
        return Load(self.mix, data, order="zipf", skew=round(1000 * self.skew), apart=True,
                    absent=round(10_000 * self.miss_ratio),
                    operations=adds and 100 * ADDED_MAX_BYTES // (adds * item_bytes))

    def fill(self, service: Service) -> None:
        data = self.load.data
        apply(service, sweep("set", data))
        if self.commands.keys() & {"incr", "prepend"}:
            altered = replace(data, values="counter") if "incr" in self.commands else data
            apply(service, replace(sweep("set", altered), first_key=data.keys))


def read_profiles() -> list[Profile]:
    lines = Path(__file__).with_name("mixes.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return [Profile(int(row["cluster"]), int(row["key_bytes"]), int(row["value_bytes"]),
                    float(row["miss_ratio"]), float(row["zipf_alpha"]),
                    percentages(row["operations"]), percentages(row["common_ttls"]), index % 2 == 0)
            for index, row in enumerate(rows)]


PROFILES = read_profiles()


@dataclass(frozen=True)
class Layout:
    name: str
    title: str
    peer: Contender
    ours: Contender
    targets: tuple[float, float]  # of the geometric mean, for each of DEPTHS
    least: tuple[float, float] = (0, 0)  # of any profile

    def row(self, profile: Profile) -> Row:
        return Row(f"{self.name}-{profile.cluster}", f"{self.title}, cluster {profile.cluster}",
                   partial(self.measure, profile), in_arena=True)

    def measure(self, profile: Profile, lab: Lab) -> Outcome:
        # Expiry counts whole seconds, and memcached's clock lags by up to another.
        expiry = time.monotonic() + min(map(seconds_of, profile.ttls)) - 2
        services = ARENA.set_up(lab, (*at_hand(lab, (self.peer,)), self.ours), profile.fill,
                                object(), flushes=True)
        short_s = UNDRAINED_LENGTH * lab.mix_seconds
        lengths = {self.peer: short_s,
                   self.ours: lab.mix_seconds if writes(profile.load) else short_s}

        def turn(contender: Contender, depth: int, number: int) -> Sample:
            load = replace(profile.load, depth=depth, seed=2 * number + (depth > 1))
            return run_round(contender.name, services[contender], load, lengths[contender],
                             may_miss=lambda: time.monotonic() > expiry)
        outcome = Outcome()
        for depth in DEPTHS.values():
            peer, ours = map(median_sample, zip(*(
                [turn(contender, depth, number) for contender in services]
                for number in range(lab.rounds))))
            outcome.comparisons.append(Comparison(
                peer, ours, "ns", peer.figure / ours.figure, None,
                f"{lab.rounds} × {short_s:g} / {lengths[self.ours]:g} s"))
        return outcome


LAYOUTS = [
    Layout("node", "One node", MEMCACHED, NODE, (1.1, 2), (0.8, 0)),
    Layout("ring", "Three nodes", PROXY, replace(NODE, service=Ring), (1, 1.5)),
]
MIXES = [layout.row(profile) for layout in LAYOUTS for profile in PROFILES]
SELECTIONS = {
    f"{layout.name}-{name}": [layout.row(profile) for profile in PROFILES
                              if profile.tuning or name == "mixes"]
    for layout in LAYOUTS for name in ("mixes", "tuning")}
