"""Token ids, state and checkpoints in a dump."""

import json

import numpy as np
import pytest

from harness import line
from varied import hybrid_file, layer, sliding_file, sliding_steps


def state_file(position, **states):
    entries = {
        "version": "1",
        "position": str(position),
        "kept": f"[[0,{position}]]",
        "state_position": str(position),
        "layers.0": layer("keys"),
        "layers.1": layer(states=[[name, "f32", list(one.shape)] for name, one in states.items()]),
    }
    tensors = {f"layers.1.state.{name}": one.astype(np.float32) for name, one in states.items()}
    tensors["layers.0.keys"] = np.zeros((1, position, 1), np.float32)
    return tensors, {f"kvkeep.{key}": value for key, value in entries.items()}


def test_ids_are_beside_their_rows_in_every_form(store):
    steps = "".join(line([p], token=p + 7) for p in range(3000))
    store.ok("append", "s", "--window", 2500, "--sinks", 2, stdin=steps)
    result = store.json("dump", "s", "--ids")
    assert result.pop("tokens") == [p + 7 for p in [0, 1, *range(500, 3000)]]
    assert result == store.json("dump", "s")
    one = ["s", "--ids", "--range", "1:2"]
    assert store.ok("dump", *one, "--csv") == "position,token,keys_0,values_0\n1,8,1,1\n"
    assert store.ok("dump", *one) == (
        "position |   token | keys | values\n       1 |       8 |    1 |      1\n"
    )
    assert store.json("dump", *one, "--follow")["token"] == 8


def test_ids_of_a_session_without_any_are_refused(chat):
    assert "no token ids" in chat.refused("dump", "chat", "--ids")


def test_checkpoint_gives_a_window_that_has_since_moved(store, cache_file):
    store.ok("import", "s", cache_file(*sliding_file(4)))
    store.ok("checkpoint", "s", "--label", "prompt")
    store.ok("append", "s", stdin=sliding_steps(4, 10))
    for which in (4, "prompt"):
        result = store.json("dump", "s", "--checkpoint", which, "--ids")
        assert (result["keys"], result["tokens"]) == ([[2], [3]], [2, 3])
    assert "no checkpoint" in store.refused("dump", "s", "--checkpoint", 10)
    store.refused("dump", "s", "--checkpoint", 4, "--follow", code=2)


def test_state_is_printed_as_it_is_and_as_it_was(store, cache_file):
    conv = np.array([[0.5, -1], [np.nan, 3]])
    store.ok("import", "s", cache_file(*state_file(2, conv=conv, ssm=np.arange(40_000))))
    store.ok("checkpoint", "s")
    store.ok("import", "s", cache_file(*state_file(5, conv=conv + 1, ssm=np.zeros(40_000))))
    assert store.json("dump", "s", "--state", "--checkpoint", 2) == {
        "state_position": 2,
        "states": [
            {"name": "conv", "dtype": "f32", "shape": [2, 2], "data": [0.5, -1, "nan", 3]},
            {"name": "ssm", "dtype": "f32", "shape": [40_000], "data": [*range(40_000)]},
        ],
    }
    now = ["s", "--state", "--tensor", "conv"]
    assert store.ok("dump", *now) == "conv f32 2 x 2, at position 5\n  1.5  0\n  nan  4\n"
    assert store.ok("dump", *now, "--csv").startswith("tensor,index,value\nconv,0,1.5\nconv,1,0\n")


@pytest.mark.parametrize("words", [[], ["--checkpoint", 2]])
def test_state_that_is_replaced_between_batches_is_never_mixed(store, cache_file, words):
    name, size = "x" * 60, 100_000
    store.ok("import", "s", cache_file(*state_file(2, **{name: np.ones(size)})))
    store.ok("checkpoint", "s")
    with store.start("dump", "s", "--state", "--csv", *words) as reader:
        assert reader.stdout.readline() == b"tensor,index,value\n"
        store.ok("import", "s", cache_file(*state_file(3, **{name: np.zeros(size)})))
        output, message = reader.stdout.read(), reader.stderr.read()
    assert b",0\n" not in output
    assert (output.count(b"\n") == size, b"conflict" in message) == (bool(words), not words)


def test_missing_state_is_named(store, cache_file):
    store.ok("import", "s", cache_file(*hybrid_file({})))
    assert json.loads(store.ok("dump", "s", "--state", "--json"))["states"][0]["data"] == [1] * 6
    assert "has no state" in store.refused("dump", "s", "--state", "--layer", 2)
    assert "it has ssm" in store.refused("dump", "s", "--state", "--tensor", "conv")
    store.refused("dump", "s", "--state", "--head", 0, code=2)


def test_csv_has_no_cell_that_is_a_formula(store, cache_file):
    numbers = np.array([-np.inf, np.inf, np.nan, -1])
    store.ok("append", "rows", stdin=line(["-inf", "inf", "nan", -1]))
    cells = store.ok("dump", "rows", "--csv").splitlines()[1].split(",")[1:5]
    assert cells == ["-1e999", "inf", "nan", "-1"]
    np.testing.assert_array_equal(np.loadtxt(cells), numbers)
    store.ok("import", "state", cache_file(*state_file(1, ssm=numbers)))
    lines = store.ok("dump", "state", "--state", "--csv").splitlines()[1:]
    assert [text.split(",")[2] for text in lines] == cells


def test_session_of_state_alone_is_not_said_to_have_lost_its_tokens(store, cache_file, tmp_path):
    tensors, header = state_file(104, ssm=np.ones(2))
    del tensors["layers.0.keys"], header["kvkeep.layers.0"]
    text = store.ok("import", "s", cache_file(tensors, header))
    assert text.startswith("s: recurrent state only, position 104, ")
    assert ": the state after 104 tokens, " in store.ok("export", "s", tmp_path / "out")
