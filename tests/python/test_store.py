"""Each part of the library, reached from Python."""

import pickle
import re
import subprocess
import sys
from array import array
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import kvkeep
from kvkeep import Checkpoint, History, Layer, Layout, Model, Prompt, Source, Span, State, Tensor

MODEL = Model("tiny", {"weights": "abc"}, {"engine": "test"})
PLAIN = Layout.uniform(1, "f32", 1, 2)
HYBRID = Layout(
    [
        Layer(0, [Tensor("keys", "f32", 1, 2)]),
        Layer(2, [Tensor("keys", "f32", 1, 2)], [State("ssm", "f32", (1,))], window=3),
    ]
)


def rows(ids):
    keys = np.array([[[i, -i] for i in ids]], "f4").reshape(1, -1, 2)
    return [keys, keys]


def fill(store, name, ids, **update):
    store.session(name).extend(rows(ids), ids=ids, model=MODEL, **update)
    return store[name]


def test_a_store_is_a_mapping(store):
    store.session("unborn")
    for name in ("b", "../é\n"):
        fill(store, name, [1])
    assert (list(store), len(store), store.get("unborn")) == (["../é\n", "b"], 2, None)
    assert dict(store)["b"] == store.session("b")
    del store["b"]
    for missing in (store.__getitem__, store.__delitem__):
        with pytest.raises(KeyError, match=r'^[^\'"].*"b"'):
            missing("b")


@pytest.mark.parametrize("name", ["", "a\0b", "\ud800", "x" * 256])
def test_an_impossible_name_is_refused_and_never_found(store, name):
    fill(store, "a", [1])
    with pytest.raises(kvkeep.InvalidError):
        store.session(name).append([1], [1])
    assert (name in store, 7 in store, list(store)) == (False, False, ["a"])


def test_none_is_no_name_position_or_count(store):
    session = fill(store, "a", [1])
    for call in (store.session, session.trim, session.rewind):
        with pytest.raises(TypeError):
            call(None)


def test_opening(tmp_path):
    with pytest.raises(kvkeep.NotFoundError):
        kvkeep.open(tmp_path / "s", "write")
    with pytest.raises(ValueError, match="'relaxed'"):
        kvkeep.open(tmp_path / "s", durability="fast")
    with kvkeep.open(tmp_path / "s\udcff", mode=0o640) as store:
        store.sync()
    assert Path(store.path, "data.mdb").stat().st_mode & 0o777 == 0o640
    with pytest.raises(kvkeep.ClosedError):
        len(store)
    with pytest.raises(OSError, match="store"):
        kvkeep.open(tmp_path)
    with pytest.raises(kvkeep.UnsupportedError) as caught:
        fill(kvkeep.open(store.path, "inspect"), "a", [1])
    assert pickle.loads(pickle.dumps(caught.value)).status == "read_only"


def test_all_that_a_session_holds_comes_back(store):
    span, coords = Span(range(1, 3), b"x" * 32), [[1, 2], [3, 4], [5, 6]]
    session = fill(store, "a", [7, 8, 9], coords=coords, spans=[span], scope="t", pin=True)
    session.set_metadata({"é": "1", "gone": "2"})
    session.set_metadata({"gone": None})
    with session.frozen() as frozen:
        assert (frozen.ids(), frozen.coords(), frozen.spans()) == ([7, 8, 9], coords, [span])
        frozen.check(MODEL, Layout(PLAIN.layers, coords=2))
        with pytest.raises(kvkeep.WrongModelError, match="weights"):
            frozen.check("tiny")
    info = pickle.loads(pickle.dumps(session.info()))
    assert (info.model, info.model.notes, info.scope) == (MODEL, MODEL.notes, "t")
    assert (info.pinned, info.inexact_from, info.history.kept) == (True, None, (range(3),))
    assert (session.metadata(), session.ids(range(1, 2))) == ({"é": "1"}, [8])
    assert repr(info) == "<kvkeep.SessionInfo 'a': 3 tokens held, position 3, revision 3>"
    assert 1e9 < info.created_at <= info.changed_at <= info.used_at < 1e10
    session.pin(False)
    assert not session.info().pinned


def test_a_batch_is_all_or_nothing(store):
    fill(store, "a", [1])
    step = {"rows": rows([2]), "ids": [2]}
    with pytest.raises(kvkeep.ConflictError):
        store.apply({"b": step, "a": step | {"expect_position": 0}})
    assert list(store) == ["a"]
    changes = store.apply({"b": step | {"expect_new": True}, "a": step})
    assert (changes["a"].position, changes["b"].position) == (2, 1)
    assert store["a"].extend(**step, dry_run=True).position == 3
    assert store["a"].ids() == [1, 2]
    with pytest.raises(TypeError, match="'windw'"):
        store["a"].extend(windw=3)


def test_fork_rewind_trim_and_rename(store):
    session = fill(store, "a", list(range(10)))
    fork = session.fork("b", 6).rename("c")
    assert fork.rewind(4).dropped_count == 2
    assert session.trim(2, sinks=1).evicted_count == 7
    assert (session.ids(), fork.ids()) == ([0, 8, 9], [0, 1, 2, 3])
    with pytest.raises(kvkeep.NotHeldError):
        session.rewind(5)
    digest_end = session.info().history.digest_end
    assert History().extended(range(digest_end)).digest == session.info().history.digest


def test_resume_and_save_with_a_window_a_state_and_checkpoints(store):
    first = Prompt(range(8), MODEL, HYBRID, session="chat")
    full, _ = rows(range(8))
    base, _ = store.save(first, None, [full, full[:, -3:]], state=[[8]], checkpoint="turn")
    second = Prompt(np.arange(12)[None], MODEL, HYBRID, session="chat")
    assert store.save(second, base, rows(range(8, 12)), state=[[12]]).change.position == 12

    for scope, public, agreed in [("anna", None, 0), ("anna", "chat", 10), ("", None, 10)]:
        asked = Prompt([*range(10), 99], MODEL, HYBRID, scope=scope, public=public)
        with store.resume(asked) as reuse:
            assert reuse.agreed == agreed
    store.save(
        Prompt(range(8), MODEL, HYBRID, scope="ben", session="his"),
        None,
        [full, full[:, -3:]],
        state=[[8]],
    )
    for names in ({"session": "his"}, {"public": "his"}):
        with store.resume(Prompt(range(6), MODEL, HYBRID, scope="anna", **names)) as reuse:
            assert reuse.agreed == 0
    with store.resume(Prompt([*range(10), 99], MODEL, HYBRID)) as reuse:
        assert (reuse.tokens, reuse.reason, reuse.base.position) == (8, "cannot_go_back", 8)
        assert (reuse.session.row_counts(), reuse.session.held(2)) == ([8, 3], (range(5, 8),))
        assert reuse.session.read()[2]["keys"] == full[:, -3:].tolist()
    with store.snapshot() as snapshot:
        assert snapshot.match(second).tokens == 12
        assert snapshot["chat"].checkpoints() == [Checkpoint(8, "turn")]
        assert snapshot["chat"].at(8).read_state() == {2: {"ssm": [8]}}
    with store.resume(Prompt(range(8), "other")) as nothing:
        assert (nothing.tokens, nothing.session, nothing.base) == (0, None, kvkeep.Base())

    del store["chat"]
    with pytest.raises(kvkeep.BaseGoneError):
        store.save(second, pickle.loads(pickle.dumps(base)), rows(range(8, 12)), state=[[12]])


def test_a_source_supplies_an_update_piece_by_piece(store):
    def fetch(part, index, wanted):
        return array("i", wanted) if part == "ids" else rows(wanted)[index]

    session = store.session("a")
    with pytest.raises(kvkeep.InvalidError, match="gave 1 bytes"):
        session.extend(layout=PLAIN, tokens=5, source=Source(lambda *_: b"x"))
    with pytest.raises(ZeroDivisionError):
        session.extend(layout=PLAIN, tokens=5, source=Source(lambda *_: 1 / 0))
    history = History((range(2, 5),)).extended([0, 1])
    session.extend(layout=PLAIN, tokens=5, source=Source(fetch, has_ids=True), history=history)
    assert (session.ids(), session.read()[0]["keys"]) == ([2, 3, 4], rows([2, 3, 4])[0].tolist())


def test_the_budget_and_gc_say_what_they_dropped(store):
    fill(store, "old", list(range(5000)))
    store.set_budget(store.usage().live_bytes * 3 // 2)
    change = store.session("new").extend(rows(range(5000)))
    assert list(change.dropped_sessions) == ["old"]
    assert list(store.gc(max_bytes=0, dry_run=True).dropped) == list(store) == ["new"]
    assert store.gc(older_than=3600).dropped == {}
    store.set_budget(None)
    assert store.usage().budget is None
    with pytest.raises(kvkeep.InvalidError, match="None lifts it"):
        store.set_budget(0)


def test_copies_backups_and_files(store, tmp_path):
    session = fill(store, "a", [1, 2, 3])
    session.export(tmp_path / "a.safetensors")
    exported = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    assert exported["layers.0.keys"].tolist() == session.read()[0]["keys"]
    store.backup(tmp_path / "backup")
    kvkeep.compact(tmp_path / "backup")
    with kvkeep.open(tmp_path / "backup") as other, session.frozen() as frozen:
        frozen.copy_to(other, "b")
        assert other.session("c").import_file(tmp_path / "a.safetensors").position == 3
        assert [x.read() for x in other.values()] == [session.read()] * 3
        with pytest.raises(kvkeep.WrongModelError):
            other.session("d").import_file(tmp_path / "a.safetensors", model="another")
        with pytest.raises(kvkeep.UnsupportedError):
            frozen.export(tmp_path / "slot", "llama-slot")
    with pytest.raises(kvkeep.BusyError):
        kvkeep.compact(store.path)


def test_damage_is_raised_listed_and_repaired(tmp_path):
    marker = np.float64(1234.5678)
    with kvkeep.open(tmp_path) as store:
        store.session("a").append([marker], [0])
        assert store.verify() == []
    data = tmp_path / "data.mdb"
    data.write_bytes(data.read_bytes().replace(marker.tobytes(), bytes(8)))
    with kvkeep.open(tmp_path) as store:
        with pytest.raises(kvkeep.DamagedError, match="layer 0"):
            store["a"].read()
        with store.snapshot(skip_checksums=True) as snapshot:
            assert snapshot["a"].read()[0]["keys"] == [[[0]]]
        assert {x.session for x in store.verify(["a"])} == {"a"}
        assert [x.session for x in store.repair()] == ["a"]
        assert store.verify() == []


def test_the_module_runs_the_command(store):
    fill(store, "chat", [1])
    command = [sys.executable, "-m", "kvkeep"]
    assert b"chat" in subprocess.check_output([*command, "ls", store.path])
    assert subprocess.run([*command, "nonsense"], capture_output=True).returncode == 2


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/own-engine.md"])
def test_the_examples_print_what_their_comments_say(script, page):
    text = (Path(__file__).parents[2] / page).read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    # tests/transformers runs the one that needs a model.
    source = "".join(block for block in blocks if "kvkeep.transformers" not in block)
    expected = re.findall(r"print\(.*\)(?:  |\n)# (.*)", source)
    assert expected
    assert script(source).splitlines() == expected
