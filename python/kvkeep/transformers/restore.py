"""Reads a stored prefix into a cache's layers."""

from collections.abc import Sequence
from typing import Any

import torch

from ..snapshot import FrozenSession
from .anatomy import Anatomy, fill
from .calling import ordinary_tensors
from .cores import free_cores
from .layers import ByLayer
from .memory import allocate
from .room import can_use_room, leave_room


def restore(session: FrozenSession, anatomy: Anatomy, layers: Sequence[Any], room: int) -> None:
    """Full layers get `room` for so many more tokens. If a read fails, all are as they were."""
    with ordinary_tensors():
        tensors = _read_rows(session, anatomy, [room * can_use_room(x) for x in layers])
        if anatomy.layout.states:
            for number, states in _read_states(session, anatomy).items():
                tensors.setdefault(number, {}).update(states)
        fill(layers, anatomy.moulds, tensors, session.position)


def _read_rows(session: FrozenSession, anatomy: Anatomy, rooms: Sequence[int]) -> ByLayer:
    shapes = {
        (number, x.name): (1, x.heads, count + rooms[number], x.head_size)
        for (number, x), count in zip(anatomy.layout.tensors, session.row_counts(), strict=True)
    }
    on_host = [x for x in shapes if anatomy.devices[x].type == "cpu"]
    wanted = [(anatomy.dtypes[x], shapes[x]) for x in on_host]
    hosted = dict(zip(on_host, allocate(wanted) if wanted else (), strict=True))
    rows: ByLayer = {}
    for place, shape in shapes.items():
        number, name = place
        tensor = hosted[place] if place in hosted else _empty(anatomy, number, name, shape)
        rows.setdefault(number, {})[name] = leave_room(tensor, rooms[number])
    if rows:
        free_cores()
        session.read_into(rows)
    return rows


def _read_states(session: FrozenSession, anatomy: Anatomy) -> ByLayer:
    states: ByLayer = {}
    for number, x in anatomy.layout.states:
        states.setdefault(number, {})[x.name] = _empty(anatomy, number, x.name, x.shape)
    session.read_state_into(states)
    return states


def _empty(anatomy: Anatomy, number: int, name: str, shape: Sequence[int]) -> torch.Tensor:
    place = number, name
    return torch.empty(shape, dtype=anatomy.dtypes[place], device=anatomy.devices[place])
