"""Gets tensors out of transformers' own cache layers, and puts them back.

Only the tensors are known by name. A layer's flags and counters are learnt from a real one.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from ..errors import UnsupportedError
from .versions import VERSIONS, DynamicCache

Named = dict[str, torch.Tensor]
ByLayer = dict[int, Named]
# An attribute's name, and a key if the attribute is a dict.
_Path = tuple[Any, ...]

_STATES = ("conv_states", "recurrent_states")


def check_known(layers: Sequence[Any]) -> None:
    """Nothing says what a layer from elsewhere does with more tokens than were tried."""
    for number, layer in enumerate(layers):
        if type(layer).__module__ != DynamicCache.__module__:
            raise unknown_layer(number, layer)


def unknown_layer(number: int, layer: Any, detail: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"layer {number} of the cache is a {type(layer).__name__}{detail}; kvkeep stores only "
        f"transformers' dynamic full, sliding, indexed and linear-attention layers; {VERSIONS}"
    )


def window_of(layer: Any) -> int | None:
    """The model's window counts the token being read, which is not yet in the cache."""
    return layer.sliding_window - 1 if getattr(layer, "is_sliding", False) else None


def rows_of(layer: Any) -> Named:
    """The per-token tensors, as [batch, heads, tokens, head size]."""
    rows = {name: getattr(layer, name, None) for name in ("keys", "values", "indexer_keys")}
    for name, x in getattr(layer, "compressed_states", {}).items():
        rows[f"{name}_keys"] = x
    return {
        name: x.unsqueeze(1) if name.endswith("_keys") else x
        for name, x in rows.items()
        if x is not None
    }


def states_of(layer: Any) -> Named:
    return {
        f"{kind}_{index}": state
        for kind in _STATES
        for index, state in getattr(layer, kind, {}).items()
        if state is not None
    }


def tensors_of(layers: Sequence[Any]) -> dict[tuple[int, str], torch.Tensor]:
    return {
        (number, name): tensor
        for number, layer in enumerate(layers)
        for name, tensor in (rows_of(layer) | states_of(layer)).items()
    }


class Mould:
    """Turns an empty layer into one that the model has written to."""

    def __init__(self, number: int, layers: Sequence[Any], lengths: Sequence[int]) -> None:
        """`layers` are the same layer of two caches, which hold `lengths` tokens."""
        self.kind = type(layers[0])
        self._tensors: dict[str, _Path] = {}
        self._constants: dict[_Path, Any] = {}
        self._counters: dict[_Path, Any] = {}
        stored = rows_of(layers[0]) | states_of(layers[0])
        first, second = map(_attributes, layers)
        for path in first | second:
            a: Any = first.get(path)
            b: Any = second.get(path)
            if (name := _name_of(path)) in stored:
                self._tensors[name] = path
            elif _plain(a) == _plain(b):
                self._constants[path] = a
            elif _is_count(a) and _is_count(b) and b - a == lengths[1] - lengths[0]:
                self._counters[path] = a - lengths[0]
            else:
                raise unknown_layer(number, layers[0], f", which also keeps {path[0]}")

    def fill(self, layer: Any, tensors: Named, position: int) -> None:
        """Hands the tensors over, where the layer's own `update` would copy them."""
        for path, value in self._constants.items():
            _set(layer, path, value.clone() if torch.is_tensor(value) else copy.copy(value))
        for path, start in self._counters.items():
            _set(layer, path, start + position)
        for name, x in tensors.items():
            _set(layer, self._tensors[name], x.squeeze(1) if name.endswith("_keys") else x)


def _attributes(layer: Any) -> dict[_Path, Any]:
    found: dict[_Path, Any] = {}
    for name, value in vars(layer).items():
        if isinstance(value, dict):
            found |= {(name, key): each for key, each in value.items()}
        else:
            found[name,] = value
    return found


def _name_of(path: _Path) -> str:
    return f"{path[1]}_keys" if path[0] == "compressed_states" else "_".join(map(str, path))


def _set(layer: Any, path: _Path, value: Any) -> None:
    if len(path) == 1:
        setattr(layer, path[0], value)
    else:
        getattr(layer, path[0])[path[1]] = value


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if torch.is_tensor(value) else value


def _is_count(value: Any) -> bool:
    return type(_plain(value)) is int
