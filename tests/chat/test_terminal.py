"""The interactive chat, through a pseudo-terminal."""

import re
import signal
import termios

import pytest

from chatting import Chat, Terminal


@pytest.fixture
def chat(store, reciter):
    return Chat(store, reciter(b"Sure."))


def test_a_restart_shows_the_conversation_and_what_it_resumed(chat):
    with Terminal(chat) as terminal:
        assert "New session" in terminal.prompt()
        assert "Sure." in terminal.enter("café \\\nau lait")
        assert "Sure." in terminal.enter("//etc")
        assert terminal.quit() == 0
        assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO
    assert chat.said() == ["café \nau lait", "Sure.", "/etc", "Sure."]
    with Terminal(chat) as terminal:
        shown = terminal.until(b" ms.")
        assert "> /etc\r\n\r\nSure." in shown
        resumed = int(re.search(r"Resumed (\d+) tokens in", shown)[1])
        assert resumed == chat.tool("ls")[0]["position"]
        terminal.prompt()
        assert "Sure." in terminal.enter("more")


@pytest.mark.parametrize("ending", ["\r", "\n", "\r\n"])
def test_pasted_lines_are_one_message(chat, ending):
    pasted = "one\n\n\tzwölf [201~\n/undo"
    with Terminal(chat) as terminal:
        terminal.prompt()
        typed = "Read: \x1b[200~" + pasted.replace("\n", ending) + "\x1b[201~!"
        assert "\x1b[?2004l" in terminal.enter(typed)
    assert chat.said() == [f"Read: {pasted}!", "Sure."]


def test_commands(chat):
    with Terminal(chat) as terminal:
        terminal.prompt()
        assert "/regenerate" in terminal.enter("/help")
        assert "nothing has been said" in terminal.enter("/undo")
        assert "did you mean" in terminal.enter("/udno")
        assert "takes a name" in terminal.enter("/fork")
        terminal.enter("one")
        terminal.enter("two")
        assert "Sure." in terminal.enter("/regenerate")
        terminal.enter("/fork my copy")
        assert "1 turn" in terminal.enter("/undo")
        terminal.enter("three")
        assert re.search(r"\* +my copy +2", terminal.enter("/sessions"))
        assert "New session" in terminal.enter("/session third")
        terminal.type("/quit\n")
        assert terminal.process.wait() == 0
    assert chat.said()[::2] == ["one", "two"]
    assert chat.said("--session", "my copy")[::2] == ["one", "three"]


def test_an_interrupt_stops_the_answer_and_the_chat_goes_on(store, reciter):
    chat = Chat(store, reciter(b"xyzx"), "--max-tokens", "1000000")
    with Terminal(chat) as terminal:
        terminal.prompt()
        terminal.type("one\n")
        terminal.until(b"xyzxyz")
        terminal.process.send_signal(signal.SIGINT)
        assert "Stopped." in terminal.prompt()
        assert "1 turn" in terminal.enter("/fork copy")
        assert terminal.quit() == 0
    assert chat.said()[1].startswith("xyzxyz")


def test_a_killed_answer_goes_on_at_the_next_start(store, reciter):
    chat = Chat(store, reciter(b"xyzx"), "--save-every", "0")
    with Terminal(chat, "--max-tokens", "1000000") as terminal:
        terminal.prompt()
        terminal.type("one\n")
        terminal.until(b"xyzxyz")
    length = len(chat.json("--show")["unfinished"]) + 9
    with Terminal(chat, "--max-tokens", str(length)) as terminal:
        assert ("xyz" * length)[:length] in terminal.until(b"Stopped after")


def test_a_change_by_another_chat_is_shown_and_not_overwritten(chat):
    with Terminal(chat) as terminal:
        terminal.prompt()
        chat.json("elsewhere")
        terminal.type("here\n")
        assert "another program has changed" in terminal.until(b"> elsewhere")
        terminal.prompt()
        assert "Sure." in terminal.enter("again")
    assert chat.said()[::2] == ["elsewhere", "again"]
