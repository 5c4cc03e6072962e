"""Reads into PyTorch tensors that the library cannot write to, such as a GPU's.

The store fills one of two pinned buffers while the device empties the other, and each layer is
sent as soon as it is checked. Copies run on the device's current stream.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from . import lists, torch_tensors
from .dtypes import carrier
from .errors import NotHeldError, WrongLayoutError
from .layout import Tensor

if TYPE_CHECKING:
    from .snapshot import FrozenSession

# Always one size: PyTorch rounds up to a power of two, and keeps each size for good.
BUFFER_BYTES = 128 << 20
_ALIGNMENT = 64


class Sink(NamedTuple):
    """Where one tensor's rows go. `put` queues the copy of a slice of them, given as a matrix."""

    device: Any
    put: Callable[[slice, Any], object]


class _Piece(NamedTuple):
    """Some or all of a layer. `rows` counts from the first that is read."""

    layer: int
    positions: range | None
    rows: slice
    size: int
    is_last: bool = True


def sink_into(
    target: Any, number: int, tensor: Tensor, tokens: int, token_major: bool = False
) -> Sink:
    """For a tensor of one of the shapes that `read_into` takes."""
    row, heads = _row_of(tensor), tensor.heads
    split = (tokens, heads, row / heads) if token_major else (heads, tokens, row / heads)
    if (shape := tuple(target.shape)) in (split, (1, *split)):
        target = target[0] if len(shape) == 4 else target
        target = target if token_major else target.transpose(0, 1)
    elif shape in ((tokens, row), (1, tokens, row)):
        target = target[0] if len(shape) == 3 else target
    else:
        raise WrongLayoutError(
            f"the array for {tensor.name!r} of layer {number} has the shape {list(shape)}; "
            f"give {[int(x) for x in split]} or {[tokens, row]}"
        )
    return Sink(target.device, lambda rows, staged: _copy(target[rows], staged))


def read_rows(
    session: "FrozenSession",
    sinks: Sequence[Sink | None],
    positions: range | None,
    dtype: Literal["f64", "f32", "f16", "bf16"] | None = None,
    on_layer: Callable[[int], object] | None = None,
) -> None:
    """`sinks` are in layout order. No copy is in flight afterwards, even after a failure."""
    layers: dict[int, list[tuple[int, Tensor, Sink]]] = {}
    for index, (place, sink) in enumerate(zip(session._tensors_as(dtype), sinks, strict=True)):
        if sink:
            layers.setdefault(place[0], []).append((index, place[1], sink))
    pieces = [
        piece
        for number, members in layers.items()
        for piece in _pieces(session, number, [x for _, x, _ in members], positions)
    ]

    def send(batch: dict[int, _Piece], staged: list[Any], number: int) -> None:
        for index, _, sink in layers[number]:
            sink.put(batch[number].rows, staged[index])
        if on_layer and batch[number].is_last:
            on_layer(number)

    with closing(_Buffers(x.device for x in sinks if x)) as buffers:
        for shared, group in groupby(pieces, key=lambda x: x.positions):
            for batch in _batches(group, lambda x: x.size):
                buffers.switch()
                staged: list[Any] = [None] * len(sinks)
                for piece in batch:
                    for index, x, _ in layers[piece.layer]:
                        shape = piece.rows.stop - piece.rows.start, _row_of(x)
                        staged[index] = buffers.take(x.dtype, shape)
                told = partial(send, {x.layer: x for x in batch}, staged)
                session.read_into(staged, shared, dtype=dtype, on_layer=told)


def read_state(session: "FrozenSession", targets: Sequence[Any]) -> None:
    """`targets` are in layout order, and None leaves one out."""
    wanted = [(i, x) for i, (_, x) in enumerate(session.layout.states) if targets[i] is not None]
    with closing(_Buffers(targets[index].device for index, _ in wanted)) as buffers:
        for batch in _batches(wanted, lambda x: targets[x[0]].nbytes + _ALIGNMENT):
            buffers.switch()
            staged: list[Any] = [None] * len(targets)
            for index, state in batch:
                staged[index] = buffers.take(state.dtype, targets[index].shape)
            session.read_state_into(staged)
            for index, _ in batch:
                _copy(targets[index], staged[index])


def mark(device: Any) -> Any:
    """An event that follows all the work on the device's current stream."""
    module = import_module("torch").get_device_module(device)
    if device.type == "cpu":
        return module.Event()
    # Or else a thread that waits for it spins on a core.
    event = module.Event(**({"blocking": True} if device.type == "cuda" else {}))
    event.record(module.current_stream(device))
    return event


class _Buffers:
    """Two buffers that take turns. Each is written again only once the devices have read it."""

    def __init__(self, devices: Iterable[Any]) -> None:
        self._devices = set(filter(_has_streams, devices))
        self._memory: list[Any] = [None, None]
        self._reads: list[list[Any]] = [[], []]
        self._turn = self._used = 0

    def switch(self) -> None:
        self._reads[self._turn] = [mark(x) for x in self._devices if self._used]
        self._turn, self._used = 1 - self._turn, 0
        for event in self._reads[self._turn]:
            event.synchronize()

    def take(self, dtype: str, shape: tuple[int, ...]) -> Any:
        kind = torch_tensors.dtype_named(carrier(dtype))
        start = self._used + -self._used % _ALIGNMENT
        self._used = start + math.prod(shape) * kind.itemsize
        if not self._devices or self._used > BUFFER_BYTES:
            return torch_tensors.empty(carrier(dtype), shape)
        if self._memory[self._turn] is None:
            self._memory[self._turn] = torch_tensors.empty("u8", (BUFFER_BYTES,), pinned=True)
        return self._memory[self._turn][start : self._used].view(kind).view(shape)

    def close(self) -> None:
        for device in self._devices:
            mark(device).synchronize()


def _pieces(
    session: "FrozenSession", layer: int, tensors: Sequence[Tensor], positions: range | None
) -> Iterator[_Piece]:
    """The whole layer, unless a buffer cannot hold it."""
    held = session.held(layer)
    if positions and not any(positions[0] in x and positions[-1] in x for x in held):
        raise NotHeldError(f"layer {layer} of {session.name!r} holds {list(held)}, not {positions}")
    runs = held if positions is None else [positions]
    row_bytes = sum(
        _row_of(x) * torch_tensors.dtype_named(carrier(x.dtype)).itemsize for x in tensors
    )
    padding, count, done = len(tensors) * _ALIGNMENT, sum(map(len, runs)), 0
    most = max((BUFFER_BYTES - padding) // row_bytes, 1)
    if count <= most:
        yield _Piece(layer, positions, slice(0, count), count * row_bytes + padding)
        return
    for part in (run[i : i + most] for run in runs for i in range(0, len(run), most)):
        rows, done = slice(done, done + len(part)), done + len(part)
        yield _Piece(layer, part, rows, len(part) * row_bytes + padding, done == count)


def _batches(items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    """As many at a time as a buffer holds."""
    batch: list[Any] = []
    for item in items:
        if batch and sum(map(size_of, [*batch, item])) > BUFFER_BYTES:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _row_of(tensor: Tensor) -> int:
    return lists.stored_shape(tensor.dtype, (tensor.heads * tensor.head_size,))[0]


def _copy(target: Any, staged: Any) -> None:
    target.copy_(staged.view(target.shape), non_blocking=_has_streams(target.device))


def _has_streams(device: Any) -> bool:
    module = getattr(import_module("torch"), device.type, None)
    return device.type != "cpu" and hasattr(module, "current_stream")
