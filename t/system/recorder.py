"""Clients that record what they ask and are told, for t/sim's checker (see t/sim/history.h)."""

import collections
import itertools
import random
import threading
import time

from harness import BUILD, run, wait_until

VERBS = (["get"] * 7 + ["set"] * 5 + ["delete", "add", "append"] * 2
         + ["replace", "prepend", "touch", "claim", "invalidate", "incr"])
MODES = {"set": "S", "add": "E", "replace": "R", "append": "A", "prepend": "P",
         "incr": "I", "decr": "D"}
REPLIES = {"HD": "ok", "VA": "ok", "VALUE": "ok", "END": "not_found", "NF": "not_found",
           "EX": "exists", "NS": "not_stored"}
# The checker's work grows with a key's history and its doubtful writes, so keys are replaced.
KEY_OPERATIONS_MAX = 200
KEY_DOUBTS_MAX = 4
PAUSE_S = 0.004


def now_us():
    return time.monotonic_ns() // 1000


def request_of(operation):
    verb, key = operation["verb"], operation["key"]
    compare = f" C{operation['compare']}" if operation.get("compare") else ""
    if "value" in operation:
        value, flags = operation["value"], operation.get("flags", 0)
        return f"ms {key} {len(value)} c M{MODES[verb]} F{flags}{compare}\r\n{value}"
    if "amount" in operation:
        return f"ma {key} c v M{MODES[verb]} D{operation['amount']}"
    return {"get": f"gets {key}", "touch": f"gats 0 {key}", "claim": f"mg {key} N0 c f v",
            "delete": f"md {key}{compare}", "invalidate": f"md {key} I"}[verb]


def read_reply(connection):
    """The operation's fields that the reply gives."""
    line = connection.line().decode()
    code, *words = line.split()
    if code == "SERVER_ERROR":
        return {"fate": "doubtful"}
    if "non-numeric" in line:
        return {"reply": "not_numeric"}
    fields = {"reply": REPLIES[code]}
    if code == "VALUE":
        fields.update(flags=words[1], token=words[3], shown=connection.line().decode())
        assert connection.line().decode() == "END"
    elif code in ("VA", "HD"):
        names = {"c": "token", "f": "flags", "W": "won", "Z": "lost", "X": "stale"}
        fields.update({names[word[0]]: word[1:] or 1 for word in words if word[0] in names})
        if code == "VA":
            fields["shown"] = connection.line().decode()
    return fields


class Key:
    def __init__(self, number):
        self.name = f"k{number}"
        self.counter = number % 3 == 0
        self.operations = self.doubts = self.token = 0


class Recorder:
    """
    Sends random commands on a few keys from several threads, for the length of a `with` block.
    Clients connect to whichever nodes are in the list `nodes` at the moment.
    """

    def __init__(self, nodes, clients=6, keys=3):
        self.nodes = nodes
        self.operations = []
        self.fates = collections.Counter()
        self.serials = itertools.count(1)
        self.keys = [Key(next(self.serials)) for _ in range(keys)]
        self.all_keys = list(self.keys)
        self.lock = threading.Lock()
        self.stopping = threading.Event()
        self.errors = []
        self.threads = [threading.Thread(target=self.run_client, args=(client,))
                        for client in range(1, clients + 1)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def choose_key(self):
        with self.lock:
            index = random.randrange(len(self.keys))
            key = self.keys[index]
            if key.operations >= KEY_OPERATIONS_MAX or key.doubts >= KEY_DOUBTS_MAX:
                key = self.keys[index] = Key(next(self.serials))
                self.all_keys.append(key)
            return key

    def invent(self, key):
        verb = random.choice(VERBS)
        if key.counter:
            verb = {"append": "incr", "prepend": "decr"}.get(verb, verb)
        operation = {"verb": verb}
        if verb in ("incr", "decr"):
            operation["amount"] = random.randint(1, 3)
        elif verb in MODES:
            serial = next(self.serials)
            operation["value"] = f"{serial}000" if key.counter else f"v{serial};"
        if verb in ("set", "add", "replace"):
            operation["flags"] = random.randrange(3)
        if verb in ("set", "delete") and random.random() < 0.25:
            operation["compare"] = key.token
        return operation

    def perform(self, connection, client, key, operation):
        """Records the operation whatever becomes of it, and raises OSError if the link broke."""
        operation.update(key=key.name, client=client, from_us=now_us())
        told, fate = {"fate": "doubtful"}, "lost"
        try:
            connection.send(request_of(operation) + "\r\n")
            told = read_reply(connection)
            fate = "answered" if "reply" in told else "error"
        finally:
            operation.update(told, until_us=now_us())
            with self.lock:
                self.operations.append(" ".join(f"{n}={v}" for n, v in operation.items()))
                self.fates[fate] += 1
                key.operations += 1
                key.doubts += fate != "answered" and operation["verb"] != "get"
                key.token = told.get("token", key.token)

    def visit(self, client, node):
        with node.connect() as connection:
            for _ in range(20):
                key = self.choose_key()
                self.perform(connection, client, key, self.invent(key))
                if self.stopping.wait(random.uniform(0, PAUSE_S)):
                    return

    def run_client(self, client):
        while not self.stopping.wait(PAUSE_S):
            try:
                self.visit(client, random.choice(list(self.nodes)))
            except OSError:
                continue
            except Exception as error:  # a reply that makes no sense; verify() reports it
                self.errors.append(error)

    def wait_answers(self, count):
        """Returns once that many more commands have been answered."""
        target = self.fates["answered"] + count
        wait_until(lambda: self.fates["answered"] >= target or self.errors, "answers")

    def verify(self):
        """On a healed ring: reads every key once more, and checks the whole history."""
        assert not self.errors
        answered = self.fates["answered"]
        with self.nodes[0].connect() as connection:
            for key in self.all_keys:
                self.perform(connection, 0, key, {"verb": "get"})
        assert self.fates["answered"] == answered + len(self.all_keys)
        checked = run(BUILD / "check-history", input="\n".join(self.operations) + "\n")
        assert checked.returncode == 0, checked.stdout + checked.stderr
        return checked.stdout
