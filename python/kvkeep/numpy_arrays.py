"""NumPy's arrays. Nothing here runs until the caller gives or asks for one."""

from importlib import import_module
from typing import Any

from .dtypes import LONG_NAMES, SHORT_NAMES
from .errors import InvalidError, UnsupportedError


def dtype_name(dtype: Any) -> str:
    return SHORT_NAMES.get(dtype.name, dtype.name)


def source(value: Any, packed: bool) -> Any:
    if not value.dtype.isnative:
        value = value.byteswap().view(value.dtype.newbyteorder())
    broadcast = any(step == 0 and n > 1 for step, n in zip(value.strides, value.shape, strict=True))
    if broadcast or (packed and not value.flags.c_contiguous):
        value = value.copy(order="C")
    return _bits(value)


def target(value: Any) -> Any:
    if not value.dtype.isnative:
        raise InvalidError("cannot read into an array of the other byte order")
    return _bits(value)


def empty(dtype: str, shape: tuple[int, ...]) -> Any:
    return import_module("numpy").empty(shape, _dtype(dtype))


def view(memory: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    return import_module("numpy").frombuffer(memory, _dtype(dtype)).reshape(shape)


def _bits(value: Any) -> Any:
    # The buffer protocol has no code for the dtypes of ml_dtypes.
    return value.view(f"u{value.itemsize}")


def _dtype(dtype: str) -> Any:
    if not dtype.startswith(("bf16", "f8")):
        return LONG_NAMES[dtype]
    try:
        return getattr(import_module("ml_dtypes"), LONG_NAMES[dtype])
    except ImportError:
        raise UnsupportedError(
            f'NumPy has no {dtype}; install ml_dtypes, or read as "torch" or "list"'
        ) from None
