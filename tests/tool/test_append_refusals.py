import pytest

from harness import counting, file_size_limit, line

BAD_LINES = {
    "not JSON": ("key=1", "bad JSON"),
    "cut short": ('{"key": [1], "value": [', "whole object"),
    "two objects": (line([1]).strip() * 2, "bad JSON"),
    "NUL byte": ("\0", "bad JSON"),
    "not an object": ("[1, 2]", "expected an object"),
    "no key": ('{"value": [1]}', '"key" is missing'),
    "no value": ('{"key": [1]}', '"value" is missing'),
    "repeated field": ('{"key": [1], "key": [2], "value": [1]}', "duplicate"),
    "mistyped field": (line([1], token_id=1), 'did you mean "token"?'),
    "unknown field": (line([1], layer=1), '"layer"'),
    "empty key": (line([]), "the key is empty"),
    "scalar": (line(1), "not an array"),
    "string": (line("00"), "not an array"),
    "nested": (line([[1]]), "flat array"),
    "null": (line([1], [None]), "in the value, element 0 is null"),
    "boolean": (line([True]), "element 0 is true"),
    "quoted number": (line(["1"]), "not a number"),
    "bare nan": ('{"key": [nan], "value": [1]}', "write NaN"),
    "quoted NaN": (line(["NaN"]), 'element 0 is "NaN"'),
    "NaN in a name": (line([1], **{'a"NaN': 1}), '"a"NaN"'),
    "NaN as the token": (line([1], token=float("nan")), "the token"),
    "fault after NaNs": ('{"key": [NaN, NaN, -Infinity, ?]}', "column 31:"),
    "overflow": ('{"key": [1e999], "value": [1]}', "overflow"),
    "uneven": (line([1], [1, 2]), "the value has 2"),
    "fractional token": (line([1], token=1.5), "the token"),
    "huge token": (line([1], token=2**31), "the token"),
    "quoted token": (line([1], token="7"), "the token"),
}


@pytest.mark.parametrize(("text", "cause"), BAD_LINES.values(), ids=BAD_LINES)
def test_bad_line_is_named_and_creates_no_store(store, text, cause):
    for before, number in [("", 1), (counting(0, 2) + "\n", 4)]:
        message = store.refused("append", "s", stdin=before + text + "\n" + counting(0, 1))
        assert f"standard input line {number}: " in message
        assert cause in message
        assert message.endswith("; nothing was stored\n")


def test_bad_line_changes_no_session_and_creates_none(chat, tmp_path):
    steps = tmp_path / "steps.jsonl"
    steps.write_text(counting(0, 2) + line([1, 2]))
    message = chat.refused("append", "chat", steps, "--window", 1)
    assert 'steps.jsonl line 3: the key has 2 numbers, but session "chat" holds keys' in message
    assert "the lines before" in chat.refused("append", "other", steps)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("f16", 65520),
        ("f32", 1e39),
        ("f8_e4m3", "inf"),
        ("i8", 128),
        ("u8", -1),
        ("i32", 0.5),
        ("i32", "nan"),
        ("i64", 0.5),
        ("i64", 1e18),
        ("i64", "nan"),
        ("i64", str(2**63)),
        ("u64", -1),
        ("u64", "-1"),
        ("u64", str(2**64)),
    ],
)
def test_number_that_the_dtype_cannot_hold_is_refused(store, dtype, number):
    message = store.refused("append", "s", "--dtype", dtype, stdin=line([1, 1], [1, number]))
    assert f"line 1: in the value, {dtype} cannot hold" in message


def test_large_u64_without_quotes_gets_advice(store):
    assert "in quotes" in store.refused("append", "s", "--dtype", "u64", stdin=line([2**63]))


def test_quantised_row_must_be_whole_groups(store):
    assert "multiple of 32" in store.refused("append", "s", "--dtype", "q8_0", stdin=line([1]))


@pytest.mark.parametrize("row", ["abc", "zz", [1]])
def test_opaque_row_must_be_hexadecimal(store, row):
    assert "hexadecimal" in store.refused("append", "s", "--dtype", "ggml_20", stdin=line(row))


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (["--dtype", "f16"], ["f16", "f64"]),
        (["--model", "huge"], ["huge", "tiny"]),
        (["--expect", 9], ["conflict", "9", "10"]),
        (["--expect-revision", 0], ["conflict", "revision"]),
    ],
)
def test_wrong_claim_about_the_session_is_refused(chat, flags, causes):
    message = chat.refused("append", "chat", *flags, stdin=line([1]))
    assert all(cause in message for cause in causes)


@pytest.mark.parametrize("flag", ["--expect", "--expect-revision"])
def test_expecting_a_session_creates_no_store(store, flag):
    assert "conflict" in store.refused("append", "s", flag, 3, stdin=line([1]))


def test_sinks_that_are_gone_cannot_be_asked_for(chat):
    chat.ok("trim", "chat", "--keep", 2)
    assert "sinks" in chat.refused("append", "chat", "--sinks", 2, stdin=line([1]))


def test_ids_are_for_all_tokens_or_none(store):
    assert "line 2: there is no" in store.refused(
        "append", "s", stdin=line([1], token=1) + line([2])
    )
    store.ok("append", "s", stdin=line([1]))
    assert "line 1: there is a" in store.refused("append", "s", stdin=line([1], token=1))


def test_session_of_several_layers_takes_no_lines(store, cache_file, layers):
    store.ok("import", "s", cache_file(layers))
    assert "has 3 layers" in store.refused("append", "s", stdin=line([1]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([""], "empty"),
        (["x" * 256], "255"),
        ([b"\xff"], "UTF-8"),
        (["s", "--model", "m" * 256], "255"),
        (["s", "absent.jsonl"], "absent.jsonl: No such file"),
        (["s", "."], "Is a directory"),
    ],
)
def test_bad_name_or_file_creates_no_store(store, words, cause):
    assert cause in store.refused("append", *words, stdin=line([1]))


def test_empty_input_creates_no_store(store):
    assert "is empty" in store.refused("append", "s", stdin="\n")


def test_bad_first_line_of_a_stream_creates_no_store(store):
    assert "nothing was stored" in store.refused("append", "s", "--stream", stdin="oops\n")


def test_utf16_is_named(store):
    assert "UTF-16" in store.refused("append", "s", stdin=line([1]).encode("utf-16"))


def test_line_may_reach_its_limits_but_not_pass_them(store):
    longest = line([1]).strip().ljust(16 << 20)
    assert "line 1: it is longer" in store.refused("append", "long", stdin=longest + " ")
    assert "limit of 524288 numbers" in store.refused("append", "s", stdin=line([0] * 262145))
    store.ok("append", "long", stdin=longest + "\n")
    store.ok("append", "wide", stdin=line([0] * 262144, token=1))
    assert store.names() == ["long", "wide"]


def test_file_size_limit_is_an_error_and_not_a_signal(chat):
    message = chat.refused(
        "append", "s", stdin=line([1] * 1000) * 100, preexec_fn=file_size_limit(1 << 20)
    )
    assert "File too large" in message
