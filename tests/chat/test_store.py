"""The transcript outlives the cache, and a store that fails says why."""

import resource
import shutil
import struct
from pathlib import Path

from chatting import ENVIRONMENT, Chat, run, tiny

VECTOR = b'{"key": [1], "value": [2]}'


def test_the_transcript_survives_gc_and_trimming(chat):
    chat.json("one")
    before = chat.said()
    chat.tool("gc", "--max-size", "1")
    chat.tool("trim", "chat", "--keep", "2")
    assert chat.said() == before
    chat.json("two")
    assert chat.said()[:3] == [*before, "two"]


def test_a_budget_with_no_room_for_the_cache_keeps_the_words(chat):
    chat.json("one")
    chat.tool("budget", "80K")
    message = chat.refusal("two " * 50)
    assert "budget" in message
    assert "the transcript was kept" in message
    assert len(chat.said()) == 4


def test_a_full_disk_is_reported_and_the_question_is_not_lost(chat, store):
    chat.json("one")
    room = (store / "data.mdb").stat().st_size + 100_000
    question = "two" * 200

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "cannot save" in chat.refusal(question, preexec_fn=limit)
    assert chat.said()[2] == question
    chat.tool("verify")


def test_damage_is_reported_with_the_way_out(chat, store):
    chat.json("a needle in the transcript")
    data = store / "data.mdb"
    data.write_bytes(data.read_bytes().replace(b"needle", b"noodle"))
    assert "--repair" in chat.refusal("two")


def test_a_damaged_cache_is_recomputed_and_healed(chat, store, tmp_path):
    sound = Chat(tmp_path / "sound", tiny("llama"))
    for each in (chat, sound):
        each.json("one")
    row = struct.pack("<16e", *chat.tool("dump", "chat", "--range", "2:3")["values"][0][:16])
    data = store / "data.mdb"
    data.write_bytes(data.read_bytes().replace(row, bytes(len(row))))
    result = chat.run("two")
    assert result.stdout.decode() == sound.json("two")["answer"] + "\n"
    assert b"recomputed" in result.stderr
    assert b"layer 0" in result.stderr
    assert chat.json("three")["reused_tokens"] > 50
    chat.tool("verify")


def test_a_chat_from_before_probes_goes_on(store):
    store.mkdir()
    shutil.copy(Path(__file__).parents[1] / "llama/samples/before-probes.mdb", store / "data.mdb")
    quantised = ["--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]
    chat = Chat(store, tiny("llama"), "--session", "talk", *quantised)
    assert b"recomputed" in chat.run("two").stderr
    assert chat.json("three")["reused_tokens"] > 22
    assert chat.said()[:3] == ["hi", "'''", "two"]


def test_a_session_that_is_not_a_chat_is_left_alone(chat):
    chat.json("one", "--session", "real")
    chat.tool("append", "chat", stdin=VECTOR)
    before = chat.tool("show", "chat")
    for arguments in (["two"], ["--undo"], ["--regenerate"]):
        assert "not a chat" in chat.refusal(*arguments)
    assert '"chat"' in chat.refusal("--session", "real", "--fork", "chat")
    assert chat.tool("show", "chat") == before


def test_a_message_past_the_limit_is_refused_and_changes_nothing(chat):
    chat.json("one")
    assert "transcript is full" in chat.refusal(stdin=b"x" * (8 << 20))
    assert len(chat.said()) == 2


def test_the_default_store_is_in_the_data_directory(tmp_path):
    arguments = [tiny("llama"), "one", "--threads", "1", "--max-tokens", "1"]
    for data, expected in [("", ".local/share"), (str(tmp_path / "x" / "y"), "x/y")]:
        environment = {**ENVIRONMENT, "HOME": str(tmp_path), "XDG_DATA_HOME": data}
        assert run(*arguments, env=environment).returncode == 0
        assert (tmp_path / expected / "kvkeep" / "chat" / "data.mdb").exists()


def test_the_tools_copy_of_a_chat_survives_gc_once_it_is_used(store):
    chat = Chat(store, tiny("llama"))
    chat.json("one")
    chat.tool("fork", "chat", "copy")
    chat.json("two", "--session", "copy")
    chat.tool("gc", "--max-size", "1K")
    assert chat.said("--session", "copy")[::2] == ["one", "two"]
