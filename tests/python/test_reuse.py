"""A cache is reused only by the computation that made it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import kvkeep
from kvkeep import Layer, Layout, Model, Prompt, State

LAYOUT = Layout.uniform(1, "f32", 1, 4)
HYBRID = Layout([*LAYOUT.layers, Layer(1, [], [State("ssm", "f32", (50_000,))])])


def rows(start, stop, value=1.0):
    return np.full((2, 1, stop - start, 4), value, "f4")


def ask(store, count, value, name=None, model="m", **options):
    """Resumes and saves as an engine does. Gives the resume, and the keys that it offered."""
    prompt = Prompt(range(count), model, LAYOUT, session=name)
    with store.resume(prompt, **options) as reuse:
        keys = reuse.session and set(reuse.session.read("numpy")[0]["keys"].flat)
    store.save(prompt, reuse.base, rows(reuse.tokens, count, value))
    return reuse, keys


def tool(*words):
    subprocess.run([sys.executable, "-m", "kvkeep", *words], check=True, capture_output=True)


def probed(*numbers, tolerance=0.05):
    return Model("m", notes={kvkeep.PROBE_NOTE: kvkeep.probe([np.float32(numbers)], tolerance)})


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_rows_that_are_not_finite_are_kept_but_not_offered_to_an_engine(store, poison):
    ask(store, 20, poison, "overflowed")
    assert store.resume(Prompt(range(30), "m")).tokens == 20
    reuse, _ = ask(store, 30, 2, finite_only=True)
    assert (reuse.tokens, reuse.reason) == (0, "unsound")
    assert "NaN or an infinity" in reuse.why
    reuse, keys = ask(store, 10, 3, finite_only=True)
    assert (reuse.tokens, reuse.reason, keys) == (9, "all_reused", {2})
    assert (
        store["overflowed"].read("numpy")[0]["keys"].tobytes() == rows(0, 20, poison)[0].tobytes()
    )
    assert store.verify() == []


def test_save_does_not_take_the_nans_that_another_request_stored_meanwhile(store):
    prompt = Prompt(range(30), "m", LAYOUT, session="healthy")
    with store.resume(prompt, finite_only=True) as reuse:
        ask(store, 20, np.nan, "overflowed")
    store.save(prompt, reuse.base, rows(0, 30))
    assert set(store["healthy"].read("numpy")[0]["keys"].flat) == {1}


@pytest.mark.parametrize(("value", "tokens"), [(np.nan, 0), (np.inf, 0), (-np.inf, 20)])
@pytest.mark.parametrize("load", [None, lambda session: session.read_state("numpy")])
def test_state_may_hold_only_minus_infinity(store, value, tokens, load):
    state = np.zeros(50_000, "f4")
    state[-1] = value
    store.save(Prompt(range(20), "m", HYBRID), None, rows(0, 20), state=[state])
    with store.resume(Prompt(range(30), "m"), finite_only=True, load=load) as reuse:
        assert reuse.tokens == tokens


def test_loader_passes_candidates_over_and_other_exceptions_come_through(store):
    ask(store, 10, 1, "short")
    ask(store, 20, 1, "long")
    kept = []

    def load(session):
        kept.append(session)
        if session.name == "long":
            raise kvkeep.UnsupportedError("too long for this context")
        session.read()

    with store.resume(Prompt(range(30), "m"), load=load) as reuse:
        assert (reuse.tokens, reuse.why) == (10, "too long for this context")
    with pytest.raises(ZeroDivisionError):
        store.resume(Prompt(range(30), "m"), load=lambda session: kept.append(session) or 1 / 0)
    with pytest.raises(kvkeep.ClosedError):
        kept[-1].read()


def test_models_that_compute_otherwise_share_nothing_and_both_are_served(store):
    plain, rounded, steered = probed(1, 2, 3), probed(1, 2, 3.01), probed(1, 2, 4)
    ask(store, 20, 1, "plain", plain)
    reuse, _ = ask(store, 30, 2, "steered", steered)
    assert (reuse.tokens, reuse.reason) == (0, "other_model")
    assert "probe" in reuse.why
    assert ask(store, 15, 1, None, rounded)[1] == {1}
    assert ask(store, 15, 2, None, steered)[1] == {2}
    with pytest.raises(kvkeep.WrongModelError, match="probe"):
        ask(store, 25, 2, "plain", steered)
    with pytest.raises(kvkeep.WrongModelError, match="probe"):
        store["plain"].extend(rows(0, 1), ids=[20], model=steered)


def test_save_with_a_probe_takes_no_rows_from_a_session_without(store):
    ask(store, 20, 1, "imported")
    store.save(Prompt(range(30), probed(1), LAYOUT, session="own"), None, rows(0, 30, 2))
    assert set(store["own"].read("numpy")[0]["keys"].flat) == {2}


def test_probe_takes_lists_and_arrays_alike():
    listed = kvkeep.probe([[[1, 2], [3, 4]]], 0.1)
    assert listed == kvkeep.probe([np.float16([[1, 3], [2, 4]]).T], 0.1)
    assert kvkeep.probe_distance(listed, kvkeep.probe([[2, 4, 6, 8]], 0.1)) > 0.5


@pytest.mark.parametrize("looked_up", [False, True])
def test_session_dropped_between_two_extends_is_a_conflict(store, looked_up):
    chat = store.session("chat")
    chat.extend(rows(0, 100), ids=range(100), model="m")
    chat = store["chat"] if looked_up else chat
    tool("rm", store.path, "chat")
    with pytest.raises(kvkeep.ConflictError, match="deleted or dropped"):
        chat.extend(rows(100, 110), ids=range(100, 110), model="m")
    chat.extend(rows(0, 110), ids=range(110), model="m", expect_position=0)
    assert store.resume(Prompt(range(200), "m")).tokens == 110


def test_tokens_after_another_processs_rewind_are_inexact(store):
    store.session("chat").extend(rows(0, 100), ids=range(100), model="m")
    tool("trim", store.path, "chat", "--rewind-to", "40")
    store.session("chat").extend(rows(100, 110), ids=range(100, 110), model="m")
    assert store["chat"].info().inexact_from == 40


def test_saving_again_after_base_gone_keeps_inexact_rows_inexact(store):
    prompt = Prompt(range(50), "m", LAYOUT, session="chat")
    store.save(prompt, None, rows(0, 50), inexact_from=20)
    longer = Prompt(range(60), "m", LAYOUT, session="chat")
    with store.resume(longer) as reuse:
        store.delete("chat")
    with pytest.raises(kvkeep.BaseGoneError):
        store.save(longer, reuse.base, rows(50, 60))
    store.save(longer, None, rows(0, 60))
    assert store.resume(Prompt(range(70), "m")).tokens == 20


def test_a_scope_reuses_the_public_session_that_it_names(store):
    ask(store, 10, 1.0, "doc")
    prompt = Prompt(range(15), "m", LAYOUT, session="chat", scope="anna", public="doc")
    with store.resume(pickle.loads(pickle.dumps(prompt))) as reuse:
        assert (reuse.tokens, reuse.session.name) == (10, "doc")
    store.save(prompt, reuse.base, rows(10, 15, 2.0))
    with store.snapshot() as snapshot:
        assert snapshot["chat"].scope == "anna"
        assert set(snapshot["chat"].read("numpy")[0]["keys"].flat) == {1.0, 2.0}
        for public, tokens in [("doc", 10), ("chat", 0), ("none", 0), (None, 0)]:
            asked = Prompt(range(15), "m", scope="ben", public=public)
            assert snapshot.match(asked).tokens == tokens
