"""Writing in the background."""

import threading
from typing import TYPE_CHECKING, Self, Unpack

from . import _native
from .exiting import at_exit
from .layout import Layout
from .update import Tensors, Update, to_wire

if TYPE_CHECKING:
    from .store import Store

_CLOSER = "kvkeep-closer"


class Writer:
    """A queue of updates that a thread commits in order, and a context manager.

    If one fails, all that follow are dropped, and every later call raises its error. Threads may
    share a writer, but it stays with the process that made it.
    """

    def __init__(self, store: "Store", handle: _native.Writer) -> None:
        self.store = store
        self._handle = handle
        self._layouts: dict[str, Layout] = {}
        at_exit(self, Writer._close_at_exit)

    def extend(
        self, name: str, tensors: Tensors | None = None, /, **update: Unpack[Update]
    ) -> None:
        """Queues a copy of what `Session.extend` takes, without callbacks or a dry run."""
        if tensors is not None:
            update["rows"] = tensors
        layout = update.get("layout") or (
            None if update.get("replace") else self._layouts.get(name)
        )
        layout = layout or self.store._layout_for(name, update) or self.store[name].info().layout
        _native.writer_append(self._handle, to_wire(name, update, layout))
        self._layouts[name] = layout

    def flush(self) -> None:
        """Waits until all that was queued is committed."""
        _native.writer_flush(self._handle)

    def close(self) -> None:
        """Flushes, and ends the thread even if that fails."""
        try:
            if not _native.is_closed(self._handle):
                self.flush()
        finally:
            _native.close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        closed = ", closed" if _native.is_closed(self._handle) else ""
        return f"<kvkeep.Writer for {self.store.path!r}{closed}>"

    def _close_at_exit(self) -> None:
        """A worker of multiprocessing calls this before its other threads have ended."""
        if _threads_at_work():
            threading.Thread(target=self._close_after_threads, name=_CLOSER, daemon=False).start()
        else:
            _native.close(self._handle)

    def _close_after_threads(self) -> None:
        while threads := _threads_at_work():
            threads[0].join()
        _native.close(self._handle)


def _threads_at_work() -> list[threading.Thread]:
    main = threading.main_thread()
    return [
        thread
        for thread in threading.enumerate()
        if thread.is_alive() and not thread.daemon and thread is not main and thread.name != _CLOSER
    ]
