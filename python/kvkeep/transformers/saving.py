"""Writes a cache's layers to a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import BaseGoneError, InvalidError
from ..layout import Layout
from ..records import Base, Prompt
from ..store import Store
from ..update import Update
from .layers import ByLayer, check_known, rows_of, states_of


@dataclass(frozen=True)
class Moment:
    """The windows and states at one position. Full layers still hold theirs later on."""

    position: int
    windows: ByLayer
    states: ByLayer

    @classmethod
    def of(cls, layers: Sequence[Any], layout: Layout, position: int) -> "Moment":
        windows = {x.number: rows_of(layers[x.number]) for x in layout.layers if x.window}
        states = {x.number: states_of(layers[x.number]) for x in layout.layers if x.states}
        return cls(position, windows, states)

    def copy(self) -> "Moment":
        """States change in place, and a window is a view that keeps its whole pass alive."""
        return Moment(self.position, _clone(self.windows), _clone(self.states))


class Seal:
    """Notices that a tensor was replaced, or changed in place, between two passes."""

    def __init__(self, layers: Sequence[Any]) -> None:
        # Holding the tensors keeps others from getting their addresses.
        self._tensors = [
            x for layer in layers for x in (rows_of(layer) | states_of(layer)).values()
        ]
        self._marks = [(x.data_ptr(), x.is_inference() or x._version) for x in self._tensors]

    def check(self, layers: Sequence[Any]) -> None:
        if Seal(layers)._marks != self._marks:
            raise InvalidError(
                "a tensor of the cache was replaced or changed, so it may no longer be what the "
                "model made of its tokens; call resume for a new cache"
            )


def check_intact(layers: Sequence[Any], layout: Layout, position: int) -> None:
    """Refuses layers that were changed other than by the model."""
    check_known(layers)
    for described in layout.layers:
        layer = layers[described.number]
        if not described.tensors:
            continue
        held = min(position, described.window or position)
        lengths = {x.shape[2] for x in rows_of(layer).values()} or {0}
        if layer.get_seq_length() != position or lengths != {held}:
            raise InvalidError(
                f"layer {described.number} of the cache no longer holds what the model made of "
                f"its {position} tokens; call resume for a new cache"
            )


def save_moment(
    store: Store, prompt: Prompt, base: Base, layers: Sequence[Any], moment: Moment, update: Update
) -> Base:
    """Stores up to the moment, where the prompt ends, and returns the new base."""
    assert prompt.layout is not None
    rows = {x.number: rows_of(layers[x.number]) for x in prompt.layout.layers if not x.window}
    update = update | {"state": moment.states or None}
    try:
        return store.save(prompt, base, _since(base.position, rows, moment), **update).base
    except BaseGoneError:
        return store.save(prompt, None, _since(0, rows, moment), **update).base


def _since(begin: int, full: ByLayer, moment: Moment) -> ByLayer | None:
    count = moment.position - begin
    if count == 0:
        return None
    rows = {
        number: {name: x.narrow(2, begin, count) for name, x in named.items()}
        for number, named in full.items()
    }
    for number, named in moment.windows.items():
        rows[number] = {name: x[:, :, -count:] for name, x in named.items()}
    return rows


def _clone(tensors: ByLayer) -> ByLayer:
    return {
        number: {name: x.detach().clone() for name, x in named.items()}
        for number, named in tensors.items()
    }
