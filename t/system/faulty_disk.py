"""Makes a running node's disk hang, crawl or fail, through disk_faults.c."""
import os

from harness import BUILD, wait_until


class Faults:
    """The switches of disk_faults.so, for a node that has not started yet."""

    def __init__(self, node):
        self.directory = node.directory / "faults"
        self.directory.mkdir()
        node.env.update(
            LD_PRELOAD=str(BUILD / "disk_faults.so"), DISK_FAULTS_CONTROL=str(self.directory),
            ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")

    def begin(self, fault, part_of_path):
        (self.directory / "held").unlink(missing_ok=True)
        (self.directory / fault).write_text(part_of_path)

    def end(self, fault):
        (self.directory / fault).unlink()

    def wait_held(self):
        wait_until((self.directory / "held").exists, "the node to call the disk")

    def hang(self):
        """Every write and sync blocks until heal()."""
        self.begin("hold-write", "/")
        self.begin("hold-sync", "/")

    def slow(self, seconds):
        """Every write and sync takes that much longer until heal()."""
        (self.directory / "delay").write_text(str(round(seconds * 1e6)))
        self.begin("slow-write", "/")
        self.begin("slow-sync", "/")

    def heal(self):
        """Ends every fault. A node cannot stop while its disk hangs."""
        for switch in self.directory.glob("*-*"):
            switch.unlink()
