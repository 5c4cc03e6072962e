"""budget, pin, unpin and gc."""

import json
import re
import struct

import pytest

from harness import line

ROWS = line([1] * 512) * 8  # 64 KiB


@pytest.fixture
def three(store):
    for name in "abc":
        store.ok("append", name, stdin=ROWS)
    return store


@pytest.mark.parametrize(
    ("size", "bytes_"),
    [("4096", 4096), ("3k", 3 << 10), ("2MiB", 2 << 20), ("1.5G", 3 << 29), ("2T", 2 << 40)],
)
def test_setting_a_budget_creates_the_store(store, size, bytes_):
    assert store.json("budget", size)["budget"] == bytes_
    assert store.json("budget")["budget"] == store.json("show")["budget"] == bytes_


def test_showing_or_lifting_a_budget_creates_nothing(store):
    assert str(store.path) in store.refused("budget")
    assert str(store.path) in store.refused("budget", "none")


def test_budget_drops_nothing_when_set_and_can_be_lifted(three):
    assert "kvkeep gc" in three.ok("budget", "100K")
    assert re.search(r"^budget +100.0 KiB$", three.ok("show"), re.MULTILINE)
    assert three.json("budget", "none")["budget"] is None
    three.ok("append", "d", stdin=ROWS)
    assert three.names() == list("abcd")


def test_append_drops_the_least_recently_used_that_is_not_pinned(three):
    three.ok("budget", "230K")
    three.ok("pin", "a")
    done = three.run("append", "d", "--json", stdin=ROWS)
    assert (done.returncode, json.loads(done.stdout)["dropped_sessions"]) == (0, ["b"])
    assert re.fullmatch(r'kvkeep: dropped session "b" \(6\d\.\d KiB\) .* budget\n', done.stderr)
    assert three.names() == list("acd")


def test_stream_reports_a_drop_with_the_line_that_caused_it(three):
    three.ok("budget", "230K")
    done = three.run("append", "d", "--json", "--stream", stdin=ROWS)
    dropped = [json.loads(text)["dropped_sessions"] for text in done.stdout.splitlines()]
    assert (dropped[0], sorted(dropped)) == ([], [[]] * 7 + [["a"]])


@pytest.mark.parametrize("command", ["import", "fork"])
def test_import_and_fork_report_drops(three, cache_file, layers, command):
    three.ok("budget", three.json("show")["live_bytes"])
    words = ("d", cache_file(layers)) if command == "import" else ("c", "d")
    done = three.run(command, *words, "--json")
    assert (done.returncode, json.loads(done.stdout)["dropped_sessions"]) == (0, ["a"])
    assert 'dropped session "a"' in done.stderr
    assert three.names() == list("bcd")


def test_append_that_cannot_fit_drops_nothing(three):
    three.ok("budget", "230K")
    three.ok("pin", "a", "b")
    assert "budget" in three.refused("append", "d", stdin=ROWS * 2)


def test_pins_are_set_for_all_or_none_and_shown(three):
    assert "banana" in three.refused("pin", "a", "banana")
    assert three.json("pin", "a", "b") == {"pinned": ["a", "b"]}
    three.ok("pin", "a", "a")
    assert three.ok("unpin", "b") == "unpinned b\n"
    assert [entry["pinned"] for entry in three.json("ls")] == [True, False, False]
    assert three.ok("ls").count("pinned") == 1
    assert re.search(r"^pinned +yes$", three.ok("show", "a"), re.MULTILINE)


def test_gc_does_what_its_dry_run_lists(three):
    three.ok("append", "a", stdin=line([1] * 512))
    before, live = three.contents(), three.json("show")["live_bytes"]
    planned = three.json("gc", "--max-size", "100K", "--dry-run")
    assert "would drop 2 sessions" in three.ok("gc", "--max-size", "100K", "--dry-run")
    assert three.contents() == before
    done = three.json("gc", "--max-size", "100K")
    assert planned["disk_bytes"] == planned["disk_bytes_before"]
    assert done == planned | {"dry_run": False, "disk_bytes": three.json("show")["disk_bytes"]}
    assert ([entry["name"] for entry in done["dropped"]], three.names()) == (["b", "c"], ["a"])
    assert done["live_bytes"] == three.json("show")["live_bytes"] == live - done["freed_bytes"]
    assert done["freed_bytes"] == sum(entry["bytes"] for entry in done["dropped"])


def test_gc_by_age_spares_pins(three):
    three.ok("pin", "b")
    for age in ("86400s", "1440m", "24h", "1d"):
        assert three.json("gc", "--older-than", age)["dropped"] == []
    assert re.match(r"a +6\S+ KiB\nc +6\S+ KiB\ndropped 2 ", three.ok("gc", "--older-than", "0s"))
    assert "pinned" in three.ok("gc", "--max-size", 0)
    assert three.names() == ["b"]


def test_gc_falls_back_on_the_budget(three):
    assert three.json("gc")["dropped"] == []
    three.ok("budget", "150K")
    three.ok("gc")
    assert three.names() == ["b", "c"]


@pytest.mark.parametrize("words", [["budget"], ["gc", "--max-size"]])
@pytest.mark.parametrize("size", ["1", "20", "20.0", "50000"])
def test_size_without_its_unit_does_not_empty_the_store(three, words, size):
    assert f"as in {int(float(size))}G" in three.refused(*words, size)
    assert three.json("budget")["budget"] is None


@pytest.mark.parametrize(("size", "left"), [("150000", "bc"), ("20B", ""), ("0", ""), ("1K", "")])
def test_size_that_is_plainly_meant_is_taken(three, size, left):
    three.ok("gc", "--max-size", size)
    assert three.names() == list(left)


def test_number_of_bytes_is_taken_if_it_is_large_or_would_delete_nothing(store):
    store.ok("append", "a", stdin=ROWS * 20)
    assert store.json("budget", 1 << 20)["budget"] == 1 << 20
    store.ok("pin", "a")
    assert store.json("gc", "--max-size", 1)["dropped"] == []


@pytest.mark.parametrize("margin", ["-1", "5%", "5GB", "1,5G", "", "none"])
def test_margin_that_is_no_size_is_wrong_usage(three, margin):
    assert '0 for no margin, or "default"' in three.refused("budget", "--margin", margin, code=2)


def test_margin_is_set_apart_from_the_budget(three):
    default = three.json("budget")["margin"]
    assert 0 < default <= 1 << 30
    assert three.json("budget", "1G", "--margin", "3M")["margin"] == 3 << 20
    assert "margin 3.0 MiB" in three.ok("budget")
    assert re.search(r"^margin +3.0 MiB", three.ok("show"), re.MULTILINE)
    assert three.json("budget", "2G")["margin"] == 3 << 20
    for word, margin in [("0", 0), ("default", default)]:
        shown = three.json("budget", "--margin", word)
        assert (shown["budget"], shown["margin"]) == (2 << 30, margin)


def test_only_a_margin_of_some_size_creates_the_store(store):
    assert str(store.path) in store.refused("budget", "--margin", "default")
    assert store.json("budget", "--margin", "1M")["budget"] is None


def test_gc_alone_erases_and_says_how_much_disk_came_back(three):
    secret = struct.pack("<d", 424242.5) * 4
    for words in (["--json"], []):
        three.ok("append", "secret", stdin=line([424242.5] * 100_000))
        three.ok("rm", "secret")
        assert secret in three.data()
        before = three.json("show")["disk_bytes"]
        printed = three.ok("gc", *words)
        after = (three.path / "data.mdb").stat().st_blocks * 512
        assert (secret in three.data(), three.names()) == (False, list("abc"))
        if words:
            done = json.loads(printed)
            assert (done["disk_bytes_before"], done["disk_bytes"]) == (before, after)
    assert f"gave {(before - after) / (1 << 20):.1f} MiB back to the disk" in printed
