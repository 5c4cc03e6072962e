"""A session with all that the data model has: state, a sliding layer, spans and metadata."""

import json
import re

import numpy as np
import pytest

from harness import line

METADATA = {"prompt": "x" + "é" * 1000, "title": "a\x1b[2J\nb"}


def rows(count):
    return np.arange(count, dtype=np.float32).reshape(1, count, 1)


def layer(*tensors, states=(), **window):
    return json.dumps({"tensors": [[name, "f32"] for name in tensors], "states": states, **window})


@pytest.fixture
def hybrid(store, cache_file):
    metadata = "".join(f"{key}\0{value}\0" for key, value in METADATA.items())
    tensors = {
        "layers.0.state.ssm": np.ones((2, 3), np.float32),
        "layers.1.keys": rows(3),
        "layers.2.keys": rows(6),
        "layers.2.index": rows(6) + 10,
        "layers.2.positions": rows(6) + 20,
        "tokens": np.arange(6, dtype=np.int32),
        "spans": np.array([[1, 3]], np.int64),
        "span_digests": np.full((1, 32), 0xAB, np.uint8),
        "metadata": np.frombuffer(metadata.encode(), np.uint8),
    }
    entries = {
        "version": "1",
        "model": "hybrid",
        "field.rope": "10000",
        "note.engine": "test",
        "position": "6",
        "sinks": "0",
        "kept": "[[0,6]]",
        "digest_end": "0",
        "state_position": "6",
        "layers.0": layer(states=[["ssm", "f32", [2, 3]]]),
        "layers.1": layer("keys", window=2, sinks=1),
        "layers.2": layer("keys", "index", "positions"),
    }
    store.ok("import", "s", cache_file(tensors, {f"kvkeep.{k}": v for k, v in entries.items()}))
    return store


def test_json_description_is_complete(hybrid):
    about = hybrid.json("show", "s")
    assert (about["model_fields"], about["model_notes"]) == ({"rope": "10000"}, {"engine": "test"})
    assert (about["state_position"], about["resume_position"], about["has_ids"]) == (6, 6, True)
    assert [(layer["window"], layer["held"]) for layer in about["layers"]] == [
        (None, []),
        (2, [[0, 1], [4, 6]]),
        (None, [[0, 6]]),
    ]
    assert about["layers"][0]["states"] == [{"name": "ssm", "dtype": "f32", "shape": [2, 3]}]
    assert about["spans"] == [{"positions": [1, 3], "digest": "ab" * 32}]
    assert about["metadata"] == METADATA


def test_text_description_escapes_and_shortens_metadata(hybrid):
    lines = [re.sub(" +", " ", text.strip()) for text in hybrid.ok("show", "s").splitlines()]
    assert {
        "resumes at position 6",
        "0 ssm f32 2 x 3 - state at 6",
        "1 keys f32 1 head x 1 2 + 1 sink 0, 4-5",
        "rope 10000",
        "1-2 " + "ab" * 32,
        f"prompt x{'é' * 99}... (2.0 KiB)",
        r"title a\x1b[2J\nb",
    } <= set(lines)


def test_dump_of_a_sliding_layer_has_its_own_positions(hybrid):
    assert hybrid.json("dump", "s", "--layer", 1)["positions"] == [0, 4, 5]


def test_dump_names_further_tensors_without_hiding_its_own_fields(hybrid):
    assert hybrid.json("dump", "s", "--layer", 2, "--range", "5:") == {
        "keys": [[5]],
        "values": None,
        "index": [[15]],
        "tensor.positions": [[25]],
        "positions": [5],
        "seq_len": 6,
    }


def test_dump_of_a_layer_with_only_state_says_so(hybrid):
    done = hybrid.run("dump", "s", "--json")
    assert (done.returncode, json.loads(done.stdout)["keys"]) == (0, None)
    assert "--layer" in done.stderr


def test_model_name_alone_does_not_match_a_model_with_fields(hybrid):
    assert "rope" in hybrid.refused("append", "s", "--model", "hybrid", stdin=line([1]))
