"""Copies of a node's data directory, as a volume's snapshot makes them."""
import shutil
from pathlib import Path

from harness import wait_until


def take_snapshot(node):
    """A running node is frozen meanwhile."""
    running = node.running
    if running:
        node.freeze()
        threads = Path(f"/proc/{node.process.pid}/task")
        wait_until(lambda: all(") T " in path.read_text() for path in threads.glob("*/stat")),
                   "every thread to stop")
    shutil.rmtree(node.directory / "snapshot", ignore_errors=True)
    shutil.copytree(node.data_dir, node.directory / "snapshot",
                    ignore=shutil.ignore_patterns("control*", "reserve"))
    if running:
        node.thaw()


def restore_snapshot(node):
    shutil.rmtree(node.data_dir)
    shutil.copytree(node.directory / "snapshot", node.data_dir)
