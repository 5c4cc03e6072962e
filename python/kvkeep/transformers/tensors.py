"""Digests of tensors, and cheaper ways to see that one has changed."""

import ctypes
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import itemgetter

import torch

from .._native import digest
from .cores import free_cores

_SAMPLE_BYTES = 16 << 10
# A prime, so that the words which are added up lie in different rows and columns.
_FOLDS = 61
_WORTH_THREADS = 32 << 20

Digests = dict[tuple[int, int], bytes]
"""By address and size, so they hold only while the tensors live and stay as they are."""


def is_readable(tensor: torch.Tensor) -> bool:
    """Not offloaded, sharded or packed."""
    return not (tensor.is_meta or tensor.is_quantized or hasattr(tensor, "__tensor_flatten__"))


def digest_of(tensor: torch.Tensor, known: Digests | None = None) -> bytes:
    """The same on every device."""
    found = known.get((tensor.data_ptr(), tensor.nbytes)) if known and _is_run(tensor) else None
    found = found or digest(_bytes(tensor.detach().cpu()).numpy())
    return f"{tensor.dtype}{list(tensor.shape)}".encode() + found


def place_of(tensor: torch.Tensor) -> object:
    """Changes with every edit that PyTorch counts.

    It counts none through `.data` or NumPy, in inference mode, or by a fused optimiser.
    """
    if tensor.is_meta:
        return None
    address = None if hasattr(tensor, "__tensor_flatten__") else tensor.data_ptr()
    return address, tensor.is_inference() or tensor._version


def contents_of(
    tensors: Sequence[torch.Tensor], *, sampled: bool = False, into: Digests | None = None
) -> list[object]:
    """Changes with any byte, or if `sampled`, with any in the middle of a tensor.

    What it reads on the CPU is noted in `into`, for `digest_of`.
    """
    runs, sums = [], defaultdict(list)
    for tensor in tensors:
        if not is_readable(tensor) or not (size := tensor.nbytes):
            continue
        count = min(size, _SAMPLE_BYTES) if sampled else size
        start = (size - count) // 16 * 8
        if _is_run(tensor):
            # Slicing would take longer than digesting a sample does.
            runs.append((tensor.data_ptr() + start, count))
        else:
            sums[tensor.device].append(_checksum(_bytes(tensor)[start : start + count], sampled))
    # Each device is waited for once.
    found: list[object] = [digest_of(torch.cat(group)) for group in sums.values()]
    digests = _digest_runs(runs)
    if into is not None:
        into |= digests
    return found + [digests[run] for run in runs]


def _is_run(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and tensor.is_contiguous())


def _digest_runs(runs: Sequence[tuple[int, int]]) -> Digests:
    """The largest go first, so that the threads end together."""
    pending = deque(sorted(set(runs), key=itemgetter(1)))
    digests: Digests = {}

    def work() -> None:
        with suppress(IndexError):
            while True:
                address, size = run = pending.pop()
                digests[run] = digest((ctypes.c_char * size).from_address(address))

    if sum(size for _, size in pending) < _WORTH_THREADS:
        work()
        return digests
    free_cores()
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(threads - 1):
            pool.submit(work)
        work()
    return digests


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().contiguous().view(-1)
    # One element is contiguous with any stride, but can be viewed as bytes only with 1.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _checksum(content: torch.Tensor, sampled: bool) -> torch.Tensor:
    """A few bytes that stand for many, worked out where those are."""
    whole = len(content) // (8 * _FOLDS) * (8 * _FOLDS)
    if sampled or not whole:
        return content
    if content.storage_offset() % 8:
        content = content.clone()
    words = content[:whole].view(torch.int64).view(_FOLDS, -1).sum(0)
    # Without the shift, any two flips of a top bit would cancel.
    mixed = (words ^ (words >> 31)) * torch.arange(1, 2 * len(words), 2, device=words.device)
    return torch.cat([_bytes(mixed.sum()), content[whole:]])
