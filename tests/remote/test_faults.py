"""Whatever happens to a push or a pull, nothing is lost and nothing partial is seen."""

import itertools
import json
import signal
import threading
from dataclasses import replace

import pytest

from caches import LARGE, MANIFESTS, OBJECTS, fill, holds, moves_object, rows
from harness import PATIENCE, Store, ok, refused, run
from proxy import HANG_UP, SILENCE, Reply, error, once_each

ONE_BY_ONE = ["--connections", 1]
OLD = rows(16)


def sanitized(value):
    return pytest.param(value, marks=pytest.mark.sanitized)


@pytest.fixture(scope="module")
def new():
    """A continuation of OLD."""
    return rows(LARGE)


@pytest.fixture
def pushing(here, there, remote, new):
    """The remote and `there` have OLD, and `here` has yet to push the rest."""
    fill(here, OLD)
    here.ok("push", "chat", remote.url)
    there.ok("pull", "chat", remote.url)
    fill(here, new)


@pytest.fixture
def pulling(pushing, here, remote):
    """`there` has yet to pull the rest."""
    here.ok("push", "chat", remote.url)


def from_third_object(action):
    """A hook that lets two objects pass, and gives later ones to `action`."""
    count = itertools.count()
    return lambda request: action(request) if moves_object(request) and next(count) >= 2 else None


def interrupt(proxy, store, command, url, number):
    """Signals a command that is in the middle of its third object."""
    reached = threading.Event()

    def hold(request):
        reply = SILENCE if command == "push" else replace(request.forward(), cut=9999, stall=True)
        reached.set()
        return reply

    proxy.hook = from_third_object(hold)
    with store.start(command, "chat", url, *ONE_BY_ONE) as process:
        assert reached.wait(PATIENCE)
        process.send_signal(number)
        printed, message = process.communicate(timeout=PATIENCE)
    proxy.mend()
    assert printed == b""
    if number == signal.SIGINT:
        assert (process.returncode, b"cancelled" in message) == (1, True)


def stays_old(store, url):
    assert store.json("pull", "chat", url)["outcome"] == "up_to_date"
    return holds(store, OLD)


def goes_on(store, command, url):
    """Whether the command completes, and moves clearly less than everything."""
    return 0 < store.json(command, "chat", url)["bytes_transferred"] < 0.95 * LARGE * 4096


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_killed_push_shows_nothing_and_goes_on(pushing, proxy, here, there, remote, new, number):
    interrupt(proxy, here, "push", remote.url, number)
    assert stays_old(there, remote.url)
    assert goes_on(here, "push", remote.url)
    there.ok("pull", "chat", remote.url)
    assert holds(there, new)


@pytest.mark.parametrize("number", [signal.SIGKILL, sanitized(signal.SIGINT)])
def test_killed_pull_shows_nothing_and_goes_on(pulling, proxy, there, remote, new, number):
    interrupt(proxy, there, "pull", remote.url, number)
    assert holds(there, OLD)
    assert goes_on(there, "pull", remote.url)
    assert holds(there, new)
    there.ok("verify")


def test_killed_server_loses_nothing(pushing, proxy, server, here, there, remote, new):
    def fail_then_restart(store, command):
        proxy.hook = from_third_object(lambda _: server.kill())
        try:
            message = store.refused(command, "chat", remote.url, *ONE_BY_ONE, "--retries", 1)
        finally:
            proxy.mend()
            server.kill()
            server.start()
            server.await_writes()
        assert "in 2 tries" in message

    fail_then_restart(here, "push")
    assert stays_old(there, remote.url)
    assert goes_on(here, "push", remote.url)
    fail_then_restart(there, "pull")
    assert holds(there, OLD)
    assert goes_on(there, "pull", remote.url)
    assert holds(there, new)


def throttle(_):
    return error(503, "SlowDown")


def lose_answer(request):
    request.forward()
    return HANG_UP


def break_midway(request):
    reply = request.forward()
    return replace(reply, cut=len(reply.body) // 2) if request.method == "GET" else HANG_UP


@pytest.mark.parametrize("fault", [throttle, lose_answer, sanitized(break_midway)])
def test_every_request_may_fail_once(proxy, here, there, remote, new, fault):
    fill(here, new)
    proxy.hook = once_each(fault)
    assert here.json("push", "chat", remote.url)["outcome"] == "transferred"
    proxy.hook = once_each(fault)
    there.ok("pull", "chat", remote.url)
    assert holds(there, new)


def test_lasting_503s_change_neither_side(pushing, proxy, here, there, remote):
    proxy.hook = from_third_object(throttle)
    assert "503 SlowDown" in here.refused("push", "chat", remote.url, "--retries", 1)
    proxy.mend()
    assert stays_old(there, remote.url)
    here.ok("push", "chat", remote.url)
    proxy.hook = from_third_object(throttle)
    assert "503 SlowDown" in there.refused("pull", "chat", remote.url, "--retries", 1)


def test_manifest_without_an_answer_is_settled_by_the_next_push(proxy, here, there, remote):
    fill(here, OLD)

    def go_down_after_publishing(request):
        if not request.publishes:
            return None
        proxy.hook = lambda _: HANG_UP
        return lose_answer(request)

    proxy.hook = go_down_after_publishing
    assert "again" in here.refused("push", "chat", remote.url, "--retries", 1)
    proxy.mend()
    assert here.json("push", "chat", remote.url)["outcome"] == "up_to_date"
    there.ok("pull", "chat", remote.url)
    assert holds(there, OLD)


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


DAMAGES = {
    "flipped": lambda remote, key: remote.put(key, flip(remote.get(key))),
    "cut": lambda remote, key: remote.put(key, remote.get(key)[:-9]),
    "longer": lambda remote, key: remote.put(key, remote.get(key) + b"more"),
    "empty": lambda remote, key: remote.put(key, b""),
    "removed": lambda remote, key: remote.delete(key),
}
DAMAGE_NAMES = [sanitized(name) if name == "longer" else name for name in DAMAGES]


@pytest.fixture
def small(here, there, remote):
    """As `pulling`, with little to pull."""
    fill(there, OLD)
    tensors = fill(here, rows(64))
    here.ok("push", "chat", remote.url)
    return tensors


@pytest.mark.parametrize("damage", DAMAGE_NAMES)
def test_damaged_object_is_refused_and_repaired(small, here, there, remote, damage):
    sizes = remote.sizes(OBJECTS)
    key = max(sizes, key=sizes.get)
    DAMAGES[damage](remote, key)
    assert key[-16:] in there.refused("pull", "chat", remote.url)
    assert holds(there, OLD)
    assert here.json("push", "chat", remote.url, "--repair")["objects_transferred"] >= 1
    there.ok("pull", "chat", remote.url)
    assert holds(there, small)


@pytest.mark.parametrize("damage", DAMAGE_NAMES)
def test_damaged_manifest_is_refused_and_replaced(small, here, there, remote, damage):
    (key,) = remote.sizes(MANIFESTS)
    DAMAGES[damage](remote, key)
    assert '"chat"' in there.refused("pull", "chat", remote.url)
    if damage != "removed":
        before = remote.sizes()
        refused("remote-gc", remote.url, "--grace", "0s")
        assert remote.sizes() == before
        listed = run("remote-ls", remote.url, "--json")
        assert (listed.returncode, set(json.loads(listed.stdout)[0])) == (1, {"name", "error"})
    here.ok("push", "chat", remote.url, "--force")
    there.ok("pull", "chat", remote.url)
    assert holds(there, small)


def test_endless_manifest_is_cut_off(proxy, here, remote):
    proxy.hook = lambda _: Reply(body=bytes(17 << 20))
    assert "longer than" in refused("pull", here.path, "chat", remote.url)


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_racing_pushes_one_gets_a_conflict(proxy, here, there, remote, tmp_path, exists):
    if exists:
        fill(here, OLD)
        here.ok("push", "chat", remote.url)
        there.ok("pull", "chat", remote.url)
    versions = {here: rows(32, seed=1, shared=16), there: rows(32, seed=2, shared=16)}
    both = threading.Barrier(2, timeout=PATIENCE)

    def publish_together(request):
        if request.publishes and f"/{MANIFESTS}" in request.path:
            both.wait()

    proxy.hook = publish_together
    for store, tensors in versions.items():
        fill(store, tensors)
    racers = {store: store.start("push", "chat", remote.url) for store in versions}
    messages = {store: racer.communicate(timeout=PATIENCE)[1] for store, racer in racers.items()}
    proxy.mend()
    winner, loser = sorted(racers, key=lambda store: racers[store].returncode)
    assert (racers[winner].returncode, racers[loser].returncode) == (0, 1)
    assert b"force" in messages[loser]

    third = Store(tmp_path / "third")
    third.ok("pull", "chat", remote.url)
    assert holds(third, versions[winner])
    loser.refused("pull", "chat", remote.url)
    assert holds(loser, versions[loser])
    loser.ok("pull", "chat", remote.url, "--force")
    assert holds(loser, versions[winner])


def test_objects_move_in_parallel_over_few_connections(proxy, here, remote, new):
    fill(here, new)
    count, pair = itertools.count(), threading.Barrier(2, timeout=PATIENCE)

    def meet(request):
        if moves_object(request) and next(count) < 2:
            pair.wait()

    proxy.hook = meet
    here.ok("push", "chat", remote.url, "--connections", 2)
    assert len({request.client_port for request in proxy.seen}) == 2 < len(proxy.seen)
    assert ok("remote-ls", remote.url).count("\n") == 2
