"""Data directories of every stored format open whole."""
import shutil

import pytest

from harness import SOURCE, wait_healed
from storing import drained, keys_of, present, value_of

FIXTURES = SOURCE / "t/system/fixtures"
# The limit makes the journal's files small, so that a few values fill some.
RING_OPTIONS = ("--partitions", 2, "--write-quorum", 1, "--disk-limit", 16)
TEXT = b"words " * 1000


def large_items(prefix, count):
    """LZ4 cannot shrink one, but gzip can shrink many."""
    return {key: key.encode() + value_of("large", 20000) for key in keys_of(prefix, count)}


@pytest.mark.parametrize("fixture", ["data-format-1", "data-format-1-record-2"])
def test_a_directory_of_format_1_opens(cluster, fixture):
    """The first has its last changes in the journal alone. The second is that one, migrated."""
    node = cluster.new_node("--partitions", 4)
    shutil.unpack_archive(FIXTURES / f"{fixture}.tar.gz", node.data_dir)
    node.start()
    assert present(node, keys_of("table", 100), 50) == keys_of("table", 100)[1:]
    assert present(node, ["large"], 40000) == ["large"]
    assert present(node, keys_of("journal", 10), 50) == keys_of("journal", 10)
    with node.connect() as client:
        assert client.ask("mg text f s") == b"HD f7 s6000"
        assert client.get("text") == TEXT


def test_a_journal_with_a_staged_value_opens(cluster):
    """A lone node with `-I 5m` was killed once it had stored these two."""
    node = cluster.new_node("--partitions", 4)
    shutil.unpack_archive(FIXTURES / "data-format-2-staged.tar.gz", node.data_dir)
    with node.start().connect() as client:
        assert client.get_many(["huge", "after"]) == {b"huge": TEXT * 800, b"after": b"small"}


def test_a_directory_that_was_never_drained_opens(cluster):
    """A lone node was killed once it had stored these, so `table` has nothing but `header`."""
    node = cluster.new_node("--partitions", 4)
    shutil.unpack_archive(FIXTURES / "data-format-2-undrained.tar.gz", node.data_dir)
    assert present(node.start(), keys_of("journal", 10), 50) == keys_of("journal", 10)


def assert_whole(node):
    assert present(node, keys_of("base", 1000), 20) == keys_of("base", 1000)[10:]
    small = keys_of("run", 100) + keys_of("hint", 20) + keys_of("journal-hint", 20)
    assert present(node, small, 20) == small
    others = {**large_items("large", 20), **large_items("large-hint", 1),
              **large_items("large-journal-hint", 1), "text": TEXT}
    others["large:1"] += b"end"
    with node.connect() as client:
        assert {key: client.get(key) for key in others} == others
    node.wait_stats(curr_items=990 + len(small) + len(others))


@pytest.mark.parametrize("fixture", ["data-format-1-ring", "data-format-2-ring"])
def test_a_ring_with_hints_and_undrained_journals_opens(cluster, fixture):
    """fixtures/make_ring.py made these, the first with the first release."""
    shutil.unpack_archive(FIXTURES / f"{fixture}.tar.gz", cluster.directory)
    first = cluster.new_member(*RING_OPTIONS)
    second = cluster.new_member(*RING_OPTIONS, seeds=[first])
    for name, node in ("first", first), ("second", second):
        (cluster.directory / name).rename(node.data_dir)
        node.start(wait=False)
    wait_healed([first, second])
    for node in first, second:
        assert_whole(node)
        assert (node.data_dir / "FORMAT").read_text() == "ringcached data format 2\n"
    drained(second)
    second.kill()
    second.start()
    wait_healed([first, second])
    assert_whole(second)
