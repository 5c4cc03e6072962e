"""What pushes and pulls move, keep and refuse, through the Python package."""

import os
import random
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kvkeep
from histories import MIB, MODEL, everything, grow, mixed, plain
from kvkeep import ConflictError, Layer, Layout, Prompt, Span
from proxy import error

WIDE = 64 << 10  # so that a chunk has 64 tokens
SMALL = plain(64)


@pytest.fixture
def a(tmp_path):
    with kvkeep.open(tmp_path / "a", durability="none") as store:
        yield store


@pytest.fixture
def b(tmp_path):
    with kvkeep.open(tmp_path / "b", durability="none") as store:
        yield store


@pytest.fixture
def s3(remote):
    with kvkeep.Remote(remote.url) as opened:
        yield opened


@pytest.fixture
def watched(proxy, remote):
    with kvkeep.Remote(remote.url, retries=1) as opened:
        yield opened


def carry(s3, source, target, name="chat", **options):
    moved = s3.push(source, name), s3.pull(target, name, **options)
    assert everything(target, name) == everything(source, name)
    return moved


def forget(store):
    shutil.rmtree(Path(store.path) / "remote", ignore_errors=True)


def damage_first_row(store):
    with store["chat"].frozen() as session:
        first_row = session.read("numpy", positions=range(1))[0]["keys"].tobytes()
    with (Path(store.path) / "data.mdb").open("r+b") as data:
        data.seek(data.read().index(first_row))
        data.write(b"only a read of the front would notice this")


def change_at_random(store, layout, has_ids, dice):
    session = store.session("chat")
    position = session.info().position if "chat" in store else 0
    kind = dice.randrange(12) if position else 0
    with suppress(kvkeep.NotHeldError):
        if kind < 6:
            ids = [dice.randrange(1000) for _ in range(dice.choice([1, 3, 20, 70]))]
            update = {"checkpoint": dice.choice([False, True, "label"]), "max_checkpoints": 3}
            if not has_ids:
                update["ids"] = None
            elif kind == 1:
                update["spans"] = [Span(range(position, position + len(ids)), b"image")]
            if kind == 2:
                update |= {"state": None, "checkpoint": False}
            grow(store, "chat", layout, ids, scope="tenant", **update)
        elif kind == 6:
            session.trim(dice.randrange(1, 120), sinks=dice.choice([None, 3]))
        elif kind in (7, 8):
            with session.frozen() as now:
                stops = [at.position for at in now.checkpoints()]
            session.rewind(dice.choice([*stops, dice.randrange(position + 1)]))
        elif kind == 9:
            session.set_metadata({dice.choice("xyz"): dice.choice([None, "", "é" * position])})
        elif kind == 10:
            session.pin(dice.random() < 0.5)
        else:
            session.extend(inexact_from=dice.randrange(position))


@pytest.mark.parametrize("seed", range(int(os.environ.get("KVKEEP_REMOTE_SEEDS", "8"))))
def test_any_history_travels_back_and_forth(s3, a, b, tmp_path, seed):
    dice = random.Random(seed)
    row_bytes = [64, 64, WIDE, 64][seed % 4]
    layout = (mixed if seed % 3 else plain)(row_bytes)
    for _ in range(10):
        for _ in range(dice.randrange(1, 5)):
            change_at_random(a, layout, seed % 5 != 3, dice)
        lost = dice.random() < 0.25
        if lost:
            forget(b)
        carry(s3, a, b, follow=True, force=lost)
        assert s3.push(b, "chat").outcome == "up_to_date"
        if dice.random() < 0.6:
            a, b = b, a
    s3.gc(grace=0)
    with kvkeep.open(tmp_path / "fresh", durability="none") as fresh:
        carry(s3, a, fresh)
    assert a.verify() == b.verify() == []


def test_a_turn_moves_about_that_turn(s3, a, b):
    layout = plain(WIDE)
    grow(a, "chat", layout, range(200))
    carry(s3, a, b)
    for start, source, target in [(200, a, b), (210, b, a), (220, b, a)]:
        grow(source, "chat", layout, range(start, start + 10), window_size=150, sinks=4)
        epoch = target["chat"].info().epoch
        assert [moved.bytes for moved in carry(s3, source, target)] == [10 * (WIDE + 4)] * 2
        assert target["chat"].info().epoch == epoch


def test_sliding_windows_and_checkpoints_are_not_sent_again(s3, a, b):
    layout = mixed(WIDE)
    for turn in range(5):
        for _ in range(2):
            grow(a, "chat", layout, range(5), checkpoint=True, max_checkpoints=3)
        epoch = turn and b["chat"].info().epoch
        assert max(moved.bytes for moved in carry(s3, a, b)) < 10 * 2 * WIDE + 4000
        assert not turn or b["chat"].info().epoch == epoch


def test_a_turn_does_not_read_the_whole_session(watched, proxy, server, a):
    layout = plain(WIDE)
    grow(a, "chat", layout, range(130))
    watched.push(a, "chat")
    damage_first_row(a)
    grow(a, "chat", layout, range(3))
    proxy.mend()
    assert watched.push(a, "chat").objects == 2
    assert len(proxy.seen) == 9 + 4 + getattr(server, "looks", 0)  # 4 for the index
    forget(a)
    with pytest.raises(kvkeep.DamagedError):
        watched.push(a, "chat")


def test_a_prefix_is_stored_once_however_it_was_appended(s3, remote, a, b):
    layout = plain(WIDE)
    for start in range(0, 140, 35):
        grow(a, "chat", layout, range(start, start + 35))
        s3.push(a, "chat")
    grow(b, "other", layout, [*range(128), 900, 901])
    assert s3.push(b, "other").bytes == 2 * WIDE + 130 * 4
    s3.gc(grace=0)
    assert sorted(remote.sizes("objects/").values())[-3:] == [12 * WIDE, 4 * MIB, 4 * MIB]


def test_small_objects_do_not_pile_up(s3, remote, a):
    for token in range(20):
        grow(a, "chat", SMALL, [token])
        s3.push(a, "chat")
    assert s3.gc(grace=0).kept_objects == 2 * 4


def test_an_edit_of_large_metadata_moves_little(s3, a, b):
    text = random.Random(1).randbytes(MIB).hex()
    grow(a, "chat", SMALL, range(3), metadata={"transcript": text})
    carry(s3, a, b)
    a["chat"].set_metadata({"first": "shifts the rest", "transcript": text + "more"})
    assert all(0 < moved.bytes < MIB / 4 for moved in carry(s3, a, b))


def test_objects_that_have_left_memory_are_read_from_the_spool(remote, a, b):
    """Its last chunk repeats its first, so that object is wanted again after many others."""
    layout = Layout([Layer(0, [("keys", "u8", 1, 4)])])
    chunks = np.random.default_rng(0).integers(0, 256, (24, 1 << 14, 4), np.uint8)
    rows = np.concatenate([*chunks, chunks[0]])
    a.session("chat").extend([rows], tokens=len(rows), layout=layout)
    with kvkeep.Remote(remote.url, connections=2) as narrow:
        assert [moved.objects for moved in carry(narrow, a, b)] == [24, 24]


def test_a_token_larger_than_an_object_travels(s3, remote, a, b):
    grow(a, "chat", Layout.uniform(3, "u8", 1, 2 * MIB), [1])
    carry(s3, a, b)
    assert sorted(remote.sizes("objects/").values()) == [4, 4 * MIB, 8 * MIB]


@pytest.mark.parametrize("remembers", [True, False])
def test_continuations_conflict_until_one_is_forced(s3, a, b, remembers):
    grow(a, "chat", SMALL, range(10))
    carry(s3, a, b)
    grow(a, "chat", SMALL, [1, 2])
    grow(b, "chat", SMALL, [3])
    s3.push(a, "chat")
    before = everything(b)
    if not remembers:
        forget(b)
    for refused in (lambda: s3.push(b, "chat"), lambda: s3.pull(b, "chat", follow=True)):
        with pytest.raises(ConflictError, match="tokens differ"):
            refused()
    assert s3.fetch(b, "chat").outcome == "diverged"
    assert everything(b) == before
    s3.push(b, "chat", force=True)
    with pytest.raises(ConflictError):
        s3.pull(a, "chat")
    carry(s3, b, a, follow=True)


def test_being_ahead_is_no_error_and_being_behind_cannot_be_pushed(s3, a, b):
    grow(a, "chat", SMALL, range(10))
    grow(b, "chat", SMALL, range(15))
    s3.push(a, "chat")
    assert (s3.pull(b, "chat").outcome, b["chat"].info().position) == ("local_ahead", 15)
    s3.push(b, "chat")
    with pytest.raises(ConflictError, match="ahead"):
        s3.push(a, "chat")
    carry(s3, b, a)


def test_a_stale_push_does_not_undo_metadata(s3, a, b):
    grow(a, "chat", SMALL, range(10))
    carry(s3, a, b)
    b["chat"].set_metadata({"title": "new"})
    s3.push(b, "chat")
    with pytest.raises(ConflictError, match="only the remote's has changed"):
        s3.push(a, "chat")


def test_a_stale_push_does_not_undo_a_rewind(s3, a, b):
    grow(a, "chat", SMALL, range(10))
    carry(s3, a, b)
    b["chat"].rewind(4)
    s3.push(b, "chat")
    with pytest.raises(ConflictError, match="only the remote's has changed"):
        s3.push(a, "chat")
    assert s3.pull(a, "chat").outcome == "local_ahead"
    assert s3.pull(a, "chat", follow=True).position == 4


def test_another_conversations_checkpoints_go_in_the_commit_itself(s3, a, b):
    layout = Layout([Layer(0, [("keys", "u8", 1, 16)], window=4)])
    for _ in range(3):
        grow(b, "chat", layout, range(10), noise=1, ids=None, checkpoint=True)
    grow(a, "chat", layout, range(50), ids=None)
    epoch = b["chat"].info().epoch
    pulled = carry(s3, a, b, force=True)[1]
    assert epoch != b["chat"].info().epoch == pulled.revision


@pytest.mark.parametrize("how", ["made again", "renamed"])
def test_a_note_does_not_serve_another_session_of_its_name(s3, a, how):
    grow(a, "chat", SMALL, range(10))
    s3.push(a, "chat")
    del a["chat"]
    grow(a, "other" if how == "renamed" else "chat", SMALL, range(5, 20))
    if how == "renamed":
        a["other"].rename("chat")
    for refused in (s3.push, partial(s3.pull, follow=True)):
        with pytest.raises(ConflictError, match="tokens differ"):
            refused(a, "chat")


def test_other_bytes_for_the_same_ids_yield_to_the_longer_and_never_mix(s3, a, b):
    grow(a, "chat", SMALL, range(10))
    grow(b, "chat", SMALL, range(10), noise=1)
    s3.push(a, "chat")
    with pytest.raises(ConflictError, match="rows differ"):
        s3.push(b, "chat")
    grow(b, "chat", SMALL, [5], noise=1)
    carry(s3, b, a)


def test_evicted_ids_are_compared_through_their_digest(s3, a, b):
    grow(a, "chat", SMALL, range(30), window_size=10)
    s3.push(a, "chat")
    grow(b, "chat", SMALL, [99, *range(1, 25)])
    with pytest.raises(ConflictError, match="tokens differ"):
        s3.pull(b, "chat")
    del b["chat"]
    grow(b, "chat", SMALL, range(25))
    carry(s3, a, b)


def test_a_window_that_has_moved_on_is_taken_only_if_it_grew_from_here(s3, a, b):
    grow(a, "chat", SMALL, range(10), window_size=5)
    carry(s3, a, b)
    grow(a, "chat", SMALL, range(20), window_size=5)
    carry(s3, a, b)
    a["chat"].rewind(0)
    grow(a, "chat", SMALL, range(100, 160), window_size=5)
    s3.push(a, "chat")
    with pytest.raises(ConflictError, match="too little in common"):
        s3.pull(b, "chat")


@pytest.mark.parametrize("appends", [0, 1, 2])
def test_a_store_restored_under_its_notes_pushes_nothing_wrong(s3, tmp_path, b, appends):
    path = tmp_path / "restored"
    with kvkeep.open(path) as store:
        grow(store, "chat", SMALL, range(10))
    backup = (path / "data.mdb").read_bytes()
    with kvkeep.open(path) as store:
        grow(store, "chat", SMALL, range(10))
        s3.push(store, "chat")
    (path / "data.mdb").write_bytes(backup)
    with kvkeep.open(path) as store:
        for _ in range(appends):
            grow(store, "chat", SMALL, range(10), noise=1)
        if appends < 2:
            with pytest.raises(ConflictError):
                s3.push(store, "chat")
        else:
            carry(s3, store, b)


def test_a_rewind_can_be_pushed_after_compacting(s3, tmp_path, b):
    path = tmp_path / "compacted"
    with kvkeep.open(path) as store:
        grow(store, "chat", SMALL, range(10))
        s3.push(store, "chat")
        store["chat"].rewind(4)
    kvkeep.compact(path)
    with kvkeep.open(path) as store:
        carry(s3, store, b)


def test_resume_fetches_and_does_without_a_remote_that_is_down(watched, proxy, a, b):
    prompt = Prompt(list(range(40)), MODEL, SMALL, session="chat")

    def resume():
        with b.resume(prompt, remote=watched) as reuse:
            return reuse.tokens, reuse.transfer.outcome

    assert resume() == (0, "not_on_remote")
    grow(a, "chat", SMALL, range(10))
    watched.push(a, "chat")
    assert resume() == (10, "transferred")
    grow(a, "chat", SMALL, range(10, 30))
    watched.push(a, "chat")
    proxy.hook = lambda _: error(503, "SlowDown")
    assert resume() == (10, "remote_failed")
    assert "503" in watched.fetch(b, "chat").why
    proxy.hook = lambda _: proxy.closing.wait() and None
    assert resume() == (10, "remote_failed")
    proxy.mend()
    assert resume() == (30, "transferred")


def test_resume_from_c(watched, proxy, remote, a, b):
    def resume(*session):
        command = [os.environ["KVKEEP_RESUME"], remote.url, b.path, "40", *session]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    grow(a, "chat", SMALL, range(10))
    assert resume() == "0 not_on_remote"
    watched.push(a, "chat")
    assert resume() == "10 transferred"
    assert resume("chat") == "10 transferred"
    proxy.hook = lambda _: error(403, "AccessDenied")
    assert resume("chat") == "10 remote_failed"


def test_an_unanswered_manifest_that_another_has_extended_is_no_conflict(s3, watched, proxy, a, b):
    grow(a, "chat", SMALL, range(10))

    def land_and_be_overtaken(request):
        if not request.publishes:
            return None
        proxy.mend()
        request.forward()
        s3.pull(b, "chat")
        grow(b, "chat", SMALL, [1])
        s3.push(b, "chat")
        return error(500, "InternalError")

    proxy.hook = land_and_be_overtaken
    assert watched.push(a, "chat").outcome == "transferred"
    carry(s3, b, a)


def test_a_pull_starts_over_if_its_objects_are_collected(s3, watched, proxy, a, b):
    grow(a, "chat", SMALL, range(10))
    s3.push(a, "chat")

    def supersede(request):
        proxy.mend()
        reply = request.forward()
        a["chat"].rewind(5)
        s3.push(a, "chat")
        s3.gc(grace=0)
        return reply

    proxy.hook = supersede
    watched.pull(b, "chat")
    assert everything(b) == everything(a)


def test_a_forced_pull_replaces_a_damaged_session(s3, a, b):
    grow(a, "chat", plain(WIDE), range(20))
    carry(s3, a, b)
    damage_first_row(b)
    carry(s3, a, b, force=True)
    assert b.verify() == []


def test_pulls_of_one_session_take_turns_and_leave_nothing(s3, a, b):
    grow(a, "chat", plain(WIDE), range(70))
    s3.push(a, "chat")
    with ThreadPoolExecutor(3) as pool:
        outcomes = sorted(pool.map(lambda _: s3.pull(b, "chat").outcome, range(3)))
    assert outcomes == ["transferred", "up_to_date", "up_to_date"]
    assert list((Path(b.path) / "remote/pulls").iterdir()) == []


def test_a_pull_does_not_overwrite_what_is_appended_meanwhile(watched, proxy, a, b):
    grow(a, "chat", SMALL, range(10))
    watched.push(a, "chat")
    pending = [lambda: grow(b, "chat", SMALL, [77])]

    def append_once(request):
        if "/objects/" in request.path:
            with suppress(IndexError):
                pending.pop()()

    proxy.hook = append_once
    with pytest.raises(ConflictError):
        watched.pull(b, "chat")
    assert b["chat"].ids() == [77]


def test_a_push_mends_a_lost_object_whose_front_is_evicted(s3, remote, a, b):
    grow(a, "chat", SMALL, range(10))
    s3.push(a, "chat")
    a["chat"].trim(4)
    s3.push(a, "chat")
    for key in remote.sizes("objects/"):
        remote.delete(key)
    assert carry(s3, a, b)[0].bytes == 4 * (64 + 4)


def test_listing_deleting_and_collecting(s3, remote, a):
    for name in ("b", "a/../é"):
        grow(a, name, SMALL, range(len(name)), window_size=3)
        s3.push(a, name)
    listed = [session[:5] for session in s3.sessions()]
    assert listed == [("a/../é", "test", 6, 3, 3 * 68), ("b", "test", 1, 1, 68)]
    s3.delete("b")
    remote.put("sessions/63.json", b"{}")
    assert "damaged" in s3.sessions()[1].problem
    with pytest.raises(kvkeep.DamagedError, match="nothing was removed"):
        s3.gc(grace=0)
    s3.delete("c")
    assert s3.gc().removed_objects == 0
    assert s3.gc(grace=0) == (1, 2, 3 * 68, 2, 68)


def test_a_callback_cancels_and_a_forked_child_goes_on(s3, a, b):
    grow(a, "chat", SMALL, range(10))
    with pytest.raises(ZeroDivisionError):
        s3.push(a, "chat", progress=lambda done, total: 1 / 0)
    assert s3.sessions() == []
    if (child := os.fork()) == 0:
        try:
            s3.push(a, "chat")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert s3.pull(b, "chat").position == 10


@pytest.mark.parametrize("theirs", [[1, 2, 9], None], ids=["other probe", "no probe"])
def test_pull_never_extends_a_session_with_another_computations_rows(s3, a, b, theirs):
    for store, numbers, count in ((a, theirs, 20), (b, [1, 2, 3], 10)):
        notes = {kvkeep.PROBE_NOTE: kvkeep.probe([numbers], 0.05)} if numbers else {}
        model = kvkeep.Model("m", notes=notes)
        store.session("chat").extend(np.ones((2, 1, count, 4)), ids=range(count), model=model)
    s3.push(a, "chat")
    with pytest.raises(ConflictError, match="models"):
        s3.pull(b, "chat")
    assert b["chat"].info().position == 10


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_released_bucket_is_pulled_whole(s3, remote, a, release):
    folder = Path(__file__).parents[1] / "released" / release
    with tarfile.open(folder / "bucket.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            remote.put(member.name.removeprefix("./"), archive.extractfile(member).read())
    for session in s3.sessions():
        s3.pull(a, session.name)
    found = [f"{name} {everything(a, name)}" for name in a]
    assert found == (folder / "contents.txt").read_text().splitlines()
