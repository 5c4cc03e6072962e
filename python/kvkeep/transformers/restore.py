"""Reads a stored prefix into a cache's layers."""

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from ..snapshot import FrozenSession
from .layers import ByLayer, fill_rows, fill_states
from .probe import Anatomy

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def restore(session: FrozenSession, anatomy: Anatomy, layers: Sequence[Any]) -> None:
    for number, rows in _read_rows(session, anatomy).items():
        fill_rows(layers[number], rows, session.position)
    if anatomy.layout.states:
        for number, states in session.read_state("torch").items():
            placed = {name: x.to(anatomy.devices[number, name]) for name, x in states.items()}
            fill_states(layers[number], placed)


def _read_rows(session: FrozenSession, anatomy: Anatomy) -> ByLayer:
    tensors = anatomy.layout.tensors
    if not tensors:
        return {}
    counts = zip(tensors, session.row_counts(), strict=True)
    out = _allocate(
        [
            (anatomy.dtypes[number, x.name], (1, x.heads, count, x.head_size))
            for (number, x), count in counts
        ]
    )
    session.read_into(out)
    rows: ByLayer = {}
    for (number, x), tensor in zip(tensors, out, strict=True):
        rows.setdefault(number, {})[x.name] = tensor.to(anatomy.devices[number, x.name])
    return rows


def _allocate(wanted: Sequence[tuple[torch.dtype, tuple[int, ...]]]) -> list[torch.Tensor]:
    """Tensors in one mapping of huge pages: faulting in small ones takes longer than the read.

    The model's next step replaces every one of them, which frees the mapping.
    """
    sizes = [_round_up(math.prod(shape) * dtype.itemsize, _ALIGNMENT) for dtype, shape in wanted]
    memory = mmap.mmap(-1, _round_up(sum(sizes), _HUGE_PAGE), flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        # A kernel without huge pages refuses the advice.
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    tensors, offset = [], 0
    for (dtype, shape), size in zip(wanted, sizes, strict=True):
        flat = torch.frombuffer(memory, dtype=dtype, count=math.prod(shape), offset=offset)
        tensors.append(flat.view(shape))
        offset += size
    return tensors


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
