"""Expired items and their tombstones do not pile up under a steady load."""
import time

import pytest

from harness import skip_if_sanitized, storage_command
from storing import MEGABYTE


def churn(nodes, rate):
    """New keys with a TTL of 1 s, and a get for every 15. Each second: how many, and all stats."""
    batch, sent = rate // 30, 0
    with nodes[0].connect() as writer, nodes[-1].connect() as reader:
        while True:
            for _ in range(30):
                due = time.monotonic() + 1 / 30
                writer.send(b"".join(storage_command(key, bytes(100), exptime=1)
                                     for key in range(sent, sent + batch)))
                reader.send(b"get absent\r\n" * (batch // 15))
                assert reader.read(batch // 15 * 5) == b"END\r\n" * (batch // 15)
                assert writer.read(batch * 8) == b"STORED\r\n" * batch
                sent += batch
                time.sleep(max(0, due - time.monotonic()))
            yield sent, [node.stats("ring") for node in nodes]


@pytest.mark.overload
@pytest.mark.parametrize("count", [1, 3])
def test_short_lived_keys_do_not_pile_up(cluster, count):
    rate, options = 30_000, ("--partitions", 1024)
    nodes = cluster.ring(count, *options) if count > 1 else [cluster.lone(*options)]
    most = {"curr_items": 0, "tombstones": 0}
    for sent, stats in churn(nodes, rate):
        most = {name: max(seen, *(each[name] for each in stats)) for name, seen in most.items()}
        if sent >= 45 * rate:
            break
    peak_bytes = max(node.resident_bytes(peak=True) for node in nodes)
    print(f"at most {most}, {peak_bytes // MEGABYTE} MB")
    assert most["curr_items"] < 5 * rate and most["tombstones"] < 18 * rate
    skip_if_sanitized()
    assert peak_bytes <= 128 * MEGABYTE
