"""--grant in all three protocols, and hashed passwords."""
import base64
import re
import ssl
import string
import urllib.request
from contextlib import ExitStack

import pytest

import binary
from binary import Op
from harness import RINGCACHED, SOURCE, Client, run, storage_command, wait_until
from operating import reload
from test_security import logs_in, make_certificate, tls_node

DENIED = b"CLIENT_ERROR access denied"
LEVELS = ("read", "write", "admin")
NOBODY = "nobody"  # no grant allows it

# Each with the access that it needs. {k} is a key, and {b} the same in base64.
KEYED = {
    "read": ["get {k}", "gets {k}", "vget {k}", "mg {k} v", "mg {k} v q", "mg {b} b v", "me {k}",
             "me {b} b", "mg {k} s t f c k u C1"],
    "write": ["set {k} 0 0 1\r\n1", "add {k} 0 0 1\r\n1", "replace {k} 0 0 1\r\n1",
              "append {k} 0 0 1\r\n1", "prepend {k} 0 0 1\r\n1", "cas {k} 0 0 1 1\r\n1",
              "vset {k} 0 0 1 -\r\n1", "incr {k} 1", "decr {k} 1", "touch {k} 900", "gat 900 {k}",
              "gats 900 {k}", "mg {k} T900", "mg {k} N900", "mg {k} R900", "mg {b} b T900 q",
              "ms {k} 1\r\n1", "ms {b} 1 b q\r\n1", "ms {k} 1 MA\r\n1", "ma {k}", "ma {b} b q N0",
              "md {k} I", "md {k} x", "md {b} b q", "delete {k}",
              "set {k} 0 0 20000\r\n" + "1" * 20000, "set {k} 0 0 70000\r\n" + "1" * 70000],
    "admin": ["flush_prefix {k}"],
}
UNKEYED = {
    "read": ["version", "mn", "config get cluster", "get AmazonElastiCache:cluster",
             "stats prefixes"],
    "admin": ["stats cachedump 1 0", "stats cachedump 2 0", "lru_crawler metadump all",
              "lru_crawler mgdump all"],
    NOBODY: ["flush_all", "flush_all 1", "flush_prefix m", "stats",
             "stats settings", "stats slabs", "stats items",
             "stats sizes", "stats conns", "stats ring", "stats admission", "stats reset",
             "stats detail on", "stats detail off", "stats detail dump", "stats of_the_future",
             "verbosity 1", "cache_memlimit 100", "shutdown", "refresh_certs", "lru mode flat",
             "lru_crawler crawl all", "slabs automove 1", "watch connevents",
             "watch fetchers connevents", "watch nothing"],
}
# These need admin, and take the connection over.
WATCHES = ["watch", "watch fetchers", "watch mutations", "watch deletions", "watch evictions"]


def allows(level, needed):
    return needed in LEVELS[:LEVELS.index(level) + 1]


def log_in(node, user, tls=None):
    client = node.connect(tls)
    assert client.set("login", f"{user} pw") == b"STORED"
    return client


def exchange(client, command):
    """All that it answers."""
    client.send(f"{command}\r\nmn\r\nversion\r\nmn\r\n")
    reply = b""
    while not reply.endswith(end := b"MN\r\nVERSION 1.6.45\r\nMN\r\n"):
        reply += client.line() + b"\r\n"
    return reply[:-len(end)].strip()


def for_key(command, key):
    return command.replace("{k}", key).replace("{b}", base64.b64encode(key.encode()).decode())


@pytest.fixture(scope="module")
def guarded(module_cluster):
    """A user named after each level has it for mine:. Nothing may show or change the others."""
    names = (*LEVELS, "root", "nested")
    users = module_cluster.write("users", "".join(f"{name}:pw\n" for name in names))
    node = module_cluster.new_node(
        "--memory-only", "-A", "-I", "64k", "-Y", users,
        "--policy", "mine:cart:,conflicts=siblings", "--policy", "other:cart:,conflicts=siblings",
        *(f"--grant={level},prefix=mine:,access={level}" for level in LEVELS),
        "--grant=nested,prefix=mine:,access=admin", "--grant=nested,prefix=mine:ro:,access=read")
    node.http_port = module_cluster.free_port()
    node.args += ["--http-listen", f"127.0.0.1:{node.http_port}"]
    node.start()
    with log_in(node, "root") as root:
        root.set_many({key: "4242" for key in OTHERS})
        before = [exchange(root, f"mg {key} v c t") for key in OTHERS]
        yield node
        assert [exchange(root, f"mg {key} v c t") for key in OTHERS] == before


OTHERS = ("other:hidden", "other:cart:hidden", "mine", "Mine:hidden", "xmine:hidden")


def test_the_walk_knows_every_command():
    def names(path, pattern):
        found = set(re.findall(pattern, (SOURCE / "src" / path).read_text()))
        assert len(found) > 5, path
        return found
    walked = [command.split() for table in (KEYED, UNKEYED) for commands in table.values()
              for command in commands]
    assert (names("proto/text_parse.c", r'word_is\(name, "(\w+)"\)')
            | names("proto/text_admin.c", r'\{"(\w+)", \w+\},')
            ) - {words[0] for words in walked} == {"quit"}
    assert names("admin/stats.c", r'\{"(\w+)", put_\w+\}') <= {
        words[1] for words in walked if words[0] == "stats" and words[1:]}
    streams = re.findall(r'\{"(\w+)", WATCH_\w+\}', (SOURCE / "src/proto/watch.c").read_text())
    assert {f"watch {name}" for name in streams} - {*UNKEYED[NOBODY]} == {*WATCHES[1:]}


@pytest.mark.parametrize("level", LEVELS)
def test_every_text_and_meta_command_as_a_confined_user(guarded, level):
    with log_in(guarded, level) as client, log_in(guarded, "root") as root:
        denied = root.stats()["access_denied"]

        def check(command, allowed):
            nonlocal denied
            reply = exchange(client, command)
            assert (DENIED not in reply) if allowed else (reply == DENIED), command[:40]
            assert b"hidden" not in reply and b"4242" not in reply, command[:40]
            denied += not allowed
        for needed, commands in KEYED.items():
            for command in commands:
                for key in ("mine:k", "mine:cart:k", "mine:", *OTHERS):
                    check(for_key(command, key), allows(level, needed) and key not in OTHERS)
        for needed, commands in UNKEYED.items():
            for command in commands:
                check(command, allows(level, needed))
        for command in WATCHES if level != "admin" else ():
            check(command, False)
        assert root.stats()["access_denied"] == denied
        for letter in set(string.ascii_letters) - set("gsdaen"):
            assert exchange(client, f"m{letter} other:hidden") == b"ERROR"


@pytest.mark.parametrize("command", WATCHES[:-1])
def test_a_confined_watcher_sees_only_what_it_administers(guarded, command):
    with log_in(guarded, "nested") as watcher, log_in(guarded, "root") as root:
        assert watcher.ask(command) == b"OK"
        for key in ("other:seen", "mine:ro:seen", "mine", "mine:seen"):
            if key not in OTHERS:
                assert root.set(key, 1) == b"STORED" and root.ask(f"delete {key}") == b"DELETED"
            root.get(key)
        # Not even the numbering tells of the others.
        assert re.match(rb"ts=\S+ gid=1 type=\w+ key=mine%3Aseen ", watcher.line())


def test_a_watcher_sees_no_eviction_of_others_and_follows_a_reload(cluster):
    config = cluster.write("conf", "--grant ann,prefix=a:,access=admin\n")
    node = cluster.lone("--memory-only", "-m", 8, "--config", config,
                        "-Y", cluster.write("users", "ann:pw\nroot:pw"))
    with log_in(node, "ann") as ann, log_in(node, "root") as root:
        def evict(*prefixes):
            root.set_many({f"{prefix}:{i}": "x" * 9000 for i in range(1500 // len(prefixes))
                           for prefix in prefixes})
        assert ann.ask("watch evictions deletions") == b"OK"
        evict("a", "b", "c")
        assert root.set("a:end", 1) == b"STORED" and root.ask("delete a:end") == b"DELETED"
        lines = list(iter(lambda: ann.line().split()[2:4], [b"type=deleted", b"key=a%3Aend"]))
        assert lines and all(key.startswith(b"key=a%3A") for _, key in lines)

        config.write_text("--grant ann,prefix=d:,access=admin\n")
        reload(node)
        for key in ("a:gone", "d:gone"):
            assert root.set(key, 1) == b"STORED" and root.ask(f"delete {key}") == b"DELETED"
        while b"type=deleted" not in (line := ann.line()):
            pass
        assert b"key=d%3Agone" in line


def test_every_binary_opcode_as_a_confined_user(guarded):
    reads = {Op.GET, Op.GETQ, Op.GETK, Op.GETKQ}
    writes = {
        **dict.fromkeys((Op.SET, Op.SETQ, Op.ADD, Op.ADDQ, Op.REPLACE, Op.REPLACEQ),
                        (b"1", binary.item())),
        **dict.fromkeys((Op.APPEND, Op.APPENDQ, Op.PREPEND, Op.PREPENDQ), (b"1", b"")),
        **dict.fromkeys((Op.INCR, Op.INCRQ, Op.DECR, Op.DECRQ), (b"", binary.counter(1, 1, 0))),
        **dict.fromkeys((Op.TOUCH, Op.GAT, Op.GATQ, Op.GATK, Op.GATKQ), (b"", binary.expiry(900))),
        **dict.fromkeys((Op.DELETE, Op.DELETEQ), (b"", b""))}
    of_the_connection = {Op.NOOP, Op.QUIT, Op.QUITQ, Op.SASL_AUTH, Op.SASL_STEP}
    for level in LEVELS:
        with guarded.connect() as client:
            def statuses(*args):
                return {reply.status for reply in binary.pipeline(client, binary.request(*args))}
            assert statuses(Op.SASL_AUTH, b"PLAIN", b"root\0%s\0pw" % level.encode()) == {binary.OK}
            for opcode in sorted(set(range(256)) - of_the_connection):
                if opcode in reads or opcode in writes:
                    rest = writes.get(opcode, ())
                    assert statuses(opcode, b"other:hidden", *rest) == {binary.DENIED}
                    assert (binary.DENIED in statuses(opcode, b"mine:k", *rest)) == (
                        level == "read" and opcode in writes)
                elif opcode in (Op.VERSION, Op.SASL_LIST):
                    assert statuses(opcode) == {binary.OK}
                elif opcode in (Op.FLUSH, Op.FLUSHQ, Op.STAT):
                    assert statuses(opcode) == {binary.DENIED}
                else:
                    assert statuses(opcode) == {binary.UNKNOWN_COMMAND}
            for group in (b"settings", b"reset", b"conns", b"detail on", b"detail dump"):
                assert statuses(Op.STAT, group) == {binary.DENIED}


def test_a_pipeline_is_judged_by_the_login_before_each_request(guarded):
    def login(user):
        return binary.request(Op.SASL_AUTH, b"PLAIN", b"\0%s\0pw" % user)
    get = binary.request(Op.GET, b"other:hidden")
    with guarded.connect() as client:
        replies = binary.pipeline(client, login(b"read"), get, login(b"root"), get, login(b"read"),
                                  get)
    assert [reply.status for reply in replies[1::2]] == [binary.DENIED, binary.OK, binary.DENIED]


def test_multi_gets_and_noreply_keep_their_framing(guarded):
    hit = b"VALUE mine:a 0 1\r\n1\r\n"
    with log_in(guarded, "write") as client:
        assert client.set("mine:a", 1) == b"STORED"
        for keys in ("mine:a other:hidden", "other:hidden mine:a", "other:hidden mine:a mine ",
                     "mine:a" + " other:hidden mine:absent" * 1000):
            assert exchange(client, f"get {keys}") == hit + DENIED
            assert exchange(client, "get mine:a") == hit + b"END"
        for command in ("set other:hidden 0 0 1 noreply\r\n1", "delete other:hidden noreply",
                        "incr other:hidden 1 noreply", "flush_all noreply", "shutdown noreply",
                        "flush_prefix other: noreply"):
            assert exchange(client, command) == b""
        # In base64 the key is what the letters decode to, whatever they spell.
        assert exchange(client, "mg mine b") == DENIED


def test_a_reader_does_not_win_a_stale_item(guarded):
    with log_in(guarded, "write") as writer, log_in(guarded, "read") as reader:
        assert writer.set("mine:stale", 1) == b"STORED" and writer.ask("md mine:stale I") == b"HD"
        assert reader.ask("mg mine:stale") == b"HD X"
        assert writer.ask("mg mine:stale") == b"HD X W"


def test_the_longest_prefix_decides_also_in_dumps_and_flushes(guarded):
    with log_in(guarded, "admin") as admin, log_in(guarded, "nested") as nested:
        admin.set_many({"mine:ro:k": 1, "mine:rw:k": 2})
        assert nested.get("mine:ro:k") == b"1" and nested.set("mine:ro:k", 3) == DENIED
        for command in ("stats cachedump 1 0", "lru_crawler mgdump all"):
            assert b"mine:ro:k" in exchange(admin, command)
            listed = exchange(nested, command)
            assert b"mine:rw:k" in listed and b"mine:ro:k" not in listed
        assert exchange(nested, "stats cachedump 1 1").count(b"ITEM mine:") == 1
        for prefix in ("mine:", "mine:r", "mine:ro:", "mine:ro:k"):
            assert nested.ask(f"flush_prefix {prefix}") == DENIED
        assert nested.ask("flush_prefix mine:rw") == b"OK"
        assert nested.get_many(["mine:ro:k", "mine:rw:k"]) == {b"mine:ro:k": b"1"}


def test_figures_are_shown_only_of_ones_own_prefixes(guarded):
    for user, shown in (("read", {"mine:cart:"}), ("root", {"mine:cart:", "other:cart:"})):
        with log_in(guarded, user) as client:
            assert {name.rsplit(":", 1)[0] for name in client.stats("prefixes")} == shown
    with log_in(guarded, "read") as reader:
        errors = reader.stats("prefixes")["mine:cart::errors"]
        assert reader.set("mine:cart:1", 1) == DENIED
        assert reader.stats("prefixes")["mine:cart::errors"] == errors + 1


def test_the_http_pages_show_no_key_and_no_user(guarded):
    with log_in(guarded, "nested") as client:
        assert client.ask("get other:hidden") == DENIED
    for path in ("", "status.json", "metrics"):
        with urllib.request.urlopen(f"http://127.0.0.1:{guarded.http_port}/{path}") as page:
            assert not re.search(rb"hidden\b(?![>=; ])|nested", page.read())


def test_a_refusal_is_logged_as_one_line_of_text(cluster):
    node = cluster.lone("--memory-only", "-Y", cluster.write("users", "ann:pw"),
                        "--grant", "ann,prefix=a:,access=write")
    with log_in(node, "ann") as client:
        assert client.ask(for_key("md {b} b", '%s"\n\x1b[2J\x9b')) == DENIED
    node.wait_log("denied user")
    assert re.search(r'denied user "ann" at 127\.0\.0\.1:\d+ write access to key '
                     + re.escape(r'"%s\x22\x0a\x1b[2J\xc2\x9b"') + "\n", node.log())


def test_a_login_cannot_leave_its_grants_by_its_other_name(cluster):
    node = cluster.lone("--memory-only", "-Y", cluster.write("users", "ann@h:pw\nbob@h:pw"),
                        "--grant=ann,prefix=a:,access=write", "--grant=bob@h,prefix=*,access=read")
    for user in ("ann", "ann@h", "bob", "bob@h"):
        with log_in(node, user) as client:
            assert client.set("b:k", 1) == DENIED
            assert client.ask("get b:k") == (DENIED if "ann" in user else b"END")


def test_a_certificate_confines_its_holder(cluster):
    ann, ops = (make_certificate(cluster.directory, name) for name in ("ann", "ops"))
    authorities = cluster.write("ca.pem", ann[0].read_text() + ops[0].read_text())
    node, _ = tls_node(cluster, "-o", f"ssl_verify_mode=2,ssl_ca_cert={authorities}",
                       "--grant", "ann,prefix=a:,access=write")

    def holder(identity):
        context = ssl.create_default_context(cafile=cluster.directory / "server.pem")
        context.load_cert_chain(*identity)
        return context
    context = holder(ann)
    with node.connect(context) as client:
        assert client.set("a:k", 1) == b"STORED" and client.set("b:k", 1) == DENIED
        session = client.socket.session
    with Client(node.address) as plain, context.wrap_socket(
            plain.socket.dup(), server_hostname="localhost", session=session) as resumed:
        resumed.sendall(b"flush_all\r\n")
        assert resumed.recv(100).strip() == DENIED and resumed.session_reused
    with node.connect(holder(ops)) as client:
        assert client.set("b:k", 1) == b"STORED"

    # An alternative name counts too, and a login cannot widen what the certificate allows.
    node.args += ["--grant=localhost,prefix=l:,access=write", "--grant=bob,prefix=*,access=read",
                  "-Y", cluster.write("users", "root:pw\nbob:pw")]
    node.restart()
    with log_in(node, "root", holder(ops)) as client:
        assert client.set("l:k", 1) == b"STORED" and client.set("b:k", 1) == DENIED
    with log_in(node, "bob", holder(ops)) as client:
        assert client.get("l:k") == b"1"
        assert client.set("l:k", 2) == client.ask("get b:k") == DENIED


@pytest.mark.threaded
def test_a_reload_changes_grants_and_never_sets_a_user_free(cluster):
    users = cluster.write("users", "ann:pw\ncy:pw\n")
    config = cluster.write("config", "--grant ann,prefix=a:,access=write\n")
    node = cluster.lone("--memory-only", "-Y", users, "--config", config,
                        "--grant", "cy,prefix=c:,access=read")
    with log_in(node, "ann") as ann, log_in(node, "cy") as cy:
        assert ann.set("a:k", 1) == b"STORED" and ann.set("b:k", 1) == DENIED
        users.write_text("ann:pw\nbob:pw\n")
        config.write_text("--grant bob,prefix=b:,acess=write\n")
        reload(node, "reloaded nothing")
        assert not logs_in(node, "bob pw") and ann.set("a:k", 1) == b"STORED"

        config.write_text("--grant bob,prefix=b:,access=write\n--grant ann,prefix=b:,access=read\n")
        reload(node)
        with log_in(node, "bob") as bob:
            assert bob.set("b:k", 2) == b"STORED" and bob.set("a:k", 2) == DENIED
        assert ann.get("b:k") == b"2" and ann.ask("get a:k") == DENIED

        config.write_text("")
        reload(node)
        assert ann.ask("get b:k") == cy.ask("get b:k") == DENIED and cy.get("c:k") is None
    with log_in(node, "ann") as ann:
        assert ann.ask("get b:k") == DENIED


def test_a_grant_for_other_users_holds_for_one_that_has_lost_its_own(cluster):
    base = "--grant ops,prefix=*,access=admin\n--grant *,prefix=public:,access=read\n"
    config = cluster.write("config", base + "--grant ann,prefix=a:,access=write\n"
                           "--grant ann,prefix=a:secret,access=none\n")
    node = cluster.lone("--memory-only", "--config", config,
                        "-Y", cluster.write("users", "ann:pw\nbob:pw\nops:pw\n"))
    with log_in(node, "ann") as ann:
        assert ann.set("a:k", 1) == b"STORED"
        assert ann.ask("get a:secret") == ann.ask("get public:k") == DENIED
    config.write_text(base)
    for change in (reload, lambda node: node.restart()):
        change(node)
        for user in ("ann", "bob"):
            with log_in(node, user) as client:
                assert client.get("public:k") is None
                assert client.ask("get a:k") == client.ask("stats") == DENIED
    node.wait_log('denied user "bob"', 2)
    with log_in(node, "ops") as ops:
        assert ops.set("a:k", 1) == b"STORED" and ops.stats()["access_denied"] == 4
    assert "every key" not in node.log()


@pytest.mark.parametrize("grant, cause", [
    ("ann", "the prefix is missing"), ("ann,prefix=a:", "the access is missing"),
    ("prefix=a:,access=read", "the user is missing"), ("ann,prefix=,access=read", "is empty"),
    ("ann,prefix=a:,access=rw", "no such access"), ("ann,access=none,access=read", "twice"),
    ("ann,prefx=a:,access=read", "unknown key"), ("ann,prefix=a:,prefix=b:,access=read", "twice"),
    (f"ann,prefix={'a' * 251},access=read", "longer"), ("bob,access=read,prefix=b:", "already")])
def test_a_bad_grant_gets_one_line(cluster, grant, cause):
    done = run(RINGCACHED, "--check-config", "--memory-only", "-Y", cluster.write("users", "a:b"),
               "--grant", "bob,prefix=b:,access=write", "--grant", grant)
    line, = done.stderr.splitlines()
    assert done.returncode == 64 and grant in line and cause in line
    assert "prefix=PREFIX,access=read|write|admin" in line


def test_grants_that_confine_less_than_they_seem_to_are_named(cluster):
    def check(*args):
        return run(RINGCACHED, "--check-config", "--memory-only", "-p", cluster.free_port(),
                   "--grant", "ann,prefix=a:*,access=read", *args)
    assert check().returncode == 64 and "needs clients to have names" in check().stderr
    warnings = check("-Y", cluster.write("users", "anne:pw")).stderr
    assert "has no such user" in warnings and "not a wildcard" in warnings
    assert 'and so with every key: "anne"' in warnings
    certificate, key = make_certificate(cluster.directory, "server")
    assert "that show no certificate" in check(
        "-Z", "-o", f"ssl_chain_cert={certificate},ssl_key={key},ssl_ca_cert={certificate}",
        "-o", "ssl_verify_mode=1").stderr


# ---- Hashes ----

HASHES = {  # of "open:sesame"
    "sha256": "$5$pepper$FD.eTwpdFB9/SjHNY.vjiTgKzXCgCDkdkl7KxW2VJgB",
    "sha512": "$6$rounds=1000$pepper$W0kYqOCSyzLcxcmxxjCamLIAihxkRiw95CrNY6HOeLbET0so"
              "qCRdB4dDWFL3zBi5iQL4UwuzDQAmOg5tuBD7//",
    "bcrypt": "$2y$04$abcdefghijklmnopqrstuu2GbQLdjwBFdH8CcOE866nGziodmvO8K",
    "yescrypt": "$y$j75$pepperpepper$4YnRPt4N3yNryRCs.dPZsiMM7U/8vY0QNnSu/x5.kb7",
}


@pytest.mark.threaded
def test_passwords_may_be_hashes(cluster):
    users = cluster.write("users", "".join(f"{user}:{text}\n" for user, text in HASHES.items())
                          + f"shadow:{HASHES['sha256']}:19000:0:99999:7:::\nplain:$5cash$\n")
    node = cluster.lone("--memory-only", "-Y", users)
    for user in (*HASHES, "shadow"):
        for _ in range(2):
            assert not logs_in(node, f"{user} open:sesamE") and logs_in(node, f"{user} open:sesame")
    for attempt in ("sha256 open:sesame\0x", f"sha256 {HASHES['sha256']}", "eve open:sesame",
                    "plain open:sesame", "sha256 ", "sha256 " + "x" * 5000):
        assert not logs_in(node, attempt)
    assert logs_in(node, "plain $5cash$")

    users.write_text(f"sha256:{HASHES['sha256']}\n")
    reload(node)
    assert not logs_in(node, "bcrypt open:sesame")
    with node.connect() as client:
        replies = binary.pipeline(
            client, binary.request(Op.SASL_AUTH, b"PLAIN", b"\0sha256\0open:sesame"),
            binary.request(Op.GET, b"k"))
        assert [reply.status for reply in replies] == [binary.OK, binary.NOT_FOUND]


@pytest.mark.parametrize("text", ["$apr1$salt$hunter2", "$argon2id$v=19$hunter2", "{SHA}hunter2",
                                  "!$6$salt$hunter2", "$6$salt$hunter2 # ann"])
def test_a_hash_that_cannot_be_checked_is_not_taken_for_a_password(cluster, text):
    done = run(RINGCACHED, "--check-config", "-Y", cluster.write("users", f"bob:pw\nann:{text}"))
    assert done.returncode == 78 and "users:2: the password looks like a hash" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.threaded
def test_a_slow_hash_holds_up_nobody_else(cluster):
    hours = "$2b$28$" + "a" * 53
    users = cluster.write("users", f"ann:{HASHES['sha256']}\nslow:{hours}\nbob:pw\n")
    node = cluster.lone("--memory-only", "-t", 1, "-Y", users)
    with ExitStack() as stack:
        for i in range(4):
            stack.enter_context(node.connect()).send(storage_command("login", f"slow guess{i}"))
        with log_in(node, "bob") as bob:
            wait_until(lambda: list(bob.stats("conns").values()).count("conn_io_queue") >= 4,
                       "the slow logins to wait")
            assert logs_in(node, "ann open:sesame") and not logs_in(node, "ann wrong")
            assert bob.set("k", 1) == b"STORED"
        node.stop()
