import json
import struct

import pytest

from harness import line

MARK = 1234.56789


@pytest.fixture
def damaged(chat):
    """The session "bad" has a flipped bit, and "chat" is sound."""
    chat.ok("append", "bad", stdin=line([MARK], [1]))
    chat.damage(struct.pack("=d", MARK))
    return chat


def test_sound_store_verifies(chat):
    assert chat.json("verify") == {"ok": True, "problems": []}
    assert chat.ok("verify", "chat").startswith("ok")


def test_damage_is_reported_with_its_session(damaged):
    done = damaged.run("verify", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["ok"]) == (1, False)
    assert {problem["session"] for problem in result["problems"]} == {"bad"}
    done = damaged.run("verify")
    assert done.returncode == 1
    assert '"bad"' in done.stdout
    assert "layer 0" in done.stdout


def test_named_sessions_are_checked_alone(damaged):
    assert damaged.json("verify", "chat")["ok"]
    assert damaged.run("verify", "chat", "bad").returncode == 1


def test_damaged_rows_are_never_printed_or_exported(damaged, tmp_path):
    assert "damaged" in damaged.refused("dump", "bad", "--json")
    assert "damaged" in damaged.refused("export", "bad", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_damaged_session_is_listed_and_can_be_removed(chat):
    chat.ok("append", "bad", "--model", "a-model-to-find", stdin=line([1]))
    chat.damage(b"a-model-to-find")
    done = chat.run("ls", "--json")
    bad, sound = json.loads(done.stdout)
    assert (done.returncode, bad["seq_len"], sound["seq_len"]) == (1, None, 10)
    assert "damaged" in bad["error"]
    assert "damaged" in chat.run("ls").stdout
    chat.ok("rm", "bad")
    assert chat.names() == ["chat"]


def test_store_that_cannot_open_for_damage_is_a_finding(chat):
    chat.ok("append", "wide", stdin=line([1] * 100000))
    data = chat.path / "data.mdb"
    data.write_bytes(data.read_bytes()[: 1 << 18])
    done = chat.run("verify", "--json")
    assert done.returncode == 1
    assert [problem["session"] for problem in json.loads(done.stdout)["problems"]] == [None]
