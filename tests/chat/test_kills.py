"""An answer that is cut off goes on as if it had not been."""

import fcntl
import json
import os
import signal
import time
from contextlib import contextmanager

from safetensors.numpy import load_file

from chatting import HEADER, PATIENCE, Chat, tiny

PAGE = 4096


@contextmanager
def stuck_in_answer(chat, *arguments, after):
    """Yields a chat that cannot get past `after` bytes of its answer, for lack of a reader."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PAGE)
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) - after))
    with chat.start(*arguments, "--save-every", "0", stdout=writer) as process:
        os.close(writer)
        try:
            wait_for_answer(chat, process, after)
            yield process, reader
        finally:
            process.kill()
            os.close(reader)


def wait_for_answer(chat, process, length):
    def stored():
        shown = json.loads(chat.run("--show", "--json").stdout or "{}")
        return (shown.get("unfinished") or "").encode()

    while len(stored()) < length:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.2)


def kill_in_answer(chat, question, after):
    with stuck_in_answer(chat, question, after=after) as (process, _):
        process.kill()
        assert process.wait(PATIENCE) == -signal.SIGKILL


def drain(reader):
    while os.read(reader, PAGE):
        pass


def stored_cache(chat):
    path = chat.store.with_suffix(".safetensors")
    chat.tool("export", "chat", path)
    return {name: array.tobytes() for name, array in load_file(path).items()}


def test_a_killed_answer_of_a_real_model_goes_on_as_an_uninterrupted_one(tmp_path):
    model = os.environ["KVKEEP_REAL_MODEL"]
    whole, cut = (Chat(tmp_path / name, model) for name in ("whole", "cut"))
    expected = whole.json("Tell a story.")
    kill_in_answer(cut, "Tell a story.", after=25)
    resumed = cut.json("--continue")
    assert resumed["answer"] == expected["answer"]
    assert resumed["computed_tokens"] == 1
    assert resumed["recalled_tokens"] > 2
    assert resumed["generated_tokens"] > 2
    assert stored_cache(cut) == stored_cache(whole)


def test_a_killed_answer_goes_on_with_the_same_cache(tmp_path, model):
    whole, cut = (Chat(tmp_path / name, model) for name in ("whole", "cut"))
    question = next(q for q in "abcdefgh" if len(whole.json(q, "--session", q)["answer"]) > 10)
    whole.tool("rm", *whole.names())
    expected = whole.json(question)
    kill_in_answer(cut, question, after=5)
    resumed = cut.json("--continue")
    assert resumed["answer"] == expected["answer"]
    assert resumed["recalled_tokens"] >= 5
    # Recurrent state was last stored before the answer's header.
    behind = HEADER + resumed["recalled_tokens"] if model.stem in ("mamba", "jamba") else 1
    assert resumed["computed_tokens"] == behind
    assert stored_cache(cut) == stored_cache(whole)


def test_a_long_answer_is_recalled_across_a_split_character(store, reciter):
    chat = Chat(store, reciter("x€".encode() + b"\xe2"), "--max-tokens", "400")
    kill_in_answer(chat, "one", after=300)
    resumed = chat.json("--continue")
    assert resumed["answer"] == "x" + "€" * 133
    assert resumed["recalled_tokens"] > 256


def test_a_new_message_first_finishes_the_answer(chat):
    expected = chat.json("hello", "--session", "whole")["answer"]
    kill_in_answer(chat, "hello", after=5)
    result = chat.run("two")
    said = chat.said()
    assert said[:3] == ["hello", expected, "two"]
    assert result.stdout.decode() == said[3] + "\n"


def test_another_vocabulary_keeps_the_words_of_a_cut_answer(store, reciter):
    thinker = Chat(store, reciter(b"\xf8abca"))
    kill_in_answer(thinker, "one", after=10)
    begun = thinker.json("--show")["unfinished"]
    ended = Chat(store, tiny("llama")).json("--continue")
    assert (ended["answer"], ended["ending"]) == (begun, "other_model")


def test_an_interrupt_keeps_the_answer_so_far(store, reciter):
    chat = Chat(store, reciter(b"abca"), "--max-tokens", "500")
    with stuck_in_answer(chat, "one", after=5) as (process, reader):
        process.send_signal(signal.SIGINT)
        drain(reader)
        assert process.wait(PATIENCE) == 0
    assert chat.said() in (["one", "abcab"], ["one", "abcabc"])


def test_of_two_chats_on_one_session_the_later_writer_stops(store, reciter):
    chat = Chat(store, reciter(b"abca"))
    with stuck_in_answer(chat, "one", after=5) as (process, reader):
        while chat.run("--undo").returncode != 0:
            assert process.poll() is None
        second = chat.json("two")
        drain(reader)
        assert process.wait(PATIENCE) == 1
        assert b"another program has changed" in process.stderr.read()
    assert chat.said() == ["two", second["answer"]]
    chat.tool("verify")
