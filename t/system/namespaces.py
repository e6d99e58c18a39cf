"""A ring with each node in a network namespace of its own, so that nftables can split it."""
import os
import secrets
import subprocess

import pytest

from harness import Node, wait_settled

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


def ip(words, **options):
    subprocess.run(["ip", *words.split()], check=True, text=True, **options)


class IsolatedNode(Node):
    """Clients reach it by a Unix socket, which no partition cuts."""

    @property
    def address(self):
        return self.directory / "socket"


class Network:
    """The nodes' namespaces hang on a bridge in one more; the machine's own is left alone."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.prefix = f"ringcached-{secrets.token_hex(4)}"
        self.namespaces = []
        self.nodes = []

    def add_namespace(self, name):
        namespace = f"{self.prefix}-{name}"
        ip(f"netns add {namespace}")
        self.namespaces.append(namespace)
        return namespace

    def add_node(self, hub, args):
        node = IsolatedNode(self.cluster, f"host{len(self.nodes)}", args)
        self.nodes.append(node)
        self.cluster.nodes.append(node)
        node.namespace = self.add_namespace(node.name)
        node.host = f"192.0.2.{len(self.nodes)}"
        node.wrapper = ["ip", "netns", "exec", node.namespace]
        node.args += ["-s", node.address, "--secret-file", self.cluster.secret_file,
                      "--peer-listen", node.peer_address]
        ip(f"-n {hub} link add {node.name} type veth peer name eth0 netns {node.namespace}")
        ip(f"-n {hub} link set {node.name} master switch up")
        ip(f"-n {node.namespace} -batch -",
           input=f"address add {node.host}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
        return node

    def ring(self, count, *args):
        """A list of `count` nodes, settled."""
        hub = self.add_namespace("hub")
        ip(f"-n {hub} link add switch up type bridge")
        founder = self.add_node(hub, args).start()
        for _ in range(count - 1):
            self.add_node(hub, (*args, "--join", founder.peer_address)).start(wait=False)
        wait_settled(self.nodes)
        return list(self.nodes)

    def deafen(self, node, senders):
        """From now on the node drops all packets of these nodes, and of no others."""
        rules = "".join(f"ip saddr {sender.host} drop; " for sender in senders)
        ip(f"netns exec {node.namespace} nft -f -",
           input="flush ruleset\ntable ip partition { chain input { "
                 f"type filter hook input priority 0; {rules}}}; }}\n")

    def split(self, side):
        """Cuts these nodes off from all the others."""
        for node in self.nodes:
            self.deafen(node, [other for other in self.nodes if (other in side) != (node in side)])

    def split_and_wait(self, side):
        """Until every node has noticed: a write that a doomed primary takes ends in doubt."""
        self.split(side)
        for node in self.nodes:
            node.wait_stats(members_up=len(side) if node in side else len(self.nodes) - len(side))

    def heal(self):
        self.split([])

    def close(self):
        for namespace in self.namespaces:
            ip(f"netns delete {namespace}")
