"""The bytes that clients depend on, against a lone node and through a ring."""
import re
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import binary
from binary import Op
from harness import run, wait_until

MEGABYTE = 1 << 20
BAD_FORMAT = "CLIENT_ERROR bad command line format"
NOT_NUMERIC = "CLIENT_ERROR cannot increment or decrement non-numeric value"


@pytest.fixture(params=["lone", "ring"])
def server(request):
    """A node with no items."""
    if request.param == "lone":
        server = request.getfixturevalue("shared_node")
    else:
        server = request.getfixturevalue("shared_ring")[1]
    with server.connect() as client:
        assert client.ask("flush_all") == b"OK"
    return server


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


def wire(text):
    return text.replace("|", "\r\n").encode("latin-1")


# Each is what is sent and all that comes back, with | for CR LF.
DIALOGUES = {
    "version": ("version|", "VERSION 1.6.45|"),
    "noreply": (
        "set k 0 0 1 noreply|4|add k 0 0 1 noreply|0|replace no 0 0 1 noreply|0|"
        "prepend k 0 0 1 noreply|3|append k 0 0 1 noreply|5|cas k 0 0 1 0 noreply|0|"
        "incr k 10 noreply|decr k 1 noreply|incr k x noreply|touch k 99 noreply|delete no noreply|"
        "verbosity 0 noreply|get k|",
        "VALUE k 0 3|354|END|"),
    "multi-get order": (
        "set a 1 0 1|A|set b 2 0 1|B|get b none a b|",
        "STORED|STORED|VALUE b 2 1|B|VALUE a 1 1|A|VALUE b 2 1|B|END|"),
    "flags of 32 bits": ("set k 4294967295 0 0||get k|", "STORED|VALUE k 4294967295 0||END|"),
    "append keeps flags and expiry": (
        "append k 0 0 1|x|set k 3 0 1|m|append k 4 -1 1|z|prepend k 5 -1 1|a|get k|",
        "NOT_STORED|STORED|STORED|STORED|VALUE k 3 3|amz|END|"),
    "past expiry": (
        "set a 0 0 1|x|set a 0 -1 1|y|set b 0 2592001 1|y|set c 0 2592000 1|y|"
        "set d 0 0 1|x|touch d -1|set e 0 0 1|x|gat -1 e|get a b c d e|",
        "STORED|STORED|STORED|STORED|STORED|TOUCHED|STORED|VALUE e 0 1|x|END|VALUE c 0 1|y|END|"),
    "cas needs the token": (
        "cas k 0 0 1 1|x|set k 0 0 1|x|cas k 0 0 1 0|y|cas k 0 0 1 18446744073709551615|y|",
        "NOT_FOUND|STORED|EXISTS|EXISTS|"),
    "counters": (
        "incr k 1|set k 6 0 1|9|incr k 1|get k|incr k 18446744073709551607|decr k 2|",
        "NOT_FOUND|STORED|10|VALUE k 6 2|10|END|1|0|"),
    "counter errors": (
        "set k 0 0 2|-4|incr k 1|set k 0 0 0||decr k 1|incr k -4|",
        f"STORED|{NOT_NUMERIC}|STORED|{NOT_NUMERIC}|CLIENT_ERROR invalid numeric delta argument|"),
    "values are counted bytes": (
        "set k 0 0 9|\0|END|\xff|get k|", "STORED|VALUE k 0 9|\0|END|\xff|END|"),
    "keys": (
        f"set \xa0\x85\xff 0 0 1|x|set {'k' * 250} 0 0 1|y|get \xa0\x85\xff {'k' * 250}|"
        f"get {'k' * 251}|",
        f"STORED|STORED|VALUE \xa0\x85\xff 0 1|x|VALUE {'k' * 250} 0 1|y|END|{BAD_FORMAT}|"),
    "bad lines": (
        "|SET k|stats nothing|get|set k 0 0|set k 0 0 1|xyzget k|",
        f"ERROR|ERROR|ERROR|{BAD_FORMAT}|{BAD_FORMAT}|CLIENT_ERROR bad data chunk|END|"),
    "too large": (
        f"set k 0 0 1|x|set k 0 0 {MEGABYTE}|{'x' * MEGABYTE}|get k|",
        "STORED|SERVER_ERROR object too large for cache|END|"),
    "largest value": (
        f"set k 0 0 {MEGABYTE - 1}|{'x' * (MEGABYTE - 1)}|append k 0 0 1|x|mg k v|",
        f"STORED|NOT_STORED|VA {MEGABYTE - 1}|{'x' * (MEGABYTE - 1)}|"),
    "flush": (
        "set k 0 0 1|x|flush_all |add k 0 0 1|y|flush_all  0 noreply|add k 0 0 1|z|get k|",
        "STORED|OK|STORED|STORED|VALUE k 0 1|z|END|"),
    "meta flag order": (
        "ms k 1 F9|x|mg k t Oz s k v f|mg no v c k Oz|", "HD|VA 1 t-1 Oz s1 kk f9|x|EN kno Oz|"),
    "meta quiet": (
        "ms k 1 q|1|mg no v q|mg k v q|ma k q v|ma new N0 q|md k q|md k q|", "VA 1|1|NF|"),
    "meta modes": (
        "ms k 1 MR|x|ms k 1 MA|x|ms k 1 ME F2|b|ms k 1 ME|x|ms k 1 MP|a|ms k 1 MA F5|c|mg k f v|",
        "NS|NS|HD|NS|HD|HD|VA 3 f2|abc|"),
    "meta base64": ("ms eCB5 1 b|v|mg eCB5 k b s|ms eHk= 1 b|w|get xy|",
                    "HD|HD keCB5 b s1|HD|VALUE xy 0 1|w|END|"),
    "meta arithmetic": ("ma k|ma k N0 J40 D9 v|ma k D2 v|ma k M- D50 v|",
                        "NF|VA 2|40|VA 2|42|VA 1|0|"),
    "meta tokens": (
        "ms k 1 E5 c|1|gets k|md k C6|ma k C5 E6 c|cas k 0 0 1 6|7|md k x E8|mg k c s|",
        "HD c5|VALUE k 0 1 5|1|END|EX|HD c6|STORED|HD|HD c8 s0|"),
    "meta stale": ("ms k 1|x|md k I|mg k v|mg k|ms k 1|y|mg k|", "HD|HD|VA 1 X W|x|HD Z X|HD|HD|"),
    "meta errors": ("ms k 4 ?|mn||mg k s s|mg k Lpath Pproxy|",
                    "CLIENT_ERROR invalid flag|CLIENT_ERROR duplicate flag|EN|"),
}


@pytest.mark.parametrize("name", DIALOGUES)
def test_dialogue(client, name):
    sent, wanted = map(wire, DIALOGUES[name])
    client.send(sent + b"quit\r\nversion\r\n")
    assert client.read_to_end() == wanted


def test_a_request_may_arrive_byte_by_byte(client):
    for byte in wire("set k 0 0 2|ab|get k|"):
        client.send(bytes([byte]))
        time.sleep(0.001)
    assert client.line() == b"STORED"
    assert client.values() == [(b"k", b"ab")]


def test_a_multi_get_takes_any_number_of_keys(client):
    items = {b"key%d" % number: b"%d" % number for number in range(0, 20000, 40)}
    client.set_many(items)
    client.send(b"get " + b" ".join(b"key%d" % number for number in range(20000)) + b"\r\n")
    assert client.values() == list(items.items())


def test_only_a_new_value_changes_the_token(client):
    def token():
        return client.ask("mg k c")
    client.set("k", 1)
    seen = {token()}
    client.ask("touch k 500")
    client.ask("mg k R900 T800")
    assert token().removesuffix(b" Z") in seen
    for change in ("set k 0 0 1|1", "incr k 0", "append k 0 0 0|"):
        client.ask(wire(change))
        seen.add(token())
    assert len(seen) == 4


def test_items_expire_unless_told_otherwise(client):
    for key in ("counted", "appended", "set", "touched"):
        client.set(key, 1, exptime=3)
    client.send(wire("incr counted 1|append appended 0 0 1|0|set set 0 0 1|2|touch touched 0|"))
    assert [client.line() for _ in range(4)] == [b"2", b"STORED", b"STORED", b"TOUCHED"]
    wait_until(lambda: not client.get_many(["counted", "appended"]), "expiry")
    assert client.get_many(["set", "touched"]) == {b"set": b"2", b"touched": b"1"}
    assert client.set("counted", 5, verb="add") == b"STORED"
    assert client.ask("delete appended") == b"NOT_FOUND"


def test_a_flush_can_be_delayed(client):
    client.set("k", "v")
    assert client.ask("flush_all 1000") == b"OK"
    assert client.get("k") == b"v"
    assert client.ask("flush_all 1") == b"OK"
    wait_until(lambda: client.get("k") is None, "the flush")


def test_meta_shows_expiry_and_use(shared_node):
    with shared_node.connect() as client:
        assert client.ask(wire("ms used 1 T5000|v")) == b"HD"
        assert re.fullmatch(rb"ME used exp=(5000|49\d\d) la=\d+ cas=\d+ fetch=no cls=1 size=5",
                            client.ask("me used"))
        assert [client.ask(f"mg used h{more}") for more in (" u", "", "")] == [
            b"HD h0", b"HD h0", b"HD h1"]


def test_stats_count_commands(client):
    before = client.stats()
    client.send(wire("set k 0 0 1|1|get k no|incr k 1|decr no 1|touch k 0|cas k 0 0 1 0|2|"
                     "delete k|delete k|mn|"))
    client.lines_until(b"MN")
    after = client.stats()
    wanted = dict(cmd_set=2, cmd_get=2, get_hits=1, get_misses=1, incr_hits=1, decr_misses=1,
                  cmd_touch=1, touch_hits=1, cas_badval=1, delete_hits=1, delete_misses=1)
    assert {name: after[name] - before[name] for name in wanted} == wanted


def test_dumps_list_each_key_once(client):
    keys = [b"k:%d" % number for number in range(300)]
    client.set_many(dict.fromkeys(keys, "v"))
    assert client.ask("delete k:0") == b"DELETED"
    assert client.ask("lru_crawler mgdump all") == b"OK"
    assert sorted(client.lines_until(b"EN")) == sorted(b"mg " + key for key in keys[1:])
    assert client.ask("lru_crawler metadump all") == b"OK"
    pattern = rb"key=k%3A(\d+) exp=-1 la=\d+ cas=\d+ fetch=no cls=1 size=\d flags=0"
    numbers = [int(re.fullmatch(pattern, line)[1]) for line in client.lines_until()]
    assert sorted(numbers) == list(range(1, 300))
    client.send("stats cachedump 1 7\r\n")
    assert len(client.lines_until()) == 7


def test_binary_quiet_requests_speak_only_of_hits_and_failures(client):
    key = b"a b\r\n\0"
    replies = binary.pipeline(
        client,
        binary.request(Op.SETQ, key, b"1", binary.item(flags=7)),
        binary.request(Op.APPENDQ, key, b"0"),
        binary.request(Op.INCRQ, key, extras=binary.counter(5)),
        binary.request(Op.GETKQ, b"none"),
        binary.request(Op.GETKQ, key, opaque=1),
        binary.request(Op.ADDQ, key, b"", binary.item(), opaque=2),
        binary.request(Op.REPLACEQ, b"none", b"", binary.item(), opaque=3),
        binary.request(Op.PREPENDQ, b"none", opaque=4),
        binary.request(Op.FLUSHQ),
        binary.request(Op.GATQ, key, extras=binary.expiry(5)))
    assert [(r.opcode, r.status, r.opaque, r.extras, r.key, r.value) for r in replies] == [
        (Op.GETKQ, binary.OK, 1, struct.pack(">I", 7), key, b"15"),
        (Op.ADDQ, binary.EXISTS, 2, b"", b"", b"Data exists for key."),
        (Op.REPLACEQ, binary.NOT_FOUND, 3, b"", b"", b"Not found"),
        (Op.PREPENDQ, binary.NOT_STORED, 4, b"", b"", b"Not stored.")]


def test_binary_tokens_guard_every_change(client):
    token = binary.ask(client, Op.SET, b"k", b"1", binary.item()).cas
    for change in (dict(opcode=Op.SET, value=b"2", extras=binary.item()),
                   dict(opcode=Op.APPEND, value=b"3"),
                   dict(opcode=Op.DECR, extras=binary.counter(1)),
                   dict(opcode=Op.DELETE)):
        assert binary.ask(client, Op.TOUCH, b"k", extras=binary.expiry(0)).cas == token
        assert binary.ask(client, key=b"k", cas=token + 1, **change).status == binary.EXISTS
        reply = binary.ask(client, key=b"k", cas=token, **change)
        assert reply.status == binary.OK and reply.cas != token
        token = reply.cas
    assert binary.ask(client, Op.GETK, b"k")[-2:] == (b"k", b"")


def test_binary_refusals(client):
    assert binary.ask(client, Op.VERSION).value == b"1.6.45"
    binary.ask(client, Op.SET, b"k", b"old", binary.item())
    assert binary.ask(client, Op.SET, b"k", bytes(MEGABYTE), binary.item()).value == b"Too large."
    assert binary.ask(client, Op.GET, b"k").value == b"Not found"
    assert binary.ask(client, Op.UNUSED, b"k", b"v").status == binary.UNKNOWN_COMMAND
    assert binary.ask(client, Op.STAT, b"nothing").status == binary.NOT_FOUND
    assert binary.ask(client, Op.GET, b"k" * 251).status == binary.INVALID
    assert client.read_to_end() == b""


def test_binary_stats_end_with_an_empty_packet(client):
    *stats, last = binary.pipeline(client, binary.request(Op.STAT, opaque=9))
    assert {reply.opaque for reply in stats} == {9}
    assert b"curr_items" in [reply.key for reply in stats]
    assert last == binary.Reply(Op.STAT, binary.OK, 9, 0, b"", b"", b"")


def test_memccapable(shared_node, shared_ring):
    for node in (shared_node, shared_ring[2]):
        done = run("memccapable", "-h", node.host, "-p", node.port, "-t", 30)
        assert done.returncode == 0 and "All tests passed" in done.stdout, done.stdout


def test_every_node_and_protocol_shows_one_token(shared_ring):
    keys = [b"token%d" % number for number in range(30)]
    with shared_ring[0].connect() as client:
        tokens = [binary.ask(client, Op.SET, key, b"v", binary.item()).cas for key in keys]
    for node in shared_ring:
        with node.connect() as client, node.connect() as packets:
            for key, token in zip(keys, tokens):
                assert client.ask(b"mg %s c T900" % key) == b"HD c%d" % token
                assert client.ask(b"gets " + key) == b"VALUE %s 0 1 %d" % (key, token)
                assert client.lines_until() == [b"v"]
                assert binary.ask(packets, Op.GET, key).cas == token


@pytest.mark.parametrize("prepare, flags", [
    ("md {} q|", "N900"), ("ms {} 1 q T500|v|", "R900"), ("ms {0} 1 q|v|md {0} q I|", "v")])
def test_a_stampede_has_one_winner_in_the_ring(shared_ring, prepare, flags):
    keys = [f"hot{number}" for number in range(100)]

    def rush(client):
        client.send(wire("".join(f"mg {key} {flags} k|" for key in keys) + "mn|"))
        return [line.split() for line in client.lines_until(b"MN") if line != b"v"]
    with ExitStack() as stack:
        clients = [stack.enter_context(node.connect()) for node in shared_ring * 3]
        clients[0].send(wire("".join(map(prepare.format, keys)) + "mn|"))
        clients[0].lines_until(b"MN")
        pool = stack.enter_context(ThreadPoolExecutor(len(clients)))
        for replies in zip(*pool.map(rush, clients), strict=True):
            marks = sorted(mark for reply in replies for mark in reply if mark in (b"W", b"Z"))
            assert marks == [b"W"] + [b"Z"] * (len(clients) - 1), replies
