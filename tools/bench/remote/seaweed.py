"""A private SeaweedFS server on loopback, for the benchmark and for tests/remote."""

import ctypes
import http.client
import json
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

ACCESS_KEY = "KVKEEPLOCALACCESSKEY"
SECRET_KEY = "only/for+a/server/on+loopback/0123456789"
REGION = "us-east-1"
BUCKET = "sessions"
PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
PARTS = ("master", "volume", "filer", "s3")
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
        "no_proxy": "*",
    }


class Seaweed:
    """Has the bucket BUCKET. After kill(), start() brings it back with its ports and its data."""

    def __init__(self, program: Path, directory: Path, volume_mib: int = 256) -> None:
        self.directory = directory
        self.log = directory / "weed.log"
        self.process: subprocess.Popen[bytes] | None = None
        names = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        identity = {
            "name": "kvkeep",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = self.ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumePreallocate": "false",
            "master.volumeSizeLimitMB": volume_mib,
            "volume.max": 32,
            "volume.minFreeSpace": "64MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self.command = [str(program.absolute()), "-logtostderr", "server"]
        self.command += [f"-{name}={value}" for name, value in flags.items()]

    def __enter__(self) -> "Seaweed":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        # A second volume is only made once the master has been up for some 15 seconds.
        environment = {"HOME": str(self.directory), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
            )
        deadline = time.monotonic() + PATIENCE
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        for part in PARTS:  # no flag moves these
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def status(self, part: str, method: str, path: str, body: bytes | None = None) -> int:
        port = self.ports[f"{part}.port"]
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as link:
                link.request(method, path, body)
                return link.getresponse().status
        except OSError:
            return 0

    def ready(self) -> bool:
        """Writing a file also makes the bucket, and shows that its volumes are there."""
        return (
            self.status("s3", "GET", "/status") == 200
            and self.status("filer", "PUT", f"/buckets/{BUCKET}/ready", bytes(4096)) == 201
            and self.status("filer", "DELETE", f"/buckets/{BUCKET}/ready") == 204
        )
