"""The store that each release wrote opens whole."""

import sys
import tarfile
from pathlib import Path

import pytest

import kvkeep

sys.path.append(str(Path(__file__).parents[1] / "remote"))
from histories import MODEL, everything, grow, plain


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_released_store_opens_whole_and_goes_on(tmp_path, release):
    sample = Path(__file__).parents[1] / "released" / release / "store.tar.xz"
    with tarfile.open(sample) as archive:
        archive.extractall(tmp_path, filter="data")
    with kvkeep.open(tmp_path, "write") as store:
        found = [f"{name} {everything(store, name)}" for name in store]
        assert found == sample.with_name("contents.txt").read_text().splitlines()
        assert store.usage().budget == 1 << 30
        assert store.resume(kvkeep.Prompt(range(200), MODEL, scope="tenant")).tokens == 100
        assert grow(store, "plain", plain(16), [7]).position == 101
        assert store.verify() == []
