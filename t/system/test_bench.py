"""The benchmark at a tiny scale, and the checks that its figures rest on."""
import json
import os
import socket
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


@pytest.mark.parametrize("protocol", ["text", "meta", "binary"])
def test_generator_keeps_a_mix_to_its_misses_and_ttls(node, protocol):
    def run(*options):
        status, report = ringload(node.port, "--protocol", protocol, "--depth", "16", "--ttls",
                                  "1000=50,8000000", *options)
        assert status == 0
        return report

    run("--mix", "set", "--order", "sequential", "--keys", "1000")
    run("--mix", "set=40,add=10,delete=30,prepend", "--apart", "--operations", "2000")
    report = run("--apart", "--absent", "2500", "--order", "zipf", "--skew", "1500",
                 "--operations", "4000")
    assert report["misses"] == 0 and 900 < report["absent"] < 1100

    with socket.create_connection(("127.0.0.1", node.port)) as client:
        client.sendall(b"".join(b"mg %s t\r\n" % (b"%08x" % key).rjust(20, b"k")
                                for key in range(100)))
        replies = client.makefile("rb")
        ttls = [int(replies.readline().removeprefix(b"HD t")) for _ in range(100)]
    assert {round(ttl, -3) for ttl in ttls} == {1000, 8_000_000}


def test_driver_measures_rows_and_writes_the_page(tmp_path):
    def bench(*rows):
        done = subprocess.run(
            [sys.executable, "-B", "-m", "ringbench", "--build", BUILD, "--results", tmp_path,
             "--scale", "0.002", "--rounds", "1", "--read-seconds", "0.1", "--write-seconds", "0.1",
             "--drain-seconds", "0.1", "--mix-seconds", "0.1", *rows],
            env=os.environ | {"PYTHONPATH": str(SOURCE / "t/bench")},
            capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    bench("get-100", "set-skewed")
    bench("idle", "node-23", "node-52", "node-53")

    comparison, = json.loads((tmp_path / "get-100.json").read_text())["comparisons"]
    assert comparison["ratio"] == comparison["peer"]["figure"] / comparison["ours"]["figure"]
    page = (tmp_path / "performance.md").read_text()
    assert "| get, 100 keys a request | memcached |" in page
    assert "of a core on the busiest node" in page
    assert "`get-single`" in page.partition("### Not measured")[2]
    assert "| One node, pipelined (3 of 50 profiles) | memcached |" in page
    chart = ElementTree.parse(tmp_path / "performance.svg")
    assert f"{comparison['ratio']:.2f}x" in list(chart.getroot().itertext())
