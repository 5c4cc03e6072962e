import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "tool"))
pytest.register_assert_rewrite("browser", "harness")

from browser import COMPLAINTS, Browser  # noqa: E402
from harness import Store  # noqa: E402


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    running = Browser(tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def show(browser, store, tmp_path):
    """Opens a report. Whatever the test does, it must request nothing and log nothing."""
    path = tmp_path / "report.html"

    def open_report(*session, status=0, edit=None, options=(), **screen):
        done = store.run("report", "-o", path, *options, "--", *session)
        assert done.returncode == status, done.stderr
        if edit:
            path.write_text(edit(path.read_text()))
        browser.open(path, **screen)
        return path

    yield open_report
    assert [url for url in browser.requests() if url != "data:,"] == [path.as_uri()]
    assert browser.seen(COMPLAINTS) == []
