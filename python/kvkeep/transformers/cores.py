"""Frees the cores that PyTorch's idle threads hold."""

import ctypes
from contextlib import suppress
from functools import cache

import torch

# PyTorch gives a smaller operation to one thread.
_WORTH_THREADS = 1 << 16


def free_cores() -> None:
    """Puts those threads to sleep until PyTorch next needs them.

    With LLVM's or Intel's OpenMP they spin for 200 ms after each operation, and so take half the
    time of kvkeep's own threads. The setting that this changes is the calling thread's.
    """
    if (openmp := _openmp()) and (milliseconds := openmp.kmp_get_blocktime()):
        openmp.kmp_set_blocktime(0)
        try:
            torch.ones(_WORTH_THREADS, dtype=torch.uint8, device="cpu")
        finally:
            openmp.kmp_set_blocktime(milliseconds)


@cache
def _openmp() -> ctypes.CDLL | None:
    """A library's handle also finds the symbols of those that it is linked with."""
    with suppress(OSError):
        if hasattr(library := ctypes.CDLL(torch._C.__file__), "kmp_set_blocktime"):
            return library
    return None
