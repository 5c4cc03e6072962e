"""--tokenizer. tests/transformers compares the same text with that of real tokenizers."""

import ast
import csv
import io
import json
import struct

import gguf
import numpy as np
import pytest

from caches import keys, put
from harness import line
from varied import hybrid_file

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
SHIFTED = [byte for byte in range(256) if byte not in PRINTABLE]
BYTES = [chr(byte if byte in PRINTABLE else 256 + SHIFTED.index(byte)) for byte in range(256)]
CONTROL, USER = gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED
HOSTILE = [
    "=1+1",
    "@x",
    "-2",
    '","',
    "\\n",
    "\n",
    "\x1b[2J",
    "\x9b",
    "\u202e",
    "\xa0",
    "\u200b",
    "",
]


@pytest.fixture
def tokenizer(tmp_path):
    """Writes a tokenizer.json, or with a family, a GGUF file."""

    def write(tokens, family=None, types=None, model=None, **parts):
        if family is None:
            vocab = {token: i for i, token in enumerate(tokens)}
            whole = {"model": {"type": "BPE", "vocab": vocab} | (model or {}), **parts}
            (tmp_path / "tokenizer.json").write_text(json.dumps(whole))
            return tmp_path / "tokenizer.json"
        writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        if types:
            writer.add_token_types(types)
        if tokens:
            writer.add_token_list(tokens)
        writer.add_tokenizer_model(family)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return tmp_path / "model.gguf"

    return write


@pytest.fixture
def bytewise(tokenizer):
    """Each byte is the token of that id."""
    return tokenizer(BYTES, decoder={"type": "ByteLevel"})


def say(store, name, ids, numbers=None):
    ids = np.array(list(ids.encode() if isinstance(ids, str) else ids), np.int32)
    put(store, name, keys(ids if numbers is None else numbers) | {"tokens": ids})


def texts(store, path, *options):
    return store.json("dump", "s", "--tokenizer", path, *options)["texts"]


def diff(store, path, *options):
    done = store.run("diff", "a", "b", "--tokenizer", path, *options)
    assert done.returncode == 1
    return json.loads(done.stdout) if "--json" in options else done.stdout


@pytest.mark.parametrize(
    ("family", "tokens", "types", "expected"),
    [
        (
            "gpt2",
            ["ĠcafÃ©", "Ċ", "<é▁>", "é é"],
            [1, 1, CONTROL, USER],
            [" café", "\n", "<é▁>", "é é"],
        ),
        (
            "llama",
            ["▁a▁", "<0x0A>", "<▁s>", "<0x0A>x"],
            [1, 6, CONTROL, 1],
            [" a ", "\n", "<▁s>", "<0x0A>x"],
        ),
        ("llama", ["<0xC3>", "<0xA9>", "a\0", "<0x00>"], None, ["", "é", "a<0x00>", "<0x00>"]),
        (
            "bert",
            ["[CLS]", "▁play", "ing", "▁."],
            [CONTROL, 1, 1, 1],
            ["[CLS]", " play", "ing", " ."],
        ),
        ("gpt2", ["▁café", "▁", "Ġ", "<0x0A>"], None, [" café", " ", "Ġ", "\n"]),
        ("rwkv", [r"\xc3", r"\xa9\n", r"\\n", r"\'"], None, ["", "é\n", r"\n", "'"]),
    ],
)
def test_each_family_of_gguf_file_is_read(store, tokenizer, family, tokens, types, expected):
    say(store, "s", range(4))
    assert texts(store, tokenizer(tokens, family, types)) == expected


def test_every_character_of_a_byte_level_vocabulary_is_its_byte(store, tokenizer, bytewise):
    text = "".join(map(chr, [*range(1, 0x800), *range(0x800, 0x110000, 0x1001)]))
    text = text.encode(errors="ignore").decode()
    say(store, "s", text)
    assert "".join(texts(store, bytewise.parent)) == text
    assert "".join(texts(store, tokenizer(BYTES, "gpt2"), "--no-rows")) == text


def test_split_character_belongs_to_its_last_token_in_any_range(store, bytewise):
    say(store, "s", "a😀b")
    assert texts(store, bytewise) == ["a", "", "", "", "😀", "b"]
    assert texts(store, bytewise, "--range", "1:2") == [""]
    assert texts(store, bytewise, "--range", "4:5") == ["😀"]
    store.ok("trim", "s", "--keep", 2, "--sinks", 2)
    assert texts(store, bytewise) == ["a", "<0xF0>", "<0x80>", "b"]


def test_ids_that_the_vocabulary_lacks_are_named(store, tokenizer):
    say(store, "s", [0, 1, 5, 6, -1, 2**31 - 1])
    path = tokenizer(["a\0\\u0000"], added_tokens=[{"id": 5, "content": "<end>", "special": True}])
    known = ["a<0x00>\\u0000", "<id 1>", "<end>"]
    assert texts(store, path) == [*known, "<id 6>", "<id -1>", "<id 2147483647>"]


def test_text_stays_text_in_every_form(store, tokenizer):
    path = tokenizer(HOSTILE)
    say(store, "s", range(len(HOSTILE)))
    say(store, "a", range(8))
    say(store, "b", range(8, len(HOSTILE)))
    table, sheet, exact = (
        store.ok("dump", "s", "--tokenizer", path, *form) for form in ([], ["--csv"], ["--json"])
    )
    for printed in (table, sheet, exact, diff(store, path)):
        assert printed.isascii()
        assert printed.replace("\n", "").isprintable()
    assert json.loads(exact)["texts"] == HOSTILE
    assert [ast.literal_eval(x.split(" | ")[2]) for x in table.splitlines()[1:]] == HOSTILE
    assert len({x.rindex("|") for x in table.splitlines()}) == 1
    cells = [row["text"] for row in csv.DictReader(io.StringIO(sheet))]
    assert {cell[0] for cell in cells} == {'"'}
    assert list(map(ast.literal_eval, cells)) == HOSTILE


def test_no_rows_prints_every_kept_token_whatever_the_layers_hold(store, cache_file, tokenizer):
    store.ok("import", "s", cache_file(*hybrid_file({})))
    path = tokenizer(list("abcdef"))
    assert texts(store, path, "--layer", 1) == list("aef")
    assert texts(store, path, "--no-rows") == list("abcdef")
    assert store.ok("dump", "s", "--no-rows", "--range", "5:", "--tokenizer", path) == (
        'position |   token | text\n       5 |       5 | "f"\n'
    )
    assert store.ok("dump", "s", "--no-rows", "--range", "5:", "--csv") == "position,token\n5,5\n"


def test_follow_prints_text_as_it_comes(store, bytewise):
    store.ok("append", "s", stdin=line([1], token=ord("a")))
    options = ["--follow", "--no-rows", "--json", "--range", ":3", "--tokenizer", bytewise]
    with store.start("dump", "s", *options) as reader:
        assert json.loads(reader.stdout.readline())["text"] == "a"
        store.ok("append", "s", stdin="".join(line([1], token=x) for x in "é".encode()))
        assert [json.loads(x)["text"] for x in reader.stdout] == ["", "é"]


def test_diff_shows_where_the_text_diverges_even_inside_a_character(store, bytewise):
    say(store, "a", "0123456789 €!")
    say(store, "b", "0123456789 ₿?")
    assert diff(store, bytewise, "--json")["divergence"] == {
        "position": 13,
        "before": [*"56789 ", "", ""],
        "a": ["€", "!"],
        "b": ["₿", "?"],
    }
    printed = diff(store, bytewise, "--range", "10:")
    assert 'the tokens differ there: 172 "€" in A, 191 "₿" in B\n' in printed
    assert printed.endswith('position 13:\n  both  " " "" ""\n  A     "€" "!"\n  B     "₿" "?"\n')


def test_diff_names_the_token_whose_numbers_differ_and_shows_what_one_adds(store, bytewise):
    say(store, "a", "abc", [1, 2, 3])
    say(store, "b", "abcde", [1, 9, 3, 4, 5])
    assert diff(store, bytewise, "--json")["texts"] == ["b", "b"]
    printed = diff(store, bytewise)
    assert 'the token there is the same: 98 "b"\n' in printed
    assert printed.endswith('  both  "a" "b" "c"\n  A     nothing\n  B     "d" "e"\n')


def test_sessions_without_ids_have_no_text(chat, bytewise):
    assert "has no token ids" in chat.refused("dump", "chat", "--tokenizer", bytewise)
    done = chat.run("diff", "chat", "chat", "--tokenizer", bytewise)
    assert (done.returncode, "no text to show" in done.stderr) == (0, True)


def test_flags_that_contradict_are_wrong_usage(chat, bytewise, tmp_path):
    chat.refused("dump", "chat", "--state", "--tokenizer", bytewise, code=2)
    chat.refused("dump", "chat", "--no-rows", "--head", 0, code=2)
    chat.refused("report", "-o", tmp_path / "page", "--tokenizer", bytewise, code=2)


def test_byte_order_mark_is_no_obstacle(store, bytewise):
    say(store, "s", "a")
    bytewise.write_bytes(b"\xef\xbb\xbf\r\n" + bytewise.read_bytes())
    assert texts(store, bytewise) == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "neither a GGUF file nor a tokenizer.json"),
        ('{"model": {}}'.encode("utf-16"), "in UTF-8"),
        (b'{"a": 0, "b": 1}', "save_pretrained"),
        (b'{"model":\n{"vocab', "not valid JSON at line 2"),
        (b'{"model": {"vocab": {"a": 4194304}}}', 'the id of "a"'),
        (b'{"model": {"vocab": {"a": "0"}}}', 'the id of "a"'),
        (b'{"model": {"vocab": [[1, 0]]}}', "token 0 is not a string"),
        (b'{"model": {"vocab": {}}, "decoder": {"type": "New"}}', 'decoder\'s type, "New"'),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1), "truncated"),
    ],
)
def test_wrong_file_is_refused_with_the_cause(chat, tmp_path, content, message):
    (path := tmp_path / "wrong").write_bytes(content)
    said = chat.refused("dump", "chat", "--tokenizer", path)
    assert f"cannot read the tokenizer {path}: " in said
    assert message in said


def test_missing_and_damaged_vocabularies_are_refused(store, tokenizer, tmp_path):
    def refusal(path):
        done = store.run("dump", "s", "--tokenizer", path)
        assert (done.returncode, "crash" in done.stderr) == (1, False)
        return done.stderr

    say(store, "s", [0])
    assert "has no tokenizer.json; name a GGUF file" in refusal(tmp_path)
    assert "it has no tokens" in refusal(tokenizer([], "none"))
    assert "it has no tokens" in refusal(tokenizer([], "llama", [1]))
    assert "differ in number" in refusal(tokenizer(["a"], "llama", [1, 1]))
    assert "limit of 16384 bytes" in refusal(tokenizer(["a" * 20_000], "llama"))
    whole = (path := tokenizer(["a", "b"], "llama", [1, 1])).read_bytes()
    for size in range(4, len(whole), 7):
        path.write_bytes(whole[:size])
        assert "truncated" in refusal(path)
