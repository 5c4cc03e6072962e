"""Fetching and pushing by prefix, through the Python package."""

import hashlib
import itertools
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import kvkeep
from bucket import Bucket
from histories import MODEL, mixed, plain
from kvkeep import Layer, Layout, Model, Prompt, Span
from proxy import HANG_UP, error

SMALL = plain(64)
WIDE = plain(64 << 10)  # so that a chunk has 64 tokens
KEYS = [("keys", "u8", 1, 16)]
SLIDING = Layout([Layer(0, KEYS), Layer(1, KEYS, window=4, sinks=1)])


@pytest.fixture
def machine(tmp_path):
    """Each call gives another empty store."""
    numbers = itertools.count()
    with ExitStack() as stores:
        yield lambda: stores.enter_context(
            kvkeep.open(tmp_path / str(next(numbers)), durability="none")
        )


@pytest.fixture
def s3(remote):
    with kvkeep.Remote(remote.url) as opened:
        yield opened


@pytest.fixture
def watched(proxy, remote):
    with kvkeep.Remote(remote.url, retries=0) as opened:
        yield opened


def ask(ids, layout=SMALL, model=MODEL, **more):
    return Prompt(list(ids), model, layout, **more)


def computed(ids, index, size, noise=0):
    """A row or a state follows from all the tokens up to it. Machines differ in its last byte."""
    data = bytearray(hashlib.shake_128(repr((index, list(ids))).encode()).digest(size))
    data[-1] = noise
    return np.frombuffer(data, np.uint8)


def compute(store, prompt, noise=0):
    """Saves the prompt as an engine would, with a checkpoint at its end."""
    ids, layout = prompt.ids, prompt.layout
    with store.resume(prompt) as reuse:
        base = reuse.base
    new = range(base.position, len(ids))
    rows = [
        np.stack([computed(ids[: p + 1], i, x.heads * x.head_size, noise) for p in new])
        for i, (_, x) in enumerate(layout.tensors)
    ]
    more = {"checkpoint": any(x.window or x.states for x in layout.layers)}
    if layout.states:
        more["state"] = [
            computed(ids, x.name, math.prod(x.shape), noise).reshape(x.shape)
            for _, x in layout.states
        ]
    if layout.coords:
        more["coords"] = [[ids[p], p] for p in new]
    store.save(prompt, base, rows, **more)


def publish(s3, store, prompt, noise=0):
    compute(store, prompt, noise)
    return s3.push(store, prompt.session or prompt)


def reused(s3, store, prompt):
    """How many tokens a resume gets through the remote, after checking all that it gets."""
    with store.resume(prompt, remote=s3) as reuse:
        assert reuse.transfer.outcome != "remote_failed", reuse.transfer.why
        if not (session := reuse.session):
            return 0
        ids, rows = prompt.ids[: reuse.tokens], session.read("numpy")
        for index, (number, tensor) in enumerate(session.layout.tensors):
            held = [p for run in session.held(number) for p in run]
            found = rows[number][tensor.name].swapaxes(-3, -2).reshape(len(held), -1)
            for position, row in zip(held, found, strict=True):
                assert (row == computed(ids[: position + 1], index, row.size))[:-1].all()
        for named in session.read_state("numpy").values() if session.layout.states else ():
            for name, state in named.items():
                assert (state.ravel() == computed(ids, name, state.size))[:-1].all()
        if session.layout.coords:
            assert np.array(session.coords()).ravel()[::2].tolist() == list(ids)
        return reuse.tokens


def names(s3):
    return [x.name for x in s3.sessions()]


@pytest.mark.parametrize(("layout", "seed"), [(SMALL, 0), (mixed(64), 1), (SLIDING, 2)])
def test_a_fetch_brings_the_longest_pushed_prefix(s3, machine, layout, seed):
    dice, seen = random.Random(seed), [[7] * 5]
    held = {}  # by a remote session's name, the prompts that it has

    def vary():
        old = dice.choice(seen)
        kept = dice.choice([len(old), dice.randint(0 if layout is SMALL else 5, len(old))])
        return old[:kept] + [dice.randrange(3) for _ in range(dice.randint(1, 9))]

    def longest(ids):
        pushed = [x for prompts in held.values() for x in prompts]
        if layout is SMALL:
            return max(
                (n for x in pushed for n in range(len(x) + 1) if x[:n] == ids[:n]), default=0
            )
        return max((len(x) for x in pushed if x == ids[: len(x)]), default=0)

    for step in range(24):
        kind = dice.randrange(6)
        if kind == 0 and held:
            s3.delete(name := dice.choice(list(held)))
            del held[name]
            continue
        seen.append(ids := vary())
        store, name = machine(), dice.choice("ab") if kind == 1 else None
        compute(store, ask(ids, layout, session=name), noise=step)
        before = {x.name: x.position for x in s3.sessions()}
        s3.push(store, name or ask(ids, layout), force=bool(name))
        if name:
            held[name] = [ids]
        else:
            for changed in (x for x in s3.sessions() if before.get(x.name) != x.position):
                held.setdefault(changed.name, []).append(ids)
        for query in (ids, vary(), dice.choice(seen)):
            found = reused(s3, machine(), ask([*query, 9], layout))
            # Windows of neighbouring checkpoints can add up to one in between.
            assert found >= longest(query) if layout is SLIDING else found == longest(query)


def test_requests_are_few_and_do_not_grow_with_the_bucket(s3, watched, proxy, machine):
    def requests(ids, tokens):
        proxy.mend()
        assert watched.fetch(machine(), ask(ids)).position == tokens
        return len(proxy.seen)

    assert requests(range(50), 0) == 1
    store = machine()
    publish(s3, store, ask(range(100)))
    counts = requests([5] * 50, 0), requests([*range(40), -1, -1], 40)
    assert counts == (2, 6)
    for other in range(8):
        publish(s3, store, ask([*range(40), 1000 + other, 5]))
    assert (requests([5] * 50, 0), requests([*range(40), -1, -1], 40)) == counts


def test_requests_are_logarithmic_in_a_long_chain_of_branches(s3, watched, proxy, machine):
    store = machine()
    for depth in range(4, 161, 4):
        publish(s3, store, ask([*range(depth), -1]))
    for depth in (52, 123, 160):
        proxy.mend()
        assert watched.fetch(machine(), ask([*range(depth), -2, -2])).position == depth
        assert len(proxy.seen) <= 15 + 6 * math.log2(depth)


@pytest.mark.parametrize("layout", [SMALL, mixed(64), SLIDING], ids=["plain", "mixed", "sliding"])
def test_a_conversation_on_machines_in_turn_stays_one_session(s3, machine, layout):
    stores, sent = [machine(), machine()], []
    for turn in range(1, 11):
        prompt = ask(range(25 * turn), layout)
        assert reused(s3, stores[turn % 2], prompt) == 25 * (turn - 1)
        sent.append(publish(s3, stores[turn % 2], prompt, noise=turn % 2).bytes)
    assert len(set(sent[1:])) == 1
    assert sent[1] <= sent[0]
    assert [x.position for x in s3.sessions()] == [250]
    assert [len(x) for x in stores] == [1, 1]
    assert reused(s3, machine(), ask([*range(75), -1], layout)) == 75


def test_a_growing_session_keeps_its_first_and_newest_checkpoints(s3, machine):
    store, layout = machine(), mixed(64)
    for turn in range(1, 70):
        compute(store, ask(range(turn), layout))
        if turn % 3 == 0:
            s3.push(store, ask(range(turn), layout))
    assert [reused(s3, machine(), ask([*range(n), -1], layout)) for n in (1, 68, 69)] == [1, 68, 69]


def test_only_what_the_other_side_lacks_moves(s3, machine):
    fast, laptop, token = machine(), machine(), 64 << 10
    publish(s3, fast, ask(range(200), WIDE, session="document"))
    compute(laptop, ask([*range(130), -1], WIDE), noise=1)
    assert s3.fetch(laptop, ask([*range(190), -2, -2], WIDE)).bytes == 64 * token
    with laptop.snapshot() as snapshot:
        assert snapshot.usage().live_bytes < 200 * token
    assert s3.fetch(laptop, ask([*range(190), -2, -2], WIDE)).outcome == "up_to_date"
    assert publish(s3, laptop, ask(range(203), WIDE), noise=1).bytes == 3 * (token + 4)
    assert s3.push(laptop, ask(range(150), WIDE)).outcome == "up_to_date"
    small = machine()
    small.set_budget(100 * token)
    assert 0 < reused(s3, small, ask(range(204), WIDE)) < 100


def test_a_session_that_grows_along_its_branch_leaves_that_findable(s3, machine):
    store = machine()
    publish(s3, store, ask(range(10), session="chat"))
    publish(s3, machine(), ask(range(30)))
    publish(s3, store, ask([*range(20), -1], session="chat"))
    assert reused(s3, machine(), ask(range(40))) == 30


def test_spans_must_agree_and_are_never_cut(s3, machine):
    def image(digest, count=30):
        return ask(range(count), spans=[Span(range(10, 20), digest)])

    publish(s3, machine(), image(b"cat"))
    assert reused(s3, machine(), image(b"cat", 40)) == 30
    assert reused(s3, machine(), image(b"dog", 40)) == 10
    assert reused(s3, machine(), ask(range(40))) == 10
    publish(s3, machine(), image(b"dog", 25))
    assert reused(s3, machine(), image(b"dog", 40)) == 25


def test_models_layouts_and_scopes_stay_apart(s3, machine):
    def probed(shift):
        probe = kvkeep.probe([np.sin(np.arange(500.0) + shift)], tolerance=0.05)
        return Model("test", fields=MODEL.fields, notes={kvkeep.PROBE_NOTE: probe})

    kinds = [{}, {"scope": "tenant"}, {"layout": plain(128)}, {"model": Model("test")}]
    kinds += [{"model": probed(0)}, {"model": probed(2)}]
    for number, kind in enumerate(kinds):
        assert reused(s3, machine(), ask(range(40), **kind)) == 0
        publish(s3, machine(), ask(range(20 - number), **kind))
    for number, kind in enumerate(kinds):
        assert reused(s3, machine(), ask(range(40), **kind)) == 20 - number
    assert reused(s3, machine(), ask(range(40), model=probed(0.001))) == 16
    assert reused(s3, machine(), ask(range(40), layout=None)) == 20


def test_only_an_exact_front_is_offered(s3, machine):
    store = machine()
    compute(store, ask(range(30), session="chat"))
    s3.push(store, "chat")
    store["chat"].extend(inexact_from=20)
    s3.push(store, "chat")
    assert reused(s3, machine(), ask(range(40))) == 20
    store["chat"].trim(5, sinks=3)
    s3.push(store, "chat")
    assert reused(s3, machine(), ask(range(40))) == 3


def test_an_entry_that_names_the_wrong_session_gives_nothing(s3, remote, machine):
    publish(s3, machine(), ask(range(30), session="private", scope="tenant"))
    publish(s3, machine(), ask(range(5, 30), session="other"))
    publish(s3, machine(), ask(range(10)))
    for wrong in (b"private", b"other", b"missing", b"", b"x" * 999):
        for key in remote.sizes("index/tokens/"):
            remote.put(key, wrong)
        assert reused(s3, machine(), ask(range(40))) == 0
    publish(s3, machine(), ask(range(12)))
    assert reused(s3, machine(), ask(range(40))) == 12


def test_a_private_prompt_is_never_published_under_the_empty_scope(s3, machine):
    store = machine()
    compute(store, ask(range(20), session="document"))
    assert s3.push(store, ask(range(30), scope="tenant", public="document")).position == 20
    publish(s3, store, ask(range(30), scope="tenant", public="document"))
    assert reused(s3, machine(), ask(range(40))) == 0
    assert reused(s3, machine(), ask(range(40), scope="tenant")) == 30


def test_the_same_tokens_have_other_keys_in_another_bucket(s3, remote, client, machine):
    other, store = Bucket(client, remote.prefix[:-1] + "-other"), machine()
    prompt = ask(range(30), mixed(64), spans=[Span(range(2, 4), b"cat")])
    publish(s3, store, prompt)
    with kvkeep.Remote(other.url) as guesser:
        guesser.push(store, prompt)
    assert remote.sizes().keys() & other.sizes().keys() == remote.sizes("secrets/").keys()


@pytest.mark.parametrize("earlier", [0, 10])
def test_pushes_that_race_are_all_found(watched, s3, proxy, machine, earlier):
    if earlier:
        publish(s3, machine(), ask(range(earlier)))
    prompts = [ask([*range(20 + n), -1, -1]) for n in (0, 0, 1, 2)]
    stores, barrier, waits = [machine() for _ in prompts], threading.Barrier(4), itertools.count()
    for noise, (store, prompt) in enumerate(zip(stores, prompts, strict=True)):
        compute(store, prompt, noise)

    def line_up(request):
        if request.method == "PUT" and "/sessions/" in request.path and next(waits) < 4:
            barrier.wait(10)

    proxy.hook = line_up
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(watched.push, stores, prompts))
    assert [reused(s3, machine(), ask([*x.ids, 9])) for x in prompts] == [22, 22, 23, 24]
    assert len(names(s3)) == 3


def test_a_lost_object_is_never_replaced_by_other_bytes(s3, remote, machine):
    publish(s3, machine(), ask(range(70), WIDE))
    sizes = remote.sizes("objects/")
    remote.delete(max(sizes, key=sizes.get))
    failed = s3.fetch(machine(), ask(range(80), WIDE))
    assert (failed.outcome, names(s3)[0] in failed.why) == ("remote_failed", True)
    publish(s3, machine(), ask([*range(66), -1], WIDE), noise=1)
    assert reused(s3, machine(), ask([*range(66), -1, -1], WIDE)) == 67


def test_a_failed_bucket_is_left_alone_until_a_ping_succeeds(s3, watched, proxy, machine):
    publish(s3, store := machine(), prompt := ask(range(30)))
    proxy.hook = lambda _: HANG_UP
    assert watched.fetch(machine(), prompt).outcome == "remote_failed"
    proxy.hook = lambda _: error(503, "SlowDown")
    with pytest.raises(kvkeep.Error):
        watched.ping()
    proxy.mend()
    assert watched.fetch(machine(), prompt).outcome == "remote_failed"
    assert watched.fetch(store, prompt).outcome == "up_to_date"
    assert proxy.seen == []
    watched.ping()
    assert watched.fetch(machine(), prompt).position == 30


def test_the_tool_pushes_lists_pulls_and_deletes_a_prefix(s3, remote, machine, here, there):
    with kvkeep.open(here.path) as store:
        compute(store, ask(range(30)))
        [unnamed] = list(store)
        with pytest.raises(kvkeep.NotFoundError, match="save it first"):
            s3.push(store, ask([5]))
    here.ok("push", unnamed, remote.url, "--by-prefix")
    [listed] = s3.sessions()
    assert (listed.name[:7], listed.model, listed.position) == ("prefix:", "test", 30)
    assert reused(s3, machine(), ask(range(40))) == 30
    there.ok("pull", listed.name, remote.url)
    with kvkeep.open(there.path) as store, pytest.raises(kvkeep.InvalidError, match="rename"):
        s3.push(store, listed.name)
    s3.delete(listed.name)
    assert reused(s3, machine(), ask(range(40))) == 0
