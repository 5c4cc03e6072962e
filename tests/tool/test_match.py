import json

import numpy as np
import pytest

from harness import line
from varied import layer, rows, sliding_file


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
        ("[[1, 2], [1, 3]]", "a batch of 2 prompts"),
        ('[{"ids": [1]}, {"ids": [2]}]', "a batch of 2 prompts"),
        ('{"input_ids": [[1], [2], [3]]}', "a batch of 3 prompts"),
        ('{"input_ids": [1], "tokens": [2]}', '"input_ids" and "tokens" differ'),
        ('{"ids": [1], "ids": [2]}', "duplicate"),
        ('{"tokens": ["a", "b"]}', "as numbers, not text"),
        ('{"ids": [1, 2, 3], "attention_mask": [1, 0, 1]}', "hides position 1"),
        ('{"ids": [1, 2, 3], "attention_mask": [1, 1]}', "as long as the 3 ids"),
        ('{"ids": [1, 2], "attention_mask": [1, 2]}', "not 0 or 1 at position 1"),
        ('{"ids": [1, 2], "attention_mask": [1, "1"]}', "not 0 or 1 at position 1"),
        ('"hello"', "expected one JSON array"),
        ('{"ids": 1}', "expected one JSON array"),
        ("[1, 2.5]", "position 1 is not a whole number"),
        ('[1, "2"]', "position 1 is not a whole number"),
        ("[2147483648]", "32 bits"),
        ("[1]".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_input_is_named(prompts, text, cause):
    assert cause in prompts.refused("match", "--model", "tiny", stdin=text)


@pytest.mark.parametrize(
    "given",
    [
        [[1, 2, 3]],
        {"input_ids": [1, 2, 3], "token_type_ids": [0, 0, 0], "attention_mask": [1, 1, 1]},
        {"input_ids": [[0, 0, 1, 2, 3]], "attention_mask": [[0, 0, 1, 1, 1]]},
        {"input_ids": [1, 2, 3, 0], "attention_mask": [True, True, True, False]},
        [{"input_ids": [1, 2, 3], "attention_mask": None}],
        {"tokens": [1, 2, 3], "count": 3, "token_strs": None},
        {"tokens": [{"id": 1, "piece": "[{"}, {"id": 2, "piece": [195]}, {"id": 3, "piece": "\0"}]},
        [{"id": n, "text": "a", "start": 0, "stop": 1} for n in (1, 2, 3)],
        {"ids": [1, 2, 3], "tokens": ["a", "b", "c"], "offsets": [[0, 1], [1, 2], [2, 3]]},
        {"prompt_token_ids": [1, 2, 3], "tokens": [1, 2, 3]},
    ],
)
def test_what_tokenizers_give_is_read(prompts, given):
    text = prompts.ok("match", "--model", "tiny", stdin=json.dumps(given))
    assert text == "short: 3 of 3 tokens can be reused\n"


@pytest.fixture
def add_model(store, cache_file):
    """A llama whose session has the ids 1, `second` and 3."""

    def add(name, second, source, **fields):
        _, header = sliding_file(3)
        header |= {f"kvkeep.field.{key}": value for key, value in fields.items()}
        header |= {"kvkeep.model": "llama", "kvkeep.note.source": source}
        header["kvkeep.layers.0"] = layer("keys")
        tensors = {"layers.0.keys": rows(3), "tokens": np.array([1, second, 3], np.int32)}
        store.ok("import", name, cache_file(tensors, header))

    return add


def test_model_is_found_by_whatever_ls_shows(store, add_model):
    add_model("a", 2, "org/small\tone", weights="1", rope="10")
    add_model("b", 7, "/models/" + "large" * 80, weights="2", rope="10")
    shown = [row[row.index("llama") :] for row in store.ok("ls").splitlines()[1:]]
    assert shown == ["llama (org/small\\tone)", f"llama (/models/{'large' * 80})"]
    assert shown[0] in store.ok("show", "a")
    assert [(x["model"], x["source"][:4]) for x in store.json("ls")] == [
        ("llama", "org/"),
        ("llama", "/mod"),
    ]
    for model in (shown[0], "llama (org/small\tone)", "org/small\tone"):
        assert match(store, [1, 7, 3], model=model) == ("a", 1)
        assert [x["name"] for x in store.json("ls", "--model", model)] == ["a"]
    assert match(store, [1, 7, 3], model=shown[1]) == ("b", 3)
    assert match(store, [1, 7, 3], "--field=weights=1", "--field=rope=10", model=shown[0]) == (
        "a",
        1,
    )
    assert [x["name"] for x in store.json("ls", "--sort", "model")] == ["b", "a"]


def test_models_of_one_name_are_all_tried_and_their_differences_named(store, add_model):
    add_model("a", 2, "x", weights="1", rope="10")
    add_model("twin", 9, "y", weights="1", rope="10")
    assert store.json("match", "--model", "llama", stdin="[1, 2]")["differing_fields"] == []
    add_model("b", 7, "x", weights="2", rope="10", lora="z")
    assert match(store, [1, 2, 3], model="llama") == ("a", 3)
    found = store.json("match", "--model", "llama", stdin="[1, 7]")
    assert (found["session"], sorted(found["differing_fields"])) == ("b", ["lora", "weights"])
    assert 'differ in "weights", "lora"' in store.ok("match", "--model", "x", stdin="[1, 7]")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (
            "llama --field weights=2 --field rope=5",
            '"b": its model\'s field "rope" is "20", not "5"',
        ),
        ("llama --field weights=1", '"a": its model has the field "rope"'),
        ("x --field weights=1 --field rope=10 --field lora=z", 'lacks the field "lora"'),
        ("lama", 'did you mean "llama"'),
        ("qwen", 'no session has the model "qwen"'),
        ("llama --scope ann", "only other scopes"),
    ],
)
def test_miss_says_what_kept_the_model_from_matching(store, add_model, words, why):
    add_model("a", 2, "x", weights="1", rope="10")
    add_model("b", 2, "x", weights="2", rope="20")
    found = store.json("match", "--model", *words.split(), stdin="[1, 2]")
    assert (found["tokens"], found["reason"]) == (0, "other_model")
    assert why in found["why"]


def test_imported_adapter_matches_only_with_its_field(store, add_model):
    add_model("a", 2, "x", **{"file.lora": "pirate"})
    found = store.json("match", "--model", "llama", stdin="[1, 2]")
    assert found["tokens"] == 0
    assert 'has the field "file.lora"' in found["why"]
    assert match(store, [1, 2], "--field", "file.lora=pirate", model="llama") == ("a", 2)


def test_scope_reaches_the_public_session_that_it_names(store, add_model):
    add_model("doc", 2, "x", weights="1")
    assert match(store, [1, 2], "--scope", "ann", "--public", "doc", model="x") == ("doc", 2)
    assert match(store, [1, 2], "--scope", "ann", "--public", "none", model="x") == (None, 0)


def test_limits_are_exact(prompts):
    assert match(prompts, [1] * (1 << 20))[1] == 1
    words = ("match", "--model", "tiny")
    assert "1048576 token ids" in prompts.refused(*words, stdin=str([1] * ((1 << 20) + 1)))
    assert "far more" in prompts.refused(*words, stdin=str([[]] * (1 << 20)))
    assert prompts.json(*words, stdin="[1]".ljust(16 << 20))["tokens"] == 1
    assert "16 MiB" in prompts.refused(*words, stdin="[1]".ljust((16 << 20) + 1))
