"""The tool behind a process that does not go on."""

import fcntl
import os

import pytest

from harness import Store


@pytest.mark.parametrize(("byte", "doing"), [(0, "opening it"), (2, "writing to it")])
def test_tool_says_once_whom_it_waits_for(chat: Store, byte: int, doing: str) -> None:
    said = f"kvkeep: {chat.path} is busy: process {os.getpid()} is {doing}; waiting"
    with (chat.path / "data.mdb").open("r+b") as data:
        fcntl.lockf(data, fcntl.LOCK_EX, 1, byte)
        lines = chat.run("rm", "chat", "--timeout", 1.5).stderr.splitlines()
        assert lines.count(said) <= 1
        with chat.start("rm", "chat") as command:
            first = command.stderr.readline().decode()
            fcntl.lockf(data, fcntl.LOCK_UN, 1, byte)
            assert command.communicate()[1] == b""
    assert (first, command.returncode) == (said + "\n", 0)
    assert chat.names() == []
