"""Memory to restore into. Faulting in fresh pages takes longer than reading the store does."""

import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import torch

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
# conda's Python is built against an old C library, and lacks the name of this Linux advice.
_MADV_FREE = getattr(mmap, "MADV_FREE", 8)


_spare: deque[mmap.mmap] = deque(maxlen=1)


def allocate(wanted: Sequence[tuple[torch.dtype, tuple[int, ...]]]) -> list[torch.Tensor]:
    """Uninitialised tensors in one mapping, which is free again when the last of them is."""
    sizes = [_round_up(math.prod(shape) * dtype.itemsize, _ALIGNMENT) for dtype, shape in wanted]
    mapping = _take(sum(sizes))
    lease = memoryview(mapping)
    weakref.finalize(lease, _give_back, mapping).atexit = False
    tensors, offset = [], 0
    for (dtype, shape), size in zip(wanted, sizes, strict=True):
        flat = torch.frombuffer(lease, dtype=dtype, count=math.prod(shape), offset=offset)
        tensors.append(flat.view(shape))
        offset += size
    return tensors


def _take(size: int) -> mmap.mmap:
    with suppress(IndexError):
        if len(mapping := _spare.pop()) >= size:
            return mapping
    # The room for later turns costs nothing until it is touched.
    mapping = mmap.mmap(-1, _round_up(size + size // 4, _HUGE_PAGE), flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _advise(mapping, mmap.MADV_HUGEPAGE)
    return mapping


def _give_back(mapping: mmap.mmap) -> None:
    """It is kept only if the kernel may take the pages whenever it is short of them."""
    if _advise(mapping, _MADV_FREE):
        _spare.append(mapping)


def _advise(mapping: mmap.mmap, advice: int) -> bool:
    try:
        mapping.madvise(advice)
    except OSError:
        return False
    return True


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
