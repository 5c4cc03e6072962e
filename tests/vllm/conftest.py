import gc
import os
import sys
from pathlib import Path

# Before vLLM is imported, so that it reports nothing and does not look for its address.
os.environ.update(
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    TORCHDYNAMO_DISABLE="1",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_LOGGING_LEVEL="WARNING",
    VLLM_NO_USAGE_STATS="1",
)

import pytest

from buckets import bucket, weed  # noqa: F401

sys.path.append(str(Path(__file__).parents[1] / "python"))
pytest.register_assert_rewrite("engines")


def pytest_collection_finish():
    """Or else each full collection walks through all of PyTorch and vLLM."""
    gc.freeze()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a tiny random model of a kind."""
    from tiny_models import write_model

    folder = tmp_path_factory.mktemp("models")

    def of(kind, seed=0):
        if not (path := folder / f"{kind}-{seed}").exists():
            write_model(path, kind, seed)
        return path

    return of
