"""memcached's binary protocol, over a harness.Client."""
import struct
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BBHBxHIIQ")

Op = IntEnum("Op", """GET SET ADD REPLACE DELETE INCR DECR QUIT FLUSH GETQ NOOP VERSION GETK GETKQ
                      APPEND PREPEND STAT SETQ ADDQ REPLACEQ DELETEQ INCRQ DECRQ QUITQ FLUSHQ
                      APPENDQ PREPENDQ VERBOSITY TOUCH GAT GATQ UNUSED SASL_LIST SASL_AUTH SASL_STEP
                      GATK GATKQ""", start=0)

OK, NOT_FOUND, EXISTS, TOO_LARGE, INVALID, NOT_STORED, NOT_NUMERIC = range(7)
DENIED = 0x20
UNKNOWN_COMMAND = 0x81
TEMPORARY_FAILURE = 0x86
DO_NOT_CREATE = 0xffffffff


class Reply(NamedTuple):
    opcode: int
    status: int
    opaque: int
    cas: int
    extras: bytes
    key: bytes
    value: bytes


def request(opcode, key=b"", value=b"", extras=b"", cas=0, opaque=0):
    body = extras + key + value
    return HEADER.pack(0x80, opcode, len(key), len(extras), 0, len(body), opaque, cas) + body


def item(flags=0, exptime=0):
    return struct.pack(">II", flags, exptime)


def counter(delta, initial=0, exptime=DO_NOT_CREATE):
    return struct.pack(">QQI", delta, initial, exptime)


def expiry(exptime):
    return struct.pack(">I", exptime)


def receive(client):
    magic, opcode, key_size, extras_size, status, size, opaque, cas = HEADER.unpack(
        client.read(HEADER.size))
    assert magic == 0x81
    body = client.read(size)
    value_at = extras_size + key_size
    return Reply(opcode, status, opaque, cas, body[:extras_size], body[extras_size:value_at],
                 body[value_at:])


def receive_until_noop(client):
    replies = []
    while (reply := receive(client)).opcode != Op.NOOP:
        replies.append(reply)
    return replies


def ask(client, *args, **options):
    client.send(request(*args, **options))
    return receive(client)


def pipeline(client, *requests):
    """The replies that come before that of a NOOP sent after them."""
    client.send(b"".join(requests) + request(Op.NOOP))
    return receive_until_noop(client)
