"""Stores values that can be checked, and looks at the space that they take."""
import errno
import hashlib
import os
import shutil

from harness import wait_until

MEGABYTE = 1 << 20
NO_SPACE = b"SERVER_ERROR out of memory storing object"


def value_of(key, size):
    """Incompressible."""
    return hashlib.shake_128(key.encode()).digest(size)


def keys_of(prefix, count):
    return [f"{prefix}:{number}" for number in range(count)]


def put(node, keys, size):
    with node.connect() as client:
        for start in range(0, len(keys), 100):
            client.set_many({key: value_of(key, size) for key in keys[start:start + 100]})


def present(node, keys, size):
    """The keys that are there; each must have its value."""
    found = []
    with node.connect() as client:
        for start in range(0, len(keys), 100):
            for key, value in client.get_many(keys[start:start + 100]).items():
                assert value == value_of(key.decode(), size)
                found.append(key.decode())
    return found


def drained(node):
    return node.wait_stats(dirty_items=0)


def space_taken(node):
    total = 0
    for directory, _, names in os.walk(node.data_dir):
        for name in names:
            try:
                total += os.stat(os.path.join(directory, name)).st_size
            except FileNotFoundError:
                pass
    return total


def delete(node, keys):
    with node.connect() as client:
        client.send("".join(f"delete {key}\r\n" for key in keys))
        assert {client.line() for _ in keys} == {b"DELETED"}


def wait_writable(node):
    with node.connect() as client:
        wait_until(lambda: client.set("again", "value") == b"STORED", "writes to resume")


def fill_until_refused(node, size):
    """Returns the keys that were stored."""
    keys = []
    with node.connect() as client:
        while (reply := client.set(key := f"key:{len(keys)}", value_of(key, size))) == b"STORED":
            keys.append(key)
    assert reply == NO_SPACE
    return keys


def fill_filesystem(path, leave=0):
    """Takes all its free space but `leave` bytes, and returns the file that holds it."""
    hog = path / "hog"
    with hog.open("ab", buffering=0) as file:
        try:
            while not leave or shutil.disk_usage(path).free > leave:
                file.write(bytes(1 << 18))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return hog
