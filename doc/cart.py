#!/usr/bin/python3
"""A shopping cart that stays writable through any outage, on conflicts=siblings.

usage: cart.py HOST:PORT KEY show | add ITEM | remove ITEM

A cart is two sets that only grow, the additions and the removals, so any number of concurrent
versions merge by union. Each addition has an id of its own: a removal cancels only those it saw.
"""
import json
import socket
import sys
import uuid
from dataclasses import dataclass, field
from typing import BinaryIO


@dataclass
class Cart:
    added: dict[str, str] = field(default_factory=dict)  # the item, by the id of its addition
    removed: set[str] = field(default_factory=set)

    def merge(self, version: bytes) -> None:
        other = json.loads(version)
        self.added.update(other["added"])
        self.removed.update(other["removed"])

    def encode(self) -> bytes:
        return json.dumps({"added": self.added, "removed": sorted(self.removed)}).encode()

    def items(self) -> list[str]:
        return sorted(item for name, item in self.added.items() if name not in self.removed)


class Refused(Exception):
    """The server's error reply."""


def expect(replies: BinaryIO, *kinds: bytes) -> list[bytes]:
    words = replies.readline().split()
    if not words or words[0] not in kinds:
        raise Refused(b" ".join(words).decode() or "the connection closed")
    return words


def load(server: socket.socket, replies: BinaryIO, key: bytes) -> tuple[Cart, bytes]:
    """Returns the union of all versions, and the context that supersedes them."""
    cart = Cart()
    server.sendall(b"vget %s\r\n" % key)
    while (words := expect(replies, b"VALUE", b"CONTEXT"))[0] == b"VALUE":
        cart.merge(replies.read(int(words[3]) + 2))
    expect(replies, b"END")
    return cart, words[1]


def shop(server: socket.socket, replies: BinaryIO, key: bytes, action: str,
         item: str = "") -> list[str]:
    """Returns the items that it saw, with its own change."""
    try:
        cart, context = load(server, replies, key)
    except Refused as refusal:
        if action != "add" or not str(refusal).startswith("SERVER_ERROR"):
            raise
        # With all of the key's owners out of reach, the addition becomes a version of its own.
        cart, context = Cart(), b"-"
    if action == "add":
        cart.added[uuid.uuid4().hex] = item
    elif action == "remove":
        cart.removed.update(name for name, added in cart.added.items() if added == item)
    if action != "show":
        value = cart.encode()
        server.sendall(b"vset %s 0 0 %d %s\r\n%s\r\n" % (key, len(value), context, value))
        expect(replies, b"STORED")
    return cart.items()


def main(address: str, key: bytes, action: str, item: str = "") -> None:
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host, int(port))) as server:
            print(*shop(server, server.makefile("rb"), key, action, item))
    except (Refused, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [address, key, "show"] | [address, key, "add" | "remove", _] if key.split() == [key]:
            main(address, key.encode(), *sys.argv[3:])
        case _:
            sys.exit(__doc__)
