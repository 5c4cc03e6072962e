"""A server for what llama-server cannot be made to do on cue: echo, stay silent, flood, load for
ever, or ignore signals. Run as a program it is that server; scripted() puts it behind the proxy."""

import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness import Server

FLOOD = 1 << 30
state: dict[str, Any] = {"connections": 0, "flooded": 0, "silent": 0, "hung_up": 0}
released = threading.Semaphore(0)


def scripted(store: Path, *flags: object, **settings: Any) -> "Server":
    from harness import Server

    server = Server(None, store=store, **settings)
    server.command[server.command.index("--") + 1 :] = [sys.executable, __file__, *map(str, flags)]
    return server


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    expired = False

    def setup(self) -> None:
        super().setup()
        state["connections"] += 1

    def log_message(self, *words: object, **more: object) -> None:
        pass

    def begin(self, status: int, *headers: str) -> None:
        self.wfile.write("\r\n".join([f"HTTP/1.1 {status} Words", *headers, "", ""]).encode())

    def reply(self, status: int, value: object, *headers: str) -> None:
        body = json.dumps(value).encode()
        self.begin(status, f"Content-Length: {len(body)}", *headers)
        self.wfile.write(body)

    def chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def stay_silent(self) -> None:
        state["silent"] += 1
        self.rfile.read(1)
        state["hung_up"] += 1

    def stream(self, then: str) -> None:
        self.begin(200, "Transfer-Encoding: chunked")
        self.chunk(b"first\n")
        if then in ("wait", "break"):
            released.acquire()
        if then == "wait":
            self.chunk(b"second\n")
            self.chunk(b"")
            return
        self.close_connection = True
        if then == "silence":
            self.stay_silent()
        with suppress(OSError):
            while then == "flood" and state["flooded"] < FLOOD:
                self.chunk(bytes(1 << 16))
                state["flooded"] += 1 << 16

    def echo_socket(self) -> None:
        self.begin(101, "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Accept: a=")
        self.wfile.write(b"hello")
        while data := self.connection.recv(1 << 16):
            self.wfile.write(data)
        state["hung_up"] += 1
        self.close_connection = True

    def answer(self) -> None:
        if self.expired:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RD)
            self.rfile.read()
            time.sleep(0.1)  # so that the sending fails before the receiving
            return
        self.expired = self.path == "/last"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/health":
            self.reply(503 if "--load" in sys.argv and not state.get("released") else 200, {})
        elif (self.path == "/props" and "--stall" in sys.argv) or self.path == "/silence":
            self.stay_silent()
        elif self.path in ("/state", "/last"):
            self.reply(200, state | {"arguments": sys.argv[1:], "environment": dict(os.environ)})
        elif self.path == "/release":
            state["released"] = True
            released.release()
            self.reply(200, {})
        elif self.path.startswith("/stream/"):
            self.stream(self.path.removeprefix("/stream/"))
        elif self.path == "/socket" and "Upgrade" in self.headers:
            self.echo_socket()
        else:
            seen = [self.requestline, self.headers.items(), body[:1000].hex(), len(body)]
            self.reply(418, seen, "Set-Cookie: a", "Set-Cookie: b", "Content-Encoding: odd")

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = do_OPTIONS = answer  # noqa: N815


if __name__ == "__main__":
    if "--stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: print("ignored", flush=True))
        helper = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 1000 & wait"])
    socketserver.ThreadingUnixStreamServer.daemon_threads = True
    socketserver.ThreadingUnixStreamServer.request_queue_size = 128
    address = sys.argv[sys.argv.index("--host") + 1]
    socketserver.ThreadingUnixStreamServer(address, Handler).serve_forever()
