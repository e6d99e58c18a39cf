"""A real memcached on a free port: Debian's, or the one that $MEMCACHED names."""
import os
from contextlib import contextmanager

from harness import serving


@contextmanager
def memcached(cluster, *args):
    address = ("127.0.0.1", cluster.free_port())
    with serving(address, os.environ.get("MEMCACHED", "memcached"), "-u", "nobody", "-t", 1,
                 "-l", address[0], "-p", address[1], *args):
        yield address
