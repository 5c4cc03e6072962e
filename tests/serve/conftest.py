from pathlib import Path

import pytest

from buckets import bucket, weed  # noqa: F401

pytest.register_assert_rewrite("harness")


@pytest.fixture
def store(tmp_path: Path) -> Path:
    return tmp_path / "store"
