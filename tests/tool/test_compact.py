"""compact and backup."""

import shutil
import signal
import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness import PATIENCE, Store, file_size_limit, line

SECRET = 1234.5678


@contextmanager
def followed(store, session):
    with store.start("dump", session, "--follow") as follower:
        try:
            assert follower.stdout.readline()
            yield follower
        finally:
            follower.kill()


def files(path):
    return sorted(entry.name for entry in path.iterdir())


def test_compact_shrinks_the_file_and_changes_no_session(chat):
    chat.ok("append", "gone", stdin=line([1] * 512) * 200)
    chat.ok("checkpoint", "chat", "--label", "end")
    chat.ok("fork", "chat", "child", "--at", 4)
    chat.ok("pin", "child")
    chat.ok("budget", "1G")
    chat.ok("rm", "gone")
    before, rows, size = chat.contents(), chat.json("dump", "chat"), len(chat.data())
    assert chat.json("compact") == {"file_bytes_before": size, "file_bytes": len(chat.data())}
    assert len(chat.data()) < size / 2
    assert (chat.contents(), chat.json("dump", "chat")) == (before, rows)
    assert chat.json("budget")["budget"] == 1 << 30
    assert chat.ok("compact").startswith(f"compacted {chat.path} from ")


def test_compact_erases_evicted_rewound_and_deleted_bytes(store):
    secret, plain = line([SECRET] * 4), line([1] * 4)
    store.ok("append", "evicted", stdin=secret * 3 + plain * 3)
    store.ok("append", "rewound", stdin=plain * 3 + secret * 3)
    store.ok("append", "a secret name", stdin=secret)
    store.ok("trim", "evicted", "--keep", 3)
    store.ok("trim", "rewound", "--rewind-to", 3)
    store.ok("rm", "a secret name")
    assert struct.pack("d", SECRET) in store.data()
    store.ok("compact")
    assert struct.pack("d", SECRET) not in store.data()
    assert b"a secret name" not in store.data()
    assert store.json("dump", "evicted")["keys"] == [[1] * 4] * 3


def test_compact_refuses_while_the_store_is_followed(chat):
    with followed(chat, "chat") as follower:
        before = chat.data()
        assert f"'kvkeep show {chat.path}' names the processes" in chat.refused("compact")
        assert f"process {follower.pid}" in chat.ok("show")
        assert chat.data() == before
    chat.ok("compact")


def test_compact_on_a_full_disk_leaves_the_store_as_it_was(chat):
    chat.ok("append", "large", stdin=line([1] * 512) * 200)
    before = files(chat.path), chat.data()
    chat.refused("compact", preexec_fn=file_size_limit(1 << 20))
    assert (files(chat.path), chat.data()) == before


def test_backup_copies_a_store_that_is_in_use(chat, tmp_path):
    copy = Store(tmp_path / "copy")
    with followed(chat, "chat"):
        result = chat.json("backup", copy.path)
    assert result == {"path": str(copy.path), "file_bytes": len(copy.data())}
    assert copy.contents() == chat.contents()
    assert copy.json("dump", "chat") == chat.json("dump", "chat")
    assert copy.json("verify")["ok"]


def test_backup_overwrites_nothing(chat, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "notes").write_text("mine")
    assert "taken" in chat.refused("backup", tmp_path / "taken")
    assert files(tmp_path / "taken") == ["notes"]
    assert str(chat.path) in chat.refused("backup", chat.path)


def catches_interrupts(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("SigCgt:")[1].split()[0], 16) >> (signal.SIGINT - 1) & 1


@pytest.mark.parametrize("command", ["compact", "backup"])
def test_interrupt_cancels_and_leaves_nothing_behind(store, tmp_path, cache_file, command):
    store.ok("import", "s", cache_file({"layers.0.keys": np.ones((1, 4096, 2048), np.float32)}))
    before = files(store.path), store.contents()
    copy = tmp_path / "copy"
    # An attempt may finish before the signal arrives.
    for _ in range(20):
        shutil.rmtree(copy, ignore_errors=True)
        with store.start(command, *[copy] * (command == "backup")) as worker:
            while worker.poll() is None and not catches_interrupts(worker):
                pass
            worker.send_signal(signal.SIGINT)
            output, message = worker.communicate(timeout=PATIENCE)
        if worker.returncode == 1:
            break
    assert (worker.returncode, output) == (1, b"")
    assert message.startswith(b"kvkeep: cancelled; ")
    assert (files(store.path), store.contents()) == before
    assert not copy.exists()
