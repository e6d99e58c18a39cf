"""Fixtures over harness.py. Each stops its nodes afterwards, and fails if one misbehaved."""
import shutil

import pytest

from harness import Cluster
from namespaces import Network


def pytest_configure(config):
    config.addinivalue_line("markers", "threaded: also run under ThreadSanitizer")
    config.addinivalue_line("markers", "overload: too large for CI; `make check-overload` runs it")


def pytest_collection_modifyitems(config, items):
    if "overload" not in config.getoption("markexpr"):
        items[:] = [item for item in items if not item.get_closest_marker("overload")]


def cluster_in(directory):
    cluster = Cluster(directory)
    yield cluster
    cluster.close()
    # A whole run would leave over 10 GB. The logs stay.
    for node in cluster.nodes:
        shutil.rmtree(node.data_dir, ignore_errors=True)


@pytest.fixture
def cluster(tmp_path):
    yield from cluster_in(tmp_path)


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    """For nodes that the tests of one file share."""
    yield from cluster_in(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def node(cluster):
    """A fresh lone node."""
    return cluster.lone()


@pytest.fixture
def ring(cluster):
    """A fresh ring of three."""
    return cluster.ring(3)


@pytest.fixture
def network(cluster):
    """For tests marked needs_root."""
    network = Network(cluster)
    yield network
    network.close()


@pytest.fixture(scope="module")
def shared_node(module_cluster):
    return module_cluster.lone()


@pytest.fixture(scope="module")
def shared_ring(module_cluster):
    return module_cluster.ring(3)
