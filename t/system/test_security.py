"""Logins, TLS for clients, and the secret between nodes."""
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import binary
from binary import Op
from harness import RINGCACHED, Client, run, wait_settled, wait_until
from operating import reload

OLD, NEW = "old-secret-0123456789", "new-secret-0123456789"


def logs_in(node, credentials):
    with node.connect() as client:
        return client.set("login", credentials) == b"STORED"


def test_nothing_is_served_before_a_login(cluster):
    users = cluster.write("users", "\ufeff# staff\r\n ann:open:sesame \r\n\r\nbob:pw")
    node = cluster.lone("--memory-only", "-Y", users)
    with node.connect() as client:
        assert client.set("login", "ann open:sesame") == b"STORED"
        assert client.set("k", "private") == b"STORED"
    for command in ("get k", "mg k v", "stats", "lru_crawler metadump all", "config get cluster"):
        with node.connect() as client:
            assert client.ask(command).startswith(b"CLIENT_ERROR")
    with node.connect() as client:
        client.send("set login 0 0 6\r\nann pw\r\nget k\r\n")
        assert client.line().startswith(b"CLIENT_ERROR")
        assert client.line().startswith(b"CLIENT_ERROR")
    with node.connect() as client:
        assert binary.ask(client, Op.GET, b"k").status == binary.DENIED
    with node.connect() as client:
        assert binary.ask(client, Op.SASL_AUTH, b"PLAIN", b"\0bob\0wrong").status == binary.DENIED
        assert binary.ask(client, Op.SASL_AUTH, b"PLAIN", b"\0bob\0pw").status == binary.OK
        assert binary.ask(client, Op.GET, b"k").status == binary.OK

    users.write_text("eve:new\n")
    reload(node)
    assert logs_in(node, "eve new") and not logs_in(node, "bob pw")
    users.write_text("no colon, hunter2\n")
    reload(node, "reloaded in part")
    assert logs_in(node, "eve new")
    assert "users:1: expected USER:PASSWORD" in node.log() and "hunter2" not in node.log()


def test_a_sasl_user_may_leave_out_the_host_that_the_file_adds(cluster):
    node = cluster.new_node("--memory-only", "-S")
    node.env["MEMCACHED_SASL_PWDB"] = str(cluster.write("users", "app@cache-1:pw\n"))
    node.start()
    for login, status in ((b"app\0pw", binary.OK), (b"app@cache-1\0pw", binary.OK),
                          (b"app\0wrong", binary.DENIED), (b"app@other\0pw", binary.DENIED)):
        with node.connect() as client:
            assert binary.ask(client, Op.SASL_AUTH, b"PLAIN", b"\0" + login).status == status


def make_certificate(directory, name):
    """Self-signed. Returns the files of the certificate and the key."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    done = run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
               "-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost",
               "-out", certificate, "-keyout", key)
    assert done.returncode == 0, done.stderr
    return certificate, key


def tls_node(cluster, *args):
    certificate, key = make_certificate(cluster.directory, "server")
    node = cluster.lone("--memory-only", "-Z", "-o", f"ssl_chain_cert={certificate},ssl_key={key}",
                        *args)
    return node, ssl.create_default_context(cafile=certificate)


@pytest.mark.threaded
def test_tls_carries_small_and_large_pipelines(cluster):
    plain = cluster.free_port()
    node, trust = tls_node(cluster, "-l", f"127.0.0.1,notls:127.0.0.1:{plain}")
    items = {b"k%d" % i: bytes([i % 256]) * (900000 if i % 200 == 0 else 100) for i in range(3000)}
    with node.connect(trust) as client:
        client.set_many(items)
        assert client.get_many(items) == items
    with node.connect() as client:
        client.send("get k1\r\n")
        assert b"VALUE" not in client.read_to_end()
    with Client(("127.0.0.1", plain)) as client:
        assert client.stats()["ssl_handshake_errors"] == 1


@pytest.mark.threaded
def test_certificates_are_replaced_without_a_restart(cluster):
    node, trust = tls_node(cluster)
    with node.connect(trust) as client:
        for by_signal in (False, True):
            certificate, key = make_certificate(cluster.directory, "server")
            if by_signal:
                reload(node)
            else:
                assert client.ask("refresh_certs") == b"OK"
            with pytest.raises(ssl.SSLCertVerificationError):
                node.connect(trust)
            trust = ssl.create_default_context(cafile=certificate)
            node.connect(trust).close()
        key.write_text("not a key")
        assert client.ask("refresh_certs").startswith(b"SERVER_ERROR")
        node.connect(trust).close()


def test_client_certificates_can_be_demanded(cluster):
    known, unknown = (make_certificate(cluster.directory, name) for name in ("known", "unknown"))
    node, trust = tls_node(cluster, "-o", f"ssl_verify_mode=2,ssl_ca_cert={known[0]}")
    for identity in (None, unknown):
        if identity:
            trust.load_cert_chain(*identity)
        with pytest.raises(OSError), node.connect(trust) as client:
            client.ask("version")
    trust.load_cert_chain(*known)
    with node.connect(trust) as client:
        assert client.ask("version") == b"VERSION 1.6.45"


def test_each_listener_has_its_own_terms(cluster):
    known = make_certificate(cluster.directory, "known")
    lax, only_binary = cluster.free_port(), cluster.free_port()
    node, trust = tls_node(
        cluster, "-o", f"ssl_verify_mode=1,ssl_ca_cert={known[0]}", "-l",
        f"mtls:127.0.0.1,btls:127.0.0.1:{lax},notls:proto[binary]:127.0.0.1:{only_binary}")
    with Client(("127.0.0.1", lax), trust) as client:
        assert client.ask("version") == b"VERSION 1.6.45"
        session = client.socket.session
    for resumed in (None, session):
        with pytest.raises(OSError), socket.create_connection(node.address, 60) as plain, \
                trust.wrap_socket(plain, server_hostname="localhost", session=resumed) as link:
            link.sendall(b"version\r\n")
            link.recv(100)
    trust.load_cert_chain(*known)
    with node.connect(trust) as client:
        assert client.ask("version") == b"VERSION 1.6.45"
    with Client(("127.0.0.1", only_binary)) as client:
        assert binary.ask(client, Op.GET, b"k").status != binary.OK
    with Client(("127.0.0.1", only_binary)) as client:
        client.send("version\r\n" * 10)
        assert b"VERSION" not in client.read_to_end()


def test_a_weak_secret_is_refused_without_being_shown(cluster):
    for content, cause in (("hunter2\n", "at least 16"), ("# none\n\n", "holds no secret")):
        done = run(RINGCACHED, "--check-config", "--secret-file", cluster.write("weak", content))
        assert done.returncode == 78 and cause in done.stderr and "hunter2" not in done.stderr


@pytest.mark.threaded
def test_a_wrong_secret_is_named_on_both_ends_and_can_be_rotated_in(cluster):
    ours, theirs = cluster.write("ours", OLD), cluster.write("theirs", f"\ufeff{NEW} \r\n{OLD}\r\n")
    first = cluster.new_member("--secret-file", ours).start()
    second = cluster.new_member("--secret-file", theirs, seeds=[first]).start()
    for node in (first, second):
        node.wait_log("wrong secret")
    with second.connect() as client:
        assert client.ask("get k").startswith(b"SERVER_ERROR")

    ours.write_text(f"{OLD}\n{NEW}\n")
    reload(first)
    wait_settled([first, second])
    assert first.log().count("wrong secret") == second.log().count("wrong secret") == 1
    assert all(secret not in node.log() for secret in (OLD, NEW) for node in (first, second))


@pytest.mark.threaded
def test_a_busy_peer_link_changes_its_keys_and_stays_up(cluster):
    nodes = cluster.ring(2, "--memory-only", "-m", 256)
    items = {b"k%d" % i: bytes([i]) * 900000 for i in range(16)}
    broken = [node.stats("ring")["links_broken"] for node in nodes]

    def load(node):
        def both_changed_twice():
            client.set_many(items)
            return all(end.stats("ring")["peer_key_updates"] >= 2 for end in nodes)
        with node.connect() as client:
            wait_until(both_changed_twice, "key updates")
            assert client.get_many(items) == items
    with ThreadPoolExecutor() as pool:
        list(pool.map(load, nodes))
    assert [node.stats("ring")["links_broken"] for node in nodes] == broken


def test_a_server_with_only_a_certificate_is_not_taken_for_a_node(cluster):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*make_certificate(cluster.directory, "impostor"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        node = cluster.new_member("--join", "127.0.0.1:%d" % server.getsockname()[1]).start()
        try:
            with context.wrap_socket(server.accept()[0], server_side=True) as link:
                assert link.recv(100) == b""
        except (ssl.SSLError, ConnectionError):
            pass  # it hung up even sooner
        node.wait_log("not a node of a ring")


def test_strangers_on_the_peer_port_are_bounded_and_keep_no_node_out(cluster):
    first = cluster.new_member().start()
    with ExitStack() as stack:
        silent = [stack.enter_context(Client((first.host, first.peer_port))) for _ in range(200)]
        first.wait_log("too many handshakes at once")
        noisy = stack.enter_context(Client((first.host, first.peer_port)))
        noisy.send("get k\r\n" * 100)
        assert b"END" not in noisy.read_to_end()
        second = cluster.new_member("--join", f"localhost:{first.peer_port}").start()
        wait_settled([first, second])
        assert all(client.read_to_end() == b"" for client in silent)
    assert first.log().count("too many handshakes") == 1
