"""Sessions and a store with much of what the data model has."""

import json

import numpy as np
from safetensors.numpy import save_file

from harness import line

LONG_NAME = "é" * 120


def rows(count):
    return np.arange(count, dtype=np.float32).reshape(1, count, 1)


def layer(*tensors, states=(), **window):
    return json.dumps({"tensors": [[name, "f32"] for name in tensors], "states": states, **window})


def hybrid_file(metadata):
    """The tensors and the header of a file with state, a sliding layer, spans and metadata."""
    packed = "".join(f"{key}\0{value}\0" for key, value in metadata.items())
    tensors = {
        "layers.0.state.ssm": np.ones((2, 3), np.float32),
        "layers.1.keys": rows(3),
        "layers.2.keys": rows(6),
        "layers.2.index": rows(6) + 10,
        "layers.2.positions": rows(6) + 20,
        "tokens": np.arange(6, dtype=np.int32),
        "spans": np.array([[1, 3]], np.int64),
        "span_digests": np.full((1, 32), 0xAB, np.uint8),
        "metadata": np.frombuffer(packed.encode(), np.uint8),
    }
    entries = {
        "version": "1",
        "model": "hybrid",
        "field.rope": "10000",
        "note.engine": "test",
        "position": "6",
        "sinks": "0",
        "kept": "[[0,6]]",
        "digest_end": "0",
        "state_position": "6",
        "layers.0": layer(states=[["ssm", "f32", [2, 3]]]),
        "layers.1": layer("keys", window=2, sinks=1),
        "layers.2": layer("keys", "index", "positions"),
    }
    return tensors, {f"kvkeep.{key}": value for key, value in entries.items()}


def sliding_file(position):
    """The same for one layer with a window of 2. Token p has the id p and the key [p]."""
    tensors = {
        "layers.0.keys": rows(position)[:, -2:],
        "tokens": np.arange(position, dtype=np.int32),
    }
    entries = {
        "version": "1",
        "model": "tiny",
        "position": str(position),
        "sinks": "0",
        "kept": f"[[0,{position}]]",
        "digest_end": "0",
        "layers.0": layer("keys", window=2, sinks=0),
    }
    return tensors, {f"kvkeep.{key}": value for key, value in entries.items()}


def sliding_steps(begin, end):
    return "".join(json.dumps({"key": [p], "token": p}) + "\n" for p in range(begin, end))


def steps(begin, end, width, ids=False):
    """No two rows are alike, so one from the wrong place shows."""
    return "".join(
        line(key, [-x for x in key], **({"token": p} if ids else {}))
        for p in range(begin, end)
        for key in [[p * width + i + 1 for i in range(width)]]
    )


def fill(store, scratch):
    """Leaves trees with branches, large values, free pages and stale copies of many records."""
    random = np.random.default_rng(1)
    model = {
        f"layers.{number}.{name}": random.normal(size=(2, 100, size)).astype(np.float16)
        for number in (2, 3, 7)
        for name, size in (("keys", 8), ("values", 4))
    }
    save_file(model | {"tokens": np.arange(100, dtype=np.int32)}, scratch / "model")
    tensors, header = hybrid_file({f"key{i:02}": f"{i} " * 100 for i in range(20)})
    save_file(tensors, scratch / "hybrid", header)
    tensors, header = sliding_file(4)
    save_file(tensors, scratch / "sliding", header)

    store.ok("append", "gone", stdin=steps(0, 40, 64))
    store.ok("import", "model", scratch / "model", "--model", "tiny")
    store.ok("import", "first name", scratch / "hybrid")
    for at in range(0, 48, 8):
        window = ["--window", 20, "--sinks", 2]
        store.ok("append", "window", "--stream", *window, stdin=steps(at, at + 8, 16, ids=True))
        store.ok("append", "chat", "--stream", stdin=steps(at, at + 8, 8))
        store.ok("append", LONG_NAME, "--dtype", "q8_0", stdin=steps(at, at + 8, 32))
    store.ok("rename", "first name", "hybrid")
    store.ok("trim", "chat", "--rewind-to", 40)
    store.ok("checkpoint", "hybrid", "--label", "end")
    store.ok("fork", "model", "branch", "--at", 60)
    store.ok("pin", "branch")
    store.ok("import", "sliding", scratch / "sliding")
    store.ok("checkpoint", "sliding", "--label", "prompt")
    store.ok("append", "sliding", stdin=sliding_steps(4, 10))
    store.ok("rm", "gone")
    store.ok("append", "chat", "--stream", stdin=steps(100, 105, 8))
    store.ok("append", "window", "--stream", "--window", 20, stdin=steps(48, 51, 16, ids=True))


def last_commit(store):
    store.ok("append", "chat", stdin=steps(105, 106, 8))
