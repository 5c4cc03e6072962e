"""PyTorch's tensors. Nothing here runs until the caller gives or asks for one."""

from functools import cache
from importlib import import_module
from typing import Any

from .dtypes import LONG_NAMES, SHORT_NAMES
from .errors import InvalidError


@cache
def dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return SHORT_NAMES.get(name, name)


def source(value: Any, packed: bool) -> tuple[Any, ...]:
    _check_dense(value)
    if not value.is_cpu or value.is_neg():
        value = value.detach().resolve_neg().cpu()
    if packed or 0 in value.stride():
        value = value.detach().contiguous()
    return _memory(value)


def target(value: Any, packed: bool) -> tuple[Any, ...] | None:
    """None if the library cannot write to it."""
    _check_dense(value)
    if value.requires_grad:
        raise InvalidError("cannot read into a tensor that requires grad; detach it first")
    if not value.is_cpu or value.is_neg() or (packed and not value.is_contiguous()):
        return None
    return _memory(value)


def dtype_named(dtype: str) -> Any:
    return getattr(import_module("torch"), LONG_NAMES[dtype])


def empty(dtype: str, shape: tuple[int, ...], device: Any = "cpu", pinned: bool = False) -> Any:
    torch = import_module("torch")
    return torch.empty(shape, dtype=dtype_named(dtype), device=device, pin_memory=pinned)


def _check_dense(value: Any) -> None:
    if value.is_meta or value.is_nested or dtype_name(value.layout) != "strided":
        raise InvalidError("the tensor is sparse, nested or has no data; give a dense one")


def _memory(value: Any) -> tuple[Any, ...]:
    storage = value.untyped_storage()
    extent = storage.data_ptr(), storage.nbytes(), value.storage_offset()
    return storage, value.element_size(), value.shape, value.stride(), extent
