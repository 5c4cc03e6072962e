"""What gc erases from the folder that pushes and pulls keep beside the store."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

import kvkeep
from histories import everything, grow, plain
from proxy import error

SMALL = plain(64)
NAMES = ["chat", 'a "b" \\ / \n\t\x01\x1f 会話', "\x02" * 255]


@pytest.fixture
def store(tmp_path):
    with kvkeep.open(tmp_path / "store", durability="none") as opened:
        yield opened


def files(store, folder):
    return [path for path in (Path(store.path) / "remote" / folder).rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", NAMES, ids=["plain", "escaped", "longest"])
@pytest.mark.parametrize("name_is_used_again", [False, True])
def test_a_note_goes_with_its_session_and_no_sooner(store, remote, name, name_is_used_again):
    grow(store, "other", SMALL, range(10))
    grow(store, name, SMALL, range(10), scope="only-this-one")
    with kvkeep.Remote(remote.url) as s3:
        s3.push(store, "other")
        others = files(store, "notes")
        s3.push(store, name)
    store.gc()
    assert sum(b"only-this-one" in path.read_bytes() for path in files(store, "notes")) == 1
    created = time.time()
    store.delete(name)
    if name_is_used_again:
        time.sleep(max(0, created + 0.002 - time.time()))
        grow(store, name, SMALL, range(10))
    store.gc(dry_run=True)
    assert len(files(store, "notes")) == 2
    store.gc()
    assert files(store, "notes") == others


def test_a_note_that_was_cut_short_goes(store, remote):
    grow(store, "chat", SMALL, range(10))
    with kvkeep.Remote(remote.url) as s3:
        s3.push(store, "chat")
    [note] = files(store, "notes")
    whole = note.read_bytes()
    for size in range(1, whole.index(b',"changed_ms"')):
        note.write_bytes(whole[:size])
        store.gc()
        assert not note.exists()


@pytest.mark.parametrize("pull_fails", [False, True])
def test_downloads_go_unless_their_pull_is_running(store, tmp_path, proxy, remote, pull_fails):
    def collect_after_a_download(request):
        if "/objects/" in request.path and (before := set(files(store, "pulls"))):
            # The pull has a snapshot.
            with kvkeep.open(store.path) as other, suppress(kvkeep.BusyError):
                other.gc()
            spared.append(before <= set(files(store, "pulls")))
            return error(403, "AccessDenied") if pull_fails else None
        return None

    spared = []
    with kvkeep.open(tmp_path / "source") as source, kvkeep.Remote(remote.url, connections=1) as s3:
        grow(source, "chat", plain(64 << 10), range(150))
        s3.push(source, "chat")
        proxy.hook = collect_after_a_download
        if pull_fails:
            with pytest.raises(kvkeep.Error):
                s3.pull(store, "chat")
            assert files(store, "pulls")
        else:
            s3.pull(store, "chat")
            assert everything(store, "chat") == everything(source, "chat")
    assert spared
    assert all(spared)
    store.gc()
    assert files(store, "pulls") == []
