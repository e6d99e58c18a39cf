"""conflicts=siblings, and the shopping cart of doc/siblings.md."""
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SOURCE, run, wait_healed, wait_settled, wait_until
from namespaces import needs_root

POLICY = ("--policy", "cart:,conflicts=siblings")
VERSIONS_MAX = 16


@pytest.fixture(scope="module")
def nodes(module_cluster):
    return module_cluster.ring(3, *POLICY)


def vget(node, key):
    """Returns the sorted values and the context."""
    with node.connect() as client:
        client.send(f"vget {key}\r\n")
        *lines, context = client.lines_until()
    return sorted(lines[1::2]), context.removeprefix(b"CONTEXT ").decode()


def vset(node, key, value, context="-"):
    with node.connect() as client:
        return client.ask(f"vset {key} 0 0 {len(value)} {context}\r\n{value}")


def cart(node, *words):
    done = run(sys.executable, SOURCE / "doc/cart.py", f"{node.host}:{node.port}", "cart:7", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_write_supersedes_only_what_its_client_saw(nodes):
    first, second, third = nodes
    values, context = vget(first, "cart:a")
    assert values == []
    assert vset(first, "cart:a", "base", context) == b"STORED"
    _, context = vget(second, "cart:a")
    assert vset(second, "cart:a", "left", context) == b"STORED"
    assert vset(third, "cart:a", "right", context) == b"STORED"

    before = first.stats("ring")["reads_of_2_versions"]
    values, context = vget(first, "cart:a")
    assert values == [b"left", b"right"]
    assert first.stats("ring")["reads_of_2_versions"] == before + 1
    with second.connect() as client:
        assert client.get("cart:a") == b"right"
    assert vset(third, "cart:b", "stray", context) == b"CLIENT_ERROR bad context"
    assert vset(third, "cart:a", "both", context) == b"STORED"
    assert vget(second, "cart:a")[0] == [b"both"]


def test_the_bound_refuses_a_write_until_a_client_merges(nodes):
    for number in range(VERSIONS_MAX):
        assert vset(nodes[number % 3], "cart:full", str(number)) == b"STORED"
    assert vset(nodes[0], "cart:full", "more") == b"SERVER_ERROR too many versions"
    values, context = vget(nodes[1], "cart:full")
    assert sorted(map(int, values)) == list(range(VERSIONS_MAX))
    assert vset(nodes[0], "cart:full", "merged", context) == b"STORED"


def test_a_degraded_write_at_the_bound_is_refused_for_that_reason(cluster):
    node, *others = cluster.ring(3, "--policy", "cart:,conflicts=siblings,write-quorum=1")
    for other in others:
        other.kill()
    node.wait_stats(members_up=1)
    for number in range(VERSIONS_MAX):
        assert vset(node, "cart:full", str(number)) == b"STORED"
    assert vset(node, "cart:full", "more") == b"SERVER_ERROR too many versions"


def test_commands_must_suit_the_policy(nodes):
    with nodes[0].connect() as client:
        assert client.set("cart:n", 1) == b"STORED"
        for command in ("incr cart:n 1", "touch cart:n 5", "vget plain"):
            assert b"conflicts policy" in client.ask(command)
        assert client.ask("delete cart:n") == b"DELETED"
    assert vget(nodes[1], "cart:n")[0] == []


def test_concurrent_shoppers_lose_no_item(nodes):
    items = [f"item{number}" for number in range(9)]
    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(lambda node, item: cart(node, "add", item), nodes * 3, items))
    assert cart(nodes[0], "remove", "item0") == items[1:]
    assert len(vget(nodes[1], "cart:7")[0]) == 1


def test_the_cart_merges_what_each_side_of_an_outage_wrote(cluster):
    nodes = cluster.ring(3, "--policy", "cart:,conflicts=siblings,read-quorum=1,write-quorum=1")
    alone, *others = nodes
    cart(alone, "add", "bread")
    wait_until(lambda: all(cart(node, "show") == ["bread"] for node in nodes), "all to have it")

    for node in others:
        node.kill()
    alone.wait_stats(members_up=1)
    cart(alone, "add", "milk")
    cart(alone, "add", "tea")
    alone.kill()
    for node in others:
        node.start()
    for node in others:
        node.wait_stats(ready=1)
    cart(others[0], "remove", "bread")
    cart(others[1], "add", "eggs")

    alone.start()
    wait_settled(nodes)
    wait_until(lambda: all(cart(node, "show") == ["eggs", "milk", "tea"] for node in nodes),
               "the carts to merge")


@needs_root
def test_carts_lose_no_item_across_a_split(network):
    shop = runpy.run_path(str(SOURCE / "doc/cart.py"))["shop"]
    # Enough that some carts have no owner among the two, as about a tenth of the partitions do.
    keys = [b"cart:%d" % number for number in range(150)]

    def shop_all(node, *words):
        with node.connect() as client:
            return [shop(client.socket, client.input, key, *words) for key in keys]

    nodes = network.ring(5, *POLICY, "--partitions", 128)
    few, many = nodes[:2], nodes[2:]
    shop_all(nodes[0], "add", "bread")
    network.split_and_wait(few)
    items = ["bread"]
    for turn in range(2):
        additions = [f"{node.name}-{turn}" for node in nodes]
        with ThreadPoolExecutor(len(nodes)) as pool:
            seen = list(pool.map(lambda node, item: shop_all(node, "add", item), nodes, additions))
        items += additions
    assert any("bread" not in cart for cart in seen[0]), "no cart had all its owners elsewhere"
    assert all(side[0].stats("ring")["degraded_writes"] for side in (few, many))

    network.heal()
    wait_healed(nodes)
    for node in nodes:
        assert shop_all(node, "show") == [sorted(items)] * len(keys)
    shop_all(few[0], "remove", "bread")
    assert shop_all(many[0], "show") == [sorted(items[1:])] * len(keys)
    assert {len(vget(many[1], key.decode())[0]) for key in keys} == {1}
