"""ls, show, rm and rename."""

import re

import pytest

from harness import line


def test_ls_lists_sessions_by_name(chat):
    chat.ok("append", "a", "--window", 1, stdin=line([1]) * 2)
    first, second = chat.json("ls")
    assert second.pop("bytes") > first.pop("bytes") > 0
    assert first.pop("used_ms") == chat.json("show", "a")["used_ms"] > 0
    assert second.pop("used_ms") == chat.json("show", "chat")["used_ms"] > 0
    plain = {"shared_bytes": 0, "pinned": False, "scope": "", "checkpoint_count": 0}
    assert first == {"name": "a", "seq_len": 1, "position": 2, "model": ""} | plain
    assert second == {"name": "chat", "seq_len": 10, "position": 10, "model": "tiny"} | plain


def test_ls_aligns_wide_characters_and_makes_sizes_readable(chat):
    chat.ok("append", "日本語", stdin=line([1] * 96))
    heading, first, second = chat.ok("ls").splitlines()
    age = r"(just now|\d+ \w+ ago) +"
    assert re.fullmatch(r"NAME    TOKENS  POSITION      OWN  SHARED  USED +MODEL  NOTES", heading)
    assert re.fullmatch(rf"chat        10        10    160 B       -  {age}tiny", first)
    assert re.fullmatch(rf"日本語       1         1  1.5 KiB       -  {age}-", second)


def test_show_describes_the_store(chat):
    usage = chat.json("show")
    assert usage["sessions"] == 1
    assert 0 < usage["live_bytes"] <= usage["file_bytes"]
    assert re.search(r"^sessions +1$", chat.ok("show"), re.MULTILINE)


def test_show_describes_a_session(chat):
    chat.ok("trim", "chat", "--keep", 3, "--sinks", 2)
    about = chat.json("show", "chat")
    assert (about["model"], about["seq_len"], about["sinks"]) == ("tiny", 5, 2)
    assert about["layers"][0]["held"] == about["kept"] == [[0, 2], [7, 10]]
    text = chat.ok("show", "chat")
    assert re.search(rf"^exact +until position {about['inexact_from']}$", text, re.MULTILINE)
    assert re.search(r"^0 +keys +f64 +1 head x 1 +- +0-1, 7-9$", text, re.MULTILINE)


def test_show_joins_neighbouring_layers_that_are_alike(store, cache_file, layers):
    store.ok("import", "s", cache_file(layers))
    assert store.ok("show", "s").split("\n\n")[1].splitlines() == [
        "LAYERS  TENSOR  DTYPE  SHAPE        WINDOW  POSITIONS",
        "2-3     keys    f16    2 heads x 4  -       0-4",
        "        values  f16    2 heads x 3  -       0-4",
        "7       keys    f16    2 heads x 4  -       0-4",
        "        values  f16    2 heads x 3  -       0-4",
    ]


def test_rm_deletes_all_or_none(chat):
    chat.ok("append", "other", stdin=line([1]))
    assert 'did you mean "other"?' in chat.refused("rm", "chat", "othre")
    assert chat.json("rm", "chat", "other") == {"removed": ["chat", "other"]}
    assert (chat.names(), chat.ok("ls")) == ([], "")


def test_rename_keeps_the_rows_and_overwrites_nothing(chat):
    rows = chat.json("dump", "chat")
    assert chat.json("rename", "chat", "old") == {"from": "chat", "to": "old"}
    assert (chat.names(), chat.json("dump", "old")) == (["old"], rows)
    chat.ok("append", "new", stdin=line([1]))
    assert "exists" in chat.refused("rename", "new", "old")


@pytest.mark.parametrize(
    "words",
    [
        "dump",
        "show",
        "verify",
        "rm",
        "trim --keep 1",
        "rename other",
        "export out.safetensors",
        "fork other",
        "pin",
        "unpin",
        "checkpoint",
        "checkpoints",
    ],
)
def test_mistyped_session_suggests_the_nearest(chat, tmp_path, words):
    command, *rest = words.split()
    message = chat.refused(command, "caht", *rest, cwd=tmp_path)
    assert '"caht"' in message
    assert message.endswith('did you mean "chat"?\n')
    assert "did you mean" not in chat.refused(command, "banana", *rest, cwd=tmp_path)


@pytest.mark.parametrize("name", ["../../up", "a b/c", "é" * 127 + "x", "%s%n", "-"])
def test_name_is_only_a_name(store, tmp_path, name):
    store.ok("append", name, stdin=line([1]))
    assert store.names() == [name]
    assert name in store.ok("ls")
    assert list(tmp_path.iterdir()) == [store.path]


def test_control_characters_are_escaped_except_in_json(store):
    name, shown = "a\x1b[2J\n\x9b\u202eb", r"a\x1b[2J\n\u009b\u202eb"
    texts = [
        store.ok("append", name, "--model", name, stdin=line([1])),
        store.ok("ls"),
        store.ok("show", name),
        store.refused("show", name + "x"),
        store.ok("rename", name, name + "x"),
    ]
    assert store.names() == [name + "x"]
    for text in [*texts, store.ok("rm", name + "x")]:
        assert shown in text
        assert not set(text) & set("\x1b\x9b\u202e")
