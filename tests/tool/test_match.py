import json

import numpy as np
import pytest

from harness import line
from varied import sliding_file


def with_ids(ids):
    return "".join(line([token], token=token) for token in ids)


def match(store, ids, *words, model="tiny"):
    found = store.json("match", "--model", model, *words, stdin=json.dumps(ids))
    return found["session"], found["tokens"]


@pytest.fixture
def prompts(store):
    store.ok("append", "short", "--model", "tiny", stdin=with_ids([1, 2, 3]))
    store.ok("append", "long", "--model", "tiny", stdin=with_ids([1, 2, 4, 5, 6]))
    return store


def test_longest_prefix_is_found_to_the_token_and_nothing_is_written(prompts):
    before = prompts.data()
    assert match(prompts, [1, 2, 3, 4]) == ("short", 3)
    assert match(prompts, [1, 2, 4, 5, 7]) == ("long", 4)
    assert match(prompts, [1, 2, 4, 5, 6]) == ("long", 5)
    assert match(prompts, [2]) == match(prompts, []) == (None, 0)
    assert prompts.data() == before


def test_result_says_why_no_more_is_reused(prompts):
    text = prompts.ok("match", "--model", "tiny", stdin="[1, 2, 3, 4]")
    assert text == "short: 3 of 4 tokens can be reused; the prompt is new from position 3\n"
    found = prompts.json("match", "--model", "huge", stdin="[1, 2]")
    assert (found["session"], found["tokens"], found["reason"]) == (None, 0, "other_model")


def test_session_without_its_front_is_not_offered(prompts):
    prompts.ok("trim", "long", "--keep", 2)
    assert match(prompts, [1, 2, 4, 5, 6]) == ("short", 2)


def test_scopes_keep_tenants_apart(prompts, cache_file, layers):
    prompts.ok("append", "a", "--model", "tiny", "--scope", "ann", stdin=with_ids([1, 9]))
    file = cache_file(layers | {"tokens": np.arange(1, 6, dtype=np.int32)})
    prompts.ok("import", "b", file, "--model", "tiny", "--scope", "bob")
    assert match(prompts, [1, 9, 3], "--scope", "ann") == ("a", 2)
    assert match(prompts, [1, 9, 3], "--scope", "bob") == ("b", 1)
    assert match(prompts, [1, 9, 3], "--scope", "eve") == (None, 0)
    assert match(prompts, [1, 9, 3])[1] == 1
    assert [entry["scope"] for entry in prompts.json("ls")] == ["ann", "bob", "", ""]
    assert "scope ann" in prompts.ok("ls")
    assert "scope" in prompts.refused("append", "a", "--scope", "bob", stdin=with_ids([3]))


def test_overlong_scope_creates_no_store(store):
    assert "255" in store.refused("append", "a", "--scope", "x" * 256, stdin=with_ids([1]))


def test_every_field_must_agree(store, cache_file):
    ids = list(range(6))
    tensors, header = sliding_file(3)
    fields = {"kvkeep.field.rope": "10000", "kvkeep.field.lora": "a=b"}
    store.ok("import", "t", cache_file(tensors, header | fields))
    assert match(store, ids, "--field", "rope=10000", "--field", "lora=a=b") == ("t", 3)
    assert match(store, ids, "--field", "rope=10000") == (None, 0)


@pytest.mark.parametrize(
    "text", [b"\xef\xbb\xbf[1,2,3]", b"[\r\n  1,\r\n  2,\r\n  3\r\n]\r\n\r\n", b"[1.0, 2, 3e0]"]
)
def test_file_may_be_saved_in_other_ways(prompts, tmp_path, text):
    (tmp_path / "ids").write_bytes(text)
    assert prompts.json("match", "--model", "tiny", tmp_path / "ids")["tokens"] == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "is empty"),
        ("[1,\n2,]", "line 2: bad JSON"),
        ("[[1, 2]]", "more than one array"),
        ('{"ids": 1}', "expected one JSON array"),
        ("[1, 2.5]", "position 1 is not a whole number"),
        ('[1, "2"]', "position 1 is not a whole number"),
        ("[2147483648]", "32 bits"),
        ("[1]".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_input_is_named(prompts, text, cause):
    assert cause in prompts.refused("match", "--model", "tiny", stdin=text)


def test_limits_are_exact(prompts):
    assert match(prompts, [1] * (1 << 20))[1] == 1
    words = ("match", "--model", "tiny")
    assert "1048576 token ids" in prompts.refused(*words, stdin=str([1] * ((1 << 20) + 1)))
    assert prompts.json(*words, stdin="[1]".ljust(16 << 20))["tokens"] == 1
    assert "16 MiB" in prompts.refused(*words, stdin="[1]".ljust((16 << 20) + 1))
