"""A session with all that the data model has: state, a sliding layer, spans and metadata."""

import json
import re

import pytest

from harness import line
from varied import hybrid_file

METADATA = {"prompt": "x" + "é" * 1000, "title": "a\x1b[2J\nb"}


@pytest.fixture
def hybrid(store, cache_file):
    store.ok("import", "s", cache_file(*hybrid_file(METADATA)))
    return store


def test_ls_shows_a_label_as_text(hybrid, cache_file) -> None:
    label = "a\x1b[2Jb" + "\u20ac" * 100
    hybrid.ok("import", "t", cache_file(*hybrid_file({"label": label})))
    assert [entry.get("label") for entry in hybrid.json("ls")] == [None, label]
    assert hybrid.ok("ls").endswith('  "a\\x1b[2Jb' + "\u20ac" * 31 + '"\n')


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
