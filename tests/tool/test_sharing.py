"""The tool beside other processes."""

import fcntl
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import PATIENCE, counting, line, ok


def test_show_lists_who_has_the_store_open(chat):
    assert chat.json("show")["processes"] == []
    assert "open in" not in chat.ok("show")
    with chat.start("append", "chat", "--stream", bufsize=0) as writer:
        writer.stdin.write(line([1]).encode())
        writer.stdout.readline()
        assert chat.json("show")["processes"] == [
            {
                "pid": writer.pid,
                "own_pid": writer.pid,
                "writing": False,
                "unregistered": False,
                "snapshots": 0,
                "commits_behind": 0,
            }
        ]
        assert re.search(rf"^open in +process {writer.pid}$", chat.ok("show"), re.MULTILINE)


def stop_in_a_snapshot(store, reader):
    def holds_one():
        return any(process["snapshots"] for process in store.json("show")["processes"])

    while reader.poll() is None:
        if holds_one():
            reader.send_signal(signal.SIGSTOP)
            if reader.returncode is None:
                os.waitid(os.P_PID, reader.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            return holds_one()
    return False


def test_show_names_the_holder_of_an_old_snapshot(store, cache_file):
    rows = np.random.default_rng(1).normal(size=(1, 1000, 1000))
    store.ok("import", "s", cache_file({"layers.0.keys": rows}))
    for _ in range(PATIENCE):
        with store.start("dump", "s", stdout=subprocess.DEVNULL) as reader:
            try:
                if not stop_in_a_snapshot(store, reader):
                    continue
                store.ok("append", "other", "--stream", stdin=counting(0, 3))
                (holder,) = store.json("show")["processes"]
                assert (holder["pid"], holder["commits_behind"]) == (reader.pid, 3)
                assert f"process {reader.pid}, 1 snapshot, 3 commits behind\n" in store.ok("show")
                return
            finally:
                reader.kill()
    pytest.fail("the dump was never seen with a snapshot")


@pytest.mark.parametrize("words", ["ls", "dump chat", "verify --repair", "rm chat"])
def test_timeout_names_the_process_in_the_way(chat, words):
    with (chat.path / "data.mdb").open("r+b") as data:
        fcntl.lockf(data, fcntl.LOCK_EX, 1)  # as a process that was stopped while opening it
        done = chat.run(*words.split(), "--timeout", 0.01)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"process {os.getpid()}" in done.stderr


def test_every_command_that_opens_a_store_takes_the_options_for_that():
    for topic in json.loads(ok("help", "--json")):
        options = {option["name"] for option in topic["options"]}
        assert ({"timeout", "allow-network"} <= options) == ("STORE" in topic["usage"])


def test_network_file_system_is_refused_unless_allowed(chat, tmp_path):
    library = tmp_path / "nfs.so"
    source = Path(__file__).with_name("pretend_nfs.c")
    flags = ["-shared", "-fPIC", "-D_FILE_OFFSET_BITS=64"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    on_nfs = os.environ | {"LD_PRELOAD": str(library), "ASAN_OPTIONS": sanitizer}
    assert "--allow-network" in chat.refused("ls", env=on_nfs)
    assert chat.ok("dump", "chat", "--allow-network", env=on_nfs) == chat.ok("dump", "chat")
    chat.ok("verify", "--repair", "--into", tmp_path / "new", "--allow-network", env=on_nfs)
