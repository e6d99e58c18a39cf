"""Runs the containers of the manifests, each in a network namespace that stands for its pod."""
import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
import yaml

from harness import PATIENCE_S, SOURCE, Client, Node, wait_settled, wait_until
from namespaces import ip, needs_root
from operating import fill, holds, succeed

pytestmark = needs_root


def manifest(name, kind):
    documents = yaml.safe_load_all((SOURCE / "packaging" / name).read_text())
    spec, = (document["spec"] for document in documents if document["kind"] == kind)
    return spec


class Pod(Node):
    def __init__(self, network, hub, name, address, container):
        cluster = network.cluster
        super().__init__(cluster, name, [])
        cluster.nodes.append(self)
        self.host, self.port, self.container = address, 11211, container
        self.namespace = network.add_namespace(name)
        ip(f"-n {hub} link add {name} type veth peer name eth0 netns {self.namespace}")
        ip(f"-n {hub} link set {name} master switch up")
        subnet = "64 nodad" if ":" in address else "24"
        ip(f"-n {self.namespace} -batch -",
           input=f"address add {address}/{subnet} dev eth0\nlink set eth0 up\nlink set lo up\n")
        self.wrapper = ["ip", "netns", "exec", self.namespace, "sh", "-c",
                        'mount --bind "$0" /etc && exec "$@"', cluster.directory / "etc"]
        self.args = [arg.replace("$(POD_NAME)", name).replace("=/data", f"={self.directory}")
                     .replace("=/etc/ringcached", f"={cluster.directory}")
                     for arg in container["args"]] + ["-m", 64, "-t", 2, "--partitions", 64]
        self.data_dir = self.directory / "ringcached-data"

    def inside(self, action):
        """On a thread of its own, since the thread stays in the pod's namespace."""
        def enter_and_act():
            with open(f"/run/netns/{self.namespace}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return action()
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(enter_and_act).result()

    def connect(self, tls=None):
        host = "127.0.0.1" if "--router" in self.args else self.host
        return self.inside(lambda: Client((host, self.port), tls))

    def passes(self, probe):
        """The kubelet probes the pod's own address, not loopback."""
        target = self.container[probe]["httpGet"]
        named = {port["name"]: port["containerPort"] for port in self.container.get("ports", [])}
        connection = HTTPConnection(self.host, named.get(target["port"], target["port"]),
                                    timeout=PATIENCE_S)
        self.inside(lambda: connection.request("GET", target["path"]))
        with connection.getresponse() as reply:
            return reply.status == 200

    def wait_probes(self):
        for probe in (name for name in self.container if name.endswith("Probe")):
            wait_until(lambda: self.passes(probe), f"the {probe} of {self.name}")


def deploy(network, prefix):
    """Returns the pods of the stateful set, and the application's pod with its router."""
    members = manifest("kubernetes.yml", "StatefulSet")
    member, = members["template"]["spec"]["containers"]
    router, = manifest("kubernetes-sidecar.yml", "Deployment")["template"]["spec"]["initContainers"]
    hub = network.add_namespace("hub")
    ip(f"-n {hub} link add switch up type bridge")
    ring = [Pod(network, hub, f"ringcached-{number}", f"{prefix}{number + 1}", member)
            for number in range(members["replicas"])]
    application = Pod(network, hub, "application", f"{prefix}100", router)
    (network.cluster.directory / "etc").mkdir()
    network.cluster.write("etc/nsswitch.conf", "hosts: files\n")
    network.cluster.write("etc/hosts", "".join(f"{pod.host} {pod.name}.{members['serviceName']}\n"
                                               for pod in ring))
    for pod in (application, *ring):
        pod.start(wait=False)
    for pod in (application, *ring):
        pod.wait_log("serves clients")
        pod.wait_probes()
    wait_settled(ring)
    return ring, application


@pytest.mark.parametrize("prefix", ["192.0.2.", "2001:db8::"], ids=["IPv4", "IPv6"])
def test_the_pods_form_a_ring_and_a_damaged_one_is_replaced(network, prefix):
    ring, application = deploy(network, prefix)
    items = fill(application)
    ring[0].kill()
    assert holds(application, items)

    shutil.rmtree(ring[0].data_dir)
    ring[0].start().wait_probes()
    succeed(ring[0], "wait")
    wait_settled(ring)
    assert ring[0].stats()["curr_items"] == len(items)
    ring[1].kill()
    assert holds(application, items)
