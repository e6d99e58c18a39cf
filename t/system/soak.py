"""Mixed load through crashes, resizes, sick disks, wrong clocks and slips. `make soak` runs it."""
import os
import random
import shutil
import statistics
import time
from pathlib import Path

from faulty_disk import Faults
from harness import BUILD, wait_settled
from recorder import Recorder
from snapshots import restore_snapshot, take_snapshot
from test_clocks import YEAR, Clocks

DURATION_S = float(os.environ.get("SOAK_MINUTES", 30)) * 60
ROUND_S = 20
BULK_KEYS = 20000
RESIDENT_GROWTH_MAX = 1.25
DESCRIPTOR_GROWTH_MAX = 4


class Soak:
    """The first node is never restarted, so that a leak in it has the whole run to show."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.clocks = Clocks(cluster)
        self.disks = {}
        self.nodes = []
        for _ in range(3):
            self.add_node()
        wait_settled(self.nodes)
        self.bulk = {}
        self.samples = []

    def add_node(self):
        node = self.cluster.new_member(seeds=self.nodes)
        self.clocks.control(node)
        self.disks[node] = Faults(node)
        node.env["LD_PRELOAD"] = f"{BUILD / 'clock_faults.so'} {BUILD / 'disk_faults.so'}"
        self.nodes.append(node.start())

    def kill(self, victim, recorder):
        victim.kill()
        recorder.wait_answers(random.randrange(1000))
        victim.start()

    def freeze(self, victim, _):
        victim.freeze()
        time.sleep(random.uniform(0, 2))
        victim.thaw()

    def restart(self, victim, _):
        victim.restart()

    def roll_back(self, victim, recorder):
        take_snapshot(victim)
        recorder.wait_answers(random.randrange(1000))
        random.choice([victim.kill, victim.stop])()
        restore_snapshot(victim)
        victim.start()

    def wipe(self, victim, _):
        victim.kill()
        shutil.rmtree(victim.data_dir)
        victim.start()

    def stall_disk(self, victim, recorder):
        disk = self.disks[victim]
        random.choice([disk.hang, lambda: disk.slow(0.5)])()
        recorder.wait_answers(1000)
        disk.heal()

    def step_clocks(self, victim, _):
        self.clocks.step(random.choice([[victim], self.nodes]), random.randint(-YEAR, YEAR))

    def misconfigure(self, victim, recorder):
        victim.stop()
        args = victim.args
        victim.args = [*args, *random.choice([["--disk-limit", 16], ["--durability", "quorum"],
                                              ["--read-quorum", 1, "--write-quorum", "all"]])]
        victim.start()
        recorder.wait_answers(1000)
        victim.args = args
        victim.restart()

    def resize(self, victim, _):
        if len(self.nodes) < random.randint(4, 5):
            self.add_node()
            return
        self.nodes.remove(victim)
        leave = victim.ringctl("leave")
        assert leave.returncode == 0, leave.stderr
        assert victim.wait_exit() == 0

    def churn_bulk(self):
        """Rewrites a tenth of a fixed set of keys, which every fault and resize must preserve."""
        keys = random.sample(range(BULK_KEYS), BULK_KEYS // 10) if self.bulk else range(BULK_KEYS)
        items = {b"bulk%d" % key: random.randbytes(random.randrange(400)) for key in keys}
        with random.choice(self.nodes).connect() as client:
            assert client.get_many(self.bulk or ["absent"]) == self.bulk
            client.set_many(items)
        self.bulk.update(items)

    def sample(self):
        process = Path(f"/proc/{self.nodes[0].process.pid}")
        pages = int((process / "statm").read_text().split()[1])
        # Less the links to peers, whose number changes with the ring's size.
        descriptors = len(list((process / "fd").iterdir())) - len(self.nodes)
        self.samples.append((pages * os.sysconf("SC_PAGE_SIZE") >> 10, descriptors))

    def run_round(self):
        faults = []
        end = time.monotonic() + ROUND_S
        with Recorder(self.nodes) as recorder:
            while time.monotonic() < end:
                fault = random.choice([self.kill, self.freeze, self.restart, self.resize,
                                       self.roll_back, self.wipe, self.stall_disk,
                                       self.step_clocks, self.misconfigure])
                faults.append(fault.__name__)
                fault(random.choice(self.nodes[1:]), recorder)
                wait_settled(self.nodes)
                recorder.wait_answers(300)
        verdict = recorder.verify().strip()
        with self.nodes[0].connect() as client:
            for key in recorder.all_keys:
                assert client.ask(f"delete {key.name}") in (b"DELETED", b"NOT_FOUND")
        self.churn_bulk()
        self.sample()
        print(f"{verdict}; {' '.join(faults)}; {len(self.nodes)} nodes; "
              "%d KB resident, %d descriptors" % self.samples[-1], flush=True)


def test_soak(cluster):
    soak = Soak(cluster)
    soak.churn_bulk()
    end = time.monotonic() + DURATION_S
    while time.monotonic() < end or len(soak.samples) < 3:
        soak.run_round()

    # The first third is for caches to fill.
    third = len(soak.samples) // 3
    middle, last = ([statistics.median(column) for column in zip(*samples)]
                    for samples in (soak.samples[third:-third], soak.samples[-third:]))
    assert last[0] <= middle[0] * RESIDENT_GROWTH_MAX
    assert last[1] <= middle[1] + DESCRIPTOR_GROWTH_MAX
