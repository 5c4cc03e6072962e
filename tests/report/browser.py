"""Drives headless Chromium over the DevTools protocol, on a pair of pipes."""

import json
import os
import select
import signal
import subprocess

PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
OPTIONS = [
    "--headless",
    "--no-sandbox",  # which root cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--hide-scrollbars",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
COMPLAINTS = {"Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"}


class Browser:
    def __init__(self, profile):
        # Chromium reads descriptor 3 and writes descriptor 4.
        launch = 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2'
        self.process = subprocess.Popen(
            ["sh", "-c", launch, "sh", *OPTIONS, f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"XDG_CONFIG_HOME": str(profile), "XDG_CACHE_HOME": str(profile)},
        )
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium hangs"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium ended; tools/setup.sh test installs it"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1100, scheme="light"):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=900,
            deviceScaleFactor=1,
            mobile=False,
        )
        colours = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[colours])
        self.events.clear()
        assert "errorText" not in self.call("Page.navigate", url=path.as_uri())
        while not self.seen({"Page.loadEventFired"}):
            self.events.append(self.receive())
        assert self.seen(COMPLAINTS) == []

    def seen(self, methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def requests(self):
        return [sent["request"]["url"] for sent in self.seen({"Network.requestWillBeSent"})]

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        nodes = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"Array.from({nodes}, (node) => node.textContent)")

    def mouse(self, action, selector, across, down):
        """Acts at these shares of an element's width and height."""
        box = self.evaluate(
            f"{{ const node = document.querySelector({json.dumps(selector)});"
            "node.scrollIntoView({block: 'center'}); node.getBoundingClientRect().toJSON() }"
        )
        self.call(
            "Input.dispatchMouseEvent",
            type=action,
            x=box["x"] + across * box["width"],
            y=box["y"] + down * box["height"],
            button="none" if action == "mouseMoved" else "left",
            clickCount=1,
        )
