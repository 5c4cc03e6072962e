"""Reads a stored prefix into a cache's layers."""

from collections.abc import Sequence
from typing import Any

from ..snapshot import FrozenSession
from .layers import ByLayer, fill_rows, fill_states
from .memory import allocate
from .probe import Anatomy


def restore(session: FrozenSession, anatomy: Anatomy, layers: Sequence[Any]) -> None:
    if anatomy.layout.tensors:
        for number, rows in _read_rows(session, anatomy).items():
            fill_rows(layers[number], rows, session.position)
    if anatomy.layout.states:
        for number, states in session.read_state("torch").items():
            placed = {name: x.to(anatomy.devices[number, name]) for name, x in states.items()}
            fill_states(layers[number], placed)


def _read_rows(session: FrozenSession, anatomy: Anatomy) -> ByLayer:
    tensors = anatomy.layout.tensors
    wanted = [
        (anatomy.dtypes[number, x.name], (1, x.heads, count, x.head_size))
        for (number, x), count in zip(tensors, session.row_counts(), strict=True)
    ]
    out = allocate(wanted)
    session.read_into(out)
    rows: ByLayer = {}
    for (number, x), tensor in zip(tensors, out, strict=True):
        rows.setdefault(number, {})[x.name] = tensor.to(anatomy.devices[number, x.name])
    return rows
