"""A private MinIO on loopback, which can stand in for Seaweed."""

import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

from seaweed import ACCESS_KEY, BUCKET, PATIENCE, SECRET_KEY, connect, die_with_parent, free_ports


class Minio:
    looks = 1  # If-Match passes on a missing key, so a push looks at the manifest once more

    def __init__(self, program, directory):
        self.program = program.absolute()
        self.directory = directory
        (self.port,) = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        self.client = connect(self.endpoint)
        self.client.create_bucket(Bucket=BUCKET)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()

    def start(self):
        log = self.directory / "minio.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [self.program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"],
                cwd=self.directory,
                env={
                    "HOME": str(self.directory),
                    "MINIO_ROOT_USER": ACCESS_KEY,
                    "MINIO_ROOT_PASSWORD": SECRET_KEY,
                    "MINIO_BROWSER": "off",
                    "MINIO_UPDATE": "off",
                    "MINIO_CI_CD": "on",  # or it sets memory aside, and refuses the root disk
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent,
            )
        deadline = time.monotonic() + PATIENCE
        while not self.answers():
            assert self.process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def answers(self):
        link = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with suppress(OSError), closing(link):
            link.request("GET", "/minio/health/cluster")
            return link.getresponse().status == 200
        return False

    def await_writes(self):
        """It takes them as soon as it answers."""

    def kill(self):
        self.process.kill()
        self.process.wait()

    def put_empty(self, key):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=b"")
