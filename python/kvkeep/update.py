"""One change to one session, and how it is handed to the extension."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from . import arrays
from .arrays import Order, int32s
from .cache import checked_window
from .errors import InvalidError, WrongLayoutError
from .layout import Layer, Layout, Model, State, Tensor, layout_to_wire, model_to_wire
from .records import Checkpoint, History, Pages, Progress, Source, Span, pages_to_wire

Tensors = Sequence[Any] | Mapping[int, Mapping[str, Any]]
"""Lists, arrays or tensors: flat in layout order, or as {layer number: {name: tensor}}."""


class Update(TypedDict, total=False):
    """Rewind, add tokens, evict, set state and metadata, and take a checkpoint, in that order.

    Every key is optional, and None is the same as leaving it out. kvk_update in kvkeep.h has
    the details.
    """

    rows: Tensors | None
    """Each is [heads, tokens, head_size] or [tokens, heads * head_size], with any strides, and
    may have a batch of 1 in front. One with fewer tokens than the update holds the newest."""
    order: Order
    """With "tokens", three dimensions are [tokens, heads, head_size]."""
    pages: Pages | None
    """Each of `rows` is a whole pool, in which a token is found by the position that it gets.
    Give `tokens` or `ids` too, and for a `Writer`, `expect_position`."""
    tokens: int | None
    """How many are added. By default, as many as there are ids, or else rows."""
    ids: Any
    coords: Any
    spans: Sequence[Span] | None
    layout: Layout | None
    """By default the session's own, or for a new session, that of `rows` and `state`."""
    model: Model | str | None
    scope: str | None
    expect_position: int | None
    expect_revision: int | None
    expect_new: bool
    replace: bool
    dry_run: bool
    pin: bool | None
    rewind_to: int | None
    window_size: int | None
    sinks: int | None
    state: Tensors | None
    state_position: int | None
    metadata: Mapping[str, str | None] | None
    """Keys to set. A value of None removes its key."""
    inexact_from: int | None
    checkpoint: bool | str
    """Keep one at the new position. A string is its label."""
    max_checkpoints: int | None
    drop_checkpoint: int | None
    source: Source | None
    history: History | None
    checkpoints: Sequence[Checkpoint] | None
    progress: Progress | None


def needs_layout(update: Update) -> bool:
    """Whether the update has memory that only a layout can give a size to."""
    sized = ("rows", "state", "coords", "source", "checkpoints")
    return update.get("layout") is None and any(update.get(key) is not None for key in sized)


def to_wire(name: str | None, update: Update, layout: Layout | None) -> dict[str, Any]:
    """The update as the extension takes it. `layout` describes its tensors."""
    for key in update.keys() - Update.__optional_keys__:
        raise TypeError(f"an update has no option {key!r}; see kvkeep.Update")
    wire = {key: value for key, value in update.items() if value is not None}
    wire.update(
        session=name,
        layout=layout_to_wire(layout),
        model=model_to_wire(update.get("model")),
        window=checked_window(update.get("window_size")),
        token_major=arrays.is_token_major(update.get("order") or "heads"),
        pages=pages_to_wire(update.get("pages")),
        unpin=update.get("pin") is not None and not update["pin"],
    )
    if isinstance(label := update.get("checkpoint"), str):
        wire.update(checkpoint=True, checkpoint_label=label)
    if (metadata := update.get("metadata")) is not None:
        wire["metadata"] = tuple(metadata.items())
    if "ids" in wire:
        wire["ids"] = int32s(wire["ids"])
    if "coords" in wire:
        wire["coords"] = int32s(wire["coords"], any_shape=True, what="coordinates")
    if layout is None:
        if needs_layout(update):
            raise InvalidError("tensors cannot be stored without a layout; give one")
        return wire
    if (rows := update.get("rows")) is not None:
        wire["rows"] = _inputs(rows, layout.tensors, paged=wire["pages"] is not None)
    if (state := update.get("state")) is not None:
        wire["state"] = _inputs(state, layout.states, packed=True)
    return wire


def _inputs(
    given: Tensors,
    wanted: Sequence[tuple[int, Tensor | State]],
    packed: bool = False,
    paged: bool = False,
) -> list[Any]:
    pairs = zip(in_layout_order(given, wanted), wanted, strict=True)
    return [arrays.pool(*pair) if paged else arrays.source(*pair, packed) for pair in pairs]


def in_layout_order(
    given: Tensors, wanted: Sequence[tuple[int, Tensor | State]], partial: bool = False
) -> Sequence[Any]:
    """One value for each wanted tensor. If `partial`, a mapping may leave some out."""
    if not isinstance(given, Mapping):
        if len(given) != len(wanted):
            raise WrongLayoutError(f"the layout has {len(wanted)} tensors, not {len(given)}")
        return given
    _check_named(given)
    named = {(number, name): x for number, layer in given.items() for name, x in layer.items()}
    values = [named.pop((number, tensor.name), None) for number, tensor in wanted]
    for number, name in named:
        raise WrongLayoutError(f"the layout has no tensor {name!r} in layer {number!r}")
    for value, (number, tensor) in zip(values, wanted, strict=True):
        if value is None and not partial:
            raise WrongLayoutError(f"{tensor.name!r} of layer {number} is missing")
    return values


def _check_named(given: Mapping[int, Any]) -> None:
    for number, layer in given.items():
        if not isinstance(layer, Mapping):
            raise TypeError(
                f"{number!r} maps to a {type(layer).__name__}; give tensors as "
                "{layer number: {name: tensor}}, or as a flat list"
            )


def infer_layout(update: Update) -> Layout:
    """The layout of a new session. Flat rows are taken as each layer's keys and values."""
    rows, state = update.get("rows"), update.get("state")
    rows, state = {} if rows is None else rows, {} if state is None else state
    # The heads of a single tensor must not pass for keys and values.
    is_single = getattr(rows, "ndim", 4) < 4
    if not isinstance(rows, Mapping) and not is_single and len(rows) % 2 == 0:
        rows = {i // 2: {"keys": rows[i], "values": rows[i + 1]} for i in range(0, len(rows), 2)}
    if not (isinstance(rows, Mapping) and isinstance(state, Mapping) and (rows or state)):
        raise InvalidError("give the new session a layout, or {layer number: {name: tensor}}")
    _check_named(rows)
    _check_named(state)
    token_major = arrays.is_token_major(update.get("order") or "heads")
    layers = []
    for number in sorted({*rows, *state}):
        tensors = [_tensor(name, x, token_major) for name, x in rows.get(number, {}).items()]
        states = [State(name, *arrays.describe(x)) for name, x in state.get(number, {}).items()]
        layers.append(Layer(number, tensors, states))
    coords = update.get("coords")
    return Layout(layers, 0 if coords is None else arrays.describe(coords)[1][-1])


def _tensor(name: str, value: Any, token_major: bool) -> Tensor:
    dtype, shape = arrays.describe(value)
    if len(shape) < 2:
        raise InvalidError(f"{name!r} has shape {list(shape)}; give [heads, tokens, head size]")
    heads = 1 if len(shape) == 2 else shape[-2 if token_major else -3]
    return Tensor(name, dtype, heads, shape[-1])
