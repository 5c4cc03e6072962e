"""A relay on loopback that makes every request without a body wait for its answer."""

import fcntl
import os
import socket
import socketserver
import threading
import time
from contextlib import suppress

PIPE_BYTES = 1 << 20


def pass_on(source: socket.socket, target: socket.socket) -> None:
    """The bytes stay in the kernel, so that the relay takes little of the CPUs."""
    out, into = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with suppress(OSError):
        while left := os.splice(source.fileno(), into, PIPE_BYTES):
            while left:
                left -= os.splice(out, target.fileno(), left)
    os.close(out)
    os.close(into)


class Link(socketserver.BaseRequestHandler):
    server: "Delay"

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=pass_on, args=(upstream, self.request))
            answers.start()
            with suppress(OSError):
                while request := self.request.recv(1 << 16):
                    time.sleep(self.server.seconds)
                    upstream.sendall(request)
            with suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            answers.join()


class Delay(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def __init__(self, upstream_port: int, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), Link)
        self.upstream_port, self.seconds = upstream_port, seconds
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
