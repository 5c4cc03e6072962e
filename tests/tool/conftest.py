import os

import numpy as np
import pytest
from safetensors.numpy import save_file

pytest.register_assert_rewrite("harness", "campaign")

from harness import Store, counting  # noqa: E402


def pytest_configure():
    if "KVKEEP" not in os.environ:
        raise pytest.UsageError("set KVKEEP to the path of the kvkeep program")


@pytest.fixture
def store(tmp_path):
    """A store that does not exist yet."""
    return Store(tmp_path / "store")


@pytest.fixture
def chat(store):
    """A store with the session "chat" of ten tokens."""
    store.ok("append", "chat", "--model", "tiny", stdin=counting(0, 10))
    return store


@pytest.fixture
def cache_file(tmp_path):
    """Writes arrays with the real safetensors package."""

    def write(tensors, metadata=None):
        path = tmp_path / "input.safetensors"
        save_file({k: np.ascontiguousarray(v) for k, v in tensors.items()}, path, metadata)
        return path

    return write


@pytest.fixture
def layers():
    """Layers 2, 3 and 7: two heads, five tokens, and values narrower than keys."""
    random = np.random.default_rng(1)
    return {
        f"layers.{layer}.{name}": random.normal(size=(2, 5, size)).astype(np.float16)
        for layer in (2, 3, 7)
        for name, size in (("keys", 4), ("values", 3))
    }
