"""What turns, undo, regenerate and fork say, and what they reuse."""

import pytest

from chatting import HEADER, Chat, tiny

SYSTEM = "Answer at length. " * 3


def prompt_tokens(turn):
    return turn["reused_tokens"] + turn["computed_tokens"]


def test_turns_undo_regenerate_and_fork_reuse_what_came_before(store, model):
    chat = Chat(store, model)
    first = chat.json("one", "--system", SYSTEM)
    assert first["reused_tokens"] == 0
    second = chat.json("two")
    assert second["reused_tokens"] >= prompt_tokens(first) + first["generated_tokens"] - 1

    again = chat.json("--regenerate")
    assert again["answer"] == second["answer"]
    assert again["computed_tokens"] <= HEADER

    assert chat.json("--fork", "copy") == {"session": "copy", "turns": 2}
    assert chat.json("--undo") == {"session": "chat", "turns": 1}
    edited = chat.json("other")
    assert edited["reused_tokens"] >= prompt_tokens(first) - HEADER
    third = chat.json("three", "--session", "copy")
    assert third["reused_tokens"] >= prompt_tokens(second)

    assert chat.said() == ["one", first["answer"], "other", edited["answer"]]
    assert chat.said("--session", "copy")[::2] == ["one", "two", "three"]
    assert [(s["name"], s["pinned"]) for s in chat.tool("ls")] == [("chat", True), ("copy", True)]
    chat.tool("verify")

    stranger = chat.json("four", "--session", "new", "--system", SYSTEM)
    assert stranger["reused_tokens"] > len(SYSTEM)


def test_a_full_context_keeps_the_transcript_and_resumes(store, model):
    chat = Chat(store, model, "--context", "256")
    questions = [f"{number} " + "word " * 30 for number in range(3)]
    turns = [chat.json(question) for question in questions]
    assert turns[2]["reused_tokens"] >= prompt_tokens(turns[1]) > 256
    assert chat.said()[::2] == [question.strip() for question in questions]
    if model.stem != "mamba":
        assert chat.tool("ls")[0]["seq_len"] <= 256
    assert chat.json("--regenerate")["computed_tokens"] <= HEADER
    chat.json("--undo")
    chat.json("--undo")
    chat.json("short")
    assert chat.said()[::2] == [questions[0].strip(), "short"]
    assert chat.names() == ["chat"]


@pytest.mark.parametrize(
    "change",
    [["llama-other"], ["jamba"], ["llama", "--cache-type-k", "q8_0"], ["llama", "--lora"]],
    ids=" ".join,
)
def test_another_model_recomputes_the_cache_and_keeps_the_transcript(chat, store, change):
    first = chat.json("one")
    options = [*change[1:], tiny("lora")] if "--lora" in change else change[1:]
    other = Chat(store, tiny(change[0]), *options)
    assert b"recomputed" in other.run("two").stderr
    third = other.run("three")
    assert b"recomputed" not in third.stderr
    assert b"Resumed" in third.stderr
    assert chat.said()[:3] == ["one", first["answer"], "two"]
    assert [(s["name"], s["pinned"]) for s in chat.tool("ls")] == [("chat", True)]


def test_flash_attention_may_change_without_recomputing(chat):
    first = chat.json("one", "--flash-attention", "on")
    assert chat.json("two", "--flash-attention", "off")["reused_tokens"] >= prompt_tokens(first)


def test_thinking_is_shown_and_kept_but_left_out_of_later_prompts(store, reciter):
    thinker = Chat(store, reciter(b"\xf8abc\xf9ok"))
    plain = Chat(store, reciter(b"ok"), "--session", "plain")
    first = thinker.json("one")
    assert first["answer"] == "<think>abc</think>ok"
    plain.json("one")
    second = thinker.json("two")
    assert prompt_tokens(second) == prompt_tokens(plain.json("two"))
    assert second["reused_tokens"] == prompt_tokens(first)
    assert thinker.said()[1] == first["answer"]


def test_the_system_prompt_stays_until_it_is_changed(chat):
    chat.json("one", "--system", "Be brief.")
    chat.json("two")
    assert chat.json("--show")["system"] == "Be brief."
    chat.json("three", "--system", "")
    assert chat.json("--show")["system"] is None


def test_a_seed_repeats_a_sampled_answer(chat):
    def sampled(session, seed):
        return chat.json("hi", "--session", session, "--temperature", "2", "--seed", seed)["answer"]

    assert sampled("a", "1") == sampled("b", "1") != sampled("c", "2")


def test_sessions_lists_only_chats(chat):
    chat.json("one")
    chat.tool("append", "vectors", stdin=b'{"key": [1], "value": [2]}')
    assert [(s["session"], s["turns"]) for s in chat.json("--sessions")] == [("chat", 1)]


def test_arguments_read_from_a_windows_file_are_cleaned(store):
    chat = Chat(store, tiny("llama"))
    chat.json("\ufeffone\r\ntwo\r", "--system", "\ufeffBe\r\nbrief.\r")
    assert chat.json("--show")["system"] == "Be\nbrief."
    assert chat.said()[0] == "one\ntwo"
