"""ls --scope and rm --scope."""

import json
import os
import pty

import pytest

from harness import line

ODD = "a*\x1b[2J\n"


@pytest.fixture
def tenants(store):
    for name, scope in [("a1", "alice"), ("a2", "alice"), ("odd", ODD), ("long", "alice2")]:
        store.ok("append", name, "--scope", scope, stdin=line([1]))
    store.ok("append", "none", stdin=line([1]))
    store.ok("pin", "a2")
    return store


def test_ls_takes_an_exact_scope(tenants):
    for scope, names in [("alice", ["a1", "a2"]), (ODD, ["odd"]), ("a*", []), ("Alice", [])]:
        assert [entry["name"] for entry in tenants.json("ls", "--scope", scope)] == names
    assert tenants.ok("ls", "--scope", "alice", "--name", "*2", "--null") == "a2\0"


def test_rm_deletes_one_scope_with_its_pins(tenants):
    assert tenants.json("rm", "--scope", "alice") == {"removed": ["a1", "a2"]}
    assert tenants.ok("rm", "--scope", ODD) == "removed odd\n"
    assert tenants.names() == ["long", "none"]
    assert tenants.json("rm", "--scope", "alice") == {"removed": []}
    assert tenants.ok("rm", "--scope", ODD) == 'no session has the scope "a*\\x1b[2J\\n"\n'


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ls", "--scope", ""], "empty"),
        (["rm", "--scope", ""], "empty"),
        (["rm", "--scope", b"\xff"], "UTF-8"),
        (["rm", "--scope", "alice", "none"], "not both"),
        (["rm", "--scope", "alice", "--scope", "alice2"], "one scope"),
        (["rm"], "SESSION, or --scope"),
    ],
)
def test_unclear_scope_is_wrong_usage(tenants, words, message):
    assert message in tenants.refused(*words, code=2)


def test_session_of_an_unreadable_scope_is_not_passed_over(tenants):
    tenants.damage(b"alice2")
    listed = tenants.run("ls", "--scope", "alice", "--json")
    assert (listed.returncode, len(json.loads(listed.stdout))) == (1, 2)
    removed = tenants.run("rm", "--scope", "alice")
    assert (removed.returncode, removed.stdout) == (1, "")
    assert 'session "long" is damaged' in removed.stderr


def test_rm_tells_people_that_gc_erases(tenants):
    screen, terminal = pty.openpty()
    tenants.ok("rm", "a1", stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"kvkeep gc erases" not in shown:
        shown += os.read(screen, 4096)  # fails once all has been read
    os.close(screen)
    assert tenants.ok("rm", "a2") == "removed a2\n"
