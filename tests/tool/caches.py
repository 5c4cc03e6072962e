"""Caches to look inside: a real one, and made-up ones of any dtype."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

REAL = Path(__file__).parents[2] / "tools" / "demo" / "smollm2.safetensors"
DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
DTYPES += [ml_dtypes.float8_e5m2, np.int8, np.uint16, np.int32, np.uint64]


def real():
    return {name: tensor.copy() for name, tensor in load_file(REAL).items()}


def noise(shape=(2, 9, 32), dtype=np.float32, layers=(0, 3), seed=1):
    random = np.random.default_rng(seed)
    centre = 40 if np.dtype(dtype).kind == "u" else 0
    return {
        f"layers.{layer}.{name}": random.normal(centre, 5, shape).astype(dtype)
        for layer in layers
        for name in ("keys", "values")
    }


def keys(numbers, dtype=np.float64):
    """One head, and a token for each number."""
    return {"layers.0.keys": np.array(numbers, dtype).reshape(1, -1, 1)}


def put(store, name, tensors, header=None):
    path = store.path.parent / "put.safetensors"
    save_file({key: np.ascontiguousarray(value) for key, value in tensors.items()}, path, header)
    store.ok("import", "--durability", "none", "--", name, path)


def get(store, name):
    path = store.path.parent / "got.safetensors"
    store.ok("export", name, path)
    return load_file(path)


def put_opaque(store, name, *rows, dtype="ggml_20"):
    lines = "".join(json.dumps({"key": row, "value": row}) + "\n" for row in rows)
    store.ok("append", name, "--dtype", dtype, stdin=lines)
