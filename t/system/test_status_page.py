"""The status page in Chromium, behind nginx. $SCREENSHOTS names a directory to keep pictures in."""
import os
import re
import threading
from contextlib import contextmanager
from pathlib import Path

from browser import Browser, needs_chromium
from harness import wait_settled, wait_until
from operating import fill, nginx_serving, serve_http, status
from storing import fill_filesystem, keys_of
from test_storage import small_filesystem  # noqa: F401, a fixture

ZONE = '<img/src=x/onerror="document.title=1">é'
PREFIX = "<b>&amp;:"
POLICIES = ("--policy", f"{PREFIX},write-quorum=3", "--policy", "session:,durability=one")
DESKTOP, PHONE = (1300, 900), (375, 700, True)


def proxy(cluster, node):
    """Serves the page below /ring/. While `mask` exists, it answers in the node's place."""
    address, mask = ("127.0.0.1", cluster.free_port()), cluster.directory / "mask"
    site = f"""server {{
        listen {address[0]}:{address[1]};
        default_type application/json;
        error_page 502 /failed;
        location = /failed {{ return 502 '{{"message": "Bad Gateway"}}'; }}
        location /ring/ {{
            if (-f {mask}) {{ return 200 '{{"message": "Log in"}}'; }}
            proxy_pass http://{node.http[0]}:{node.http[1]}/;
        }}
    }}"""
    return "http://%s:%d/ring/" % address, mask, nginx_serving(cluster, address, site)


@contextmanager
def traffic(node):
    """Three in four reads of sessions hit, and one key of PREFIX is written."""
    done = threading.Event()

    def load():
        with node.connect() as client:
            client.set_many(dict.fromkeys(keys_of("session", 30), "value"))
            while not done.wait(0.2):
                client.send(f"get {' '.join(keys_of('session', 40))}\r\n")
                while not client.line().startswith((b"END", b"SERVER_ERROR")):
                    pass
                client.set(PREFIX + "key", "value")
    thread = threading.Thread(target=load)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def rows(browser, section):
    """{the first line of a row: {heading: text}}."""
    table = browser.each(f"#{section} tbody tr", "[...element.cells].map(cell => "
                                                 "[cell.dataset.heading, cell.innerText])")
    return {cells[0][1].splitlines()[0]: dict(cells) for cells in table}


def totals(browser):
    return dict(browser.each("#totals div", "[...element.children].slice(0, 2)"
                                            ".map(each => each.textContent)"))


def number(text):
    return float(re.match(r"[\d.]*", text.replace(",", ""))[0] or "nan")


def colours(browser):
    return dict(browser.each("#nodes tbody tr", "[element.dataset.key, element.style.cssText]"))


def check_layout(browser, name):
    """Nothing has to be scrolled sideways, and nothing reads as a failed calculation."""
    for device, size in (("phone", PHONE), ("desktop", DESKTOP)):
        browser.resize(*size)
        if directory := os.environ.get("SCREENSHOTS"):
            browser.screenshot(Path(directory) / f"{name}-{device}.png")
        assert browser.evaluate("document.documentElement.scrollWidth") <= size[0]
        assert not any(browser.each("section", "element.scrollWidth > element.clientWidth"))
    assert not re.search("undefined|NaN|null|Infinity", browser.evaluate("document.body.innerHTML"))


def check_figures(browser, entry):
    """The traffic enters by another node than the one that serves the page."""
    wait_until(lambda: number(rows(browser, "nodes")[entry]["Requests/s"]) > 10 and
               rows(browser, "prefixes")['"session:"']["Hit rate"] == "75%" and
               number(rows(browser, "prefixes")[f'"{PREFIX}"']["Requests/s"]) > 0, "the figures")
    ring, node = totals(browser), rows(browser, "nodes")[entry]
    assert ring["Hit rate"] == node["Hit rate"] == "75%" and ring["Errors"] == "0/s"
    assert all(number(ring[name]) > 0 for name in ("Requests", "Read p99", "Memory", "Disk"))
    wait_until(lambda: rows(browser, "prefixes")['"session:"']["Items, all copies"] == "90")
    assert "of" in node["Memory"] and "free" in node["Disk"]
    for labels in browser.each("#charts svg", "[...element.querySelectorAll('text')]"
                                              ".map(each => each.textContent)"):
        assert 0 == number(labels[0]) < number(labels[2]) and len(set(labels)) == 6
        assert all(re.fullmatch(r"\d\d:\d\d:\d\d", each) for each in labels[3:])
    assert browser.each("#charts .series", "element.getAttribute('d').length > 0") == [True] * 6
    assert ZONE in browser.text("#nodes") and not browser.each("main img, main b")
    assert "Threshold\n50 ms" in browser.text("#background")


def choose_charts(browser, subject):
    browser.evaluate(f"""subject.value = '{subject}'; subject.dispatchEvent(new Event("change"))""")
    return browser.each("#charts figcaption")


@needs_chromium
def test_the_page_through_an_incident(small_filesystem, cluster, tmp_path):  # noqa: F811
    first = serve_http(cluster, cluster.new_member("--zone", ZONE, *POLICIES)).start()
    entry = cluster.join([first], "--zone", "b", *POLICIES)
    sick = cluster.join([first], "--zone", "c", "--data-dir", small_filesystem / "data", *POLICIES)
    sick.data_dir = small_filesystem / "data"
    wait_settled([first, entry, sick])
    items = fill(first)
    entry_id, sick_id = status(entry)["node"], status(sick)["node"]
    url, mask, server = proxy(cluster, first)

    with server, Browser(tmp_path / "browser") as browser:
        browser.open(url)
        browser.resize(*DESKTOP)
        with traffic(entry):
            browser.wait_text("#ring", "3 of 3 up")
            check_figures(browser, entry_id)
            assert "Memory" in choose_charts(browser, f"node {entry_id}")
            assert "Data, all copies" in choose_charts(browser, 'prefix "session:"')
            choose_charts(browser, "ring")
            check_layout(browser, "healthy")

            # This selection has to outlast all that follows.
            browser.evaluate(f"""getSelection().selectAllChildren(
                document.querySelector('[data-key="{sick_id}"] td'))""")
            selected = browser.evaluate("getSelection().toString()")
            assert sick_id in selected

            hog = fill_filesystem(small_filesystem)
            browser.wait_text("#problems", f"{sick_id} ({sick.peer_address}) has a full disk")
            browser.wait_text("#problems", "Writes refused for want of space")
            wait_until(lambda: number(rows(browser, "prefixes")[f'"{PREFIX}"']["Errors/s"]) > 0)
            nodes = rows(browser, "nodes")
            assert browser.text("#health") == "unhealthy" and number(totals(browser)["Errors"]) > 0
            assert number(nodes[entry_id]["Errors/s"]) > 0 and "faulty" in nodes[sick_id]["State"]
            check_layout(browser, "full-disk")

        before = colours(browser)
        fourth = cluster.join([first], "--zone", "d", *POLICIES)
        browser.wait_text("#events", f"({fourth.peer_address}) joined the ring")
        assert before.items() < colours(browser).items()
        hog.unlink()
        wait_settled([first, entry, sick, fourth])
        browser.wait_text("#events", f"ended Node {sick_id} ({sick.peer_address}) has a full disk")

        wait_until(lambda: number(rows(browser, "nodes")[entry_id]["Items"]) > len(items) / 2)
        entry.kill()
        browser.wait_text("#problems", f"ringctl replace {entry_id}")
        dead = rows(browser, "nodes")[entry_id]
        assert number(dead["Items"]) > len(items) / 2 and dead["Requests/s"] == "–"
        assert "3 of 4 up" in browser.text("#ring") and len(browser.each(".share")) == 4
        assert browser.evaluate("getSelection().toString()") == selected

        mask.touch()
        browser.wait_text("#contact", "not this version's status")
        mask.unlink()
        browser.wait_text("#health", "unhealthy")
        first.kill()
        browser.wait_text("#contact", "HTTP 502")
        assert browser.text("#health") == "no contact" and not browser.each("main .up")
        assert not re.search(r"\d of \d up", browser.text("body"))
        check_layout(browser, "no-contact")

        first.start()
        browser.wait_text("#ring", "3 of 4 up")
        assert rows(browser, "nodes")[entry_id]["Items"] == "–" and not browser.text("#contact")


@needs_chromium
def test_the_page_shows_the_progress_of_a_join(cluster, tmp_path):
    """With one replica, the join gets only as far as the members that run."""
    first = serve_http(cluster, cluster.new_member("--replicas", 1)).start()
    others = [cluster.join([first]), cluster.join([first])]
    wait_settled([first, *others])
    fill(first)
    with Browser(tmp_path / "browser") as browser:
        browser.open("http://%s:%d/" % first.http)
        browser.wait_text("#health", "healthy")
        for node in others:
            node.freeze()
        fourth = cluster.join([first])
        browser.wait_text("#progress", "done on the node with the most")
        others[0].thaw()
        browser.wait_text("#progress", " s left")
        [[done, total]] = browser.each("progress", "[element.value, element.max]")
        assert 0 < done < total <= 16
        check_layout(browser, "join")
        others[1].thaw()
        wait_settled([first, *others, fourth])
        wait_until(lambda: not browser.text("#progress"), "the progress to go")

        outsider = serve_http(cluster, cluster.new_member(seeds=[cluster.new_member()])).start()
        browser.call("Page.navigate", url="http://%s:%d/" % outsider.http)
        browser.wait_text("#ring", "not in a ring")
        check_layout(browser, "not-joined")
