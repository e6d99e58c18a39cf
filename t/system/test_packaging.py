"""The files in packaging/ must agree with the daemon as it is."""
import os
import re
import subprocess

import pytest

from harness import BUILD, RINGCACHED, SOURCE, run, wait_until
from namespaces import needs_root
from operating import fill, holds, wait_healthy

PACKAGING = SOURCE / "packaging"


def test_alerts_are_valid():
    """test_http.py checks that the metrics which they name exist."""
    checked = run("promtool", "check", "rules", PACKAGING / "alerts.yml")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize("examples", [False, True])
def test_the_config_file_is_accepted(cluster, examples):
    text = (PACKAGING / "ringcached.conf").read_text()
    if examples:
        text = text.replace("\n#--", "\n--").replace("192.0.2.", "127.0.0.")
    checked = run(RINGCACHED, "--config", cluster.write("ringcached.conf", text), "--check-config",
                  "--secret-file", cluster.secret_file, "--data-dir", cluster.directory / "data")
    assert checked.returncode == 0, checked.stderr


def test_the_router_of_the_package_serves_a_ring(cluster, ring):
    unit = (PACKAGING / "debian/ringcached.ringcached-router.service").read_text()
    router = cluster.new_node()
    config = (PACKAGING / "router.conf").read_text()
    config = re.sub("#--join .*", f"--join {ring[0].peer_address}", config)
    for path in "/etc/ringcached", "/run":
        unit, config = (text.replace(path, str(cluster.directory)) for text in (unit, config))
    cluster.write("router.conf", config.replace("-p 11211", f"-p {router.port}"))
    router.args = re.search(r"^ExecStart=/usr/bin/ringcached (.*)", unit, re.MULTILINE)[1].split()
    router.data_dir = cluster.directory / "ringcached-router"
    assert holds(ring[1], fill(router.start()))
    wait_healthy(router)


def test_the_package_depends_on_what_its_units_run():
    units = [*PACKAGING.glob("debian/*.service"), PACKAGING / "debian/common.conf"]
    programs = set(re.findall(r"^Exec\w+=(\S+)", "".join(unit.read_text() for unit in units),
                              re.MULTILINE))
    assert programs == {"/usr/bin/ringcached", "/bin/kill"}
    assert re.search(r"^Depends:.* procps,", (PACKAGING / "debian/control").read_text(),
                     re.MULTILINE), "/bin/kill is in procps"


def test_an_upgrade_restarts_in_place_where_it_can(cluster):
    """The real ringctl, under a service manager for which only the node's unit is active."""
    config = cluster.write("config", "")
    node = cluster.lone("--config", config)
    script = (PACKAGING / "debian/ringcached.postinst").read_text()
    script = script.replace("/var/lib/ringcached", str(node.data_dir))
    postinst = cluster.write("postinst", script.replace("/run/systemd/system", "/"))
    for name, body in (("systemctl", '[ "$3" = ringcached.service ]'),
                       ("deb-systemd-invoke", 'echo "$@" >&2')):
        cluster.write(name, f"#!/bin/sh\n{body}\n").chmod(0o700)

    def upgrade_from(version):
        done = run("sh", postinst, "configure", version,
                   env={**os.environ, "PATH": f"{cluster.directory}:{BUILD}:{os.defpath}"})
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    with node.connect() as client:
        assert upgrade_from("") == ""
        assert upgrade_from("0.1.0") == "try-restart ringcached.service\n"
        assert "1 kept" in upgrade_from("0.2.0")
        config.write_text("--no-such-option")
        assert "ringcached.service was not restarted" in upgrade_from("0.2.0")
        assert client.ask("mn") == b"MN"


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
