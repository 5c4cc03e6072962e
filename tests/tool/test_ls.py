import json

import pytest

from harness import line

ODD = "-a [1]\n"


@pytest.fixture
def three(store):
    """From the oldest to the newest, of 32, 3,200 and 320 bytes."""
    for name, model, width in [("b", "phi", 2), (ODD, "llama-3", 200), ("c", "llama-2", 20)]:
        store.ok("append", "--model", model, "--", name, stdin=line([1] * width))
    return store


def test_sorting_and_filtering(three):
    for words, names in [
        ([], [ODD, "b", "c"]),
        (["--reverse"], ["c", "b", ODD]),
        (["--sort", "model"], ["c", ODD, "b"]),
        (["--sort", "size"], [ODD, "c", "b"]),
        (["--sort", "age"], ["c", ODD, "b"]),
        (["--sort", "age", "--reverse"], ["b", ODD, "c"]),
        (["--name", "[bc]"], ["b", "c"]),
        (["--name", ODD], [ODD]),
        (["--model", "llama"], []),
        (["--model", "llama*", "--smaller-than", "1K"], ["c"]),
        (["--larger-than", "320"], [ODD]),
        (["--smaller-than", "320"], ["b"]),
        (["--older-than", "1d"], []),
        (["--older-than", "0s", "--newer-than", "1d"], [ODD, "b", "c"]),
        (["--newer-than", "0s"], []),
    ]:
        assert [entry["name"] for entry in three.json("ls", *words)] == names, words


def test_table_and_bare_names_follow_the_same_options(three):
    assert three.ok("ls", "--null", "--sort", "size") == f"{ODD}\0c\0b\0"
    assert [text[0] for text in three.ok("ls", "--name", "?").splitlines()] == ["N", "b", "c"]
    assert "name, model, size or age" in three.refused("ls", "--sort", "colour", code=2)
    three.refused("ls", "--null", "--json", code=2)


def test_damaged_session_is_reported_but_passes_no_filter(three):
    three.damage(b"llama-2")
    for words, names in [(["--sort", "size"], [ODD, "b", "c"]), (["--model", "*"], [ODD, "b"])]:
        done = three.run("ls", "--json", *words)
        assert (done.returncode, [entry["name"] for entry in json.loads(done.stdout)]) == (1, names)
    assert len(three.json("ls", "--name", "b")) == 1
