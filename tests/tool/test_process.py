"""The tool as a process: its output, its terminal, signals and memory."""

import os
import pty
import re
import select
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness import PATIENCE, counting, line

MORE_THAN_A_PIPE_HOLDS = counting(0, 20000).encode()


@pytest.fixture
def full_disk():
    with Path("/dev/full").open("wb") as file:
        yield file


@pytest.fixture
def terminal():
    screen, device = pty.openpty()
    yield screen, device
    os.close(screen)
    os.close(device)


def read_until(screen, end):
    shown = b""
    while not shown.endswith(end):
        assert select.select([screen], [], [], PATIENCE)[0]
        shown += os.read(screen, 4096)
    return shown


@pytest.mark.parametrize("words", ["ls", "dump chat", "show chat --json", "verify"])
def test_failed_output_is_an_error(chat, full_disk, words):
    assert "standard output: No space" in chat.refused(*words.split(), stdout=full_disk)


def test_failed_acknowledgement_says_that_the_change_was_made(chat, full_disk):
    done = chat.run("append", "chat", stdin=line([1]), stdout=full_disk)
    assert (done.returncode, chat.json("ls")[0]["position"]) == (1, 11)
    assert "the change itself was made" in done.stderr


def test_stream_stops_when_its_output_is_closed(chat):
    done = chat.run(
        "append", "chat", "--stream", stdin=counting(0, 3), preexec_fn=lambda: os.close(1)
    )
    assert (done.returncode, chat.json("ls")[0]["position"]) == (1, 11)
    assert "stopped after storing 1 line" in done.stderr
    assert chat.json("verify")["ok"]


def test_interrupt_cancels_an_append_even_if_the_input_then_ends(store):
    with store.start("append", "s") as writer:
        writer.stdin.write(MORE_THAN_A_PIPE_HOLDS)
        writer.stdin.flush()
        writer.send_signal(signal.SIGINT)
        output, message = writer.communicate(timeout=PATIENCE)
    assert (writer.returncode, output) == (1, b"")
    assert message == b"kvkeep: cancelled; nothing was stored\n"
    assert not store.path.exists()


def test_long_work_shows_progress_on_a_terminal_and_erases_it(store, terminal):
    screen, device = terminal
    environment = os.environ | {"TERM": "xterm"}
    with store.start("append", "s", stderr=device, env=environment, bufsize=0) as writer:
        for _ in range(PATIENCE * 20):
            writer.stdin.write(line([1]).encode())
            if select.select([screen], [], [], 0.05)[0]:
                break
        output, _ = writer.communicate(timeout=PATIENCE)
    assert re.match(rb"\rreading [\d.]+ \w*B", read_until(screen, b"\r\x1b[K"))
    assert output.startswith(b"s: ")


def test_json_on_a_terminal_is_ascii(store, terminal):
    screen, device = terminal
    store.ok("append", "\x9b\u202e", stdin=line([1]))
    store.ok("ls", "--json", stdout=device)
    assert rb'"\u009B\u202E"' in read_until(screen, b"\n")


def heap_mib(process):
    """Anonymous memory in use; 0 once the process has ended."""
    with suppress(ProcessLookupError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        if found := re.search(r"RssAnon:\s+(\d+) kB", status):
            return int(found[1]) / 1024
    return 0


def test_input_and_output_larger_than_the_heap_limit_pass_through(store):
    # AddressSanitizer would otherwise hold on to 256 MiB of freed memory.
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"
    environment = os.environ | {"ASAN_OPTIONS": sanitizer}
    row = "ab" * (1 << 18)
    with store.start("append", "s", "--dtype", "ggml_20", env=environment) as writer:
        for _ in range(160):
            writer.stdin.write(line(row).encode())
        assert 0 < heap_mib(writer) < 64
        assert b"160 tokens held" in writer.communicate(timeout=PATIENCE)[0]
    with store.start("dump", "s", "--csv", "--tensor", "keys", env=environment) as reader:
        assert reader.stdout.readline() == b"position,keys\n"
        for position in range(160):
            assert heap_mib(reader) < 64
            assert reader.stdout.readline() == f"{position},{row}\n".encode()
    assert reader.returncode == 0
