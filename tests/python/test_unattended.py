"""Scopes, the margin, the counters and gc."""

import numpy as np
import pytest

import kvkeep
from kvkeep import Layout, Prompt

LAYOUT = Layout.uniform(1, "f32", 1, 128)  # 1 KiB a token


def rows(start, stop):
    """Each row holds its own position."""
    positions = np.arange(start, stop, dtype="f4")[:, None]
    return np.broadcast_to(positions, (2, 1, stop - start, 128)).copy()


def ask(store, ids, name=None, scope="", **update):
    prompt = Prompt(ids, "m", LAYOUT, session=name, scope=scope)
    with store.resume(prompt) as reuse:
        base = reuse.base
    return store.save(prompt, base, rows(base.position, len(ids)), **update)


def test_one_scope_is_listed_and_deleted(store):
    ask(store, [1, 2], "pinned", "alice", pin=True)
    unnamed = ask(store, [3, 4], None, "alice").base.session
    ask(store, [1, 2], "other", "bob")
    ask(store, [1, 2], "plain")
    with store.snapshot() as before:
        assert store.delete_scope("alice") == before.list_scope("alice") == [unnamed, "pinned"]
    assert store.list_scope("alice") == store.delete_scope("alice") == []
    for call in (store.list_scope, store.delete_scope):
        with pytest.raises(kvkeep.InvalidError, match="the scope is empty"):
            call("")
        with pytest.raises(TypeError, match="the scope"):
            call(None)
    assert list(store) == ["other", "plain"]
