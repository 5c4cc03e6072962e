import json

import pytest

from varied import sliding_file, sliding_steps


@pytest.fixture
def sliding(store, cache_file):
    """The session "s" at position 4, whose only layer has a window of 2."""
    store.ok("import", "s", cache_file(*sliding_file(4)))
    return store


def positions(store):
    return [checkpoint["position"] for checkpoint in store.json("checkpoints", "s")]


def test_checkpoint_lets_a_sliding_layer_fork_match_and_rewind(sliding):
    assert sliding.json("checkpoint", "s")["position"] == 4
    sliding.ok("append", "s", stdin=sliding_steps(4, 10))
    assert "4" in sliding.refused("fork", "s", "t", "--at", 6)
    found = sliding.json("match", "--model", "tiny", stdin=json.dumps([*range(6), 99]))
    assert (found["tokens"], found["reason"]) == (4, "cannot_go_back")
    sliding.ok("fork", "s", "t", "--at", 4)
    sliding.ok("trim", "s", "--rewind-to", 4)
    assert sliding.json("dump", "s")["keys"] == sliding.json("dump", "t")["keys"] == [[2], [3]]


def test_checkpoints_are_listed_with_their_labels(sliding):
    assert (sliding.json("checkpoints", "s"), sliding.ok("checkpoints", "s")) == ([], "")
    made = sliding.ok("checkpoint", "s", "--label", "system\nprompt")
    assert made.startswith("s: checkpoint at position 4")
    listed = [{"position": 4, "label": "system\nprompt"}]
    assert sliding.json("checkpoints", "s") == sliding.json("show", "s")["checkpoints"] == listed
    table = "CHECKPOINT  LABEL\n         4  system\\nprompt\n"
    assert sliding.ok("checkpoints", "s") == table
    assert table in sliding.ok("show", "s")
    assert sliding.json("ls")[0]["checkpoint_count"] == 1
    assert sliding.ok("ls").endswith("1 checkpoint\n")


def test_thinning_keeps_the_earliest_and_the_newest(sliding):
    sliding.ok("checkpoint", "s", "--max", 3)
    for at in range(4, 20, 4):
        sliding.ok("append", "s", stdin=sliding_steps(at, at + 4))
        sliding.ok("checkpoint", "s")
    first, _, last = positions(sliding)
    assert (first, last, sliding.json("show", "s")["max_checkpoints"]) == (4, 20, 3)


def test_drop_removes_one_and_makes_none(sliding):
    sliding.ok("checkpoint", "s")
    sliding.ok("append", "s", stdin=sliding_steps(4, 10))
    assert "5" in sliding.refused("checkpoint", "s", "--drop", 5)
    assert "dropped the checkpoint at position 4" in sliding.ok("checkpoint", "s", "--drop", 4)
    assert positions(sliding) == []
    sliding.refused("trim", "s", "--rewind-to", 4)
