"""The plain values that calls take and return. All of them pickle."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from . import _native
from .arrays import int32s
from .layout import Layout, Model, layout_to_wire, model_to_wire

Progress = Callable[[int, int], object]
"""Told the bytes done and the total. An exception from it cancels the call, which raises it."""


class Span(NamedTuple):
    """Tokens whose ids do not determine their content, with up to 32 bytes of its digest."""

    positions: range
    digest: bytes


class Pages(NamedTuple):
    """One block table for all the tensors of a call, each of which is then a whole pool.

    A pool is [pages, heads, page_tokens, head_size], on the CPU, with any strides. Position p is in
    slot (p - first) % page_tokens of page table[(p - first) // page_tokens]. `table` is a list or
    an array of integers, and entries that the call does not need may be anything.
    """

    table: Any
    first: int = 0


def pages_to_wire(pages: Pages | None) -> tuple[Any, ...] | None:
    if pages is None:
        return None
    if not isinstance(pages, Pages):
        raise TypeError(f"pages must be a kvkeep.Pages, not {type(pages).__name__}")
    return int32s(pages.table, what="page numbers"), pages.first


class History(NamedTuple):
    """The positions that windows and trims have left, and a digest of the ids before them.

    `digest_end` is 0 if no id was dropped, and None if that is unknown.
    """

    kept: tuple[range, ...] = ()
    digest_end: int | None = 0
    digest: bytes = bytes(32)

    def extended(self, ids: Any, spans: Sequence[Span] = ()) -> "History":
        """This history with the ids from `digest_end` on taken into its digest."""
        return History(*_native.history_extend(self, int32s(ids), spans))


class Source(NamedTuple):
    """Supplies an update piece by piece, for data that is not in memory.

    `fetch(part, index, range)` returns the packed bytes of that range of a part: tokens, counted
    from the update's first, or bytes of a state. `index` is the tensor's in layout order.
    """

    fetch: Callable[[Literal["rows", "ids", "coords", "state"], int, range], Any]
    has_ids: bool = False
    has_state: bool = False


class Checkpoint(NamedTuple):
    """A kept copy of the sliding windows and the state. Only an update gives it a `source`."""

    position: int
    label: str = ""
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class Record(Mapping[str, Any]):
    """Read it as `row.layer` or as `row["layer"]`."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return (item.name for item in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


@dataclass(frozen=True, eq=False)
class Change(Record):
    """What a change did. Read it as `change.seq_len` or as `change["seq_len"]`."""

    seq_len: int
    evicted_count: int
    position: int
    revision: int
    dropped_count: int = 0
    """Kept tokens that a rewind took from the end."""
    dropped_sessions: dict[str, int] = field(default_factory=dict)
    """The sessions that were deleted for the budget or the margin, and the bytes each freed."""
    unsaved_count: int = 0
    """The prompt's last tokens, for which a save with no name had no room."""


@dataclass(frozen=True, init=False, repr=False)
class Prompt:
    """The tokens that an engine is about to read, or has read: all of them, from position 0.

    `ids` is a list, an array or a tensor, and is copied. `session` is the conversation's name, if
    it has one. Prefixes are reused only within one `scope`, and from the session of the empty scope
    that `public` names, which a save shares blocks with and never changes. Saving needs a `layout`.
    """

    ids: "array[int]"
    model: Model | str
    layout: Layout | None
    session: str | None
    scope: str
    spans: tuple[Span, ...]
    public: str | None = None

    def __init__(
        self,
        ids: Any,
        model: Model | str,
        layout: Layout | None = None,
        *,
        session: str | None = None,
        scope: str = "",
        spans: Iterable[Span] = (),
        public: str | None = None,
    ) -> None:
        vars(self).update(ids=int32s(ids), model=model, layout=layout)
        vars(self).update(session=session, scope=scope, spans=tuple(spans), public=public)

    def _wire(self) -> dict[str, Any]:
        described = {"model": model_to_wire(self.model), "layout": layout_to_wire(self.layout)}
        return vars(self) | described | {"public_session": self.public}

    def __repr__(self) -> str:
        name = self.model.name if isinstance(self.model, Model) else self.model
        return f"<kvkeep.Prompt of {len(self.ids)} tokens for {name!r}, session {self.session!r}>"


@dataclass(frozen=True)
class Base:
    """What an engine's cache is built on. It outlives its snapshot. `Base()` is nothing."""

    position: int = 0
    session: str = ""
    opaque: bytes = field(default=bytes(32), repr=False)

    def _wire(self) -> tuple[int, str, bytes]:
        return self.position, self.session, self.opaque


class Saved(NamedTuple):
    """The base for the next save, and what this one did."""

    base: Base
    change: Change


class Transfer(NamedTuple):
    """What a push, a pull or a fetch did; see kvk_transfer in kvkeep_remote.h."""

    outcome: Literal[
        "up_to_date", "transferred", "local_ahead", "not_on_remote", "diverged", "remote_failed"
    ]
    why: str
    bytes: int
    objects: int
    position: int
    revision: int
    dropped_sessions: dict[str, int]


class Collected(NamedTuple):
    """The sessions that were dropped, with the bytes that each freed, and what is left."""

    dropped: dict[str, int]
    live_bytes: int


class Loss(NamedTuple):
    """What a conversion did to a tensor's finite numbers; see kvk_tensor_error in kvkeep.h."""

    layer: int
    tensor: str
    max_error: float
    rms_error: float
    relative_error: float


class Conversion(NamedTuple):
    """The sizes of a session and of its converted copy, and the sessions dropped to make room."""

    bytes_before: int
    bytes_after: int
    errors: list[Loss]
    dropped_sessions: dict[str, int]


class Problem(NamedTuple):
    """Damage that was found, or what a repair lost. `session` is None if it belongs to none."""

    session: str | None
    message: str


class Counters(NamedTuple):
    """What all processes have done with a store; see kvk_counters in kvkeep.h.

    Another process's resumes arrive when it next changes or closes the store.
    """

    resumes: int
    tokens_asked: int
    tokens_reused: int
    hits: int
    """The resumes that found the whole prompt."""
    misses: dict[str, int]
    """The others, by `Reuse.reason`. They may still have reused most of the prompt."""
    evictions: int
    shortenings: int
    evicted_bytes: int
    damage: int
    bytes_written: int


class Usage(NamedTuple):
    """The size of a store, its limits and its counters. `budget` is None if there is none."""

    sessions: int
    live_bytes: int
    file_bytes: int
    format_version: int
    budget: int | None
    disk_bytes: int
    """What the file takes of its disk, which is less than `file_bytes` if it has holes."""
    margin: int
    """How much of the disk the store leaves free."""
    counters: Counters


class Process(NamedTuple):
    """Another process that has the store open; see kvk_process in kvkeep.h."""

    pid: int
    own_pid: int
    writing: bool
    unregistered: bool
    snapshots: int
    commits_behind: int
