"""Headless Chromium, driven by the DevTools protocol over a pipe. It reaches only 127.0.0.1."""
import base64
import json
import os
import select
import shutil
import subprocess

import pytest

from harness import PATIENCE_S, wait_until

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")


class Browser:
    def __init__(self, profile):
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh",
             "chromium", "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic",
             "--no-first-run", "--disable-background-networking", "--disable-component-update",
             "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
             "--no-proxy-server", f"--user-data-dir={profile}",
             *["--no-sandbox"] * (os.geteuid() == 0)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)
        self.received = b""
        self.serial = 0
        self.session = {}
        self.exceptions = []  # that the page's scripts have not caught

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=PATIENCE_S)

    def receive(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], 2 * PATIENCE_S)[0], "chromium hangs"
            more = self.process.stdout.read(1 << 20)
            assert more, "chromium exited"
            self.received += more
        message, self.received = self.received.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.serial += 1
        request = {"id": self.serial, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.serial:
            if message.get("method") == "Runtime.exceptionThrown":
                self.exceptions.append(message["params"]["exceptionDetails"])
        assert "error" not in message, message
        return message["result"]

    def open(self, url):
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Page.navigate", url=url)

    def resize(self, width, height, mobile=False):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=mobile)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer and not self.exceptions, (answer, self.exceptions)
        return answer["result"].get("value")

    def each(self, selector, expression="element.textContent"):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(element => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector, "element.innerText ?? element.textContent"))

    def wait_text(self, selector, text):
        try:
            wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}; the page reads:\n{self.text('body')}") from None

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call("Page.captureScreenshot", captureBeyondViewport=True,
                         clip={**size, "scale": 1})
        path.write_bytes(base64.b64decode(shot["data"]))
