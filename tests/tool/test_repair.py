"""verify --repair, in place and into a new store."""

import json
import stat
import struct

import pytest

from harness import CRASH, Store, counting, file_size_limit, line
from lmdb_file import DUPLICATES, NODE_FLAGS_AT, LmdbFile

MARK = 1234.56789
WIDTH = 20000  # so that each token has records of its own


@pytest.fixture
def damaged(chat):
    """Position 3 of the 5 of "bad" has a flipped bit, "chat" is sound, and "gone" was deleted."""
    rows = [line([MARK if p == 3 else p] + [p] * WIDTH, [p] * (WIDTH + 1)) for p in range(5)]
    chat.ok("append", "bad", stdin="".join(rows))
    chat.ok("append", "gone", stdin=line([1]))
    chat.ok("rm", "gone")
    chat.damage(struct.pack("=d", MARK))
    return chat


@pytest.fixture
def crashing(store):
    """The rows of "bad" claim to be a list of values, so LMDB follows a null pointer."""
    store.ok("append", "bad", stdin=line([1] * WIDTH))
    store.ok("append", "chat", stdin=counting(0, 10))
    with store.edit() as data:
        data[LmdbFile(data).find("data", b"")[1].start + NODE_FLAGS_AT] |= DUPLICATES
    return store


@pytest.fixture
def new(tmp_path):
    return Store(tmp_path / "new")


def found(store, *words, **options):
    done = store.run("verify", "--json", *words, **options)
    result = json.loads(done.stdout)
    assert (done.returncode, result["ok"]) == (1, False)
    return result, done.stderr


def sessions(findings):
    return [finding["session"] for finding in findings]


def test_repair_rewinds_the_damaged_session_and_leaves_the_other(damaged):
    sound = damaged.json("show", "chat")
    result, _ = found(damaged, "--repair")
    assert (sessions(result["problems"]), result["remaining"]) == (["bad"], [])
    assert result["repaired"] == [
        {"session": "bad", "message": "rewound from 5 to 3, losing positions 3-4"}
    ]
    assert [row[0] for row in damaged.json("dump", "bad")["keys"]] == [0, 1, 2]
    assert damaged.json("show", "chat") == sound
    assert damaged.json("verify")["ok"]


def test_text_says_what_was_lost(damaged):
    done = damaged.run("verify", "--repair")
    assert 'repaired: session "bad": rewound from 5 to 3, losing positions 3-4\n' in done.stdout
    assert (done.returncode, done.stderr.split("; ")[-1]) == (1, "after the repair none remains\n")


def test_repair_of_what_is_sound_writes_nothing(damaged):
    before = damaged.data()
    result = damaged.json("verify", "chat", "--repair")
    assert result == {"ok": True, "problems": [], "repaired": [], "remaining": []}
    assert damaged.data() == before


def test_named_session_that_is_unreadable_is_deleted(chat):
    chat.ok("append", "bad", "--model", "a-model-to-find", stdin=line([1]))
    chat.damage(b"a-model-to-find")
    result, _ = found(chat, "bad", "chat", "--repair")
    assert "deleted" in result["repaired"][-1]["message"]
    assert (result["remaining"], chat.names()) == ([], ["chat"])


def test_refused_repair_changes_nothing_and_gives_the_way_out(crashing):
    before = crashing.data()
    result, message = found(crashing, "--repair")
    assert (result["repaired"], result["remaining"]) == ([], result["problems"])
    assert f"kvkeep verify {crashing.path} --repair --into NEW" in message
    assert crashing.data() == before


def test_salvage_copies_what_is_sound_and_names_the_rest(damaged, new):
    (damaged.path / "data.mdb").chmod(0o640)
    before = damaged.data()
    result, message = found(damaged, "--repair", "--into", new.path)
    assert (result["copied"], sessions(result["lost"])) == (["chat"], ["bad"])
    assert sessions(result["not_found"]) == ["gone"]
    assert "position 3" in result["lost"][0]["message"]
    assert f"copied 1 session into {new.path}, and lost 1" in message
    assert damaged.data() == before
    copies, originals = (
        [entry | {"used_ms": None} for entry in store.json("ls")] for store in (new, damaged)
    )
    assert copies == originals[1:]
    assert new.ok("dump", "chat") == damaged.ok("dump", "chat")
    assert stat.S_IMODE((new.path / "data.mdb").stat().st_mode) == 0o640


def test_salvage_of_a_sound_store_succeeds_and_takes_names(chat, new):
    chat.ok("append", "other", stdin=line([1]))
    output = chat.ok("verify", "other", "--repair", "--into", new.path)
    assert output == 'ok: no problems found\ncopied: session "other"\n'
    assert new.names() == ["other"]


def test_salvage_never_goes_into_a_store_that_exists(chat):
    assert "holds a store already" in chat.refused("verify", "--repair", "--into", chat.path)


def test_salvage_that_runs_out_of_room_says_how_far_it_came(chat, new):
    chat.ok("append", "wide", stdin=line([1] * 100000))
    result, message = found(
        chat, "--repair", "--into", new.path, preexec_fn=file_size_limit(1 << 19)
    )
    assert (result["copied"], result["lost"], new.names()) == (["chat"], [], ["chat"])
    assert "the repair is incomplete" in message


def test_crash_in_a_salvage_costs_one_session(crashing, new):
    result, _ = found(crashing, "--repair", "--into", new.path)
    assert (result["copied"], sessions(result["lost"])) == (["chat"], ["bad"])
    assert CRASH in result["lost"][0]["message"]
    assert new.json("verify")["ok"]


@pytest.mark.parametrize("words", ["dump bad", "export bad out"])
def test_crash_is_a_failure_that_leaves_no_file(crashing, tmp_path, words):
    done = crashing.run(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert CRASH in done.stderr
    assert f"kvkeep verify {crashing.path} --repair --into NEW" in done.stderr
    assert list(tmp_path.iterdir()) == [crashing.path]


def test_crash_of_verify_still_gives_a_result(crashing):
    result, _ = found(crashing, "bad")
    assert CRASH in result["problems"][0]["message"]


def test_old_copy_of_a_page_is_never_believed(store, new):
    store.ok("append", "s", "--stream", stdin=counting(0, 10))
    with store.edit() as data:
        file = LmdbFile(data)
        live = file.find("heads", b"store")[0].number * file.page_size
        copies = range(0, len(data), file.page_size)
        old = next(
            at for at in copies if at != live and b"kvkeep\r\n" in data[at:][: file.page_size]
        )
        data[live : live + file.page_size] = data[old : old + file.page_size]
    assert "damaged" in store.run("dump", "s").stderr
    result, _ = found(store, "--repair", "--into", new.path)
    assert (result["copied"], sessions(result["lost"])) == ([], ["s"])


def test_key_out_of_order_is_not_repaired_in_place(chat):
    chat.ok("append", "other", stdin=line([1]))
    with chat.edit() as data:
        data[LmdbFile(data).find("index", b"e")[1].start + 8] = ord("z")
    before = chat.data()
    assert found(chat, "--repair")[0]["remaining"]
    assert chat.data() == before


def test_session_with_a_damaged_name_is_not_begun_again(chat):
    with chat.edit() as data:
        data[LmdbFile(data).find("index", b"nchat")[1].value - 1] ^= 1
    done = chat.run("append", "chat", stdin=line([1]))
    assert (done.returncode, done.stdout) == (1, "")
    assert "may be taken" in done.stderr
