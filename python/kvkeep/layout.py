"""What a session is made of, and what computed it. These are plain values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple


class Tensor(NamedTuple):
    """A tensor that gains heads x head_size elements with each token.

    K and V are called "keys" and "values". `dtype` is "f64", "f32", "f16", "bf16", "f8_e4m3",
    "f8_e5m2", "i8" to "i64", "u8" to "u64", "q8_0", "q4_0" or "ggml_N"; see `dtype_of`.
    """

    name: str
    dtype: str
    heads: int
    head_size: int


class State(NamedTuple):
    """A tensor that is replaced whole, such as a recurrent layer's."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, init=False)
class Layer:
    """A layer under its number in the model.

    With a `window` it keeps only that many of the newest tokens, and the first `sinks`.
    """

    number: int
    tensors: tuple[Tensor, ...]
    states: tuple[State, ...]
    window: int | None
    sinks: int

    def __init__(
        self,
        number: int,
        tensors: Iterable[Tensor] = (),
        states: Iterable[State] = (),
        window: int | None = None,
        sinks: int = 0,
    ) -> None:
        vars(self).update(
            number=number,
            tensors=tuple(Tensor(*tensor) for tensor in tensors),
            states=tuple(State(name, dtype, tuple(shape)) for name, dtype, shape in states),
            window=window,
            sinks=sinks,
        )


@dataclass(frozen=True, init=False, repr=False)
class Layout:
    """Layers by ascending number, and how many coordinates the engine has per token (M-RoPE).

    "Layout order" counts tensors layer by layer: layer 0's K and V, then layer 1's. States are
    counted the same way, on their own.
    """

    layers: tuple[Layer, ...]
    coords: int

    def __init__(self, layers: Iterable[Layer], coords: int = 0) -> None:
        vars(self).update(layers=tuple(layers), coords=coords)

    @classmethod
    def uniform(cls, layers: int, dtype: str, heads: int, head_size: int) -> "Layout":
        """Layers that are all alike, with keys and values of one shape."""
        tensors = [Tensor(name, dtype, heads, head_size) for name in ("keys", "values")]
        return cls(Layer(number, tensors) for number in range(layers))

    @cached_property
    def tensors(self) -> tuple[tuple[int, Tensor], ...]:
        """Each per-token tensor with its layer's number, in layout order."""
        return tuple((layer.number, tensor) for layer in self.layers for tensor in layer.tensors)

    @cached_property
    def states(self) -> tuple[tuple[int, State], ...]:
        """Each state tensor with its layer's number, in layout order."""
        return tuple((layer.number, state) for layer in self.layers for state in layer.states)

    @cached_property
    def _wire(self) -> tuple[Any, ...]:
        layers = tuple((x.number, x.tensors, x.states, x.window, x.sinks) for x in self.layers)
        return layers, self.coords

    def __repr__(self) -> str:
        coords = f", coords={self.coords}" if self.coords else ""
        if len(self.layers) <= 2:
            return f"Layout({list(self.layers)}{coords})"
        return f"Layout([{self.layers[0]}, and {len(self.layers) - 1} more]{coords})"


@dataclass(frozen=True)
class Model:
    """What computed a cache. The name and `fields` must agree; `notes` only inform."""

    name: str
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    notes: Mapping[str, str] = field(default_factory=dict, compare=False)


@lru_cache(maxsize=32)
def layout_from_wire(wire: tuple[Any, ...]) -> Layout:
    layers, coords = wire
    return Layout((Layer(*layer) for layer in layers), coords)


def layout_to_wire(layout: Layout | None) -> tuple[Any, ...] | None:
    if layout is None:
        return None
    if not isinstance(layout, Layout):
        raise TypeError(f"a layout must be a kvkeep.Layout, not {type(layout).__name__}")
    return layout._wire


def model_to_wire(model: Model | str | None) -> tuple[Any, ...] | None:
    if model is None:
        return None
    if isinstance(model, Model):
        return model.name, tuple(model.fields.items()), tuple(model.notes.items())
    return model, (), ()
