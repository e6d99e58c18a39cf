"""A real memcached on a free port: Debian's, or the one that $MEMCACHED names."""
import os
import socket
import subprocess
from contextlib import contextmanager

from harness import wait_until


@contextmanager
def memcached(cluster, *args):
    address = ("127.0.0.1", cluster.free_port())

    def listens():
        assert process.poll() is None, "memcached exited"
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0
    with subprocess.Popen([os.environ.get("MEMCACHED", "memcached"), "-u", "nobody", "-t", "1",
                           "-l", address[0], "-p", str(address[1]), *args]) as process:
        try:
            wait_until(listens, "memcached")
            yield address
        finally:
            process.kill()
