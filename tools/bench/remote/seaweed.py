"""A private SeaweedFS server on loopback, for the benchmark and for tests/remote."""

import ctypes
import http.client
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

ACCESS_KEY = "KVKEEPLOCALACCESSKEY"
SECRET_KEY = "only/for+a/server/on+loopback/0123456789"
REGION = "us-east-1"
BUCKET = "sessions"
PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
PARTS = ("volume", "filer", "s3")
PR_SET_PDEATHSIG = 1


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def settings(endpoint: str) -> dict[str, str]:
    """The environment variables that take a client to `endpoint`, and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def connect(endpoint: str) -> Any:
    # vLLM's environment, whose tests need only the server, has no botocore.
    import botocore.session
    from botocore.config import Config

    return botocore.session.Session().create_client(
        "s3",
        endpoint_url=endpoint,
        region_name=REGION,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=Config(proxies={}, defaults_mode="legacy", s3={"addressing_style": "path"}),
    )


def remove_socket(part: str, port: int) -> None:
    """SeaweedFS leaves these behind, and no flag moves them."""
    Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


class Seaweed:
    """Has the bucket BUCKET. After kill(), start() brings it back with its ports and its data.

    A master accepts no writes in its first 15 seconds: see await_writes(). So it is a process of
    its own, and kill() takes the rest: the S3 gateway, the filer and the volume server.
    """

    def __init__(self, program: Path, directory: Path) -> None:
        self.program = program.absolute()
        self.directory = directory
        self.log = directory / "weed.log"
        names = [f"{part}.port{kind}" for part in ("master", *PARTS) for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.writable = False

    def __enter__(self) -> "Seaweed":
        identity = {
            "name": "kvkeep",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = {
            "mdir": ".",
            "port": self.ports["master.port"],
            "port.grpc": self.ports["master.port.grpc"],
            "peers": "none",
            "telemetry": "false",
            "volumePreallocate": "false",
            "volumeSizeLimitMB": 256,
        }
        with ExitStack() as unless_started:
            unless_started.push(self)
            self.launch("master", flags)
            self.start()
            unless_started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.stop("master")
        remove_socket("master", self.ports["master.port.grpc"])

    def launch(self, command: str, flags: Mapping[str, object]) -> None:
        words = [str(self.program), "-logtostderr", command, "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        with self.log.open("ab") as log:
            self.processes[command] = subprocess.Popen(
                words + [f"-{name}={value}" for name, value in flags.items()],
                cwd=self.directory,
                env={"HOME": str(self.directory), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
            )

    def stop(self, command: str) -> None:
        if process := self.processes.pop(command, None):
            process.kill()
            process.wait()

    def start(self) -> None:
        master = f"127.0.0.1:{self.ports['master.port']}.{self.ports['master.port.grpc']}"
        flags = {
            "dir": ".",
            "master": "false",
            "master.peers": master,
            "volume.max": 32,
            "volume.minFreeSpace": "64MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self.launch("server", self.ports | flags)
        self.writable = False
        self.wait_until(self.answers)

    def await_writes(self) -> None:
        if not self.writable:
            self.wait_until(self.takes_writes)
        self.writable = True

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not ready():
            ended = any(process.poll() is not None for process in self.processes.values())
            if ended or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        self.stop("server")
        for part in PARTS:
            remove_socket(part, self.ports[f"{part}.port.grpc"])

    def status(self, part: str, method: str, path: str, body: bytes | None = None) -> int:
        port = self.ports[f"{part}.port"]
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as link:
                link.request(method, path, body)
                return link.getresponse().status
        except OSError:
            return 0

    def put_empty(self, key: str) -> None:
        """Quicker than through S3, and needs no master."""
        if self.status("filer", "PUT", f"/buckets/{BUCKET}/{key}", b"") != 201:
            raise RuntimeError(f"SeaweedFS refused {key}")

    def stores(self, data: bytes) -> bool:
        probe = f"/buckets/{BUCKET}/ready"
        written = self.status("filer", "PUT", probe, data) == 201
        return written and self.status("filer", "DELETE", probe) == 204

    def answers(self) -> bool:
        """A file also makes the bucket, and an empty one needs no master."""
        return self.status("s3", "GET", "/status") == 200 and self.stores(b"")

    def takes_writes(self) -> bool:
        """The very first write is let through early, so do two."""
        return all(self.stores(bytes(4096)) for _ in range(2))
