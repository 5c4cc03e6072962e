"""The file that `report` writes. tests/report looks at it in a browser."""

import json
import stat

import pytest

from harness import counting, file_size_limit
from varied import hybrid_file


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


@pytest.mark.parametrize("session", [[], ["chat"], ["hybrid"]])
def test_page_is_private_and_the_store_untouched(chat, cache_file, page, session):
    chat.ok("import", "hybrid", cache_file(*hybrid_file({"long": "é" * 1000})))
    before = chat.data()
    assert chat.json("report", *session, "-o", page, umask=0) == {
        "file": str(page),
        "bytes": page.stat().st_size,
    }
    assert (stat.S_IMODE(page.stat().st_mode), chat.data()) == (0o600, before)
    assert page.read_text().endswith("</html>\n")
    chat.ok("report", *session, f"--output={page}", "--mode", 644)
    assert stat.S_IMODE(page.stat().st_mode) == 0o644


def test_failure_leaves_the_old_page(chat, page):
    page.write_text("old")
    assert "limit" in chat.refused("report", "-o", page, preexec_fn=file_size_limit(20_000))
    assert 'did you mean "chat"' in chat.refused("report", "caht", "-o", page)
    assert page.read_text() == "old"
    assert sorted(path.name for path in page.parent.iterdir()) == ["page.html", "store"]


def test_store_files_and_directories_are_not_overwritten(chat):
    assert "store's own" in chat.refused("report", "-o", chat.path / "data.mdb")
    assert "directory" in chat.refused("report", "-o", chat.path)


@pytest.mark.parametrize("words", [[], ["-o"], ["-o", ""], ["-o", "-"]])
def test_a_file_must_be_named(chat, words):
    chat.refused("report", *words, code=2)


def test_report_is_made_while_another_process_appends(chat, page):
    with chat.start("append", "chat", "--stream", "--window", 3, "--json") as writer:
        for at in range(10, 13):
            writer.stdin.write(counting(at, at + 1).encode())
            writer.stdin.flush()
            chat.ok("report", "chat", "-o", page)
            assert json.loads(writer.stdout.readline())["position"] == at + 1
    assert writer.returncode == 0
