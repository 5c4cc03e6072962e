"""stats, diff, report and texts. tests/tool checks the arithmetic, and tests/report the HTML."""

import dataclasses
import json
import math
import os
import pickle
import signal
import stat
import struct
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import kvkeep

ROWS = np.arange(2 * 6 * 4, dtype="f4").reshape(2, 6, 4)


def fill(store, name="a", keys=ROWS, ids=range(6)):
    layers = {2: {"keys": ROWS, "values": ROWS}, 5: {"keys": keys, "values": ROWS}}
    store.session(name).extend(layers, ids=ids)
    return store[name]


def changed(*changes):
    rows = ROWS.copy()
    for place, value in changes:
        rows[place] = value
    return rows


@pytest.fixture
def tokenizer(tmp_path):
    vocab = {token: i for i, token in enumerate(["▁a", "b", "▁c", "d", "e", "f", "▁g"])}
    decoder = {"type": "Metaspace", "replacement": "▁"}
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": vocab}, "decoder": decoder})
    )
    return tmp_path


def test_stats_are_rows_of_plain_values(store):
    keys = changed(((1, 3, 2), -np.inf), ((0, 4), np.nan))
    stats = fill(store, keys=keys).stats()
    finite = keys[np.isfinite(keys)].astype(float)
    assert [(x.layer, x["tensor"]) for x in stats] == [
        (n, t) for n in (2, 5) for t in ("keys", "values")
    ]
    assert (
        dataclasses.asdict(stats[2])
        == dict(stats[2])
        == {
            "layer": 5,
            "tensor": "keys",
            "dtype": "f32",
            "state": False,
            "head": None,
            "count": 48,
            "min": 0,
            "max": 47,
            "mean": pytest.approx(finite.mean()),
            "rms": pytest.approx(np.sqrt((finite**2).mean())),
            "nan_count": 4,
            "inf_count": 1,
            "first_bad_position": 3,
        }
    )
    stats = pickle.loads(pickle.dumps(stats))
    assert (stats.finite, stats.nan_count, stats.inf_count, stats.rewind_to) == (False, 4, 1, 3)
    assert stats.first_bad == kvkeep.BadNumber(3, 5, "keys", 1, 2, -math.inf)


def test_stats_take_the_options_of_the_tool(store):
    session = fill(store, keys=changed(((0, 4), np.nan), ((1, 0, 1), 1e9)))
    rows = session.stats(range(4, 5), layer=np.int64(5), heads=True)
    assert [(x.head, x.count, x.nan_count) for x in rows[:2]] == [(0, 4, 4), (1, 4, 0)]
    assert (len(rows), math.isnan(rows[0].mean), rows[1].min) == (4, True, 40)
    earlier = session.stats(at=4)
    assert (earlier.finite, earlier.first_bad) == (True, None)
    assert [(x.position, x.head, x.value) for x in earlier.outliers] == [(0, 1, 1e9)]
    assert [x.count for x in session.stats(range(0), layer=2)] == [0, 0]


def test_state_has_a_row_with_no_head(store):
    layout = kvkeep.Layout([kvkeep.Layer(0, states=[kvkeep.State("ssm", "f32", (2,))])])
    store.session("s").extend(layout=layout, tokens=3, state=[np.array([1, np.nan], "f4")])
    (row,) = store["s"].stats(heads=True)
    assert (row.tensor, row.state, row.head, row.nan_count) == ("ssm", True, None, 1)


def test_diff_finds_numbers_tokens_and_text(store, tokenizer):
    a = fill(store)
    b = fill(store, "b", changed(((0, 1, 2), 6.25), ((1, 5, 0), np.inf)), [0, 1, 2, 6, 4, 5])
    found = pickle.loads(pickle.dumps(a.diff(b, tokenizer=tokenizer)))
    assert (bool(found), found.equal, found["first_position"]) == (True, False, 1)
    assert (found.tokens, found.texts, found.first_token_position) == ((1, 1), ("b", "b"), 3)
    assert found.first_difference == kvkeep.Difference(1, 5, "keys", 0, 2, 6, 6.25)
    assert found.divergence == kvkeep.Divergence(3, [" a", "b", " c"], [*"def"], [" g", *"ef"])
    assert [(x.layer, x.max_error) for x in found.layers] == [(2, 0), (5, math.inf)]
    assert [x.tensor for x in found.tensors if x.differing] == ["keys"]
    close = a.diff("b", range(3), tolerance=0.25)
    assert (bool(close), close.equal, close.first_position, close.texts) == (
        False,
        True,
        None,
        None,
    )
    assert b.texts(tokenizer, range(2, 4)) == [" c", " g"]


def test_large_integers_differ_exactly(store):
    for name, number in {"a": 2**62, "b": 2**62 + 1}.items():
        store.session(name).extend([np.full((1, 1, 1), number)] * 2)
    first = store["a"].diff("b").first_difference
    assert (first.a, first.b) == (2**62, 2**62 + 1)


@pytest.mark.parametrize("name", ["--help", "--", "-o", "{é\n\x1b"])
def test_any_name_works_across_stores_that_are_only_read(store, tmp_path, name):
    fill(store, name)
    with kvkeep.open(tmp_path / "-other=é") as other:
        fill(other, name, ROWS + 1)
    before = Path(store.path, "data.mdb").read_bytes()
    with (
        kvkeep.open(store.path, "inspect", timeout=None) as one,
        kvkeep.open(other.path, "inspect", timeout=0) as other,
    ):
        assert len(other[name].stats()) == 4
        assert one[name].diff(other[name]).first_layer == 5
        assert one[name].diff(name).equal
        assert one[name].report().html.endswith("</html>\n")
    assert Path(store.path, "data.mdb").read_bytes() == before


def test_report_is_written_privately_or_not_at_all(store, tmp_path, monkeypatch, tokenizer):
    monkeypatch.chdir(tmp_path)
    session = fill(store)
    report = session.report("-", tokenizer=tokenizer)
    page = tmp_path / "-"
    assert (report.path, report.html, report.damage) == (str(page), page.read_text(), None)
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert '[" a","b"," c"' in report.html
    assert '"sessions":[{"name":"a"' in store.report(page, mode=0o640).html
    assert stat.S_IMODE(page.stat().st_mode) == 0o640
    before = sorted(tmp_path.iterdir())
    assert (session.report().path, sorted(tmp_path.iterdir())) == (None, before)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.store.session("b").stats(), kvkeep.NotFoundError, 'no session "b"'),
        (lambda a: a.diff("\0"), kvkeep.NotFoundError, "no such session"),
        (lambda a: a.stats(layer=0), kvkeep.NotFoundError, "no layer 0"),
        (lambda a: a.stats(at=7), kvkeep.NotHeldError, "7"),
        (lambda a: a.stats(layer=-1), kvkeep.InvalidError, "layer"),
        (lambda a: a.stats(range(0, 6, 2)), kvkeep.InvalidError, "step of 1"),
        (lambda a: a.diff(a, tolerance=math.nan), kvkeep.InvalidError, "tolerance"),
        (lambda a: a.diff(a.info()), TypeError, "Session or a name"),
        (lambda a: a.diff(a, tokenizer=object()), TypeError, "tokens of a object"),
        (lambda a: a.diff(a, tokenizer=__file__), kvkeep.InvalidError, "neither a GGUF"),
        (lambda a: a.texts("missing\n"), kvkeep.NotFoundError, "tokenizer missing\n"),
        (lambda a: a.texts("unread", range(7)), kvkeep.NotHeldError, "6"),
        (lambda a: a.report("\0"), kvkeep.InvalidError, "zero byte"),
        (lambda a: a.report(f"{a.store.path}/data.mdb"), kvkeep.InvalidError, "store's own"),
        (lambda a: a.store.close() or a.store.report(), kvkeep.ClosedError, "closed"),
    ],
)
def test_failures_are_the_exceptions_of_the_package(store, call, error, message):
    with pytest.raises(error, match=message):
        call(fill(store))


def test_damage_fails_stats_but_is_drawn_by_report(store):
    store.session("s").append([1234.5678], [1])
    store.close()
    file = Path(store.path, "data.mdb")
    file.write_bytes(file.read_bytes().replace(struct.pack("=d", 1234.5678), bytes(8)))
    with kvkeep.open(store.path, "inspect") as damaged:
        with pytest.raises(kvkeep.DamagedError, match='session "s"'):
            damaged["s"].stats()
        assert 'session "s"' in damaged["s"].report().damage


def test_ctrl_c_ends_the_call_and_the_tool(store, monkeypatch):
    # With more output than a pipe holds, the tool cannot end before it is stopped.
    session, started = store.session("s"), []
    session.extend([np.ones((4096, 1, 1))] * 2)
    communicate = subprocess.Popen.communicate

    def stalled(process, *arguments, **options):
        started.append(process)
        os.kill(process.pid, signal.SIGSTOP)
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        return communicate(process, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "communicate", stalled)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            session.stats()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert started[0].wait() == -signal.SIGKILL


def test_store_describes_only_the_sessions_that_it_shows(store, monkeypatch):
    store.apply({f"s{i:03}": {"rows": [ROWS, ROWS]} for i in range(300)})
    described, describe = [], kvkeep._native.describe
    monkeypatch.setattr(kvkeep._native, "describe", lambda x: described.append(x) or describe(x))
    assert "The first 20 of 300." in store._repr_html_()
    assert len(described) == 20


def test_what_is_missing_or_closed_still_displays(store):
    assert "no session" in store.session("later")._repr_html_()
    with store.snapshot() as snapshot:
        assert "0 sessions" in snapshot._repr_html_()
    store.close()
    assert (store._repr_html_(), snapshot._repr_html_()) == (None, None)


def test_display_of_stats_promises_no_more_than_was_found(store):
    session = fill(store, keys=changed(((0, 3), np.nan)))
    assert "rewind(3) goes back to before it." in session.stats()._repr_html_()
    assert "No NaN or infinity in 96 numbers" in session.stats(range(3))._repr_html_()
    assert "No numbers were checked" in session.stats(range(50, 60))._repr_html_()
    session.extend({n: {"keys": ROWS * np.nan, "values": ROWS} for n in (2, 5)}, ids=range(6))
    session.trim(keep=2)
    assert "rewind(0) goes back to before it; no later" in session.stats()._repr_html_()
