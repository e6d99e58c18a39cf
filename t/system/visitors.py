"""Users of clients/django_site.py."""
import http.client
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import PATIENCE_S, wait_until

SITE = Path(__file__).parent / "clients/django_site.py"


class Visitors:
    """Users of a site, each with a session, who check every page against their own count."""

    def __init__(self, site):
        self.site = site
        self.cookies, self.pages, self.visits = {}, {}, []
        self.gone, self.load = [], None

    def request(self, user, path="/"):
        connection = http.client.HTTPConnection(*self.site, timeout=PATIENCE_S)
        connection.request("GET", path, headers={"Cookie": self.cookies.get(user, "")})
        with connection.getresponse() as reply:
            assert reply.status == 200
            self.cookies.setdefault(user, reply.getheader("Set-Cookie", "").split(";")[0])
            return json.load(reply)

    def log_in(self, user):
        self.request(user, f"/in/{user}")
        self.pages[user] = 0

    def visit(self, user):
        page = self.request(user)
        self.pages[user] += 1
        self.visits.append(page.pop("all", None))
        assert page == {"user": user, "pages": self.pages[user], "own": self.pages[user]}

    @contextmanager
    def browsing(self, site, users):
        """As a load balancer would switch: no request of the former site is still running."""
        def browse(own):
            while True:
                for user in own:
                    self.visit(user)
                if done.is_set():
                    return
        self.site, done = site, threading.Event()
        with ThreadPoolExecutor(4) as threads:
            load = [threads.submit(browse, users[i::4]) for i in range(4)]
            try:
                yield
            finally:
                done.set()
            for each in load:
                each.result()

    @contextmanager
    def coming_and_going(self, regular, pause_s):
        """Beside that user, others log in and out. A lost delete would let an old cookie in."""
        def browse():
            for user in itertools.count(1000000 * (regular + 1)):
                self.log_in(user)
                self.visit(user)
                self.visit(regular)
                self.request(user, "/out")
                assert self.request(user) == {"user": None}
                self.gone.append(user)
                if done.wait(pause_s):
                    return
        done = threading.Event()
        with ThreadPoolExecutor(1) as threads:
            self.load = threads.submit(browse)
            try:
                yield
            finally:
                done.set()
            self.load.result()

    def await_a_round(self):
        goal = len(self.gone) + 2
        wait_until(lambda: len(self.gone) >= goal or self.load.done(), "visitors")
        if self.load.done():
            self.load.result()
