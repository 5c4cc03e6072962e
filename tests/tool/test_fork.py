import numpy as np

from harness import counting, line


def test_fork_is_its_parent_up_to_a_position(chat):
    change = chat.json("fork", "chat", "all")
    assert change.pop("revision") > chat.json("show", "chat")["revision"]
    assert change == {"seq_len": 10, "evicted_count": 0, "position": 10, "dropped_sessions": []}
    assert chat.json("dump", "all") == chat.json("dump", "chat")
    assert chat.ok("fork", "chat", "part", "--at", 4).startswith("part: 4 tokens held")
    assert chat.json("dump", "part")["keys"] == [[0], [1], [2], [3]]


def test_parent_and_child_are_independent(chat):
    chat.ok("fork", "chat", "child", "--at", 2)
    chat.ok("append", "child", stdin=line([-1]))
    chat.ok("append", "chat", "--window", 3, stdin=counting(10, 11))
    assert chat.json("dump", "chat")["keys"] == [[8], [9], [10]]
    chat.ok("rm", "chat")
    assert chat.json("dump", "child")["keys"] == [[0], [1], [-1]]
    assert chat.json("verify")["ok"]


def test_fork_refuses_a_taken_name_and_a_position_that_is_not_held(chat):
    chat.ok("fork", "chat", "child")
    assert "exists" in chat.refused("fork", "chat", "child")
    assert "11" in chat.refused("fork", "chat", "other", "--at", 11)
    chat.ok("trim", "chat", "--keep", 2)
    assert "nearest" in chat.refused("fork", "chat", "other", "--at", 5)


def test_ls_and_show_tell_shared_bytes_from_own(store):
    store.ok("append", "a", stdin=line([1] * 64) * 8)
    assert store.json("ls")[0]["shared_bytes"] == 0
    store.ok("fork", "a", "b")
    store.ok("append", "b", stdin=line([2] * 64) * 2)
    sizes = [(entry["bytes"], entry["shared_bytes"]) for entry in store.json("ls")]
    assert sizes == [(8192, 8192), (10240, 8192)]
    assert store.json("show", "b")["shared_bytes"] == 8192
    assert "10.0 KiB (2.0 KiB its own, 8.0 KiB shared)" in store.ok("show", "b")
    assert "2.0 KiB  8.0 KiB" in store.ok("ls")
    store.ok("rm", "a")
    assert store.json("ls")[0]["shared_bytes"] == 0


def test_100_forks_of_64_mib_add_under_2_percent(store, cache_file):
    rows = np.random.default_rng(1).integers(0, 1 << 14, (4, 4096, 128), np.uint16)
    tensors = {
        f"layers.{layer}.{name}": rows.view(np.float16)
        for layer in range(8)
        for name in ("keys", "values")
    }
    store.ok("import", "base", cache_file(tensors | {"tokens": np.arange(4096, dtype=np.int32)}))
    before = store.json("show")
    assert before["live_bytes"] >= 64 << 20
    for i in range(100):
        store.ok("fork", "base", f"fork {i}", "--at", 4096 - 7 * i, "--durability", "none")
    after = store.json("show")
    assert after["sessions"] == 101
    for size in ("live_bytes", "file_bytes"):
        print(f"{size} grew by {after[size] / before[size] - 1:.3%}")
        assert after[size] < 1.02 * before[size]
    store.ok("rm", "base")
    assert store.json("verify", "fork 0", "fork 99")["ok"]
