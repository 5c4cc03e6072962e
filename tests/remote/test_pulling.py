"""How much a pull has under way, and what a failed one leaves."""

import fcntl
import itertools
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import kvkeep
from caches import LARGE, OBJECTS, fill, holds, moves_object, rows
from harness import PATIENCE, line, refused
from proxy import error

MIB = 1 << 20
IN_FLIGHT, FIRST_IN_FLIGHT = 32, 8


class Crowd:
    """A hook that holds requests for objects until enough of them are there at once."""

    def __init__(self, size):
        self.count, self.now, self.most = itertools.count(), set(), 0
        self.first = threading.Barrier(FIRST_IN_FLIGHT, timeout=PATIENCE)
        self.full = threading.Barrier(size, timeout=PATIENCE)

    def __call__(self, request):
        if not moves_object(request):
            return None
        number = next(self.count)
        self.now.add(number)
        self.most = max(self.most, len(self.now))
        if number < FIRST_IN_FLIGHT + self.full.parties:
            (self.first if number < FIRST_IN_FLIGHT else self.full).wait()
        reply = request.forward()
        self.now.remove(number)
        return reply


@pytest.mark.parametrize(("object_mib", "in_flight"), [(4, IN_FLIGHT), (8, IN_FLIGHT // 2)])
def test_requests_in_flight_are_many_and_memory_is_bounded(
    proxy, here, there, remote, object_mib, in_flight
):
    count = 256 // object_mib
    with kvkeep.open(here.path, durability="none") as store, kvkeep.Remote(remote.url) as s3:
        layout = kvkeep.Layout(
            [kvkeep.Layer(0, [kvkeep.Tensor("keys", "u8", 1, object_mib * MIB)])]
        )
        for token in range(count):
            row = np.full((1, 1, object_mib * MIB), token, np.uint8)
            store.session("chat").extend([row], tokens=1, layout=layout)
        proxy.hook = Crowd(in_flight)
        s3.push(store, "chat")
    proxy.mend()
    crowd, peak_kib = Crowd(in_flight), []

    def watch(request):
        status = Path(f"/proc/{pull.pid}/status").read_text() if moves_object(request) else ""
        peak_kib.extend(int(row.split()[1]) for row in status.splitlines() if "RssAnon" in row)
        return crowd(request)

    proxy.hook = watch
    with there.start("pull", "chat", remote.url, "--durability", "none") as pull:
        assert pull.wait(PATIENCE) == 0
    assert in_flight <= crowd.most <= min(in_flight + 1, IN_FLIGHT)
    assert max(peak_kib) < 224 * 1024
    for key in remote.sizes():
        remote.delete(key)
    shutil.rmtree(here.path)
    shutil.rmtree(there.path)


def test_a_failed_pull_removes_only_what_it_made(here, there, remote):
    refused("pull", there.path, "chat", remote.url)
    assert not there.path.exists()
    fill(here, rows(2048))
    here.ok("push", "chat", remote.url)
    remote.delete(max(remote.sizes(OBJECTS)))
    assert "missing" in refused("pull", there.path, "chat", remote.url)
    assert not there.path.exists()

    there.path.mkdir()
    refused("pull", there.path, "chat", remote.url)
    assert list(there.path.iterdir()) == []
    here.ok("rm", "chat")
    here.refused("pull", "chat", remote.url)


def test_an_interrupted_pull_leaves_its_downloads_and_no_store(proxy, here, there, remote):
    tensors = fill(here, rows(LARGE))
    here.ok("push", "chat", remote.url)
    count = itertools.count()
    proxy.hook = lambda r: error(403, "AccessDenied") if moves_object(r) and next(count) else None
    refused("pull", there.path, "chat", remote.url, "--connections", 1)
    assert "there is no store" in refused("ls", there.path)
    proxy.mend()
    refused("pull", there.path, "mistyped", remote.url)
    assert there.json("pull", "chat", remote.url)["bytes_transferred"] == 16 * MIB
    assert holds(there, tensors)


@pytest.mark.parametrize("use", ["open", "append", "budget", "margin"])
def test_a_failed_pull_leaves_a_store_that_another_has_begun_to_use(proxy, there, remote, use):
    opened = []

    def meanwhile(_):
        proxy.mend()
        if use == "append":
            there.ok("append", "other", stdin=line([1]))
        elif use == "budget":
            there.ok("budget", "1G")
        elif use == "margin":
            with kvkeep.open(there.path) as store:
                store.set_margin(MIB)
        else:
            opened.append(kvkeep.open(there.path))

    proxy.hook = meanwhile
    refused("pull", there.path, "chat", remote.url)
    for store in opened:
        store.close()
    assert there.names() == ["other"] * (use == "append")


def test_who_opens_a_store_as_it_is_removed_makes_another(here):
    fill(here, rows(1))
    directory = os.open(here.path, os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    with here.start("append", "other") as append:
        assert b"waiting" in append.stderr.readline()
        shutil.rmtree(here.path)
        os.close(directory)
        append.communicate(line([1]).encode(), timeout=PATIENCE)
    assert here.names() == ["other"]
