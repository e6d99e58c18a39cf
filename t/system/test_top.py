"""ringctl top: into a pipe, and in tmux."""
import json
import shlex

import pytest

from harness import RINGCTL, run, wait_until
from operating import succeed, wait_problem

WIDE_KEY = "日本語" * 20 + ":end"


def by_name(answer, table, name):
    return {row[name]: row for row in answer[table]}


@pytest.mark.threaded
def test_any_node_shows_the_whole_rings_load(cluster):
    options = ("--policy", "cart:eu:,max-ttl=900")
    ring = cluster.ring(3, *options)
    router = cluster.router(ring, *options)
    router.args += ["-Y", cluster.write("users", "bob:pw")]
    with ring[1].connect() as ann, router.restart().connect() as bob:
        assert bob.set("login", "bob pw") == b"STORED"
        assert ann.set("page:large", bytes(900_000)) == b"STORED"

        def seen():
            ann.get("page:large")
            assert b"ERROR" in ann.ask("incr page:large 1")
            bob.get_many(["cart:eu:1"] * 600 + [":1:\x1b[2J"] * 300 + ["plain"] * 300)
            answer = json.loads(succeed(ring[0], "top", "--json"))
            busy = [node for node in answer["nodes"] if node.get("requests")]
            return len(answer["keys"]) == 4 and len(busy) == 2 and answer
        answer = wait_until(seen, "the load to show")
    assert answer["asked"] == answer["answered"] == len(answer["nodes"]) == 4
    keys, clients = by_name(answer, "keys", "key"), by_name(answer, "clients", "client")
    assert answer["keys"][0]["key"] == "page:large" and ":1:\\x1b[2J" in keys
    assert keys["page:large"]["bytes"] > 0.9 * answer["total"]["bytes"]
    assert keys["page:large"]["errors"] == clients["127.0.0.1"]["errors"] > 0
    assert clients["bob@127.0.0.1"]["requests"] > 0.9 * answer["total"]["requests"]
    assert set(by_name(answer, "prefixes", "prefix")) == {"page:", "cart:eu:", ":1:", ""}

    ring[2].kill()
    wait_problem(router, "node-down")
    text = succeed(router, "top")
    assert text.startswith("unhealthy: ") and "\x1b" not in text
    first_node = text.splitlines()[3].split()
    assert first_node[:3] == ["-"] * 3 and first_node[-2:] == [ring[2].peer_address, "down"]


@pytest.fixture
def tmux(cluster):
    def command(*words):
        done = run("tmux", "-u", "-f", "/dev/null", "-S", "tmux", *words, cwd=cluster.directory)
        assert done.returncode == 0, done.stderr
        return done.stdout
    yield command
    command("kill-server")


def test_on_a_terminal(cluster, tmux):
    node = cluster.lone()
    top = "LC_ALL=C.UTF-8 " + shlex.join([str(RINGCTL), "--data-dir", str(node.data_dir), "top"])
    tmux("new-session", "-d", "-x", 80, "-y", 24,
         "sh", "-c", "trap : INT; " + f"{top}; echo ended $?; " * 3 + "stty -a; cat")

    def screen_with(*texts, without="\0"):
        def shown():
            if node.running:
                client.get_many([WIDE_KEY] * 3 + ["large"])
            screen = tmux("capture-pane", "-p")
            return all(text in screen for text in texts) and without not in screen and screen
        return wait_until(shown, f"{texts} on the screen")
    with node.connect() as client:
        client.set("large", bytes(50000))
        screen = screen_with("healthy", "NODE", "PREFIX", "127.0.0.1", "large", "...", "語:end")
        assert screen.index("large") < screen.rindex(":end")
        tmux("send-keys", "k", "r")
        screen = screen_with("sort: requests", "large", without="NODE")
        assert screen.index("large") > screen.rindex(":end")
        tmux("resize-window", "-x", 44, "-y", 6)
        screen_with("ERR/S  KEY", ":end", "q quit")
        tmux("resize-window", "-x", 120, "-y", 30)
        tmux("send-keys", "q")
        screen_with("NODE", "sort: share")
        tmux("send-keys", "k")
        screen_with("KEY", without="NODE")
        tmux("send-keys", "C-c")
        screen_with("NODE")
        node.stop()
        screen_with("ended 0", "ringctl: ", "ended 2", " icanon ", " echo ", without="NODE")
