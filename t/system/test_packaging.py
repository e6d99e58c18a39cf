"""The files in packaging/ must agree with the daemon as it is."""
import os
import re
import subprocess

import pytest
import yaml

from harness import BUILD, RINGCACHED, SOURCE, run, wait_until
from namespaces import needs_root

PACKAGING = SOURCE / "packaging"


def test_alerts_are_valid():
    """test_http.py checks that the metrics which they name exist."""
    checked = run("promtool", "check", "rules", PACKAGING / "alerts.yml")
    assert checked.returncode == 0, checked.stderr


def assert_accepted(cluster, *args):
    checked = run(RINGCACHED, *args, "--secret-file", cluster.secret_file, "--check-config",
                  "--data-dir", cluster.directory / "data")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize("examples", [False, True])
def test_the_config_file_is_accepted(cluster, examples):
    text = (PACKAGING / "ringcached.conf").read_text()
    if examples:
        text = text.replace("\n#--", "\n--").replace("192.0.2.", "127.0.0.")
    assert_accepted(cluster, "--config", cluster.write("ringcached.conf", text))


def test_the_package_depends_on_what_its_unit_runs():
    unit = (PACKAGING / "debian/ringcached.service").read_text()
    programs = set(re.findall(r"^Exec\w+=(\S+)", unit, re.MULTILINE))
    assert programs == {"/usr/bin/ringcached", "/bin/kill"}
    assert re.search(r"^Depends:.* procps,", (PACKAGING / "debian/control").read_text(),
                     re.MULTILINE), "/bin/kill is in procps"


def test_the_arguments_of_the_stateful_set_are_accepted(cluster):
    documents = yaml.safe_load_all((PACKAGING / "kubernetes.yml").read_text())
    spec, = (document["spec"] for document in documents if document["kind"] == "StatefulSet")
    args = spec["template"]["spec"]["containers"][0]["args"]
    assert f"--expect={spec['replicas']}" in args
    assert_accepted(cluster, *(arg.replace("$(POD_NAME)", "ringcached-0") for arg in args))


@pytest.mark.parametrize("line, expected", [
    ("ringcached --dura ringcached", ["--durability"]),
    ("ringctl --data ringctl", ["--data-dir"]),
    ("ringctl stat ringctl", ["status"]),
    ("ringctl stat backup", []),
])
def test_bash_completion(line, expected):
    script = f'. "$0"; _ringcached {line}; echo "${{COMPREPLY[@]}}"'
    words = subprocess.check_output(["bash", "-c", script, PACKAGING / "completion.bash"],
                                    env={"PATH": f"{BUILD}:{os.defpath}"}, text=True)
    assert words.split() == expected


@needs_root
def test_the_local_ring_is_announced_even_if_status_has_a_warning(tmp_path):
    script = """ip link set lo up && mount -t tmpfs -o size=1g small "$1" && cd "$1" &&
                fallocate -l 930m filler && exec "$0" -t 1 --partitions 64"""
    log = tmp_path / "log"
    with log.open("w") as output, subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script, PACKAGING / "local-ring.sh",
             tmp_path], stdout=output, stderr=output,
            env={**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}) as ring:
        try:
            wait_until(lambda: "Three nodes serve" in log.read_text(), "the instructions")
        finally:
            ring.terminate()
    assert "nearly full" in log.read_text()
    assert log.read_text().count(" stopped\n") == 3
