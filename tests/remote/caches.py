"""Sessions of several objects, and what a store holds of them."""

import numpy as np
from safetensors.numpy import load_file, save_file

LARGE = 5120  # tokens of 4 KiB: 20 MiB
OBJECTS, MANIFESTS = "objects/", "sessions/"


def rows(tokens, seed=0, shared=0):
    """Any two agree where their seeds do, and on their first `shared` tokens."""
    bits = [
        np.frombuffer(np.random.default_rng(s).bytes(count * 4096), np.uint16)
        for s, count in ((0, shared), (seed, tokens - shared))
    ]
    both = np.concatenate(bits).reshape(tokens, 2, 4, 256).transpose(1, 2, 0, 3).copy()
    return {"layers.0.keys": both[0], "layers.0.values": both[1]}


def fill(store, tensors, name="chat"):
    path = store.path.with_suffix(".safetensors")
    save_file(tensors, path)
    store.ok("import", "--durability", "none", "--", name, path)
    return tensors


def holds(store, tensors, name="chat"):
    path = store.path.with_suffix(".safetensors")
    store.ok("export", "--", name, path)
    found = load_file(path)
    return all(np.array_equal(found[key], tensors[key]) for key in tensors)


def moves_object(request):
    return f"/{OBJECTS}" in request.path and request.method in ("GET", "PUT")
