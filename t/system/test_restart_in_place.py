"""ringctl restart: the process becomes the installed program, and its clients only wait."""
import os
import re
import pwd
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import binary
from binary import Op
from harness import (PATIENCE_S, RINGCACHED, RINGCTL, Client, run, serving, storage_command,
                     wait_settled, wait_until)
from namespaces import needs_root
from operating import fetch, fill, holds, refusal, reload, serve_http, status, succeed
from test_security import make_certificate
from visitors import SITE, Visitors

SMALL = ("--partitions", 8)
VERSION_1_PARSER = ("01 03 01 00 00 00000000 0000000000000000  05 01 00 12000000 03 78797a 204e0000"
                    "01 6c 01 82 07000000 03000000 616263")


def installed(cluster, node):
    """The node's program becomes a link that the test may point elsewhere."""
    node.program = cluster.directory / "ringcached"
    node.program.symlink_to(RINGCACHED)
    return node


def install(node, script=None):
    node.program.unlink(missing_ok=True)
    if script is None:
        node.program.symlink_to(RINGCACHED)
    else:
        node.program.write_text(script)
        node.program.chmod(0o755)


def send_and_wait_read(node, client, data):
    """Returns once the node has taken the bytes from its socket."""
    with node.connect() as probe:
        goal = probe.stats()["bytes_read"] + len(data)
        client.send(data)
        polls = iter(range(1, sys.maxsize))
        wait_until(lambda: probe.stats()["bytes_read"] - len("stats \r\n") * next(polls) >= goal)


@pytest.mark.threaded
def test_connections_keep_their_place_in_the_stream(cluster):
    node = serve_http(cluster, cluster.new_node(*SMALL)).start()
    large = os.urandom(200000)
    halves = {  # what is sent before, what after, and the reply
        "a line": (b"ge", b"t k\r\n", b"VALUE k 0 1\r\nv\r\nEND\r\n"),
        "a small value": (b"set s 0 0 4\r\nab", b"cd\r\n", b"STORED\r\n"),
        "a large value": (b"ms l 200000 F7 Oxyz k\r\n" + large[:70000], large[70000:] + b"\r\n",
                          b"HD Oxyz kl\r\n"),
        "its line end": (storage_command("e", large)[:-1], b"\n", b"STORED\r\n"),
        "a refused value": (b"set r 0 0 2000000\r\n" + bytes(1000), bytes(1999000) + b"\r\nmn\r\n",
                            b"SERVER_ERROR object too large for cache\r\nMN\r\n"),
        "a multi-get": (b"gat 500 k " + b"absent " * 2000, b"t\r\n",
                        b"VALUE k 0 1\r\nv\r\nVALUE t 0 1\r\nw\r\nEND\r\n"),
    }
    with ExitStack() as stack:
        clients = {name: stack.enter_context(node.connect()) for name in halves}
        idle, packets, silent = (stack.enter_context(node.connect()) for _ in range(3))
        idle.set_many({"k": "v", "t": "w"})
        for name, (before, _, _) in halves.items():
            send_and_wait_read(node, clients[name], before)
        packet = binary.request(Op.SET, b"b", large, binary.item(), opaque=77)
        send_and_wait_read(node, packets, packet[:50000])
        wait_until(lambda: idle.stats()["curr_connections"] == 9)

        # Twice, so that what was inherited is handed on.
        for _ in range(2):
            assert "9 kept, 0 closed" in succeed(node, "restart")
        node.wait_log("serves clients", 3)
        for name, (_, after, reply) in halves.items():
            clients[name].send(after)
            assert clients[name].read(len(reply)) == reply, name
        packets.send(packet[50000:])
        reply = binary.receive(packets)
        assert (reply.status, reply.opaque) == (0, 77)
        assert silent.get_many("slbe") == {b"s": b"abcd", b"l": large, b"b": large, b"e": large}
        assert idle.ask("mg l f") == b"HD f7" and 0 < int(idle.ask("mg t t")[4:]) <= 500
        assert fetch(node, "/livez")[0] == 200
        kinds = [os.readlink(path) for path in Path(f"/proc/{node.process.pid}/fd").iterdir()]
        assert not [kind for kind in kinds if "memfd" in kind]
        assert sum(kind.endswith("/data/FORMAT") for kind in kinds) == 1
    node.stop()
    assert not re.search(r"took \d{7}", node.log()), "an inherited upload is timed from the boot"


def test_a_client_that_takes_no_replies_gets_them_afterwards(cluster):
    node = cluster.lone(*SMALL)
    value = os.urandom(500000)
    with node.connect() as slow, node.connect() as other, node.connect() as watcher:
        assert watcher.ask("watch deletions") == b"OK"
        assert slow.set("k", value) == slow.set("n", 0) == b"STORED"
        slow.send(b"get k\r\nincr n 1\r\n" * 40 + b"quit\r\n")
        wait_until(lambda: "conn_mwrite" in other.stats("conns").values(), "a full socket")
        assert "2 kept, 1 closed" in succeed(node, "restart")
        assert watcher.read_to_end() == b""
        for count in range(1, 41):
            assert slow.values() == [(b"k", value)] and int(slow.line()) == count
        assert slow.read_to_end() == b"" and other.get("n") == b"40"


def test_logins_and_grants_hold_and_tls_ends(cluster):
    chain, key = make_certificate(cluster.directory, "server")
    users = cluster.write("users", "ann:pw\nbob:pw\n")
    secure = ("127.0.0.1", cluster.free_port())
    node = cluster.lone(*SMALL, "-Y", users, "--grant", "ann,prefix=a:,access=write", "-Z", "-o",
                        f"ssl_chain_cert={chain},ssl_key={key}",
                        "-l", "notls:127.0.0.1,%s:%d" % secure)
    context = ssl.create_default_context(cafile=chain)
    with node.connect() as ann, node.connect() as bob, node.connect() as nobody, \
            Client(secure, context) as encrypted:
        for client, login in ((ann, "ann pw"), (bob, "bob pw"), (encrypted, "ann pw")):
            assert client.set("login", login) == b"STORED"
        users.write_text("ann:pw\n")
        assert "2 kept, 2 closed" in succeed(node, "restart")
        assert ann.set("a:k", 1) == b"STORED" and b"denied" in ann.set("b:k", 1)
        assert b"unauthenticated" in nobody.ask("get a:k")
        assert bob.read_to_end() == encrypted.read_to_end() == b""
    with Client(secure, context) as again:
        assert again.set("login", "ann pw") == b"STORED" and again.get("a:k") == b"1"


def test_the_old_program_goes_on_if_the_new_one_cannot(cluster):
    config = cluster.write("config", "")
    node = installed(cluster, cluster.new_node(*SMALL, "--config", config)).start()
    items = fill(node, 50)
    with node.connect() as client, socket.create_server(("127.0.0.1", 0)) as taken:
        for script, reason in (("", "Exec format error"),
                               ("#!/bin/sh\necho The configuration is valid.", "no ringcached"),
                               ("#!/bin/sh\nkill -ABRT $$", "it crashed"),
                               ("#!/bin/sh\necho no libfoo >&2; exit 127", "no libfoo")):
            install(node, script)
            assert reason in refusal(node.ringctl("restart"))
        install(node)
        for text, reason in (("--durability always", f"{config}:1"),
                             ("-Y /nonexistent", "/nonexistent"),
                             ("--memory-only", "cannot change in place"),
                             ("--http-listen %s:%d" % taken.getsockname(), "already in use")):
            config.write_text(text)
            assert reason in refusal(node.ringctl("restart"))
        assert node.log().count("serves clients") == 1 and client.get_many(items) == items

        # One that passes the trial and is gone a moment later.
        config.write_text("-I 2m")
        install(node, f'#!/bin/sh\nrm "$0"; exec {RINGCACHED} "$@"')
        assert "its old program again" in refusal(node.ringctl("restart"))
        install(node)
        assert "1 kept" in succeed(node, "restart")
        assert client.stats("settings")["item_size_max"] == 2 << 20
        assert client.get_many(items) == items


def state_of(node, version=1, flags=0, peer_protocol=0, connections=b""):
    """A descriptor of restart state, made as doc/formats.md says."""
    node.data_dir.mkdir(exist_ok=True)
    paths = b"".join(struct.pack("<H", len(path)) + path
                     for path in map(bytes, (RINGCACHED, node.data_dir)))
    state = os.memfd_create("state")
    os.write(state, b"RCIN" + struct.pack("<HBHH", version, flags, peer_protocol, 0) + paths
             + struct.pack("<iiHIH", -1, -1, 0, 0, 0) + connections)
    node.env["RINGCACHED_INHERITANCE"] = str(state)
    return state


def test_state_of_version_1_is_read_and_what_cannot_be_is_refused(cluster):
    node = cluster.new_node(*SMALL)
    for options, reason in (({"version": 99}, "version 1, not 99"),
                            ({"peer_protocol": 1}, "peer protocol")):
        with open(state_of(node, flags=1, **options), "rb") as state:
            done = run(RINGCACHED, *node.args, "--check-config", pass_fds=[state.fileno()],
                       env=node.env)
        assert done.returncode and reason in done.stderr

    # After `ms l 20000 F7 Oxyz k` and three bytes of its value.
    parser = bytes.fromhex(VERSION_1_PARSER)
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    parts = b"".join(struct.pack("<I", len(part)) + part
                     for part in (b"", b"de", b"MN\r\n", parser))
    connections = struct.pack("<iB", theirs.fileno(), 0) + parts
    with ours, theirs, open(state_of(node, connections=connections), "rb") as state:
        node.start(pass_fds=[state.fileno(), theirs.fileno()])
        ours.settimeout(PATIENCE_S)
        ours.sendall(bytes(19995) + b"\r\nmg l f s\r\n")
        expected = b"MN\r\nHD Oxyz kl\r\nHD f7 s20000\r\n"
        assert ours.makefile("rb").read(len(expected)) == expected
    with node.connect() as client:
        assert client.get("l") == b"abcde" + bytes(19995)


def test_a_stop_calls_a_restart_off(cluster):
    node = installed(cluster, cluster.new_node(*SMALL)).start()
    tried = cluster.directory / "tried"
    install(node, f"#!/bin/sh\n: >{tried}; exec sleep 1000")
    with subprocess.Popen([RINGCTL, "--data-dir", node.data_dir, "restart"],
                          stderr=subprocess.PIPE, text=True) as first:
        wait_until(tried.exists, "the trial")
        assert "restarting already" in refusal(node.ringctl("restart"))
        node.stop()
        assert "told to stop" in first.stderr.read() and first.wait() == 2


def test_listeners_follow_the_options_and_the_service_manager_is_told(cluster):
    first, second = (("127.0.0.1", cluster.free_port()) for _ in range(2))
    config = cluster.write("config", "-l 127.0.0.1,%s:%d" % first)
    pid_file = cluster.directory / "pid"
    node = cluster.new_node(*SMALL, "--config", config, "-P", pid_file, "-p", -1)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(PATIENCE_S)
        node.env["NOTIFY_SOCKET"] = "@" + manager.getsockname()[1:].decode()
        node.start()
        ready = b"READY=1\nMAINPID=%d" % node.process.pid
        assert manager.recv(100) == ready
        with Client(first) as client:
            node.port = client.stats("settings")["tcpport"]
            config.write_text("-l 127.0.0.1,%s:%d" % second)
            succeed(node, "restart")
            assert [manager.recv(100), manager.recv(100)] == [b"RELOADING=1", ready]
            assert client.set("k", 1) == b"STORED"
    for address in (second, node.address):
        with Client(address) as client:
            assert client.get("k") == b"1"
    with pytest.raises(ConnectionRefusedError):
        Client(first)
    assert int(pid_file.read_text()) == node.process.pid
    node.stop()
    assert not pid_file.exists()


def test_a_node_asks_before_it_loses_items(cluster):
    path = cluster.directory / "socket"
    node = cluster.lone(*SMALL, "--memory-only", "-s", path)
    with Client(path) as client:
        assert client.set("k", 1) == b"STORED"
        declined = node.ringctl("restart", "--force", input="no\n")
        assert declined.returncode == 1 and "loses all its 1 items" in declined.stdout
        assert client.get("k") == b"1"
        succeed(node, "restart", "--yes")
        assert client.get("k") is None
    with Client(path) as client:
        assert client.ask("mn") == b"MN"


@needs_root
def test_a_node_that_has_given_up_root_keeps_its_low_port():
    """In a namespace of its own, where port 11 is free."""
    with tempfile.TemporaryDirectory() as directory:
        place = Path(directory)
        shutil.chown(place, "nobody")
        shutil.copy(RINGCACHED, place)
        config = place / "config"
        config.write_text("")
        inside = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        started = subprocess.run(
            [*inside, place / "ringcached", "-d", "-u", "nobody", "-p", "11", "-P", place / "pid",
             "--logfile", place / "log", "--config", config, "--partitions", "8"],
            cwd=place, check=False, timeout=PATIENCE_S)
        assert started.returncode == 0
        pid = int((place / "pid").read_text())
        try:
            restart = (RINGCTL, "--data-dir", place / "ringcached-data", "restart")
            assert run(*restart).returncode == 0
            assert int((place / "pid").read_text()) == pid
            assert f"Uid:\t{pwd.getpwnam('nobody').pw_uid}\t" in Path(
                f"/proc/{pid}/status").read_text()
            assert ":000B 00000000:0000 0A" in Path(f"/proc/{pid}/net/tcp").read_text()
            wait_until(lambda: "restarted in place" in (place / "log").read_text(), "the log")
            config.write_text("-l 127.0.0.1:12")
            assert "Permission denied" in refusal(run(*restart))
        finally:
            os.kill(pid, signal.SIGTERM)
            wait_until(lambda: not (place / "pid").exists(), "the node to stop")


def test_a_member_that_the_ring_needs_takes_force(cluster):
    ring = cluster.ring(2, *SMALL)
    items = fill(ring[0], 50)
    declined = ring[0].ringctl("restart")
    assert declined.returncode == 1 and "--force" in declined.stdout
    succeed(ring[0], "restart", "--force")
    wait_settled(ring)
    assert holds(ring[0], items)


def test_django_notices_no_reload_no_change_of_replicas_and_no_restart(cluster):
    """One site is a member's own client, and one is behind a router. Both have the defaults."""
    config = cluster.write("config", "")
    options = ("--config", config, "-t", 1, *SMALL)
    ring = cluster.ring(5, *options)
    nodes = [*ring, cluster.router(ring, *options)]
    with ExitStack() as stack:
        crowds = []
        for node in (ring[0], nodes[-1]):
            site = ("127.0.0.1", cluster.free_port())
            stack.enter_context(serving(site, sys.executable, SITE, site[1],
                                        "%s:%d" % node.address))
            crowds.append(Visitors(site))
        for user, visitors in enumerate(crowds):
            visitors.log_in(user)
        with crowds[0].coming_and_going(0, pause_s=0.02), \
                crowds[1].coming_and_going(1, pause_s=0.02):
            def step(node, *command):
                succeed(node, *command)
                succeed(ring[0], "wait")
                for visitors in crowds:
                    visitors.await_a_round()

            config.write_text("--read-quorum 1\n--write-quorum all\n--durability quorum\n")
            for node in nodes:
                reload(node)
            for replicas in (5, 3):
                step(ring[replicas - 1], "replicas", "--yes", replicas)
                wait_settled(ring)
                members = status(ring[0])["members"]
                assert sum(member["share"] for member in members) == 8 * replicas
            for node in nodes:
                wait_until(lambda: node.ringctl("ok-to-stop").returncode == 0)
                step(node, "restart")
        for visitors in crowds:
            assert visitors.gone and all(
                visitors.request(user) == {"user": None} for user in visitors.gone)
        visits = sorted(crowds[0].visits + crowds[1].visits)
        assert visits == list(range(1, len(visits) + 1))
    for node in nodes:
        node.wait_log("restarted in place")
        assert node.log().count("restarted in place") == 1
