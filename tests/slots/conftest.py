import pytest

pytest.register_assert_rewrite("programs")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
