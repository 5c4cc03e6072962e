"""Arguments, standard input and output, and exit statuses."""

import os
import pty
import subprocess

import pytest

from chatting import ENVIRONMENT, PATIENCE, Chat, other_libllama, run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["hi", "--sesion", "a"], "--session"),
        (["hi", "there"], "too many"),
        (["hi", "--undo"], "only one"),
        (["hi", "--temperature", "nan"], "not a number"),
        (["hi", "--temperature", "-1"], "0 or more"),
        (["hi", "--context", "3"], "256"),
        (["hi", "--cache-type-k", "q9"], "q8_0"),
        (["hi", "--lora-scale", "2"], "follow a --lora"),
        (["hi", "--session", ""], "empty"),
        ([" \n"], "empty"),
        ([], "empty"),
    ],
)
def test_wrong_usage_exits_with_2_and_makes_no_store(chat, store, arguments, expected):
    result = chat.run(*arguments)
    assert (result.returncode, result.stdout) == (2, b"")
    assert expected in result.stderr.decode()
    assert not store.exists()


def test_help_needs_no_model_but_a_chat_does():
    assert b"--regenerate" in run("--help").stdout
    assert run(stdin=b"hi").returncode == 2


def test_a_model_that_cannot_be_used_is_explained(chat, store, tmp_path):
    path = tmp_path / "model.gguf"
    assert "No such file" in Chat(store, path).refusal("hi")
    path.write_text("This is not a model at all.")
    message = Chat(store, path).refusal("hi")
    assert "magic" in message
    assert message.count("\n") == 1
    assert "sonnet" in chat.refusal("hi", "--template", "sonnet")
    assert not store.exists()


@pytest.mark.parametrize("libraries", [["libllama"], ["libllama", "libggml", "libggml-base"]])
def test_another_libllama_is_refused_but_the_transcript_can_be_read(chat, tmp_path, libraries):
    chat.json("one")
    environment = {**ENVIRONMENT, "LD_LIBRARY_PATH": other_libllama(tmp_path, libraries)}
    assert "another libllama" in chat.refusal("two", env=environment)
    assert len(chat.json("--show", env=environment)["messages"]) == 2


def test_a_template_that_llama_cpp_does_not_know_is_refused(chat, store):
    assert "does not know" in chat.refusal("hi", "--template", "{{ '<|turn>' + messages }}")
    assert not store.exists()


def test_an_empty_session_has_nothing_to_act_on(chat):
    assert "nothing has been said" in chat.refusal("--regenerate")
    assert "nothing has been said" in chat.refusal("--undo")
    assert "no unfinished answer" in chat.refusal("--continue")
    assert "not UTF-8" in chat.refusal(stdin=b"caf\xe9")
    assert chat.names() == []


def test_piped_text_is_one_message_however_it_was_saved(chat):
    result = chat.run(stdin=b"\xef\xbb\xbf\r\n  one\r\n\r\ntwo\r\n\r\n")
    question, answer = chat.said()
    assert question == "  one\n\ntwo"
    assert result.stdout.decode() == answer + "\n"


def test_piped_text_follows_the_message(chat):
    chat.json("Sum this up:", stdin=b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert chat.said()[0] == "Sum this up:\n\none\ntwo"
    assert "NUL" in chat.refusal("And this:", stdin=b"a\0b")


def test_a_slow_pipeline_is_waited_for_but_an_idle_descriptor_is_not(chat):
    with subprocess.Popen(["sh", "-c", "sleep 4; echo late"], stdout=subprocess.PIPE) as slow:
        waiting = chat.start("first", "--session", "slow", stdin=slow.stdout)
        with chat.start("alone", stdin=subprocess.PIPE) as idle:
            assert idle.wait(PATIENCE) == 0
            assert b"Nothing came" in idle.stderr.read()
        waiting.communicate(timeout=PATIENCE)
    assert chat.said("--session", "slow")[0] == "first\n\nlate"
    assert chat.said()[0] == "alone"


def test_a_message_at_a_terminal_reads_nothing(chat):
    keys, line = pty.openpty()
    os.write(keys, b"typed ahead\n")
    chat.start("alone", stdin=line).communicate(timeout=PATIENCE)
    os.close(keys)
    os.close(line)
    assert chat.said()[0] == "alone"


def test_control_characters_never_reach_the_terminal(store, reciter):
    chat = Chat(store, reciter(b"\x1b[2J\r\t\xc3\xa9\xc2\x9b\xff\xe2!\x00"))
    shown = "\\x1b[2J\\r\té\\u009b\ufffd\ufffd!\ufffd\n"
    assert chat.run("\x1b]0;title\x07").stdout.decode() == shown
    assert chat.run("--show").stdout.decode() == f"> \\x1b]0;title\\x07\n\n{shown}\n"
    assert chat.said()[1] == "\x1b[2J\r\té\x9b\ufffd\ufffd!\ufffd"
    assert b"\x1b" not in chat.run("--fork", "\x1b[1m").stderr
    assert b"\\x1b[1m" in chat.run("--sessions").stdout
