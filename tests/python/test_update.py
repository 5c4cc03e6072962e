"""The contract's table, for the pure function and for its persistent twin."""

import copy
import itertools
import math
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kvkeep


@pytest.fixture(params=["pure", "stored"])
def update(request, store):
    def stored(keys, values, *new):
        session = store.session("chat")
        for key, value in zip(keys, values, strict=True):
            session.append(key, value)
        return session.update(*new)

    return stored if request.param == "stored" else kvkeep.update_kv_cache


@pytest.mark.parametrize(
    ("arguments", "keys", "values", "evicted"),
    [
        (([], [], [1], [10]), [[1]], [[10]], 0),
        (
            ([[0.1, 0.2]], [[0.5, 0.6]], [0.3, 0.4], [0.7, 0.8]),
            [[0.1, 0.2], [0.3, 0.4]],
            [[0.5, 0.6], [0.7, 0.8]],
            0,
        ),
        (([[1], [2]], [[10], [20]], [3], [30], 2), [[2], [3]], [[20], [30]], 1),
        (([[1], [2]], [[10], [20]], [3], [30], np.int8(1)), [[3]], [[30]], 2),
        (([], [], np.array([1.5], "f2"), (True,), 10**30), [[1.5]], [[1]], 0),
    ],
)
def test_the_table(update, arguments, keys, values, evicted):
    before = copy.deepcopy(arguments)
    expected = {"keys": keys, "values": values, "seq_len": len(keys), "evicted_count": evicted}
    assert update(*arguments) == expected
    assert repr(arguments) == repr(before)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (([[1, 2]], [[1, 2]], [1], [1]), ValueError, "dimension|head size"),
        (([], [], [1, 2], [1]), ValueError, "same dimension"),
        (([], [], [], []), ValueError, "empty"),
        (([], [], [1], [1], 0), ValueError, "above 0"),
        (([], [], [1], [1], -1), ValueError, "above 0"),
        (([], [], [10**400], [1]), ValueError, "too large"),
        (([], [], [1], [1], 2.0), TypeError, "integer"),
        (([], [], [1], [1], True), TypeError, "integer"),
        (([], [], ["1"], [1]), TypeError, "numbers"),
        (([], [], [[1]], [[1]]), TypeError, "flat"),
        (([], [], 1, 1), TypeError, "flat"),
    ],
)
def test_the_errors(update, arguments, error, words):
    with pytest.raises(error, match=words):
        update(*arguments)


def test_the_result_shares_nothing_with_the_arguments():
    keys, key = [[1.0]], [2.0]
    result = kvkeep.update_kv_cache(keys, keys, key, key)
    for row in result["keys"] + result["values"]:
        row[0] = math.nan
    assert (keys, key) == ([[1.0]], [2.0])


@pytest.mark.parametrize("cache", [([[1]], []), ([[1], [1, 2]], [[1], [1]]), ([[1]], [[1, 2]])])
def test_a_cache_that_disagrees_with_itself_is_refused(cache):
    with pytest.raises(kvkeep.InvalidError):
        kvkeep.update_kv_cache(*cache, [1], [1])


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ValueError, TypeError) as error:
        return type(error)


numbers = st.floats() | st.integers() | st.booleans()
vectors = st.sampled_from([2] * 12 + [0, 1, 3]).flatmap(
    lambda n: st.lists(numbers, min_size=n, max_size=n)
)
windows = st.none() | st.integers(-1, 6) | st.sampled_from([2**70, 1.0, False])


def test_the_twins_agree():
    names = map(str, itertools.count())

    @given(st.lists(st.tuples(vectors, vectors, windows), max_size=14))
    def run(steps):
        session, cache = store.session(next(names)), {"keys": [], "values": []}
        for step in steps:
            expected = outcome(kvkeep.update_kv_cache, cache["keys"], cache["values"], *step)
            # As text, NaN equals itself and -0.0 differs from 0.0.
            assert repr(outcome(session.update, *step)) == repr(expected)
            cache = expected if isinstance(expected, dict) else cache

    with tempfile.TemporaryDirectory() as path, kvkeep.open(path, durability="none") as store:
        run()


def test_append_gives_only_the_counts(store):
    session = store.session("chat")
    changes = [session.append([i], [i], 2, sinks=1) for i in range(5)]
    assert [(x.seq_len, x["evicted_count"]) for x in changes[2:]] == [(3, 0), (3, 1), (3, 1)]
    assert session.update([5], [5], 2)["keys"] == [[0], [4], [5]]


def test_a_vector_goes_into_a_session_of_another_dtype_and_more_heads(store):
    session = store.session("chat")
    session.extend(layout=kvkeep.Layout.uniform(1, "f16", 2, 1))
    assert session.update([0.1, 2], [3, 4])["keys"] == [[float(np.float16(0.1)), 2]]


def test_a_key_goes_to_the_keys_in_any_layout(store):
    store.session("chat").extend({3: {"values": [[10]], "keys": [[1]]}})
    result = store["chat"].update([2], [20])
    assert (result["keys"], result["values"]) == ([[1], [2]], [[10], [20]])
    store.session("latent").extend({0: {"latent": [[1]], "rope": [[1]]}})
    with pytest.raises(kvkeep.WrongLayoutError):
        store["latent"].update([2], [20])


@pytest.mark.parametrize(
    ("rival", "keys"),
    [
        (lambda x: x.extend([[[7], [8]]] * 2), [[1], [2]]),
        (lambda x: x.extend([[[7]]] * 2, window_size=2), [[2], [7]]),
        (lambda x: x.extend([[[7], [8]]] * 2, rewind_to=1), [[1], [7], [8]]),
        (lambda x: x.delete(), []),
    ],
    ids=["appends", "evicts", "rewinds", "deletes"],
)
def test_another_writer_comes_between_the_commit_and_the_read(store, monkeypatch, rival, keys):
    append = kvkeep.Session.append
    store.session("chat").append([1], [1])
    monkeypatch.setattr(kvkeep.Session, "append", lambda *x: (append(*x), rival(x[0]))[0])
    expected = {"keys": keys, "values": keys, "seq_len": len(keys), "evicted_count": 0}
    assert store["chat"].update([2], [2]) == expected
