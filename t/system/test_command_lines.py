"""Command lines of the kinds that deployments give memcached, and where the data then goes."""
import os
import pwd
import shlex
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import RINGCACHED, Client, run, wait_until

MB = 1 << 20
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Where such a line is met; the line; what `stats settings` must say; what the log must say.
LINES = [
    ("helm", "'-m 64' -o modern -v '-I 5m'", {"maxbytes": 64 * MB, "item_size_max": 5 * MB}, ""),
    ("helm, empty values", "-m 64 -o '' -u '' -P '' ''", {"maxbytes": 64 * MB}, ""),
    ("helm, computed size", "--memory-limit=921.6 --verbose=2", {"maxbytes": 921 * MB}, ""),
    ("helm, one word", "'-m 128 -c 5'", {"maxbytes": 128 * MB, "maxconns": 1024}, "taken as 128"),
    ("helm, extstore", "--extended=modern,track_sizes,ext_path=file:64m,ext_wbuf_size=16 -c 900",
     {"disk_limit": 64, "evictions": "on", "data_dir": "file.ringcached"}, ""),
    ("compose, unit", "-m 512m", {"maxbytes": 512 * MB}, ""),
    ("compose, long unit", "-m 256MB -I 2M", {"maxbytes": 256 * MB, "item_size_max": 2 * MB}, ""),
    ("compose, gigabytes", "-m 2g", {"maxbytes": 2048 * MB}, "memcached would take it as 2"),
    ("compose, name repeated", "memcached -m 15", {"maxbytes": 15 * MB}, '"memcached" is not'),
    ("compose, huge items", "-m 1024 -I 512m", {"item_size_max": 128 * MB}, "the most"),
    ("puppet, sysconfig", "-l 127.0.0.1 -U {port} -t 2 >> memcached.log 2>&1",
     {"udpport": 0, "num_threads": 2}, "UDP is not served"),
    ("puppet, large machine", "-t 72 -c 1000", {"num_threads": 64}, "the most"),
    ("ansible, UDP port alone", "-U {port}", {"udpport": 0}, "UDP is not served"),
    ("ansible, unset value", "-U None -R 20 -f 1.1 -n 72 -C", {"udpport": 0}, "taken as 0"),
    ("ansible, names that overlap", "-l 127.0.0.1:{port};127.0.0.1 -b -1", {}, ""),
    ("unit, warm restart", "-e memory -A", {"data_dir": "memory.ringcached"}, ""),
    ("unit, marked listener", "-l proto[ascii]:tag[web]:127.0.0.1 -o idle_timeout=600s",
     {"idle_timeout": 600}, ""),
    ("script, dash from a web page", "-m 100000 -M \u2013P pid", {"maxbytes": 100000 * MB},
     "is skipped"),
]


def start(cluster, *args, cwd=None, wait=True):
    """With no options of the harness's but the port, and that only if there is no other."""
    node = cluster.new_node()
    args = [str(word).format(port=node.port) for word in args]
    node.args = args if args[:2] == ["-U", str(node.port)] else ["-p", node.port, *args]
    if cwd:
        node.wrapper = ["env", "-C", cwd]
    return node.start(wait)


@pytest.mark.parametrize("line, settings, notice", [row[1:] for row in LINES],
                         ids=[row[0] for row in LINES])
def test_a_line_that_memcached_starts_with(cluster, line, settings, notice):
    node = start(cluster, *shlex.split(line))
    with node.connect() as client:
        assert client.set("k", "v") == b"STORED"
        assert {**settings, "tcpport": node.port}.items() <= client.stats("settings").items()
    assert notice in node.log()
    assert (node.directory / settings.get("data_dir", "ringcached-data") / "ring").exists()
    checked = run(RINGCACHED, "--check-config", *node.args, cwd=node.directory)
    assert checked.returncode == 0 and notice in checked.stderr


def test_any_free_port_is_told_in_a_file(cluster):
    node = cluster.new_node()
    node.args = ["-p", -1, "-U", -1]
    node.env["MEMCACHED_PORT_FILENAME"] = "ports"
    kind, port = (node.start().directory / "ports").read_text().split(": ")
    with Client(("127.0.0.1", int(port))) as client:
        assert (kind, client.stats()["pid"]) == ("TCP INET", node.process.pid)


def store(node, value):
    with node.connect() as client:
        assert client.set("k", value) == b"STORED"


def stored(node):
    with node.connect() as client:
        return client.get("k")


def test_instances_in_one_directory_each_find_their_data_again(cluster):
    nodes = [start(cluster, "--partitions", 8, cwd=cluster.directory, wait=False) for _ in range(3)]
    for node in nodes:
        node.wait_log("serves clients")
        store(node, node.name)
    for node in nodes:
        node.stop()
    for node in reversed(nodes):
        assert stored(node.start()) == node.name.encode()
    assert len(list(cluster.directory.glob("ringcached-data*"))) == 3


@pytest.mark.parametrize("args", ["", "-e memory", "-o ext_path=file:64m"])
def test_data_of_the_first_release_is_found_in_its_default_place(cluster, args):
    """That release took ./ringcached-data on any port, and left no claim in it."""
    earlier = start(cluster, "--data-dir", "ringcached-data", "--partitions", 8)
    store(earlier, "kept")
    refused = run(RINGCACHED, "-p", cluster.free_port(), cwd=earlier.directory)
    assert refused.returncode == 1 and "in use by another process; --data-dir" in refused.stderr
    earlier.stop()
    assert stored(start(cluster, *args.split(), cwd=earlier.directory)) == b"kept"


def without(capability):
    """A wrapper under which root too is bound by what this capability overrides."""
    return [] if os.geteuid() else ["setpriv", f"--bounding-set=-{capability}"]


def in_unwritable_directory(cluster):
    (cluster.directory / "unwritable").mkdir(0o555, exist_ok=True)
    return [*without("dac_override"), "env", "-C", cluster.directory / "unwritable"]


@pytest.mark.parametrize("variable", ["HOME", "STATE_DIRECTORY"])
def test_a_start_in_an_unwritable_directory_keeps_its_data_elsewhere(cluster, variable):
    node = cluster.new_node()
    node.args = ["-p", node.port, "--partitions", 8]
    node.wrapper = in_unwritable_directory(cluster)
    node.env = {"HOME": "/nonexistent", variable: str(node.directory)}
    store(node.start(), "kept")
    assert f"the data directory is {node.directory}/ringcached-data" in node.log()
    assert stored(node.restart()) == b"kept"


@pytest.mark.parametrize("args, cause", [
    ("--disk-limit 8", "--disk-limit must be at least 16"),
    ("--data-dir file", "Not a directory"),
    ("--data-dir absent/data", "No such file"),
    ("--data-dir foreign", "unknown format"),
    ("-e /dev/null", "/dev/null is a device"),
    ("-l mtls:127.0.0.1", "needs -Z"),
    ("-l 192.0.2.77", "Cannot assign requested address"),
    ("--http-listen 127.0.0.1:{port}", "has that port too"),
    ("-l 127.0.0.1,proto[binary]:127.0.0.1", "has that port too"),
    ("-d --logfile foreign", "Is a directory"),
    ("-s absent/socket", "No such file"),
    ("-s file", "in use"),
    ("-s " + "x" * 200, "too long"),
    ("-d --logfile absent/log", "No such file"),
    ("--peer-listen 127.0.0.1:1 --join 127.0.0.1:1 --expect 3", "that many addresses"),
])
def test_check_config_fails_as_the_start_would(cluster, args, cause):
    cluster.write("file", "")
    (cluster.directory / "foreign").mkdir()
    cluster.write("foreign/FORMAT", "something else\n")
    port = cluster.free_port()
    args = ["-p", port, *args.format(port=port).split()]
    before = set(cluster.directory.rglob("*"))
    checked = run(RINGCACHED, "--check-config", *args, cwd=cluster.directory)
    assert set(cluster.directory.rglob("*")) == before
    started = run(RINGCACHED, *args, cwd=cluster.directory)
    assert cause in checked.stderr and cause in started.stderr
    assert checked.returncode == started.returncode != 0


def test_check_config_knows_that_a_member_needs_its_peer_listener(cluster):
    member = cluster.ring(2)[1]
    assert run(RINGCACHED, "--check-config", *member.args).returncode == 0
    args = ["-p", member.port, "--data-dir", member.data_dir]
    checked = run(RINGCACHED, "--check-config", *args)
    member.stop()
    for done in (checked, run(RINGCACHED, *args)):
        assert done.returncode == 78 and "of a ring, and needs --peer-listen" in done.stderr


def test_with_nowhere_to_keep_data_the_options_are_named(cluster):
    for check in ([], ["--check-config"]):
        done = run(*in_unwritable_directory(cluster), RINGCACHED, "-p", cluster.free_port(), *check,
                   env={"HOME": "/nonexistent"})
        assert done.returncode and "--data-dir DIR, or --memory-only" in done.stderr


@as_root
def test_check_config_looks_with_the_rights_of_the_user(cluster):
    cluster.directory.chmod(0o700)
    done = run(RINGCACHED, "--check-config", "-u", "nobody", "--data-dir", cluster.directory / "d")
    assert done.returncode and "Permission denied" in done.stderr
    with tempfile.TemporaryDirectory() as data:
        cluster.lone("--data-dir", data).stop()
        os.chown(data, pwd.getpwnam("nobody").pw_uid, -1)
        done = run(RINGCACHED, "--check-config", "-u", "nobody", "--data-dir", data)
        assert done.returncode and "Permission denied" in done.stderr


@as_root
def test_files_are_made_as_the_user_would_make_them(cluster):
    nobody, web_group = pwd.getpwnam("nobody").pw_uid, 4242
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.chown(directory, nobody, web_group)
        directory.chmod(0o2755)
        (directory / "pid").write_text("left by root\n")
        node = start(cluster, "-u", "nobody", "-s", "socket", "-a", "0770", "-P", "pid",
                     cwd=directory)
        status = (directory / "socket").stat()
        assert (status.st_uid, status.st_gid) == (nobody, web_group)
        assert stat.S_IMODE(status.st_mode) == 0o770
        assert (directory / "pid").read_text() == f"{node.process.pid}\n"
        node.restart().stop()


def test_sigusr1_is_a_clean_stop(node):
    store(node, "kept")
    node.signal(signal.SIGUSR1)
    assert node.wait_exit() == 0 and "stopped" in node.log()
    assert stored(node.start()) == b"kept"


def test_memory_that_may_not_be_locked_is_no_obstacle(cluster):
    node = cluster.new_node("--memory-only", "-k")
    node.wrapper = ["prlimit", "--memlock=65536", *without("sys_resource")]
    store(node.start(), "v")
    assert "may be swapped out" in node.log()


def test_in_the_background_verbose_keeps_standard_error(cluster):
    pid_file, log = cluster.directory / "pid", cluster.directory / "log"
    with log.open("w") as output:
        subprocess.run([RINGCACHED, "-d", "-v", "-p", str(cluster.free_port()), "-P", pid_file,
                        "--memory-only"], stdout=output, stderr=output, check=True)
    os.kill(int(pid_file.read_text()), signal.SIGTERM)
    wait_until(lambda: "stopped" in log.read_text(), "the last line")


def test_what_is_fixed_at_the_founding_is_shown_as_it_is(node):
    node.args += ["--replicas", 5, "--partitions", 32]
    settings = node.restart().stats("settings")
    assert (settings["replicas"], settings["partitions"]) == (3, 64)
    assert "--replicas 5 has no effect: this ring has 3" in node.log()
    assert "--partitions 32 has no effect" in node.log()
