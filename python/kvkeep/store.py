"""A store: a directory of sessions."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, Unpack, get_args

from . import _native, display, inspection
from .errors import ClosedError, InvalidError, choose
from .exiting import at_exit
from .findings import Report
from .layout import Layout
from .records import Base, Change, Collected, Problem, Progress, Prompt, Saved, Usage
from .remote import Remote
from .session import Session
from .snapshot import FrozenSession, Reuse, Snapshot, StrPath
from .update import Tensors, Update, infer_layout, needs_layout, to_wire
from .waiting import FOR_EVER_MS, milliseconds
from .writer import Writer

Access = Literal["create", "write", "inspect", "salvage"]
Durability = Literal["durable", "relaxed", "none"]
_P = ParamSpec("_P")
_T = TypeVar("_T")


def open(
    path: StrPath,
    access: Access = "create",
    *,
    durability: Durability = "durable",
    mode: int = 0o600,
    timeout: float | None = 60,
    allow_network: bool = False,
) -> "Store":
    """Opens the store in the directory `path`, whose parent must exist.

    "create" makes it if need be, "write" does not, and "inspect" only reads. A change survives
    a kill with any `durability`. A power cut may lose the last one with "relaxed", and can
    destroy the store with "none". `timeout` is the seconds to wait for whoever is in the way,
    before BusyError. None waits for ever, even for what only this thread could end.
    """
    options = {
        "access": choose("access", access, get_args(Access)),
        "durability": choose("durability", durability, get_args(Durability)),
        "mode": mode,
        "timeout_ms": FOR_EVER_MS if timeout is None else milliseconds("the timeout", timeout),
        "allow_network": allow_network,
    }
    handle, absolute = _native.open(path, options)
    # A store that is reopened in another process must not be made anew if it has gone.
    options["access"] = options["access"] or get_args(Access).index("write")
    return Store(absolute, options, handle)


def compact(
    path: StrPath, *, allow_network: bool = False, progress: Progress | None = None
) -> None:
    """Writes a store anew, as a small and tightly packed file. Nobody may have it open."""
    _native.compact(path, {"allow_network": allow_network}, progress)


class Store(Mapping[str, Session]):
    """A mapping of sessions, and a context manager. `kvkeep.open` makes one.

    Threads may share it. It opens itself again after a fork, and after being unpickled.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        path: str,
        options: Mapping[str, Any],
        handle: _native.Store | None = None,
    ) -> None:
        self.path = path
        self.closed = False
        self._options = options
        self._handle = handle
        self._pid = os.getpid()
        at_exit(self, Store._let_go)

    def close(self) -> None:
        """Closes the store, once running calls end. Snapshots stay valid. It does not sync.

        This records the latest resumes, as collecting the store or ending the process also does.
        """
        self.closed = True
        if self._handle is not None:
            _native.close(self._handle)

    def sync(self) -> None:
        """Makes every change so far survive a power cut, for the two faster modes."""
        self._call(_native.sync)

    def session(self, name: str) -> Session:
        """The session of this name, which its first update creates."""
        return Session(self, name)

    def snapshot(
        self,
        *,
        skip_checksums: bool = False,
        finite_only: bool = False,
        threads: int = 1,
        progress: Progress | None = None,
    ) -> Snapshot:
        """Pins the latest committed state. The options are for each read of rows.

        With `finite_only`, reading a NaN or an infinity raises DamagedError.
        """
        options = {"skip_checksums": skip_checksums, "finite_only": finite_only, "threads": threads}
        return Snapshot(self._call(_native.snapshot, options, progress))

    def resume(
        self,
        prompt: Prompt,
        *,
        load: Callable[[FrozenSession], object] | None = None,
        remote: Remote | None = None,
        skip_checksums: bool = False,
        finite_only: bool = False,
        threads: int = 1,
        progress: Progress | None = None,
    ) -> Reuse:
        """Finds the longest sound prefix, leaving the last token for the engine to compute.

        Use the result in a `with`: read its `session`, and keep its `base` for `save`. The
        prompt's session, or without one its longest prefix, is first fetched from `remote`, and
        the result's `transfer` says how that went.

        Checking the rows is a pass over them, which `load` spares: it reads a candidate itself.
        If it raises DamagedError, WrongModelError, NotHeldError or UnsupportedError, it is given
        the next best.
        """
        transfer = remote.fetch(self, prompt.session or prompt) if remote else None
        snapshot = self.snapshot(
            skip_checksums=skip_checksums,
            finite_only=finite_only,
            threads=threads,
            progress=progress,
        )
        try:
            return replace(snapshot._restore(prompt, load), transfer=transfer)
        except BaseException:
            snapshot.close()
            raise

    def save(
        self,
        prompt: Prompt,
        base: Base | None = None,
        tensors: Tensors | None = None,
        /,
        **update: Unpack[Update],
    ) -> Saved:
        """Stores the prompt's tokens from `base.position` on, whose rows are `tensors`.

        A sliding layer may give only its newest rows. `update` may add `state`, `checkpoint`,
        `metadata` and so on, but not what the prompt says. If a named session held other
        tokens, they live on unnamed, unless `replace` is set.

        With no name, it may keep only the prefix that the budget has room for. The new base then
        ends there, and the change's `unsaved_count` is the rest.

        After BaseGoneError, call it again with no base and all the rows.
        """
        base = base or Base()
        if tensors is not None:
            update["rows"] = tensors
        if update.get("layout") is not None:
            raise InvalidError("a save takes its layout from the prompt; give it there")
        update.setdefault("tokens", max(len(prompt.ids) - base.position, 0))
        wire = to_wire(None, update, prompt.layout) | {"layout": None}
        moved, change, dropped = self._call(_native.save, prompt._wire(), base._wire(), wire)
        return Saved(Base(*moved), Change(**change, dropped_sessions=dropped))

    def apply(self, updates: Mapping[str, Update]) -> dict[str, Change]:
        """Changes several sessions in one transaction, such as a batched decode step.

        The first update's `progress` and `dry_run` stand for all.
        """
        return self._apply(updates, continues=False)

    def _apply(self, updates: Mapping[str, Update], continues: bool) -> dict[str, Change]:
        wires = [
            to_wire(name, x, self._layout_for(name, x)) | {"continues": continues}
            for name, x in updates.items()
        ]
        changes, dropped = self._call(_native.append, wires)
        return {
            name: Change(**change, dropped_sessions=dropped)
            for name, change in zip(updates, changes, strict=True)
        }

    def writer(self, *, memory: int | None = None, delay: float | None = None) -> Writer:
        """A thread that commits updates in the background, many to a transaction.

        Its queue takes `memory` bytes, 32 MiB by default. Updates gather for `delay` seconds, 0.05.
        """
        options = {"memory": memory, "delay_ms": milliseconds("the delay", delay)}
        return Writer(self, self._call(_native.writer_open, options))

    def delete(self, *names: str) -> None:
        """Deletes all these sessions, or none if one is missing. `gc` erases their data."""
        self._call(_native.delete, names)

    def list_scope(self, scope: str) -> list[str]:
        """The names of a scope's sessions. DamagedError if some session's scope is unreadable."""
        with self.snapshot() as snapshot:
            return snapshot.list_scope(scope)

    def delete_scope(self, scope: str) -> list[str]:
        """Deletes all of a scope's sessions, pinned and unnamed too, and returns their names.

        The scope must not be empty. If a session is too damaged to tell its scope, this deletes
        nothing and raises DamagedError. `gc` then erases the data from the file.
        """
        return list(self._call(_native.delete_scope, scope))

    def usage(self) -> Usage:
        """The size of the store, its limits and its counters."""
        with self.snapshot() as snapshot:
            return snapshot.usage()

    def report(self, path: StrPath | None = None, *, mode: int = 0o600) -> Report:
        """Draws what is reused and what takes the space, as `Session.report` draws a session."""
        return inspection.report(self, None, path, mode)

    def set_budget(self, size: int | None) -> None:
        """Limits the live bytes, for every process, by evicting as `gc` does."""
        if size == 0:
            raise InvalidError("the budget is 0, but must be above 0; None lifts it")
        self._call(_native.set_budget, 0 if size is None else size)

    def set_margin(self, size: int | None) -> None:
        """Sets how many bytes of its disk the store leaves free, for every process.

        None is the default: 5% of the disk, and at most 1 GiB. To keep the margin, a change evicts
        unnamed sessions that are not pinned, and then raises StorageError.
        """
        self._call(_native.set_margin, size)

    def gc(
        self,
        *,
        max_bytes: int | None = None,
        older_than: float | None = None,
        dry_run: bool = False,
    ) -> Collected:
        """Erases deleted data, and gives its space back to the disk, while others use the store.

        First it drops the sessions that have been unused for `older_than` seconds. Down to
        `max_bytes`, or else the budget, it also evicts what is least likely to be asked for again:
        sessions, which it lists, or the last tokens of unnamed ones. Pinned sessions stay.

        BusyError names the holder of a snapshot, a `Reuse` or a view that still has deleted data.
        The error's `dropped_sessions` are gone even so. Call this again once that has ended.
        """
        age = milliseconds("older_than", older_than)
        options = {"max_bytes": max_bytes, "older_than_ms": age, "dry_run": dry_run}
        return Collected(*self._call(_native.gc, options))

    def backup(self, path: StrPath, *, progress: Progress | None = None) -> None:
        """Writes one committed state as a new store, while others go on working."""
        self._call(_native.backup, path, progress)

    def verify(
        self, sessions: Iterable[str] | None = None, *, progress: Progress | None = None
    ) -> list[Problem]:
        """Checks every checksum and invariant. A sound store gives an empty list."""
        return self._examine(sessions, False, progress)

    def repair(
        self, sessions: Iterable[str] | None = None, *, progress: Progress | None = None
    ) -> list[Problem]:
        """Rewinds damaged sessions to their newest sound position, and says what was lost."""
        return self._examine(sessions, True, progress)

    def __getitem__(self, name: str) -> Session:
        with self.snapshot() as snapshot:
            snapshot._find(name)
        return Session(self, name)._seen()

    def __delitem__(self, name: str) -> None:
        self.delete(name)

    def __contains__(self, name: object) -> bool:
        with self.snapshot() as snapshot:
            return name in snapshot

    def __iter__(self) -> Iterator[str]:
        with self.snapshot() as snapshot:
            return iter(snapshot)

    def __len__(self) -> int:
        return self.usage().sessions

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        return Store, (self.path, self._options)

    def __repr__(self) -> str:
        return f"<kvkeep.Store {self.path!r}{', closed' if self.closed else ''}>"

    def _repr_html_(self) -> str | None:
        if self.closed:
            return None
        with self.snapshot() as snapshot:
            return display.store(self.path, snapshot)

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError(f"the store {self.path!r} is closed; open it again")

    def _own_handle(self) -> _native.Store:
        self._check_open()
        handle = self._handle
        if handle is None or self._pid != os.getpid():
            handle, _ = _native.open(self.path, self._options)
            self._handle, self._pid = handle, os.getpid()
            at_exit(self, Store._let_go)
        return handle

    def _let_go(self) -> None:
        """The handle closes with its last user. An exit handler that comes later opens another."""
        self._handle = None

    def _call(
        self,
        function: Callable[Concatenate[_native.Store, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        return function(self._own_handle(), *args, **kwargs)

    def _layout_for(self, name: str, update: Update) -> Layout | None:
        if not needs_layout(update):
            return update.get("layout")
        if not update.get("replace"):
            with self.snapshot() as snapshot:
                if (session := snapshot.get(name)) is not None:
                    return session.layout
        return infer_layout(update)

    def _examine(
        self, sessions: Iterable[str] | None, repair: bool, progress: Progress | None
    ) -> list[Problem]:
        if isinstance(sessions, str):
            sessions = [sessions]
        names = None if sessions is None else tuple(sessions)
        return [Problem(*item) for item in self._call(_native.verify, names, repair, progress)]
