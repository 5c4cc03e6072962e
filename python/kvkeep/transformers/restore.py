"""Reads a stored prefix into a cache's layers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ..snapshot import FrozenSession
from ..store import Store
from .layers import ByLayer, fill_rows, fill_states
from .memory import allocate
from .probe import Anatomy

_BYTES_PER_THREAD = 16 << 20
_MAX_THREADS = 4


def restore(store: Store, session: FrozenSession, anatomy: Anatomy, layers: Sequence[Any]) -> None:
    if anatomy.layout.tensors:
        for number, rows in _read_rows(store, session, anatomy).items():
            fill_rows(layers[number], rows, session.position)
    if anatomy.layout.states:
        for number, states in session.read_state("torch").items():
            placed = {name: x.to(anatomy.devices[number, name]) for name, x in states.items()}
            fill_states(layers[number], placed)


def _read_rows(store: Store, session: FrozenSession, anatomy: Anatomy) -> ByLayer:
    tensors = anatomy.layout.tensors
    wanted = [
        (anatomy.dtypes[number, x.name], (1, x.heads, count, x.head_size))
        for (number, x), count in zip(tensors, session.row_counts(), strict=True)
    ]
    out = allocate(wanted)
    _read_in_parallel(store, session, out)
    rows: ByLayer = {}
    for (number, x), tensor in zip(tensors, out, strict=True):
        rows.setdefault(number, {})[x.name] = tensor.to(anatomy.devices[number, x.name])
    return rows


def _read_in_parallel(store: Store, session: FrozenSession, out: list[torch.Tensor]) -> None:
    worthwhile = max(sum(x.nbytes for x in out) // _BYTES_PER_THREAD, 1)
    count = min(torch.get_num_threads(), _MAX_THREADS, worthwhile)
    first, *others = (
        [x if i * count // len(out) == share else None for i, x in enumerate(out)]
        for share in range(count)
    )
    with ThreadPoolExecutor(count) as pool:
        reads = [pool.submit(_read_apart, store, session, share) for share in others]
        session.read_into(first)
        for read in reads:
            read.result()


def _read_apart(store: Store, session: FrozenSession, out: list[torch.Tensor | None]) -> None:
    """Threads take turns in one snapshot. Another will do while the session is unchanged."""
    with store.snapshot() as snapshot:
        now = snapshot.get(session.name)
        if now is not None and now.revision == session.revision:
            session = now.at(session.position)
        session.read_into(out)
