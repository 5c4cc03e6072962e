"""Calls that find another writer in the way."""

import fcntl
import signal
import threading
from pathlib import Path

import kvkeep

LOCK_WRITING = 2


def test_slow_turn_does_not_restart_a_large_save(store: kvkeep.Store) -> None:
    row_bytes, tokens = 2**16, 160
    fetched: list[int] = []
    with Path(store.path, "data.mdb").open("r+b") as data:
        release = threading.Timer(0.7, fcntl.lockf, [data, fcntl.LOCK_UN, 1, LOCK_WRITING])

        def fetch(_part: str, _index: int, span: range) -> bytes:
            fetched.append(len(span))
            if release.ident is None and sum(fetched) > tokens:
                fcntl.lockf(data, fcntl.LOCK_EX, 1, LOCK_WRITING)
                release.start()
            return bytes(len(span) * row_bytes)

        layout = kvkeep.Layout.uniform(1, "u8", 1, row_bytes)
        store.session("a").extend(layout=layout, tokens=tokens, source=kvkeep.Source(fetch))
        release.join()
    assert sum(fetched) == 2 * tokens


def test_signal_handler_can_write_while_a_call_waits(store: kvkeep.Store) -> None:
    with Path(store.path, "data.mdb").open("r+b") as data:

        def handle(*_: object) -> None:
            fcntl.lockf(data, fcntl.LOCK_UN, 1, LOCK_WRITING)
            store.session("handler").append([1], [1])

        before = signal.signal(signal.SIGUSR1, handle)
        fcntl.lockf(data, fcntl.LOCK_EX, 1, LOCK_WRITING)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGUSR1]).start()
        try:
            store.session("call").append([1], [1])
        finally:
            signal.signal(signal.SIGUSR1, before)
    assert store["handler"].info().revision < store["call"].info().revision
