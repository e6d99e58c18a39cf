"""The command line, config files, and the process as its supervisor sees it."""
import os
import pwd
import re
import signal
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from harness import RINGCACHED, SOURCE, Client, run, wait_until


def refusal(*args, **options):
    done = run(RINGCACHED, *args, **options)
    assert done.returncode > 0
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_the_manual_has_the_current_option_tables():
    reference = run(RINGCACHED, "--reference").stdout
    assert "--memory-limit" in reference
    assert (SOURCE / "doc/options.md").read_text().endswith(reference), \
        "replace the tables at the end of doc/options.md with the output of --reference"


def test_help_fits_a_terminal():
    lines = run(RINGCACHED, "--help").stdout.splitlines()
    assert lines[0].startswith("Usage: ringcached")
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("args, cause", [
    ("--nonsense", "unknown option --nonsense"),
    ("-p", "-p needs a value"),
    ("-p 70000", "takes 0 to 65535"),
    ("-I 100", "1k to 128m"),
    ("--durability always", "buffered, one-async, one or quorum"),
    ("-p 0 -U 11211", "UDP is not served"),
    ("-o proxy_config=x", "proxy_config is not supported"),
    ("--peer-listen 127.0.0.1:1", "needs --secret-file"),
    ("--policy cart:,conflicts=merge", '"conflicts" to "merge"'),
    ("--policy s:,evicts=never", "s:,evicts=never: cannot set \"evicts\""),
    ("--policy s:,evict=always", "evict=never, quota=MEGABYTES, max-ttl=SECONDS"),
    ("--policy s:,quota=0", '"quota" to "0"'),
    ("--policy s:,max-ttl=1h", '"max-ttl" to "1h"'),
    ("--config absent.conf", "absent.conf: No such file"),
    ("-Z -o ssl_chain_cert=absent.pem", "absent.pem: No such file"),
])
def test_a_bad_option_gives_one_line_with_the_cause(tmp_path, args, cause):
    assert cause in refusal("--check-config", *args.split(), cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_control_characters_in_a_message_are_escaped():
    assert "a\\x0ab\\x1b" in refusal("--check-config", "-p", "a\nb\x1b")


def test_a_busy_port_and_a_data_directory_in_use_are_named(cluster, node):
    assert f"127.0.0.1:{node.port}: Address already in use" in refusal(
        "-p", node.port, "--memory-only")
    for background in ([], ["-d"]):
        assert str(node.data_dir) in refusal(
            "-p", cluster.free_port(), "--data-dir", node.data_dir, *background)
    assert node.ringctl("status").returncode == 0


def test_the_exit_status_tells_whether_another_start_can_help(cluster, node):
    def status(*args):
        return run(RINGCACHED, *node.args, *args).returncode
    assert status() == status("-d") == 1
    node.stop()
    assert status("--nonsense") == 64
    assert status("--secret-file", cluster.write("weak", "short")) == 78
    assert status("--memory-only") == status("--memory-only", "-d") == 78
    (node.data_dir / "ring").write_bytes(b"damaged")
    assert status() == 78


def test_debians_config_file_works_and_the_command_line_wins(cluster):
    node = cluster.new_node()
    config = cluster.write("memcached.conf", (
        "\ufeff# Saved on Windows\r\n-d\r\n\r\nlogfile /var/log/memcached.log\r\n"
        "  -m 99  \r\n-p 1\r\n-l 127.0.0.1\r\n-c 77 # inline\r\n-f 1.25\r\n-o modern\r\n"
        f"-P {node.directory}/pid\r\n--durability=quorum"))
    node.args = ["-p", node.port, "--config", config, "--memory-only"]
    settings = node.start().stats("settings")
    assert (settings["maxbytes"], settings["maxconns"]) == (99 << 20, 77)
    assert (settings["tcpport"], settings["durability"]) == (node.port, "quorum")
    assert (node.directory / "pid").read_text() == f"{node.process.pid}\n"
    assert node.log().count("have no effect") == 1
    node.stop()
    assert [path.name for path in node.directory.iterdir()] == ["log"]


def test_only_loopback_is_bound_by_default(node):
    sockets = {os.readlink(entry) for entry in Path(f"/proc/{node.process.pid}/fd").iterdir()}
    rows = [line.split() for name in ("tcp", "tcp6") if Path("/proc/net", name).exists()
            for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert listening == [f"0100007F:{node.port:04X}"]


def test_several_addresses(cluster):
    other = cluster.free_port()
    node = cluster.lone("--memory-only", "-l", f"127.0.0.1,127.0.0.2:{other}")
    with node.connect() as first, Client(("127.0.0.2", other)) as second:
        assert first.set("k", "v") == b"STORED"
        assert second.get("k") == b"v"


def test_ipv6(cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    node = cluster.lone("--memory-only", "-l", "::1")
    with Client(("::1", node.port)) as client:
        assert f"tcp6:[::1]:{node.port}" in client.stats("conns").values()


def test_a_unix_socket_replaces_tcp_and_a_stale_file(cluster):
    node = cluster.lone("--memory-only", "-s", "sock", "-a", "660")
    node.kill()
    node.start()
    path = node.directory / "sock"
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    with Client(path) as client:
        assert client.set("k", "v") == b"STORED"
    with pytest.raises(ConnectionRefusedError):
        node.connect()
    assert "in use" in refusal("--memory-only", "-s", path)
    node.stop()
    assert not path.exists()


def test_the_service_manager_hears_of_readiness_and_of_the_stop(cluster):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(cluster.directory / "notify"))
        manager.settimeout(60)
        node = cluster.new_node()
        node.env["NOTIFY_SOCKET"] = manager.getsockname()
        node.start(wait=False)
        assert manager.recv(100).startswith(b"READY=1")
        with node.connect() as client:
            assert client.set("k", "v") == b"STORED"
        node.stop()
        assert manager.recv(100) == b"STOPPING=1"


def test_in_the_background_it_serves_once_the_command_returns(cluster):
    port, pid_file, log = cluster.free_port(), cluster.directory / "pid", cluster.directory / "log"
    done = run(RINGCACHED, "-d", "-p", port, "-P", pid_file, "--logfile", log, "--memory-only")
    assert done.returncode == 0
    pid = int(pid_file.read_text())
    try:
        with Client(("127.0.0.1", port)) as client:
            assert client.stats()["pid"] == pid
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not pid_file.exists(), "the pid file to go")
    assert "stopped" in log.read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_becomes_the_user_who_then_owns_the_data(cluster):
    nobody = pwd.getpwnam("nobody").pw_uid
    assert "no user" in refusal("--check-config", "-u", "no-such-user")
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        data = Path(parent, "data")
        node = cluster.lone("-u", "nobody", "--data-dir", data)
        status = Path(f"/proc/{node.process.pid}/status").read_text()
        assert f"Uid:\t{nobody}\t{nobody}\t{nobody}" in status
        node.stop()
        for path in [data, *data.rglob("*")]:
            assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (nobody, 0), path


def test_the_volatile_record_outlasts_a_crash_but_not_a_clean_stop(node):
    def mapped():
        maps = Path(f"/proc/{node.process.pid}/maps").read_text()
        return re.findall(r"/dev/shm/ringcached-\w+", maps)
    record, = map(Path, mapped())
    with node.connect() as client:
        assert client.set("k", "v") == b"STORED"
    wait_until(lambda: any(record.read_bytes()), "the node's position")
    node.kill()
    assert any(record.read_bytes())
    node.start()
    assert mapped() == [str(record)]
    node.stop()
    assert not record.exists()


def test_shutdown_needs_its_option(cluster, node):
    with node.connect() as client:
        assert b"not enabled" in client.ask("shutdown")
    allowed = cluster.lone("-A", "--memory-only")
    with allowed.connect() as client:
        client.send("shutdown\r\n")
        assert allowed.wait_exit() == 0
