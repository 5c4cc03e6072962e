import gc
import logging
import lzma
import sys
from pathlib import Path

import pytest
import torch
from transformers import GenerationMixin

import kvkeep

sys.path.append(str(Path(__file__).parents[1] / "python"))
torch.set_num_threads(1)
# No test has imported kvkeep.transformers yet.
EARLY_GENERATE = GenerationMixin.generate


def pytest_collection_finish():
    """Or else each full collection walks through all of PyTorch and transformers."""
    gc.freeze()


@pytest.fixture
def store(tmp_path):
    with kvkeep.open(tmp_path / "store", durability="none") as opened:
        yield opened
        assert opened.verify() == []


@pytest.fixture
def old_store(tmp_path):
    """A store from before models had a probe, written under transformers 5.17.

    It has tokens 10 to 21 of three fixed models, each under its kind's name, pinned and with a
    title. Llama's were read with is_causal=False. "chat" has one token of the README's model.
    """
    sample = Path(__file__).with_name("first_fingerprint.mdb.xz")
    (tmp_path / "caches").mkdir()
    (tmp_path / "caches" / "data.mdb").write_bytes(lzma.decompress(sample.read_bytes()))
    return tmp_path / "caches"


@pytest.fixture(autouse=True)
def no_deprecated_argument(caplog):
    """transformers logs this, where a warning would fail the test by itself."""
    logger = logging.getLogger("transformers")
    logger.addHandler(caplog.handler)
    logging.Logger.warning_once.cache_clear()
    yield
    logger.removeHandler(caplog.handler)
    assert not [x for x in caplog.get_records("call") if "Use `cache`" in x.getMessage()]
