"""A bucket for the suites of the two servers. KVKEEP_WEED names SeaweedFS's weed."""

import os
import select
import socket
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "tools/bench/remote"))

from seaweed import BUCKET, Seaweed, free_ports, settings


class Gate:
    """Stands before the server, and is absent until told otherwise. Each has its own `url`."""

    def __init__(self, server):
        self.url = f"s3://{BUCKET}/{uuid.uuid4().hex}"
        self._address = "127.0.0.1", free_ports(1)[0]
        self.environment = settings("http://{}:{}".format(*self._address))
        self.held = []  # how each request began that got no answer
        self._upstream, self._listener = ("127.0.0.1", server.port), None
        self._holds = None

    def open(self):
        self.hang(lambda _: False)

    def hang(self, which=lambda _: True):
        self._holds = which
        if not self._listener:
            self._listener = socket.create_server(self._address)
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def close(self):
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with listener, suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=listener.accept()[:1], daemon=True
                ).start()

    def _relay(self, client):
        with client, socket.create_connection(self._upstream) as server, suppress(OSError):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)) or not self._listener:
                    return
                if source is client and self._holds(data):
                    self.held.append(data.partition(b"\r")[0])
                    while client.recv(1 << 20):
                        continue
                    return
                (server if source is client else client).sendall(data)


@pytest.fixture(scope="session", autouse=True)
def weed(request, tmp_path_factory):
    """It starts with the first test, since it takes no writes for a while."""
    if not any("bucket" in item.fixturenames for item in request.session.items):
        yield None
        return
    with Seaweed(Path(os.environ["KVKEEP_WEED"]), tmp_path_factory.mktemp("weed")) as running:
        yield running


@pytest.fixture
def bucket(weed, monkeypatch):
    weed.await_writes()
    gate = Gate(weed)
    for name, value in gate.environment.items():
        monkeypatch.setenv(name, value)
    yield gate
    gate.close()
