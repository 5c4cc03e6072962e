import pytest
import torch

import kvkeep

torch.set_num_threads(1)


@pytest.fixture
def store(tmp_path):
    with kvkeep.open(tmp_path / "store", durability="none") as opened:
        yield opened
        assert opened.verify() == []
