"""Scopes, the margin, the counters and gc."""

import json
import os
import pickle
import shutil
import subprocess
import sys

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


def test_counters_say_what_was_reused_and_why_not_more(store):
    ask(store, range(10))
    ask(store, range(15))
    ask(store, range(15))
    store.resume(Prompt(range(15), "another", LAYOUT)).snapshot.close()
    counters = store.usage().counters
    assert counters[:4] == (4, 55, 24, 1)
    assert sum(counters.misses.values()) == 3
    assert counters.misses["new_tokens"] >= 2
    assert counters.bytes_written >= 15 << 10
    assert (counters.evictions, counters.shortenings, counters.damage) == (0, 0, 0)
    freed = store.gc(max_bytes=0).dropped
    counters = store.usage().counters
    assert counters.evictions == len(freed) == 1
    assert counters.evicted_bytes >= 15 << 10


def test_margin_is_set_and_reset(store):
    default = store.usage().margin
    assert default == pytest.approx(min(shutil.disk_usage(store.path).total / 20, 1 << 30), 0.01)
    for size, shown in [(12345, 12345), (0, 0), (None, default)]:
        store.set_margin(size)
        assert store.usage().margin == shown
    with pytest.raises(kvkeep.InvalidError, match="the margin"):
        store.set_margin(-1)


def test_gc_under_a_snapshot_raises_with_what_it_dropped(store):
    ask(store, range(4000), "old")
    before = store.usage().disk_bytes
    with store.snapshot(), pytest.raises(kvkeep.BusyError, match="snapshot") as raised:
        store.gc(older_than=0)
    assert list(pickle.loads(pickle.dumps(raised.value)).dropped_sessions) == ["old"]
    assert store.gc().dropped == {}
    assert store.usage().disk_bytes < before - (3000 << 10)


def test_prompt_larger_than_the_budget_keeps_its_prefix_on_every_save(store):
    store.set_budget(1 << 20)
    base, change = ask(store, range(3000))
    assert 500 < base.position == change.position == 3000 - change.unsaved_count < 1024
    prompt = Prompt(range(3100), "m", LAYOUT)
    base, change = store.save(prompt, base, rows(base.position, 3100))
    assert base.position + change["unsaved_count"] == 3100
    with store.resume(prompt) as reuse:
        assert reuse.tokens == base.position > 500
        assert (reuse.session.read("numpy")[0]["keys"] == rows(0, reuse.tokens)[0]).all()


LEAK = """
    import ctypes, multiprocessing, kvkeep

    def resume():
        store.resume(kvkeep.Prompt([1, 2], "m")).snapshot.close()

    def resume_and_leak():
        global store
        store = kvkeep.open("store")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))
        resume()
"""


@pytest.mark.parametrize(
    "ending",
    [
        "resume_and_leak()",
        "multiprocessing.get_context('fork').Process(target=resume_and_leak).start()",
        "multiprocessing.get_context('spawn').Process(target=resume_and_leak).start()",
    ],
)
def test_resumes_are_recorded_at_exit(script, store, ending):
    script(f"{LEAK}\n    if __name__ == '__main__':\n        {ending}")
    assert store.usage().counters.resumes == 1


def test_store_still_serves_an_exit_handler_that_runs_after_its_own(script, store):
    script("""
        import atexit
        atexit.register(lambda: store.session("last").append([1], [2]))
        import kvkeep
        store = kvkeep.open("store")
    """)
    assert list(store) == ["last"]


def tool(store, command, *words):
    words = (sys.executable, "-m", "kvkeep", command, store.path, *words)
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_tool_shows_the_same_counters(store):
    for count in (10, 15, 15):
        ask(store, range(count))
    store.gc(max_bytes=0)
    usage = store.usage()
    shown = json.loads(tool(store, "show", "--json").stdout)
    assert shown["counters"] == usage.counters._asdict()
    assert (shown["disk_bytes"], shown["margin"]) == (usage.disk_bytes, usage.margin)
    text = " ".join(tool(store, "show").stdout.split())
    assert "reused 24 of 40 prompt tokens (60.0%) resumes 3 1 found the whole prompt 2 had" in text
    assert "KiB: 1 whole session" in text


def test_tools_gc_names_the_holder_of_a_snapshot_and_prints_its_drops(store):
    ask(store, range(4000), "old")
    with store.snapshot():
        done = tool(store, "gc", "--older-than", "0s", "--json")
        again = tool(store, "gc")
    for run in (done, again):
        assert (run.returncode, f"process {os.getpid()}" in run.stderr) == (1, True)
    assert [entry["name"] for entry in json.loads(done.stdout)["dropped"]] == ["old"]
    assert again.stdout.startswith("dropped 0 sessions")
    assert tool(store, "gc").returncode == 0


def test_tools_gc_counts_what_it_shortened(store):
    ask(store, range(4000))
    before = store.usage().live_bytes
    done = json.loads(tool(store, "gc", "--max-size", "3M", "--json").stdout)
    assert done["dropped"] == []
    assert done["freed_bytes"] == before - store.usage().live_bytes > 900 << 10
    assert "a session's last tokens" in tool(store, "show").stdout


def test_size_with_no_unit_does_not_leave_a_thousandth_of_many_sessions(store):
    store.apply({str(i): {"rows": rows(0, 1)} for i in range(5000)})
    assert "as in 4096G" in tool(store, "budget", "4096").stderr
