"""Runs the tool on the session "chat", and makes that from arrays."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file


def run(*arguments, text="", status=0):
    result = subprocess.run(
        [os.environ["KVKEEP"], *arguments], input=text, capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stderr
    return result


def on_chat(command, *words, text=""):
    return json.loads(run(command, "store", "chat", *words, "--json", text=text).stdout)


def refusal(command, *words, status=1):
    before = set(Path().iterdir())
    message = run(command, "store", "chat", *words, status=status).stderr
    assert set(Path().iterdir()) == before
    return message


def noise(dtype, *shape):
    """Any bytes at all, so that floats include NaNs with payloads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(shape).bytes(size), dtype).reshape(shape)


def contents(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}


def metadata_of(path, checksums=False):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    for key in [key for key, text in metadata.items() if text.startswith("kvkeep-xxh3")]:
        if not checksums:
            del metadata[key]
            metadata |= {key: ""} if key == "2.0" else {}
    return metadata


def store(tensors, metadata=None):
    save_file(tensors, "in.safetensors", metadata)
    return on_chat("import", "in.safetensors")


def store_described(tensors, position, layers, **more):
    described = {"version": "1", "position": str(position), "kept": f"[[0,{position}]]"} | more
    for number, layer in enumerate(layers):
        described[f"layers.{number}"] = json.dumps({"tensors": [], "states": []} | layer)
    store(tensors, {f"kvkeep.{key}": text for key, text in described.items()})
