"""Room behind restored rows, so that a pass adds its own there and does not copy them all.

On a CPU, a layer's `torch.cat` takes a third of a step's time, and longer than the restore does.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .versions import DynamicLayer

# How many more tokens fit behind a tensor. Only the newest view of the memory has it, so no other
# view, and no cropped or replaced tensor, can write there.
_ROOM = "_kvkeep_room"
_NAMES = ("keys", "values")


def can_use_room(layer: Any) -> bool:
    return type(layer) is DynamicLayer


def leave_room(rows: torch.Tensor, room: int) -> torch.Tensor:
    """All but the last `room` tokens."""
    if room:
        rows = rows[:, :, :-room]
        vars(rows)[_ROOM] = room
    return rows


def append_in_room(layer: Any, keys: Any, values: Any) -> bool:
    """Does what the layer's `update` would, if there is room and nothing records the pass."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or not can_use_room(layer):
        return False
    if not (_fits(layer.keys, keys) and _fits(layer.values, values)):
        return False
    layer.keys, layer.values = _grown(layer.keys, keys), _grown(layer.values, values)
    return True


def give_up_room(layers: Sequence[Any]) -> None:
    """Callers expect contiguous tensors, and the room may hold an earlier cache's rows."""
    for layer in filter(can_use_room, layers):
        for name in _NAMES:
            rows = getattr(layer, name)
            if rows is not None and rows.untyped_storage().nbytes() > rows.nbytes:
                setattr(layer, name, rows.clone(memory_format=torch.contiguous_format))


def _fits(rows: Any, new: Any) -> bool:
    if not (room := getattr(rows, _ROOM, 0)) or not torch.is_tensor(new) or new.dim() != 4:
        return False
    alike = len({(x.dtype, x.device, x.shape[:2], x.shape[3]) for x in (rows, new)}) == 1
    return alike and new.shape[2] <= room


def _grown(rows: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    batch, heads, held, size = rows.shape
    grown = rows.as_strided((batch, heads, held + new.shape[2], size), rows.stride())
    vars(grown)[_ROOM] = vars(rows).pop(_ROOM) - new.shape[2]
    grown[:, :, held:] = new
    return grown
