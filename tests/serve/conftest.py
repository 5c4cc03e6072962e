from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")


@pytest.fixture
def store(tmp_path: Path) -> Path:
    return tmp_path / "store"
