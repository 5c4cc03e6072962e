"""kvkeep-chat on two machines."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "chat"))

import chatting
from chatting import Chat, tiny
from proxy import error

TURNS = [
    ["My name is Ada. Say hello."],
    ["Name a colour."],
    ["--undo"],
    ["Name an animal."],
    ["What is my name?"],
]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(name, model, *options):
        settings = {key: value for key, value in os.environ.items() if key.startswith("AWS_")}
        plain = {key: value for key, value in chatting.ENVIRONMENT.items() if key[:4] != "AWS_"}
        monkeypatch.setattr(chatting, "ENVIRONMENT", plain | settings)
        return Chat(tmp_path / name, model, "--max-tokens", "8", *options)

    return make


def without_times(report):
    return {key: value for key, value in report.items() if key != "resume_seconds"}


@pytest.mark.parametrize("kind", ["real", "gemma3", "jamba"])
def test_conversation_goes_on_identically_on_either_machine(machine, remote, kind):
    model = os.environ["KVKEEP_REAL_MODEL"] if kind == "real" else tiny(kind)
    alone = machine("alone", model)
    workers = [machine(name, model, "--remote", remote.url) for name in ("one", "other")]
    for number, turn in enumerate(TURNS):
        expected, report = alone.json(*turn), workers[number % 2].json(*turn)
        assert without_times(report) == without_times(expected)
    assert report["reused_tokens"] > report["computed_tokens"]
    assert workers[1].said() == workers[0].said() == alone.said()
    assert workers[1].tool("dump", "chat") == alone.tool("dump", "chat")


def test_chat_goes_on_without_its_remote_and_catches_up(machine, proxy, remote):
    one, other = (machine(name, tiny("llama"), "--remote", remote.url) for name in ("one", "other"))
    proxy.hook = lambda _: error(403, "AccessDenied")
    result = one.run("first")
    assert result.returncode == 0
    assert b"Going on with what is stored here" in result.stderr
    assert b"It is saved only here" in result.stderr
    proxy.mend()
    one.json("second")
    assert other.said()[::2] == ["first", "second"]
