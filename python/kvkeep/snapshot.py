"""Reading: one committed state of a store, and the sessions in it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from . import _native, arrays, display, staging
from .arrays import Kind, Order
from .errors import (
    DamagedError,
    InvalidError,
    NotFoundError,
    NotHeldError,
    UnsupportedError,
    WrongModelError,
    choose,
)
from .layout import Layout, Model, State, Tensor, layout_from_wire, layout_to_wire, model_to_wire
from .records import (
    Base,
    Checkpoint,
    Conversion,
    Counters,
    History,
    Loss,
    Pages,
    Process,
    Progress,
    Prompt,
    Span,
    Transfer,
    Usage,
    pages_to_wire,
)
from .update import Tensors, in_layout_order

if TYPE_CHECKING:
    from .store import Store

StrPath = str | os.PathLike[str]
Format = Literal["safetensors", "llama-slot", "mlx", "npy"]
Float = Literal["f64", "f32", "f16", "bf16"]
Reason = Literal["all_reused", "new_tokens", "other_model", "cannot_go_back", "evicted", "unsound"]
_REASONS: tuple[Reason, ...] = get_args(Reason)


class SessionInfo:
    """What a session was like at one moment. It pins nothing. See kvk_session in kvkeep.h."""

    name: str
    seq_len: int
    position: int
    revision: int
    epoch: int
    sinks: int
    inexact_from: int | None
    state_position: int
    resume_position: int
    has_ids: bool
    bytes: int
    created_at: float
    changed_at: float
    used_at: float
    scope: str
    pinned: bool
    unnamed: bool
    checkpoint_count: int
    max_checkpoints: int

    def __init__(self, described: dict[str, Any]) -> None:
        self._described = described
        vars(self).update(described["fields"])
        for event in ("created", "changed", "used"):
            vars(self)[f"{event}_at"] = vars(self).pop(f"{event}_ms") / 1000

    @cached_property
    def model(self) -> Model:
        name, fields, notes = self._described["model"]
        return Model(name, dict(fields), dict(notes))

    @cached_property
    def layout(self) -> Layout:
        return layout_from_wire(self._described["layout"])

    @cached_property
    def history(self) -> History:
        return History(*self._described["history"])

    def __repr__(self) -> str:
        return (
            f"<kvkeep.{type(self).__name__} {self.name!r}: {self.seq_len} tokens held, "
            f"position {self.position}, revision {self.revision}>"
        )

    def _repr_html_(self) -> str:
        return display.session(self)


class FrozenSession(SessionInfo):
    """A session in a snapshot. Its attributes outlive the snapshot; its methods need it open."""

    def __init__(self, handle: _native.Session) -> None:
        super().__init__(_native.describe(handle))
        self._handle = handle

    def at(self, position: int) -> "FrozenSession":
        """The session as a rewind to `position` would leave it, windows and state included."""
        return FrozenSession(_native.find_at(self._handle, position))

    def check(self, model: Model | str | None = None, layout: Layout | None = None) -> None:
        """Raises WrongModelError or WrongLayoutError unless the session has these."""
        _native.check(self._handle, model_to_wire(model), layout_to_wire(layout))

    def held(self, layer: int | None = None) -> tuple[range, ...]:
        """The positions that a layer holds, by default the first."""
        number = self.layout.layers[0].number if layer is None else layer
        return _native.held(self._handle, number)

    def row_counts(self) -> list[int]:
        """How many tokens each per-token tensor holds, in layout order."""
        return _native.row_counts(self._handle)

    def read_into(
        self,
        out: Tensors,
        positions: range | None = None,
        *,
        order: Order = "heads",
        dtype: Float | None = None,
        on_layer: Callable[[int], object] | None = None,
        pages: Pages | None = None,
    ) -> None:
        """Copies rows straight into the caller's arrays or tensors, in one call.

        Each has the stored dtype, any strides, and exactly the shape [heads, tokens, head_size]
        or [tokens, heads * head_size], with or without a batch of 1 in front. None leaves a
        tensor out. By default each layer gives all that it holds, with no gap after the sinks.

        With `dtype`, all have that one instead, and each number is rounded to it.
        `on_layer` is told the number of each layer that is complete, while the rest loads.
        With `pages`, each is a whole pool, and each position goes to its own slot in that.

        A GPU's tensors are filled through pinned memory, on its current stream.
        """
        wanted = self._tensors_as(dtype)
        pairs = list(zip(in_layout_order(out, wanted, partial=True), wanted, strict=True))
        targets = [arrays.pool(*x) if pages else arrays.target(*x, False) for x in pairs]
        token_major, paging = arrays.is_token_major(order), pages_to_wire(pages)
        sinks: list[staging.Sink | None] = [None] * len(pairs)
        late = set()
        for index, (value, (number, tensor)) in enumerate(pairs):
            if value is not None and targets[index] is None:
                runs = self.held(number)
                count = sum(map(len, runs)) if positions is None else self._count(positions)
                sinks[index] = staging.sink_into(value, number, tensor, count, token_major)
                late.add(number)
        told = on_layer
        if late and on_layer:
            told = lambda number: number in late or on_layer(number)  # noqa: E731
        _native.read(self._handle, positions, targets, token_major, told, dtype, paging)
        if late:
            staging.read_rows(self, sinks, positions, dtype, on_layer)

    def read(
        self,
        kind: Kind = "list",
        positions: range | None = None,
        *,
        layers: Sequence[int] | None = None,
        order: Order = "heads",
        dtype: Float | None = None,
        device: Any = None,
    ) -> dict[int, dict[str, Any]]:
        """Copies rows out, as {layer number: {name: [heads, tokens, head_size]}}."""
        token_major = arrays.is_token_major(order)
        counts = self.row_counts()
        if positions is not None:
            counts = [self._count(positions)] * len(counts)
        for number in layers or ():
            self.held(number)
        out = [
            arrays.empty(kind, tensor.dtype, arrays.shape_of(tensor, count, token_major), device)
            if layers is None or number in layers
            else None
            for (number, tensor), count in zip(self._tensors_as(dtype), counts, strict=True)
        ]
        self.read_into(out, positions, order=order, dtype=dtype)
        return _by_layer(self.layout.tensors, out)

    def read_state_into(self, out: Tensors) -> None:
        """Copies the state into contiguous arrays or tensors. None leaves one out."""
        wanted = self.layout.states
        values = in_layout_order(out, wanted, partial=True)
        targets = [arrays.target(*x, True) for x in zip(values, wanted, strict=True)]
        _native.read_state(self._handle, targets)
        late = [x if direct is None else None for x, direct in zip(values, targets, strict=True)]
        if any(x is not None for x in late):
            staging.read_state(self, late)

    def read_state(self, kind: Kind = "list", *, device: Any = None) -> dict[int, dict[str, Any]]:
        """Copies the state out, as {layer number: {name: tensor}}."""
        out = [arrays.empty(kind, x.dtype, x.shape, device) for _, x in self.layout.states]
        self.read_state_into(out)
        return _by_layer(self.layout.states, out)

    def views(
        self,
        layer: int,
        tensor: str = "keys",
        kind: Literal["memoryview", "numpy"] = "memoryview",
    ) -> Iterator[tuple[range, Any]]:
        """Each stored run of a tensor's rows, with its positions, without a copy.

        A run is read-only, is [tokens, heads, head_size], and keeps the snapshot's pages from
        being reused for as long as it lives, even after the snapshot is closed.
        """
        choose("a view's kind", kind, ("memoryview", "numpy"))
        held = self.held(layer)
        tensors = {x.name: x for number, x in self.layout.tensors if number == layer}
        if tensor not in tensors:
            raise NotFoundError(f"layer {layer} has no tensor {tensor!r}, but {list(tensors)}")
        return self._runs(layer, list(tensors).index(tensor), tensors[tensor], held, kind)

    def ids(self, positions: range | None = None) -> list[int]:
        """The token ids of `positions`, by default all that are kept."""
        return memoryview(_native.read_ids(self._handle, positions, False)).cast("i").tolist()

    def coords(self, positions: range | None = None) -> list[list[int]]:
        """The engine's coordinates of each token."""
        flat = memoryview(_native.read_ids(self._handle, positions, True)).cast("i").tolist()
        width = self.layout.coords
        return [flat[i : i + width] for i in range(0, len(flat), width)]

    def spans(self) -> list[Span]:
        """The spans that have a kept token, ascending."""
        return [Span(*span) for span in _native.read_spans(self._handle)]

    def metadata(self) -> dict[str, str]:
        """A copy of the metadata."""
        return dict(_native.read_metadata(self._handle))

    def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints, ascending."""
        return [Checkpoint(*item) for item in _native.read_checkpoints(self._handle)]

    def shared_bytes(self) -> int:
        """How many of `bytes` are in blocks that other sessions use too."""
        return _native.shared_bytes(self._handle)

    def copy_to(
        self, store: "Store", name: str | None = None, *, progress: Progress | None = None
    ) -> None:
        """Copies the session, as a new one, into any store."""
        store._call(_native.copy, self._handle, self.name if name is None else name, progress)

    def convert_to(
        self,
        store: "Store",
        name: str,
        dtype: str,
        *,
        tensor: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Conversion:
        """Makes an inexact copy whose keys and values, or only `tensor`, are in another dtype."""
        options = {"tensor": tensor, "dry_run": dry_run}
        before, after, errors, dropped = store._call(
            _native.convert, self._handle, name, dtype, options, progress
        )
        return Conversion(before, after, [Loss(*error) for error in errors], dropped)

    def export(
        self,
        path: StrPath,
        format: Format | None = None,
        *,
        mode: int = 0o600,
        flash_attention: bool | None = None,
        streams: int | None = None,
        slot_version: int | None = None,
        mlx_layout: Literal["0.31", "0.32"] | None = None,
        model: str | None = None,
        layer: int | None = None,
        tensor: str | None = None,
        positions: range | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Writes a file, atomically: by default safetensors, or npy if its name ends so.

        `flash_attention`, `streams` and `slot_version` describe a llama-server. `mlx_layout` is
        the release of mlx-lm, and `model` what its command line is to load. `layer`, `tensor` and
        `positions` choose what goes into an npy file.
        """
        if format is None:
            named = isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path)
            format = "npy" if named and named.endswith(".npy") else "safetensors"
        if positions is not None:
            self._count(positions)
        options = {
            "format": choose("the format", format, get_args(Format)),
            "mode": mode,
            "flash_attention": 0 if flash_attention is None else 1 if flash_attention else 2,
            "streams": streams,
            "slot_version": slot_version,
            "mlx_layout": choose("mlx_layout", mlx_layout, (None, "0.31", "0.32")),
            "model": model,
            "layer": layer,
            "tensor": tensor,
            "range.begin": None if positions is None else positions.start,
            "range.end": None if positions is None else positions.stop,
        }
        _native.export_file(self._handle, path, options, progress)

    def _tensors_as(self, dtype: Float | None) -> Sequence[tuple[int, Tensor]]:
        if dtype is None:
            return self.layout.tensors
        choose("the dtype", dtype, get_args(Float))
        return [(number, tensor._replace(dtype=dtype)) for number, tensor in self.layout.tensors]

    def _count(self, positions: range) -> int:
        if not isinstance(positions, range) or positions.step != 1:
            raise InvalidError(f"positions are a range with a step of 1, not {positions!r}")
        # No layer holds more, so the read refuses the range before memory is spent on it.
        return len(positions[: self.seq_len])

    def _runs(
        self, layer: int, index: int, tensor: Tensor, held: Sequence[range], kind: str
    ) -> Iterator[tuple[range, Any]]:
        for positions in held:
            position = positions.start
            while position < positions.stop:
                run, memory = _native.view_rows(self._handle, layer, index, position)
                shape = arrays.shape_of(tensor, len(run), token_major=True)
                yield run, arrays.view(kind, memory, tensor.dtype, shape)
                position = run.stop


def _by_layer(
    places: Sequence[tuple[int, Tensor | State]], values: Sequence[Any]
) -> dict[int, dict[str, Any]]:
    layers: dict[int, dict[str, Any]] = {}
    for (number, tensor), value in zip(places, values, strict=True):
        if value is not None:
            layers.setdefault(number, {})[tensor.name] = arrays.finish(value)
    return layers


class Snapshot(Mapping[str, FrozenSession]):
    """One committed state: a mapping of its sessions, and a context manager.

    Close it soon, since space that is freed under it cannot be reused. Threads that share one
    take turns.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, handle: _native.Snapshot) -> None:
        self._handle = handle

    def close(self) -> None:
        """Ends the snapshot, as soon as running calls and zero-copy views let go of it."""
        _native.close(self._handle)

    def usage(self) -> Usage:
        """The size of the store, its limits and its counters."""
        sizes, (counts, (hits, *misses)) = _native.usage(self._handle)
        by_reason = dict(zip(_REASONS[1:], misses, strict=True))
        usage = Usage(**sizes, counters=Counters(**counts, hits=hits, misses=by_reason))
        return usage._replace(budget=usage.budget or None)

    def list_scope(self, scope: str) -> list[str]:
        """The names of a scope's sessions. DamagedError if some session's scope is unreadable."""
        return _native.scope_names(self._handle, scope)

    def processes(self) -> list[Process]:
        """The other processes that have the store open now."""
        return [Process(**item) for item in _native.processes(self._handle)]

    def match(self, prompt: Prompt) -> "Reuse":
        """The longest reusable prefix, which may be the whole prompt. It writes nothing."""
        return reuse_from_wire(self, _native.match(self._handle, prompt._wire()))

    def _restore(self, prompt: Prompt, load: Callable[[FrozenSession], object] | None) -> "Reuse":
        def offer(candidate: _native.Session) -> tuple[str, bytes] | None:
            assert load is not None
            try:
                load(FrozenSession(candidate))
            except (DamagedError, WrongModelError, NotHeldError, UnsupportedError) as error:
                return error.status, str(error).replace("\0", " ").encode(errors="replace")
            return None

        found = _native.restore(self._handle, prompt._wire(), None if load is None else offer)
        return reuse_from_wire(self, found)

    def __getitem__(self, name: str) -> FrozenSession:
        return FrozenSession(self._find(name))

    def __contains__(self, name: object) -> bool:
        try:
            self._find(name)
        except NotFoundError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(_native.names(self._handle))

    def __len__(self) -> int:
        return self.usage().sessions

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<kvkeep.Snapshot, {'closed' if _native.is_closed(self._handle) else 'open'}>"

    def _repr_html_(self) -> str | None:
        return None if _native.is_closed(self._handle) else display.store(None, self)

    def _find(self, name: object) -> _native.Session:
        if not isinstance(name, str):
            raise NotFoundError(f"there is no session {name!r}; names are strings")
        try:
            return _native.find(self._handle, name)
        except InvalidError as error:
            raise NotFoundError(f"there is no such session: {error}") from None


@dataclass(frozen=True)
class Reuse:
    """The stored prefix of a prompt. As a context manager, it closes its snapshot."""

    tokens: int
    session: FrozenSession | None
    """The prefix, ready to be read; None if there are no tokens."""
    reason: Reason
    why: str
    """Why no more was reused, as a sentence."""
    base: Base
    """Keep this for `Store.save`."""
    snapshot: Snapshot = field(repr=False)
    transfer: Transfer | None = None
    """What the remote gave, or why it gave nothing; None if none was asked."""
    agreed: int = 0
    """With "cannot_go_back", how many tokens agree, and so where a checkpoint would help.
    Otherwise `tokens`. It counts only what the prompt's scope may reuse."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.snapshot.close()


def reuse_from_wire(snapshot: Snapshot, wire: tuple[Any, ...]) -> Reuse:
    tokens, handle, reason, why, base, agreed = wire
    session = None if handle is None else FrozenSession(handle)
    return Reuse(tokens, session, _REASONS[reason], why, Base(*base), snapshot, agreed=agreed)
