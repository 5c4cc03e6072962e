"""Reads a stored prefix into a cache's layers."""

from collections.abc import Sequence
from typing import Any

from ..snapshot import FrozenSession
from .anatomy import Anatomy, fill
from .calling import ordinary_tensors
from .layers import ByLayer
from .memory import allocate


def restore(session: FrozenSession, anatomy: Anatomy, layers: Sequence[Any]) -> None:
    """If a read fails, the layers are as they were."""
    with ordinary_tensors():
        tensors = _read_rows(session, anatomy) if anatomy.layout.tensors else {}
        if anatomy.layout.states:
            for number, states in session.read_state("torch").items():
                tensors.setdefault(number, {}).update(states)
        for number, named in tensors.items():
            tensors[number] = {k: x.to(anatomy.devices[number, k]) for k, x in named.items()}
        fill(layers, anatomy.moulds, tensors, session.position)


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
        rows.setdefault(number, {})[x.name] = tensor
    return rows
