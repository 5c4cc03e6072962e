import json
import os
import stat

import numpy as np
import pytest

from harness import PATIENCE, counting, line


def counts(change):
    return change["seq_len"], change["evicted_count"], change["position"]


def test_first_append_creates_store_and_session(store):
    change = store.json("append", "s", stdin=line([1], [10]))
    assert list(change) == ["seq_len", "evicted_count", "position", "revision", "dropped_sessions"]
    assert counts(change) == (1, 0, 1)
    assert store.json("dump", "s") == {
        "keys": [[1]],
        "values": [[10]],
        "positions": [0],
        "seq_len": 1,
    }


def test_append_extends_a_session_from_a_file(store, tmp_path):
    first = store.json("append", "s", stdin=line([0.1, 0.2], [0.5, 0.6]))
    (tmp_path / "steps.jsonl").write_text(line([0.3, 0.4], [0.7, 0.8]))
    second = store.json("append", "s", tmp_path / "steps.jsonl")
    assert second["revision"] > first["revision"]
    rows = store.json("dump", "s")
    assert (rows["keys"], rows["values"]) == ([[0.1, 0.2], [0.3, 0.4]], [[0.5, 0.6], [0.7, 0.8]])


def test_append_past_window_evicts_oldest(store):
    store.ok("append", "s", stdin=counting(1, 3))
    assert counts(store.json("append", "s", "--window", 2, stdin=counting(3, 4))) == (2, 1, 3)
    assert store.json("dump", "s")["values"] == [[20], [30]]


def test_sinks_stay_with_the_session_and_the_window_does_not(store):
    store.ok("append", "s", "--window", 8, "--sinks", 4, stdin=counting(0, 100))
    assert store.json("dump", "s")["positions"] == [0, 1, 2, 3, *range(92, 100)]
    assert counts(store.json("append", "s", stdin=counting(100, 101))) == (13, 0, 101)
    store.ok("append", "s", "--window", 1, stdin=counting(101, 102))
    assert store.json("dump", "s")["keys"] == [[0], [1], [2], [3], [101]]


def test_change_is_described_for_people(store):
    text = store.ok("append", "s", "--window", 1, stdin=counting(0, 3))
    assert text.startswith("s: 1 token held, 2 evicted, position 3, revision ")


def test_session_keeps_its_dtype_and_model_when_none_is_given(store):
    store.ok("append", "s", "--dtype", "f16", "--model", "m", stdin=line([1]))
    store.ok("append", "s", stdin=line([0.123456789]))
    assert store.json("dump", "s")["keys"] == [[1], [0.1235]]
    assert store.json("ls")[0]["model"] == "m"


def test_append_follows_an_imported_layout(store, cache_file):
    keys, values = np.zeros((2, 1, 2), np.float16), np.zeros((2, 1, 1), np.int64)
    store.ok("import", "s", cache_file({"layers.5.keys": keys, "layers.5.values": values}))
    store.ok("append", "s", stdin=line([1, 2, 3, 4.5], [5, 2**62 + 1]))
    head = store.json("dump", "s", "--head", 1, "--range", "1:")
    assert (head["keys"], head["values"]) == ([[3, 4.5]], [[2**62 + 1]])


def test_session_without_values_takes_lines_without_them(store, cache_file):
    store.ok("import", "s", cache_file({"layers.0.keys": np.ones((1, 1, 1))}))
    store.ok("append", "s", stdin='{"key": [2]}\n{"key": [3], "value": null}')
    assert store.json("dump", "s")["keys"] == [[1], [2], [3]]
    assert "holds no values" in store.refused("append", "s", stdin=line([4]))


@pytest.mark.parametrize(
    "text",
    [
        '{"key": [1], "value": [10]}\r\n{"key": [2], "value": [20]}\r\n',
        '\ufeff{"key": [1], "value": [10]}\n{"key": [2], "value": [20]}\n',
        '\n{"key": [1], "value": [10]}\n \t\r\n\n{"key": [2], "value": [20]}\n\n',
        '{"key": [1], "value": [10]}\n{"key": [2], "value": [20]}',
        ' {"value":[1e1],"key":[1.0]}\t\n{"token": null, "key": [2], "value": [20]}\n',
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "other spellings"],
)
@pytest.mark.parametrize("mode", [[], ["--stream"]], ids=["whole", "stream"])
def test_text_is_read_however_it_was_saved(store, text, mode):
    store.ok("append", "s", *mode, stdin=text)
    rows = store.json("dump", "s")
    assert (rows["keys"], rows["values"]) == ([[1], [2]], [[10], [20]])


def test_empty_input_only_applies_the_window(chat):
    before = chat.contents()
    assert counts(chat.json("append", "chat")) == (10, 0, 10)
    assert chat.contents() == before
    assert counts(chat.json("append", "chat", "--window", 4)) == (4, 6, 10)


def test_expectations_that_hold_let_the_change_through(store):
    first = store.json("append", "s", "--expect", 0, "--expect-revision", 0, stdin=counting(0, 2))
    flags = ["--expect", 2, "--expect-revision", first["revision"]]
    assert store.json("append", "s", *flags, stdin=counting(2, 3))["position"] == 3


@pytest.mark.parametrize("durability", ["durable", "relaxed", "none"])
def test_every_durability_stores_the_change(store, durability):
    store.ok("append", "s", "--durability", durability, "--timeout", 2.5, stdin=line([7]))
    assert store.json("dump", "s")["keys"] == [[7]]


@pytest.mark.parametrize(("flags", "mode"), [([], 0o600), (["--mode", "664"], 0o664)])
def test_new_store_is_private_unless_a_mode_is_given(store, flags, mode):
    store.ok("append", "s", *flags, stdin=line([1]), umask=0o022)
    assert stat.S_IMODE((store.path / "data.mdb").stat().st_mode) == mode


def test_input_leaves_no_temporary_file(store, tmp_path):
    scratch = tmp_path / "scratch"
    environment = os.environ | {"TMPDIR": str(scratch)}
    assert "TMPDIR" in store.refused("append", "s", stdin=line([1]), env=environment)
    scratch.mkdir()
    store.ok("append", "s", stdin=line([1], token=1), env=environment)
    assert list(scratch.iterdir()) == []


def send(process, text):
    process.stdin.write(text.encode())
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def test_stream_acknowledges_each_line_and_survives_a_kill(store):
    with store.start("append", "s", "--stream", "--json", "--window", 2) as writer:
        changes = [send(writer, counting(p, p + 1)) for p in range(3)]
        writer.kill()
    assert [counts(change) for change in changes] == [(1, 0, 1), (2, 0, 2), (2, 1, 3)]
    assert store.json("dump", "s")["keys"] == [[1], [2]]


def test_stream_keeps_the_lines_before_a_bad_one(store):
    done = store.run("append", "s", "--stream", stdin=counting(0, 2) + "oops\n" + counting(2, 3))
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 2)
    assert "line 3" in done.stderr
    assert "after storing 2 lines" in done.stderr
    assert store.json("dump", "s")["positions"] == [0, 1]


def test_stream_stops_when_its_session_is_removed(store):
    with store.start("append", "s", "--stream", "--json") as writer:
        send(writer, line([1], token=7))
        store.ok("rm", "s")
        output, message = writer.communicate(line([2], token=8).encode(), PATIENCE)
    assert (writer.returncode, output, store.names()) == (1, b"", [])
    assert b"deleted or dropped" in message


@pytest.mark.parametrize("flag", ["--expect", "--expect-revision"])
def test_stream_with_an_expectation_notices_another_writer(store, flag):
    with store.start("append", "s", "--stream", "--json", flag, 0) as writer:
        assert [send(writer, line([1]))["position"] for _ in range(2)] == [1, 2]
        store.ok("append", "s", stdin=line([2]))
        output, message = writer.communicate(line([3]).encode(), PATIENCE)
    assert (writer.returncode, output) == (1, b"")
    assert b"line 3" in message
    assert store.json("dump", "s")["keys"] == [[1], [1], [2]]
