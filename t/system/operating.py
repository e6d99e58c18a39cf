"""What the tests of ringctl and the HTTP pages share."""
import base64
import http.client
import json
import random
import signal
import time

from harness import PATIENCE_S, Client, serving, wait_until

FAR_FUTURE = 2_100_000_000


def succeed(node, *args, **options):
    """Runs ringctl, and returns what it printed."""
    done = node.ringctl(*args, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(done):
    """The one line of a ringctl that could not do its work."""
    assert done.returncode == 2, done.stdout + done.stderr
    assert done.stderr.startswith("ringctl: ") and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def refused_start(node):
    """Starts a node that must refuse to run, and returns its log."""
    assert node.start(wait=False).wait_exit() == 78
    return node.log()


def reload(node, message="reloaded certificates"):
    count = node.log().count(message)
    node.signal(signal.SIGHUP)
    node.wait_log(message, count + 1)


def status(node):
    return json.loads(node.ringctl("status", "--json").stdout)


def wait_problem(node, code, naming=""):
    """Other members' problems are listed too, in fewer words, and may come first."""
    def found():
        return next((each for each in status(node)["problems"]
                     if each["code"] == code and naming in each["what"]), None)
    return wait_until(found, f"the problem {code} {naming}")


def wait_healthy(*nodes):
    for node in nodes:
        wait_until(lambda: node.ringctl("status").returncode == 0, f"{node.name} to be healthy")


def serve_http(cluster, node):
    """From the node's next start on."""
    node.http = (node.host, cluster.free_port())
    node.args += ["--http-listen", "%s:%d" % node.http]
    return node


def fetch(node, path, method="GET"):
    connection = http.client.HTTPConnection(*node.http, timeout=PATIENCE_S)
    connection.request(method, path)
    reply = connection.getresponse()
    answer = reply.status, reply.read().decode()
    connection.close()
    return answer


def nginx_serving(cluster, address, site):
    """Runs nginx for the block, with that inside its `http`."""
    temporary = "".join(f"{kind}_temp_path {cluster.directory};\n"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = cluster.write("nginx.conf", f"""daemon off; master_process off; events {{}}
        pid {cluster.directory}/nginx.pid; http {{ access_log off; {temporary} {site} }}""")
    return serving(address, "/usr/sbin/nginx", "-e", "stderr", "-c", config)


def scrape(node):
    """The samples at /metrics, by their names and labels."""
    lines = fetch(node, "/metrics")[1].splitlines()
    return {name: float(value)
            for name, value in (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))}


def fill(node, count=500):
    items = {b"key:%d" % i: b"value %d" % i for i in range(count)}
    with node.connect() as client:
        client.set_many(items)
    return items


def fill_up(node):
    """Until it refuses even small values."""
    with node.connect() as client:
        for size in (100000, 1000, 1):
            count = 0
            while client.set(f"filler:{size}:{count}", bytes(size)) == b"STORED":
                count += 1


def holds(node, items):
    with node.connect() as client:
        return client.get_many(items) == items


def varied_items(count):
    """{key: (value, flags, absolute expiry or 0)}, with keys that only base64 can name."""
    rng = random.Random(count)
    keys = [b"a b", b"100%25", b"line\r\nbreak", b"\0", "schlüssel".encode(), b"\x01\xff", b"END",
            b"k" * 250, b" " * 186, *(b"item:%d" % i for i in range(count))]
    return {key: (rng.randbytes(rng.choice([0, 1, 100, 100, 3000])) if i % 500 else b"\r\n" * 99999,
                  rng.choice([0, 1, 0xffffffff]), rng.choice([0, FAR_FUTURE, FAR_FUTURE - 5000]))
            for i, key in enumerate(keys)}


def meta_key(key):
    """The key and the flag that it needs."""
    return (base64.b64encode(key), b" b") if len(key) <= 186 else (key, b"")


def put(address, items):
    with Client(address) as client:
        for key, (value, flags, expiry) in items.items():
            name, coding = meta_key(key)
            client.send(b"ms %s %d F%d T%d q%s\r\n%s\r\n"
                        % (name, len(value), flags, expiry, coding, value))
        assert client.ask("mn") == b"MN"


def contents(address, keys):
    """Those present, as varied_items gives them. Expiry is rounded, since time passes."""
    found = {}
    with Client(address) as client:
        for key in keys:
            words = client.ask(b"mg %s%s v f t" % meta_key(key)).split()
            if words[0] != b"EN":
                assert words[0] == b"VA", words
                flags = {word[:1]: word[1:] for word in words[2:]}
                ttl = int(flags[b"t"])
                found[key] = (client.read(int(words[1]) + 2)[:-2], int(flags[b"f"]),
                              0 if ttl < 0 else round(time.time() + ttl, -2))
    return found
