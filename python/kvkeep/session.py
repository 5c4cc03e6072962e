"""A session by name: each call reads or changes its latest state."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Unpack

from . import _native, display, inspection
from .arrays import Kind, Order
from .cache import CacheResult, checked_pair
from .errors import ClosedError, DamagedError, NotFoundError, WrongLayoutError
from .findings import Diff, Report, Stats
from .layout import Layout
from .records import Change, Conversion, Progress
from .snapshot import Float, Format, FrozenSession, SessionInfo, StrPath
from .update import Tensors, Update
from .vocabulary import Tokenizer
from .waiting import slices_of

if TYPE_CHECKING:
    from .store import Store

_PAIR = ("keys", "values")


@dataclass(frozen=True, repr=False)
class Session:
    """A name in a store. It pins nothing, it pickles, and the session need not exist yet."""

    store: "Store"
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a session's name must be a string, not {self.name!r}")

    def update(self, new_key: Any, new_value: Any, window_size: int | None = None) -> CacheResult:
        """`kvkeep.update_kv_cache` on the stored cache, with the same result and errors.

        It reads the whole window back; `append` gives only the counts. If another writer has
        removed some of the window by then, the result is what the session then holds.
        """
        change = self.append(new_key, new_value, window_size)
        with self.store.snapshot() as snapshot:
            keys, values = _window_after(change, snapshot.get(self.name))
        return {
            "keys": keys,
            "values": values,
            "seq_len": len(keys),
            "evicted_count": change.evicted_count,
        }

    def append(
        self,
        new_key: Any,
        new_value: Any,
        window_size: int | None = None,
        *,
        sinks: int | None = None,
    ) -> Change:
        """Adds one key and one value to a session of one layer. A new session stores f64."""
        key, value = checked_pair(new_key, new_value)
        update: Update = {"rows": ([key], [value]), "window_size": window_size, "sinks": sinks}
        try:
            return self.extend(**update | {"layout": _vector_layout(len(key))})
        except WrongLayoutError:
            layout = self.info().layout
            if len(layout.layers) != 1 or _widths(layout) != dict.fromkeys(_PAIR, len(key)):
                raise
        rows = {layout.layers[0].number: {"keys": [key], "values": [value]}}
        return self.extend(**update | {"rows": rows, "layout": layout})

    def extend(self, tensors: Tensors | None = None, /, **update: Unpack[Update]) -> Change:
        """Adds any number of tokens to every layer, with all else that `Update` has, atomically.

        ConflictError if this object has known the session, and it was dropped since.
        """
        if tensors is not None:
            update["rows"] = tensors
        change = self.store._apply({self.name: update}, "_existed" in vars(self))[self.name]
        if not update.get("dry_run"):
            self._seen()
        return change

    def trim(self, keep: int, *, sinks: int | None = None) -> Change:
        """Keeps the newest `keep` tokens and the sinks."""
        return self.extend(window_size=operator.index(keep), sinks=sinks)

    def rewind(self, position: int) -> Change:
        """Drops the tokens from `position` on. NotHeldError names a position that works."""
        return self.extend(rewind_to=operator.index(position))

    def checkpoint(self, label: str = "") -> Change:
        """Keeps a copy of the sliding windows and the state, to come back to."""
        return self.extend(checkpoint=label or True)

    def pin(self, pinned: bool = True) -> Change:
        """A pinned session is never dropped to make room."""
        return self.extend(pin=pinned)

    def set_metadata(self, metadata: Mapping[str, str | None]) -> Change:
        """Sets these keys. A value of None removes its key."""
        return self.extend(metadata=metadata)

    def fork(self, name: str, position: int | None = None) -> "Session":
        """A new session that is this one as it was at `position`. No rows are copied."""
        self.store._call(_native.fork, self.name, name, position)
        return Session(self.store, name)._seen()

    def convert(
        self,
        to: str,
        dtype: str,
        *,
        tensor: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Conversion:
        """Makes `to`, an inexact copy whose keys and values, or only `tensor`, are in `dtype`."""
        with self.frozen() as session:
            return session.convert_to(
                self.store, to, dtype, tensor=tensor, dry_run=dry_run, progress=progress
            )

    def rename(self, name: str) -> "Session":
        """Gives the session another name, and returns it under that."""
        self.store._call(_native.rename, self.name, name)
        return Session(self.store, name)._seen()

    def delete(self) -> None:
        """Deletes the session, even a damaged one."""
        self.store.delete(self.name)

    def wait(self, revision: int, timeout: float | None = None) -> int:
        """Returns the revision once it is no longer `revision`, or after `timeout` seconds.

        A session that does not exist has revision 0.
        """
        count, slice_ms = slices_of(timeout)
        for _ in range(count):
            latest = self.store._call(_native.wait, self.name, revision, slice_ms)
            if latest != revision:
                return latest
        return revision

    @contextmanager
    def frozen(self) -> Iterator[FrozenSession]:
        """The session in a snapshot of its own, for several reads that agree."""
        with self.store.snapshot() as snapshot:
            yield snapshot[self.name]

    def info(self) -> SessionInfo:
        """Its position, revision, layout, model and so on, as they are now."""
        with self.frozen() as session:
            return SessionInfo(session._described)

    def read(
        self,
        kind: Kind = "list",
        positions: range | None = None,
        *,
        layers: list[int] | None = None,
        order: Order = "heads",
        dtype: Float | None = None,
        device: Any = None,
    ) -> dict[int, dict[str, Any]]:
        """Copies rows out, as {layer number: {name: [heads, tokens, head_size]}}."""
        with self.frozen() as session:
            return session.read(
                kind, positions, layers=layers, order=order, dtype=dtype, device=device
            )

    def ids(self, positions: range | None = None) -> list[int]:
        """The token ids of `positions`, by default all that are kept."""
        with self.frozen() as session:
            return session.ids(positions)

    def texts(self, tokenizer: Tokenizer, positions: range | None = None) -> list[str]:
        """The text of each token that `ids` gives.

        A character that is split over tokens belongs to the last of them. A byte that is no text
        is "<0xF0>", and an id that the tokenizer lacks "<id 50000>".
        """
        return inspection.texts(self, tokenizer, positions)

    def stats(
        self,
        positions: range | None = None,
        *,
        layer: int | None = None,
        heads: bool = False,
        at: int | None = None,
    ) -> Stats:
        """A row for each tensor, or each of its `heads`: its range, its NaNs and so on.

        With `at`, the session is read as it was at that position, such as a checkpoint's.
        """
        return inspection.stats(self, positions, layer, heads, at)

    def diff(
        self,
        other: "Session | str",
        positions: range | None = None,
        *,
        tolerance: float = 0,
        tokenizer: Tokenizer | None = None,
    ) -> Diff:
        """Compares this session, A, with B: one of any store, or a name in this one.

        Numbers may be up to `tolerance` apart. With a `tokenizer`, it has the text where they
        diverge.
        """
        if isinstance(other, str):
            other = Session(self.store, other)
        if not isinstance(other, Session):
            raise TypeError(f"diff needs a kvkeep.Session or a name, not {other!r}")
        return inspection.diff(self, other, positions, tolerance, tokenizer)

    def report(
        self, path: StrPath | None = None, *, tokenizer: Tokenizer | None = None, mode: int = 0o600
    ) -> Report:
        """Draws a web page with heat maps, and writes it atomically if it is given a `path`.

        With a `tokenizer`, the page has the session's whole text. Damaged rows are drawn, and the
        result's `damage` says so.
        """
        return inspection.report(self.store, self, path, mode, tokenizer)

    def metadata(self) -> dict[str, str]:
        """A copy of the metadata."""
        with self.frozen() as session:
            return session.metadata()

    def export(self, path: StrPath, format: Format | None = None, **options: Any) -> None:
        """Writes a file, atomically. The options are those of `FrozenSession.export`."""
        with self.frozen() as session:
            session.export(path, format, **options)

    def import_file(
        self,
        path: StrPath,
        *,
        model: str | None = None,
        gguf: StrPath | None = None,
        scope: str | None = None,
        replace: bool = False,
        progress: Progress | None = None,
    ) -> Change:
        """Stores a safetensors, mlx-lm or llama.cpp file; if it extends the session, what is new.

        `gguf` is the model that computed a llama.cpp file.
        """
        options = {"model": model, "scope": scope, "replace": replace}
        change, dropped = self.store._call(
            _native.import_file, self.name, path, gguf, options, progress
        )
        return Change(**change, dropped_sessions=dropped)

    def _seen(self) -> "Session":
        vars(self)["_existed"] = True
        return self

    def __repr__(self) -> str:
        return f"<kvkeep.Session {self.name!r} in {self.store.path!r}>"

    def _repr_html_(self) -> str:
        try:
            return display.session(self.info())
        except (ClosedError, DamagedError, NotFoundError) as error:
            return display.absent(self.name, str(error))


def _widths(layout: Layout) -> dict[str, int]:
    return {x.name: x.heads * x.head_size for _, x in layout.tensors}


def _window_after(change: Change, session: FrozenSession | None) -> list[list[list[float]]]:
    """The keys and the values that a change left, as far as a later state still has them."""
    if session is None:
        return [[], []]
    count = session.seq_len
    # An epoch is the revision at which it began.
    is_continued = session.epoch <= change.revision
    if is_continued and count - (session.position - change.position) == change.seq_len:
        count = change.seq_len
    layer = next(iter(session.read(order="tokens").values()))
    return [[[x for head in row for x in head] for row in layer[name][:count]] for name in _PAIR]


@lru_cache(maxsize=32)
def _vector_layout(dimension: int) -> Layout:
    return Layout.uniform(1, "f64", 1, dimension)
