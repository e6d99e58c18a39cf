"""Host names whose addresses change, or come slowly."""
import os
import socket

import pytest

from harness import BUILD, wait_settled, wait_until


def with_name_server(cluster, node):
    node.env.update(LD_PRELOAD=str(BUILD / "name_faults.so"), NAME_FAULTS=str(cluster.directory),
                    ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    return node


def publish(cluster, name, address, delay_ms=0):
    cluster.write("draft", f"{delay_ms} {address}").rename(cluster.directory / name)


def discover(node):
    with node.connect() as client:
        size = int(client.ask("config get cluster").split()[3])
        version, members = client.read(size).decode().splitlines()
        assert client.lines_until() == [b""]
    return int(version), set(members.split())


def version_once(node, members):
    """The version that the node gives once it lists these members."""
    return wait_until(lambda: (found := discover(node))[1] == members and found[0], str(members))


def test_auto_discovery_follows_the_members_and_resolves_their_names(cluster):
    first = cluster.new_member().start()
    version, members = discover(first)
    assert members == {f"127.0.0.1|127.0.0.1|{first.port}"}

    second = cluster.join([first], "--advertise-client", "localhost:7")
    wait_settled([first, second])
    members.add(f"localhost|{socket.gethostbyname('localhost')}|7")
    for node in (first, second):
        assert version < version_once(node, members) == discover(node)[0]


def test_auto_discovery_raises_its_version_when_an_address_changes(cluster):
    publish(cluster, "node.test", "127.0.0.2")
    node = with_name_server(cluster, cluster.new_node("--advertise-client", "node.test:7")).start()
    first = version_once(node, {"node.test|127.0.0.2|7"})
    publish(cluster, "node.test", "127.0.0.3")
    second = version_once(node, {"node.test|127.0.0.3|7"})
    assert first < second

    # A restart forgets the last version; one that follows within the second may repeat it.
    node.stop()
    publish(cluster, "node.test", "127.0.0.4")
    assert version_once(node.start(), {"node.test|127.0.0.4|7"}) >= second


@pytest.mark.threaded
def test_peers_link_though_a_lookup_takes_longer_than_a_dial_may(cluster):
    nodes = [with_name_server(cluster, cluster.new_member()) for _ in range(2)]
    for node in nodes:
        publish(cluster, f"{node.name}.test", node.host, delay_ms=5200)
        node.args += ["--advertise", f"{node.name}.test:{node.peer_port}"]
    nodes[1].args += ["--join", f"{nodes[0].name}.test:{nodes[0].peer_port}"]
    for node in nodes:
        node.start(wait=False)
    wait_settled(nodes)


def test_a_peer_is_dialled_at_its_last_address_while_no_name_server_answers(cluster):
    member = cluster.new_member()
    member.args += ["--advertise", f"member.test:{member.peer_port}"]
    publish(cluster, "member.test", member.host)
    router = cluster.new_node("--router", "--secret-file", cluster.secret_file,
                              "--join", f"member.test:{member.peer_port}")
    member.start()
    with_name_server(cluster, router).start().wait_stats(ready=1)
    (cluster.directory / "member.test").unlink()
    member.stop()
    router.wait_stats(members_up=0)
    member.start()
    router.wait_stats(members_up=1)
