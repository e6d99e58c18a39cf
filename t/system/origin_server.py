"""An HTTP origin on a free loopback port, whose answers a test sets and whose requests it sees."""
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE_S, wait_until


@dataclass
class Page:
    body: bytes = b"page"
    cache_control: str | None = "max-age=600"
    status: int = 200
    headers: dict = field(default_factory=dict)
    gate: threading.Event | None = None  # the answer waits for it
    chunked: bool = False
    stalls: bool = False  # the wait for `gate` comes halfway through the body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        target = self.requestline.split()[1]
        page = self.server.pages.get(target, self.server.otherwise)
        self.server.requests.append((target, self.headers))
        if page.gate and not page.stalls:
            page.gate.wait(PATIENCE_S)
        confirmed = self.headers.get("If-None-Match", "") == page.headers.get("ETag")
        self.send_response(304 if confirmed else page.status)
        for name, value in {"Cache-Control": page.cache_control, **page.headers}.items():
            if value is not None:
                self.send_header(name, value)
        if page.chunked:
            self.send_header("Transfer-Encoding", "chunked")
        elif not confirmed and "Content-Length" not in page.headers:
            self.send_header("Content-Length", len(page.body))
        self.close_connection = "Content-Length" in page.headers
        self.end_headers()
        if page.chunked:
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(page.body), page.body))
        elif page.stalls:
            self.wfile.write(page.body[:len(page.body) // 2])
            self.wfile.flush()
            page.gate.wait(PATIENCE_S)
            self.wfile.write(page.body[len(page.body) // 2:])
        elif not confirmed:
            self.wfile.write(page.body)


class Origin(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        """`tls` is an ssl.SSLContext."""
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = ("https://localhost:%d" if tls else "http://127.0.0.1:%d") % self.server_port
        self.pages = {}
        self.otherwise = Page(b"not here", None, 404)
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The node hangs up on some answers, as it should."""

    def count(self, path):
        return sum(target == path for target, _ in self.requests)

    def hold(self, path, *args, **options):
        """Sets a page whose answers wait until the returned event is set."""
        self.pages[path] = Page(*args, gate=threading.Event(), **options)
        return self.pages[path].gate

    def wait_requests(self, path, count=1):
        wait_until(lambda: self.count(path) >= count, f"{count} requests for {path}")
