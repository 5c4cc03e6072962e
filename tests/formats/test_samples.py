"""Files that kvkeep 0.1 exported, which have no checksums."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from running import contents, metadata_of, on_chat

SAMPLES = Path(__file__).parent / "samples"


def test_an_export_with_every_part_imports_whole():
    sample = SAMPLES / "0.1-everything.safetensors"
    on_chat("import", sample)
    on_chat("export", "out")
    assert contents(load_file("out")) == contents(load_file(sample))
    assert metadata_of("out") == metadata_of(sample)
    on_chat("trim", "--rewind-to", "10")
    dumped = on_chat("dump", "--layer", "1")
    assert dumped["positions"] == [0, 7, 8, 9]
    assert dumped["keys"][-1] == [209, 209.2, 209.5, 209.8]


@pytest.mark.parametrize("layout", ["0.31", "0.32"])
def test_an_export_for_mlx_imports_whole(layout):
    sample = SAMPLES / f"0.1-mlx-{layout}.safetensors"
    on_chat("import", sample)
    on_chat("export", "out", "--format", "mlx")
    assert contents(load_file("out")) == contents(load_file(sample))
    assert metadata_of("out") == metadata_of(sample)
    assert np.array(on_chat("dump", "--layer", "1")["values"])[:, 0].tolist() == [306, 307, 308]
