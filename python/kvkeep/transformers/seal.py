"""Notices that a cache was changed by anything but its model."""

from collections.abc import Sequence
from typing import Any

from ..errors import InvalidError
from .anatomy import Anatomy
from .layers import rows_of, tensors_of, unknown_layer
from .tensors import contents_of, place_of


class Seal:
    """The tensors as a pass left them."""

    def __init__(self, layers: Sequence[Any]) -> None:
        # Holding the tensors keeps others from getting their addresses.
        self._tensors = list(tensors_of(layers).values())
        self._places = [place_of(x) for x in self._tensors]
        self._contents: list[object] | None = None

    def cover_contents(self) -> None:
        """Also shows edits that PyTorch does not count, at the price of reading every byte."""
        if self._contents is None:
            self._contents = contents_of(self._tensors)

    def holds(self, layers: Sequence[Any]) -> bool:
        edited = self._contents is not None and self._contents != contents_of(self._tensors)
        return not edited and Seal(layers)._places == self._places

    def check(self, layers: Sequence[Any]) -> None:
        if not self.holds(layers):
            raise InvalidError(
                "a tensor of the cache was replaced or changed, so it may no longer be what the "
                "model made of its tokens; call resume for a new cache"
            )


def check_intact(layers: Sequence[Any], anatomy: Anatomy, position: int) -> None:
    """Refuses layers of another kind or length than the model left."""
    for number, (layer, mould) in enumerate(zip(layers, anatomy.moulds, strict=False)):
        if type(layer) is not mould.kind:
            raise unknown_layer(number, layer)
    for described in anatomy.layout.layers:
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
