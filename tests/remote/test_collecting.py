"""A collection keeps to its limits, and no race with it makes a push unreadable."""

import itertools
import json
import os
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest

import kvkeep
from bucket import Bucket
from caches import MANIFESTS, OBJECTS, fill, holds, rows
from harness import PATIENCE, Store, ok, refused, start
from proxy import HANG_UP, Proxy
from test_prefixes import ask, compute

CLAIMS = "claims/"
OLD, NEW = rows(4), rows(8)
ROW = 4096


class Stepped:
    """A command behind a proxy of its own, which can hold back any one of its requests."""

    def __init__(self, proxy, words, stops_at, environment):
        self.proxy, self.stops_at, self.count = proxy, stops_at, itertools.count()
        self.stopped, self.waits, self.released = False, False, threading.Event()
        proxy.hook = self.hook
        environment = os.environ | {"AWS_ENDPOINT_URL": proxy.endpoint} | environment
        self.process = start(*words, "--connections", 1, env=environment)

    def hook(self, request):
        number = next(self.count)
        looks = [r for r in self.proxy.seen if r.query.get("prefix", "").endswith("claims/gc/")]
        self.waits = len(looks) > 1 and looks[-1] is request
        here = self.stops_at(request) if callable(self.stops_at) else self.stops_at == number
        if here and not self.stopped:
            self.stopped = True
            self.released.wait(PATIENCE)

    def settle(self):
        """Lets it run until it is held back, waits for a collection, or ends."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and not self.waits:
            if self.stopped and not self.released.is_set():
                break
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def release(self):
        self.released.set()
        self.settle()

    def end(self):
        self.released.set()
        self.printed, self.message = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode


@pytest.fixture
def stepped(server):
    @contextmanager
    def run(*words, stops_at=None, **environment):
        with Proxy(server.port) as proxy:
            command = Stepped(proxy, words, stops_at, environment)
            try:
                command.settle()
                yield command
            finally:
                command.process.kill()
                command.end()

    return run


def does(method, folder):
    return lambda request: request.method == method and f"/{folder}" in request.path[1:]


def later(seconds):
    def hook(request):
        reply = request.forward()
        reply.headers["Date"] = formatdate(time.time() + seconds, usegmt=True)
        return reply

    return hook


def gc(bucket, *flags):
    return json.loads(ok("remote-gc", bucket.url, "--json", *flags))


def names(bucket):
    return [session["name"] for session in json.loads(ok("remote-ls", bucket.url, "--json"))]


def pulls(bucket, tmp_path, *versions):
    store = Store(tmp_path / "puller")
    shutil.rmtree(store.path, ignore_errors=True)
    store.ok("pull", "chat", bucket.url, "--durability", "none")
    return any(holds(store, version) for version in versions)


@pytest.fixture
def buckets(here, remote):
    """Makes buckets with OLD, in which what `here` has yet to push is garbage already."""
    fill(here, OLD)
    here.ok("push", "chat", remote.url)
    manifests = {key: remote.get(key) for key in remote.sizes(MANIFESTS)}
    fill(here, NEW)
    here.ok("push", "chat", remote.url)
    contents = {key: remote.get(key) for key in remote.sizes(OBJECTS)} | manifests

    def make():
        for number in itertools.count():
            bucket = Bucket(remote.client, f"{remote.prefix}{number}")
            for key, data in contents.items():
                bucket.put(key, data)
            yield bucket

    return make()


GARBAGE, EVERYTHING = ["--grace", "0s"], ["--max-size", 0]


@pytest.mark.parametrize("limits", [GARBAGE, EVERYTHING], ids=["garbage", "sessions"])
def test_a_push_outlives_a_collection_that_stalls_anywhere(
    stepped, buckets, here, tmp_path, limits
):
    for step, bucket in enumerate(buckets):
        with stepped("remote-gc", bucket.url, *limits, stops_at=step) as collection:
            if not collection.stopped:
                break
            seen = collection.proxy.seen[:-1]
            has_read = any(does("GET", MANIFESTS)(request) for request in seen)
            with stepped("push", here.path, "chat", bucket.url) as push:
                assert (collection.end(), push.end()) == (0, 0)
        # What is pushed before the collection has looked is simply past its limit.
        if has_read or names(bucket):
            assert pulls(bucket, tmp_path, NEW)
        assert bucket.sizes(CLAIMS) == {}
    assert step > 4


@pytest.mark.parametrize("killed", [False, True])
def test_a_collection_spares_a_push_that_stalls_anywhere(stepped, buckets, here, tmp_path, killed):
    for step, bucket in enumerate(buckets):
        with stepped("push", here.path, "chat", bucket.url, stops_at=step) as push:
            if not push.stopped:
                break
            if killed:
                push.process.kill()  # its request lands all the same
            gc(bucket, *GARBAGE)
            assert push.end() == (-signal.SIGKILL if killed else 0)
        assert pulls(bucket, tmp_path, NEW, *[OLD] * killed)
    assert step > 2


@pytest.mark.parametrize(
    "pushed", [does("PUT", CLAIMS), does("HEAD", OBJECTS), does("PUT", MANIFESTS)]
)
@pytest.mark.parametrize("collected", [does("PUT", CLAIMS), does("DELETE", OBJECTS)])
def test_two_collections_and_a_push_all_stall(stepped, buckets, here, tmp_path, pushed, collected):
    bucket = next(buckets)
    words = "remote-gc", bucket.url, *GARBAGE
    with (
        stepped(*words, stops_at=collected) as first,
        stepped(*words, stops_at=does("DELETE", OBJECTS)) as second,
        stepped("push", here.path, "chat", bucket.url, stops_at=pushed) as push,
    ):
        assert second.end() == 0
        push.release()
        assert (first.end(), push.end()) == (0, 0)
    assert pulls(bucket, tmp_path, NEW)


def test_a_dead_collection_holds_up_only_its_objects_and_not_for_ever(
    stepped, buckets, proxy, here, tmp_path
):
    bucket = next(buckets)
    with stepped("remote-gc", bucket.url, *GARBAGE, stops_at=does("DELETE", OBJECTS)):
        pass
    fill(here, rows(2, seed=1), "other")
    here.ok("push", "other", bucket.url)
    proxy.hook = later(29 * 60)
    assert "30 minutes" in here.refused("push", "chat", bucket.url, "--max-time", 1)
    proxy.hook = later(31 * 60)
    here.ok("push", "chat", bucket.url)
    gc(bucket)
    assert bucket.sizes(CLAIMS) == {}
    assert pulls(bucket, tmp_path, NEW)


def test_a_dead_push_keeps_its_objects_for_a_day(stepped, buckets, proxy, here):
    bucket = next(buckets)
    with stepped("push", here.path, "chat", bucket.url, stops_at=does("HEAD", OBJECTS)):
        pass
    proxy.hook = later(23 * 3600)
    assert gc(bucket, *EVERYTHING)["removed_objects"] == 0
    proxy.hook = later(25 * 3600)
    gc(bucket, *EVERYTHING)
    assert bucket.sizes() == {}


def test_an_unanswered_delete_stays_claimed(buckets, proxy, here):
    bucket, unanswered = next(buckets), []

    def lose_first(request):
        if does("DELETE", OBJECTS)(request) and not unanswered:
            unanswered.append(request)
            return HANG_UP
        return None

    bucket.put(f"{OBJECTS}{'f' * 64}", b"more garbage")
    proxy.hook = lose_first
    assert gc(bucket, *GARBAGE, "--connections", 1)["removed_objects"] == 2
    (claim,) = bucket.sizes(CLAIMS)
    assert unanswered[0].path.endswith(bucket.get(claim).hex())
    assert "collection" in here.refused("push", "chat", bucket.url, "--max-time", 1)


def test_a_push_sees_a_claim_that_shrinks_as_it_is_read(stepped, buckets, here):
    bucket, tries = next(buckets), itertools.count()
    deletes, reads = does("DELETE", OBJECTS), does("GET", f"{CLAIMS}gc/")
    with stepped("remote-gc", bucket.url, *GARBAGE, stops_at=does("PUT", CLAIMS)) as sweep:
        held, listed = threading.Event(), threading.Event()

        def lose_first(request):
            if deletes(request) and next(tries) == 0:
                held.set()
                listed.wait(PATIENCE)
                return HANG_UP
            return None

        sweep.proxy.hook = lose_first
        sweep.released.set()
        assert held.wait(PATIENCE)
        with stepped("push", here.path, "chat", bucket.url, stops_at=reads) as push:
            assert push.stopped
            listed.set()
            assert sweep.end() == 0
            push.release()
            assert push.waits


@pytest.mark.parametrize("command", ["push", "remote-gc"])
def test_neither_side_acts_on_a_claim_that_has_run_out(stepped, buckets, here, tmp_path, command):
    bucket, alarm = next(buckets), tmp_path / "alarm"
    before = bucket.sizes()
    words = [here.path, "chat", bucket.url] if command == "push" else [bucket.url, *GARBAGE]
    clock = {"LD_PRELOAD": os.environ["KVKEEP_LATE_CLOCK"], "LATE_CLOCK_FILE": str(alarm)}
    words += ["--stall-timeout", 200000]
    with stepped(command, *words, stops_at=does("PUT", CLAIMS), **clock) as late:
        alarm.touch()
        assert late.end() == 1
    assert b"held up for too long" in late.message
    assert before.items() <= bucket.sizes().items()
    assert pulls(bucket, tmp_path, OLD)


def test_a_push_with_nothing_new_saves_its_session(stepped, here, remote):
    fill(here, OLD)
    here.ok("push", "chat", remote.url)
    time.sleep(1)  # dates are whole seconds
    with stepped("remote-gc", remote.url, *EVERYTHING, stops_at=does("PUT", CLAIMS)) as collection:
        assert here.json("push", "chat", remote.url)["outcome"] == "up_to_date"
        assert collection.end() == 0
    assert b"above --max-size" in collection.printed
    assert names(remote) == ["chat"]


def test_sessions_go_only_for_a_limit_and_the_oldest_first(proxy, here, remote, tmp_path):
    pushed = {"pinned": rows(1, 1), "z": rows(2, 2), "y": rows(4, 3), "twin": rows(2, 2)}
    for name, tensors in (pushed | {"chat": NEW}).items():
        fill(here, tensors, name)
        if name == "pinned":
            here.ok("pin", name)
        if name in ("y", "twin"):
            time.sleep(1)  # dates are whole seconds
        here.ok("push", name, remote.url)
    everything = remote.sizes()
    proxy.hook = later(86400 * 100)
    assert gc(remote)["dropped"] == gc(remote, "--older-than", "101d")["dropped"] == []
    assert len(gc(remote, "--older-than", "99d", "--dry-run")["dropped"]) == 4
    proxy.mend()
    assert gc(remote, "--max-size", f"{15 * ROW}B")["dropped"] == []
    assert "give the unit" in refused("remote-gc", remote.url, "--max-size", 500, code=2)

    limit = ["--max-size", f"{15 * ROW - 1}B"]
    assert "would drop y (16" in ok("remote-gc", remote.url, *limit, "--dry-run")
    planned = gc(remote, *limit, "--dry-run")
    assert planned["dropped"] == [{"name": "z", "bytes": 0}, {"name": "y", "bytes": 4 * ROW}]
    assert remote.sizes() == everything
    assert gc(remote, *limit) == planned | {"dry_run": False}
    assert sum(remote.sizes(OBJECTS).values()) == planned["kept_bytes"] == 11 * ROW
    assert pulls(remote, tmp_path, NEW)
    with kvkeep.Remote(remote.url) as s3:
        assert s3.gc(older_than=3600).dropped == {}
        assert s3.gc(max_bytes=0).dropped == {"twin": 2 * ROW, "chat": 8 * ROW}
    assert names(remote) == ["pinned"]


def test_young_garbage_goes_before_any_session(buckets):
    bucket = next(buckets)
    assert gc(bucket, "--max-size", "1G")["removed_objects"] == 0
    found = gc(bucket, "--max-size", f"{4 * ROW}B")
    assert (found["dropped"], found["kept_bytes"]) == ([], 4 * ROW)


def reused(s3, path, ids):
    with kvkeep.open(path, durability="none") as store:
        prompt = ask([*ids, 99])
        s3.fetch(store, prompt)
        with store.resume(prompt) as reuse:
            return reuse.base.position


def share(s3, store, ids):
    compute(store, ask(ids))
    s3.push(store, ask(ids))


def test_prefixes_go_first_and_the_index_follows(here, there, remote, tmp_path):
    fill(there, OLD)
    there.ok("push", "chat", remote.url)
    trunk, branch = [1, 2, 3, 4], [1, 2, 7, 8, 9]
    with kvkeep.open(here.path, durability="none") as store, kvkeep.Remote(remote.url) as s3:
        share(s3, store, trunk)
        first = names(remote)[-1]
        time.sleep(1)  # dates are whole seconds
        share(s3, store, branch)
        assert list(s3.gc(max_bytes=s3.gc().kept_bytes - 1).dropped) == [first]
        assert reused(s3, tmp_path / "a", branch) == len(branch)
        assert len(s3.gc(max_bytes=4 * ROW).dropped) == 1
    assert names(remote) == ["chat"]
    assert remote.sizes("index/") == {}


def test_a_prefix_that_takes_over_a_stale_key_is_still_found(stepped, here, remote, tmp_path):
    with kvkeep.open(here.path, durability="none") as store, kvkeep.Remote(remote.url) as s3:
        share(s3, store, [1, 2, 3])
        s3.delete(*names(remote))
        with stepped("remote-gc", remote.url, *GARBAGE, stops_at=does("DELETE", "index/")) as sweep:
            assert sweep.stopped
            share(s3, store, [1, 2, 3])
            assert sweep.end() == 0
        assert reused(s3, tmp_path / "a", [1, 2, 3]) == 3


def test_a_prefix_that_is_pushed_again_outlives_a_collection(stepped, here, remote, tmp_path):
    with kvkeep.open(here.path, durability="none") as store, kvkeep.Remote(remote.url) as s3:
        share(s3, store, [1, 2, 3])
        time.sleep(1)  # dates are whole seconds
        with stepped("remote-gc", remote.url, *EVERYTHING, stops_at=does("PUT", CLAIMS)) as sweep:
            assert sweep.stopped
            assert s3.push(store, ask([1, 2, 3])).outcome == "up_to_date"
            assert sweep.end() == 0
        assert reused(s3, tmp_path / "a", [1, 2, 3]) == 3
