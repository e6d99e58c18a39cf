"""Rings of real processes that grow, shrink, move and meet nodes that do not belong."""
import itertools
import random
import shutil
import signal
import threading

import pytest

from harness import wait_settled, wait_until
from operating import fill, holds, refused_start, status, succeed


class Load:
    """Writes and reads without pause through some nodes. Any error or wrong answer is a failure."""

    WORKERS = 2

    def __init__(self, nodes):
        self.nodes = list(nodes)  # may grow meanwhile
        self.items = fill(nodes[0], 300)
        self.rounds = [0] * self.WORKERS
        self.failures = []
        self.stopping = False
        self.threads = [threading.Thread(target=self.work, args=(i,)) for i in range(self.WORKERS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        self.go_on()
        return self

    def __exit__(self, kind, *_):
        try:
            if not kind:
                self.go_on()
        finally:
            self.stopping = True
            for thread in self.threads:
                thread.join()
        assert not self.failures

    def go_on(self):
        """Waits until every worker has done more."""
        goal = max(self.rounds) + 20
        wait_until(lambda: self.failures or min(self.rounds) >= goal, "the load to go on")
        assert not self.failures

    def work(self, worker):
        rng, clients = random.Random(worker), []
        keys, counter = list(self.items)[worker::self.WORKERS], b"counter:%d" % worker
        try:
            for turn in itertools.count():
                clients += [node.connect() for node in self.nodes[len(clients):]]
                if not turn:
                    assert clients[0].set(counter, 0) == b"STORED"
                key, value = rng.choice(keys), b"%d" % turn
                assert rng.choice(clients).set(key, value) == b"STORED"
                self.items[key] = value
                wanted = {each: self.items[each] for each in (key, *rng.sample(keys, 5))}
                assert rng.choice(clients).get_many(wanted) == wanted
                assert rng.choice(clients).ask(b"incr %s 1" % counter) == b"%d" % (turn + 1)
                self.rounds[worker] += 1
                if self.stopping:
                    break
        except (AssertionError, OSError) as error:
            self.failures.append(error)
        finally:
            for client in clients:
                client.close()


def owned(node):
    return node.stats("ring")["partitions_owned"]


def wait_placed(nodes, shares):
    wait_settled(nodes)
    wait_until(lambda: sorted(map(owned, nodes)) == shares, f"the shares {shares}")


def leave(node):
    assert "has left" in succeed(node, "leave")
    assert node.wait_exit() == 0


@pytest.mark.threaded
def test_one_to_three_to_five_to_three_under_load(cluster):
    first = cluster.new_member().start()
    wait_settled([first])
    with Load([first]) as load:
        nodes = [first] + [cluster.new_member(seeds=[first]).start(wait=False) for _ in range(2)]
        wait_placed(nodes, [64] * 3)
        load.nodes.append(nodes[1])
        load.go_on()

        # These two join at once, each through another member.
        nodes += [cluster.new_member(seeds=[seed]).start(wait=False) for seed in nodes[1:]]
        wait_placed(nodes, [38, 38, 38, 39, 39])
        load.nodes.append(nodes[4])
        load.go_on()

        for leaver in nodes[2:4]:
            leave(leaver)
            nodes.remove(leaver)
        wait_placed(nodes, [64] * 3)
    first.kill()
    assert holds(nodes[-1], load.items)


@pytest.mark.parametrize("victim", ["receiver", "sender"])
def test_a_crash_in_mid_transfer_loses_nothing(cluster, victim):
    # Reading everything at once is slow, and would hold the transfer back for a minute.
    ring = cluster.ring(3, "--admission-p99", 5000)
    rng = random.Random(1)
    items = {b"key:%d" % i: rng.randbytes(4000) for i in range(3000)}
    with ring[0].connect() as client:
        client.set_many(items)
    joiner = cluster.join(ring[:1])
    with joiner.connect() as client:
        while not client.stats("ring")["transfer_bytes"]:
            pass
    dying = joiner if victim == "receiver" else ring[0]
    dying.kill()
    assert holds(ring[1], items)
    dying.start()
    wait_placed([*ring, joiner], [48] * 4)
    wait_until(lambda: sum(node.stats()["curr_items"] for node in (*ring, joiner)) == 3 * 3000)
    ring[1].kill()
    assert holds(joiner, items)


def test_losing_one_of_three_zones_stops_nothing(cluster):
    nodes = [cluster.new_member("--zone", "a").start()]
    for zone, weight in ("b", 1), ("c", 1), ("c", 3):
        nodes.append(cluster.join(nodes[:1], "--zone", zone, "--weight", weight))
    wait_placed(nodes, [16, 48, 64, 64])
    items = fill(nodes[0])
    for node in nodes[2:]:
        node.kill()
    assert holds(nodes[1], items)
    with nodes[0].connect() as client:
        assert all(client.set(key, "again", verb="append") == b"STORED" for key in items)


def test_pods_with_the_same_arguments_found_one_ring(cluster):
    pods = [cluster.new_member("--expect", 3) for _ in range(3)]
    seeds = [f"127.0.0.1:{cluster.free_port()}", *(f"localhost:{pod.peer_port}" for pod in pods)]
    for pod in pods:
        pod.args += ["--join", ",".join(seeds)]
    for pod in pods[:2]:
        pod.start()
    pods[0].wait_log("not in a ring yet")
    pods[2].start()
    wait_settled(pods)
    items, old = fill(pods[0]), status(pods[0])

    # The first pod comes back without its volume, and before the others.
    for pod in pods:
        pod.kill()
    shutil.rmtree(pods[0].data_dir)
    pods[0].log_path.unlink()
    pods[0].start().wait_log("not in a ring yet")
    for pod in pods[1:]:
        pod.start()
    wait_settled(pods)
    assert status(pods[0])["ring"] == old["ring"]
    assert old["node"] in succeed(pods[0], "replace", pods[0].peer_address)
    assert holds(pods[0], items)


def test_all_addresses_may_swap_or_change(cluster, ring):
    items = fill(ring[0])
    for node in ring:
        node.kill()
    ports = [ring[1].peer_port, ring[0].peer_port, cluster.free_port()]
    for node, port in zip(ring, ports):
        node.peer_port = port
        node.args += ["--peer-listen", node.peer_address]
        node.start()
    wait_settled(ring)
    assert holds(ring[2], items)
    wait_until(lambda: ring[2].peer_address in ring[0].ringctl("status").stdout)


def test_clones_strangers_and_removed_nodes_are_refused_by_name(cluster, ring):
    name = status(ring[2])["node"]
    ring[2].stop()
    clone = cluster.new_member(seeds=ring[:1])
    shutil.copytree(ring[2].data_dir, clone.data_dir)
    ring[2].start()
    wait_settled(ring)
    stranger = cluster.new_member().start()
    fill(stranger, 1)
    stranger_name = status(stranger)["node"]
    stranger.stop()
    stranger.args += ["--join", ring[0].peer_address]

    with Load(ring) as load:
        for intruder, cause in (clone, "is a clone"), (stranger, "a ring of its own"):
            assert cause in refused_start(intruder)
        wait_until(lambda: any(f"refused node {name}" in node.log() for node in ring))
        ring[0].wait_log(f"refused node {stranger_name}")
    wait_settled(ring)

    ring[2].kill()
    ring[0].wait_stats(members_up=2)
    succeed(ring[0], "remove", "--force", name)
    wait_settled(ring[:2])
    assert f"{name} was removed" in refused_start(ring[2])
    assert holds(ring[1], load.items)


def test_a_router_follows_the_ring_past_its_seed(cluster, ring):
    router = cluster.router(ring[:1])
    with Load([router]) as load:
        ring.append(cluster.join(ring[1:2]))
        wait_placed(ring, [48] * 4)
        leave(ring.pop(0))
        wait_placed(ring, [64] * 3)
    assert router.wait_stats(members=3, members_up=3)["partitions_owned"] == 0
    assert holds(ring[0], load.items)


def test_the_secret_rotates_under_load(cluster, ring):
    old, new = cluster.secret_file.read_text().strip(), "a new secret of some length"
    with Load(ring[:2]) as load:
        for step, secrets in enumerate([(old, new), (new, old), (new,)], 1):
            cluster.write("secret", "\n".join(secrets))
            for node in ring:
                node.signal(signal.SIGHUP)
                node.wait_log("reloaded", step)
            load.go_on()
        ring[2].restart()
        wait_settled(ring)
    assert holds(ring[2], load.items)
