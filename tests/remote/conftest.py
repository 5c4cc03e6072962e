import os
import sys
import uuid
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "tools/bench/remote"))
sys.path.append(str(Path(__file__).parents[1] / "tool"))
pytest.register_assert_rewrite("harness", "campaign", "bucket", "caches", "proxy")

from seaweed import Seaweed, connect, settings  # noqa: E402

from bucket import Bucket  # noqa: E402
from harness import Store  # noqa: E402
from minio import Minio  # noqa: E402
from proxy import Proxy  # noqa: E402

collect_ignore = [] if "KVKEEP_MINIO" in os.environ else ["test_minio.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitized: also runs under the sanitizers")
    config.addinivalue_line("markers", "early: uploads nothing, so runs while the server warms up")
    if "KVKEEP" not in os.environ:
        raise pytest.UsageError("set KVKEEP to the path of kvkeep")
    if not {"KVKEEP_WEED", "KVKEEP_MINIO"} & set(os.environ):
        raise pytest.UsageError("set KVKEEP_WEED to SeaweedFS's weed, or KVKEEP_MINIO to minio")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A test that calls kill() must call start() and await_writes() again."""
    kind, name = (
        (Minio, "KVKEEP_MINIO") if "KVKEEP_MINIO" in os.environ else (Seaweed, "KVKEEP_WEED")
    )
    with kind(Path(os.environ[name]), tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(autouse=True)
def environment(server, monkeypatch, request):
    """No test can reach Amazon, or use the credentials of whoever runs it."""
    for name, value in settings(server.endpoint).items():
        monkeypatch.setenv(name, value)
    if not request.node.get_closest_marker("early"):
        server.await_writes()


@pytest.fixture(scope="session")
def client(server):
    made = connect(server.endpoint)
    yield made
    made.close()


@pytest.fixture
def remote(client):
    """An empty prefix of the bucket, with `remote.url` for kvkeep."""
    return Bucket(client, uuid.uuid4().hex)


@pytest.fixture
def here(tmp_path):
    """A store that does not exist yet."""
    return Store(tmp_path / "here")


@pytest.fixture
def there(tmp_path):
    return Store(tmp_path / "there")


@pytest.fixture
def proxy(server, environment, monkeypatch):
    """Every command of the test goes through it, and has its signatures checked."""
    with Proxy(server.port) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running
