"""The benchmark at a tiny scale, and the checks that its figures rest on."""
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness import BUILD, SOURCE


def ringload(port, *options):
    done = subprocess.run(
        [BUILD / "ringload", "--ports", str(port), "--keys", "500", "--connections", "2",
         "--milliseconds", "60000", *options], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("protocol", ["text", "meta", "binary"])
def test_generator_tells_hits_from_misses_and_wrong_values(node, protocol):
    def sweep(*options):
        status, report = ringload(node.port, "--protocol", protocol, "--order", "sequential",
                                  *options)
        return status, *(report[name] for name in ("hits", "misses", "wrong", "errors"))

    assert sweep("--mix", "set", "--keys", "300", "--depth", "16") == (0, 0, 0, 0, 0)
    assert sweep() == (0, 300, 200, 0, 0)
    assert sweep("--multi", "32") == (0, 300, 200, 0, 0)
    assert sweep("--mix", "cas", "--depth", "16") == (0, 300, 200, 0, 0)
    assert sweep("--generation", "1") == (1, 0, 200, 300, 0)
    assert sweep("--mix", "incr") == (1, 0, 200, 0, 300)


def test_driver_measures_rows_and_writes_the_page(tmp_path):
    def bench(*rows):
        done = subprocess.run(
            [sys.executable, "-B", "-m", "ringbench", "--build", BUILD, "--results", tmp_path,
             "--scale", "0.002", "--rounds", "1", "--read-seconds", "0.1", "--write-seconds", "0.1",
             "--drain-seconds", "0.1", *rows],
            env=os.environ | {"PYTHONPATH": str(SOURCE / "t/bench")},
            capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    bench("get-100", "set-skewed")
    bench("idle")

    comparison, = json.loads((tmp_path / "get-100.json").read_text())["comparisons"]
    assert comparison["ratio"] == comparison["peer"]["figure"] / comparison["ours"]["figure"]
    page = (tmp_path / "performance.md").read_text()
    assert "| get, 100 keys a request | memcached |" in page
    assert "of a core on the busiest node" in page
    assert "| get, one at a time | not measured |" in page
    chart = ElementTree.parse(tmp_path / "performance.svg")
    assert f"{comparison['ratio']:.2f}x" in list(chart.getroot().itertext())
