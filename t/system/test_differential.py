"""Random commands in all three protocols, cut at random bytes, to a ring and to memcached.

The replies must agree, but for what doc/memcached.md lists: a key's tokens are compared by where
they first appear, and a counter without its padding and its W, X and Z. $MEMCACHED names another
memcached than Debian's, and $DIFFERENTIAL_SEEDS asks for a longer run.
"""
import os
import random
import re
from contextlib import ExitStack

import pytest

import binary
from binary import Op
from harness import Client
from memcached_server import memcached

SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", 4)))
BATCHES = 150
# Far apart, so that a TTL rounded to thousands is the same on both sides.
TTLS = [0, 0, 2000, 6000]
PAST = 30 * 86400 + 1
NO_SUCH_TOKEN = 2**63 - 1


@pytest.fixture(scope="module")
def reference(module_cluster):
    with memcached(module_cluster) as address:
        yield address


class Commands:
    """Makes requests. Two with one seed make the same ones, each with its own server's tokens."""

    def __init__(self, seed, recent):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.prefix = b"%d" % seed
        self.recent = recent  # whether memcached has the meta flags that came after 1.6.18
        self.tokens = {}  # by key, the last one seen
        self.binary_keys = [None]  # by opaque

    def key(self, counters=True):
        """Only those that end in n ever hold a number."""
        return self.prefix + self.pick([b"a", b"b", b"\xe9" * 200] + [b"n", b"nn"] * counters)

    def value(self, key):
        if key.endswith(b"n"):
            return b"%d" % self.pick([0, 9, 10, 999, 2**63, 2**64 - 1])
        return self.pick([b"", b"x", b"x\r\nEND\r\n", b"x\0\xff ", b"x" * 3000, b"x" * 17000])

    def token(self, key):
        return self.pick([self.tokens.get(key, NO_SUCH_TOKEN)] * 3 + [NO_SUCH_TOKEN])

    def flags(self):
        return self.pick([0, 1, 65536, 2**32 - 1])

    def delta(self):
        return self.pick([0, 1, 7, 2**63, 2**64 - 1])

    def exptime(self, past=(-1, PAST)):
        return self.pick(TTLS * 3 + list(past))

    def some(self, *flags):
        return self.random.sample(flags, self.random.randint(0, min(len(flags), 6)))

    def text(self):
        key = self.key()
        end = self.pick([b"\r\n"] * 3 + [b" \r\n", b"\n", b" noreply\r\n"])
        verb = self.pick([b"set", b"set", b"add", b"replace", b"append", b"prepend", b"cas", b"get",
                          b"gets", b"gat", b"gats", b"incr", b"decr", b"touch", b"delete", b"odd"])
        if verb in (b"get", b"gets", b"gat", b"gats"):
            touch = verb.startswith(b"gat")  # memcached hangs up on a long one
            words = [b"%d" % self.exptime()] * touch
            words += [self.key() for _ in range(self.pick([1, 1, 3, 5 if touch else 30]))]
            return b" ".join([verb, *words]) + b"\r\n"
        if verb in (b"incr", b"decr"):
            return b"%s %s %d%s" % (verb, key, self.delta(), end)
        if verb == b"touch":
            return b"touch %s %d%s" % (key, self.exptime(), end)
        if verb == b"delete":
            return b"delete %s%s" % (key, end)
        if verb == b"odd":
            return self.pick([b"bogus\r\n", b"GET a\r\n", b"incr a -1\r\n", b"touch a x\r\n",
                              b"set a 0 0 1\r\nxyz", b"verbosity 0\r\n", b"flush_all\r\n",
                              b"incr %s 1\r\n" % (b"k" * 251), b"mg a v v\r\n", b"mg a Y\r\n"])
        key = self.key(counters=False) if verb.endswith(b"pend") else key
        value = self.value(key)
        token = b" %d" % self.token(key) if verb == b"cas" else b""
        return b"%s %s %d %d %d%s%s%s\r\n" % (
            verb, key, self.flags(), self.exptime(), len(value), token, end, value)

    def meta(self):
        verb = self.pick([b"mg", b"mg", b"ms", b"ms", b"md", b"ma"])
        mode = self.pick(b"SSEAPR" if verb == b"ms" else b"I+D-")
        key = self.key(counters=verb != b"ms" or mode not in b"AP")
        ttl, create = b"T%d" % self.pick(TTLS), b"N%d" % self.pick(TTLS)
        compare, body = b"C%d" % self.token(key), b""
        recent = self.recent
        if verb == b"mg":
            flags = self.some(b"v", b"f", b"t", b"c", b"q", b"u", b"R4000", ttl, create,
                              *[b"s"] * (not key.endswith(b"n")), *[compare] * recent)
        elif verb == b"ms":
            value = self.value(key)
            body = value + b"\r\n"
            flags = [b"%d" % len(value), b"M%c" % mode]
            flags += self.some(b"c", b"q", b"I", b"F%d" % self.flags(), ttl, compare,
                               *[b"s", create] * recent)
        elif verb == b"md":
            flags = self.some(b"q", b"I", ttl, compare, *[b"x"] * recent)
        else:  # no T, which memcached loses unless it can count in place
            more = self.pick([[create], [b"q"], [create, b"q"] * recent]) * key.endswith(b"n")
            flags = self.some(b"v", b"t", b"c", b"M%c" % mode, b"D%d" % self.delta(), b"J5",
                              compare, *more)
        return b" ".join([verb, key, *flags, b"k", *self.some(b"Oab")]) + b"\r\n" + body

    def binary(self):
        opcode = self.pick([op for op in Op if not re.match("QUIT|SASL|STAT|NOOP|VERS", op.name)])
        name = opcode.name.rstrip("QK")
        key = self.key(counters=not name.endswith("PEND"))
        exptime = self.exptime(past=[PAST])
        parts = {"key": key, "opaque": len(self.binary_keys)}
        self.binary_keys.append(key)
        if name in ("SET", "ADD", "REPLACE", "APPEND", "PREPEND"):
            parts["value"] = self.value(key)
            parts["extras"] = b"" if name.endswith("PEND") else binary.item(self.flags(), exptime)
        elif name in ("INCR", "DECR"):
            exptime = self.pick([binary.DO_NOT_CREATE] + [exptime] * key.endswith(b"n"))
            parts["extras"] = binary.counter(self.delta(), 5, exptime)
        elif name in ("TOUCH", "GAT"):
            parts["extras"] = binary.expiry(exptime)
        elif name not in ("GET", "DELETE"):
            return binary.request(opcode if self.random.random() < 0.2 else Op.UNUSED)
        return binary.request(opcode, cas=self.pick([0, 0, self.token(key)]), **parts)


class Side:
    """One server, or the nodes of one ring in turn."""

    def __init__(self, stack, addresses, commands):
        self.text = [stack.enter_context(Client(address)) for address in addresses]
        self.binary = [stack.enter_context(Client(address)) for address in addresses]
        self.commands = commands
        self.cuts = random.Random(len(addresses))
        self.names = {}

    def name(self, token, key):
        if not token:
            return None
        self.commands.tokens[key] = token
        return self.names.setdefault((key, token), len(self.names))

    def send(self, clients, data):
        client = self.cuts.choice(clients)
        cuts = sorted(self.cuts.randrange(len(data)) for _ in range(self.cuts.randrange(5)))
        for start, end in zip([0, *cuts], [*cuts, len(data)]):
            client.send(data[start:end])
        return client

    def text_reply(self, client, line):
        words = line.split(b" ")
        if words[0] == b"VALUE":
            value = client.read(int(words[3]) + 2)[:-2]
            tokens = [self.name(int(token), words[1]) for token in words[4:]]
            return [*words[:3], *tokens, unpadded(value)]
        if len(words[0]) != 2 or not words[0].isalpha():
            return words
        if words[0] == b"VA":
            words[1] = unpadded(client.read(int(words[1]) + 2)[:-2])
        first = 2 if words[0] == b"VA" else 1
        key = next((word[1:] for word in words[first:] if word.startswith(b"k")), None)
        for at, word in enumerate(words[first:], first):
            if word.startswith(b"c"):
                words[at] = ("c", self.name(int(word[1:]), key))
            elif re.fullmatch(rb"t\d+", word):
                words[at] = ("t", round(int(word[1:]), -3))
        if key and key.endswith(b"n"):
            words = [word for word in words if word not in (b"W", b"X", b"Z")]
        return words

    def binary_reply(self, reply):
        hit = reply.status == binary.OK and reply.extras
        return reply._replace(cas=self.name(reply.cas, self.commands.binary_keys[reply.opaque]),
                              value=unpadded(reply.value) if hit else reply.value)

    def batch(self):
        """Returns what was sent and what came back."""
        commands = self.commands
        count = commands.random.randint(1, 12)
        if commands.random.random() < 0.3:
            sent = [commands.binary() for _ in range(count)]
            client = self.send(self.binary, b"".join(sent) + binary.request(Op.NOOP))
            return sent, [self.binary_reply(reply) for reply in binary.receive_until_noop(client)]
        sent = [commands.pick([commands.text, commands.meta])() for _ in range(count)]
        client = self.send(self.text, b"".join(sent) + b"mn\r\n")
        return sent, [self.text_reply(client, line) for line in iter(client.line, b"MN")]


def unpadded(value):
    return value.rstrip(b" ") if value[:1].isdigit() else value


def compare(seed, memcached_address, addresses):
    with ExitStack() as stack:
        version = stack.enter_context(Client(memcached_address)).ask("version")
        recent = tuple(map(int, re.findall(rb"\d+", version))) >= (1, 6, 45)
        theirs = Side(stack, [memcached_address], Commands(seed, recent))
        ours = Side(stack, addresses, Commands(seed, recent))
        for number in range(BATCHES):
            _, wanted = theirs.batch()
            sent, got = ours.batch()
            assert got == wanted, f"batch {number}: {[request[:300] for request in sent]}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_ring_answers_as_memcached_does(seed, reference, shared_ring):
    compare(seed, reference, [node.address for node in shared_ring])
