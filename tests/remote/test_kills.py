"""A push or a pull that is killed at any moment leaves the old session or the new one."""

import itertools
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from random import Random

import pytest

from bucket import Bucket
from caches import fill, holds, rows
from harness import PATIENCE, Store
from proxy import Proxy, Request

OLD, NEW = rows(16), rows(600)
# Each round kills once at every request.
ROUNDS = int(os.environ.get("KVKEEP_TEST_REMOTE_KILLS", "2"))


def killed(proxy: Proxy, store: Store, command: str, url: str, request: int, delay: float) -> bool:
    """Kills it `delay` seconds after a request arrives. False if it makes fewer requests."""
    count, started = itertools.count(), threading.Event()
    timer = threading.Timer(delay, lambda: process.kill())

    def hook(_: Request) -> None:
        if next(count) == request:
            started.wait(PATIENCE)
            timer.start()
            if delay == 0:
                timer.join()

    proxy.hook = hook
    with store.start(command, "chat", url, stdin=subprocess.DEVNULL) as process:
        started.set()
        process.communicate(timeout=PATIENCE)
    timer.cancel()
    proxy.mend()
    assert process.returncode in (0, -signal.SIGKILL)
    return next(count) > request


@pytest.mark.parametrize("command", ["push", "pull"])
def test_kill_at_any_request_loses_nothing(
    proxy: Proxy, remote: Bucket, tmp_path: Path, command: str
) -> None:
    random, kills = Random(1), 0
    for round_number in range(ROUNDS):
        for request in itertools.count():
            shutil.rmtree(tmp_path)
            tmp_path.mkdir()
            here, there = Store(tmp_path / "here"), Store(tmp_path / "there")
            bucket = Bucket(remote.client, f"{remote.prefix}{kills}-{round_number}")
            fill(here, OLD)
            here.ok("push", "chat", bucket.url)
            there.ok("pull", "chat", bucket.url)
            fill(here, NEW)
            if command == "pull":
                here.ok("push", "chat", bucket.url)
            # Later rounds also hit the work between two requests, and that after the last.
            delay = random.uniform(0, 0.03) if round_number > 0 else 0
            store = here if command == "push" else there
            if not killed(proxy, store, command, bucket.url, request, delay):
                break
            kills += 1
            store.ok("verify")
            if command == "push":
                there.ok("pull", "chat", bucket.url)
            assert holds(there, OLD) or holds(there, NEW)
            here.ok("push", "chat", bucket.url)
            there.ok("pull", "chat", bucket.url)
            assert holds(there, NEW)
            for key in bucket.sizes():
                bucket.delete(key)
    print(f"\n{kills} kills of a {command}")
    assert kills >= 2 * ROUNDS
