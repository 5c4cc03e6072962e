"""Nested lists of numbers, to and from packed memory."""

import math
from array import array
from dataclasses import dataclass
from itertools import chain
from typing import Any

from . import _native
from .dtypes import CODES, code_of, is_blocked
from .errors import InvalidError


def flatten(nested: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The numbers in row-major order, and their shape."""
    items, shape = list(nested), [len(nested)]
    while items and isinstance(items[0], list | tuple):
        shape.append(len(items[0]))
        if not all(isinstance(x, list | tuple) and len(x) == shape[-1] for x in items):
            raise InvalidError("the lists are ragged; give every row the same length")
        if len(shape) > 8:
            raise InvalidError("the lists are nested more than 8 deep")
        items = list(chain.from_iterable(items))
    if items and hasattr(items[0], "ndim") and items[0].ndim:
        raise TypeError("one tensor is given as a list of arrays; stack them, or flatten the list")
    return items, tuple(shape)


def stored_shape(dtype: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of an array that holds these elements: a quantised row counts its bytes."""
    if is_blocked(dtype) and shape:
        return (*shape[:-1], _native.dtype_bytes(dtype, shape[-1]))
    return shape


def strided(memory: Any, dtype: str, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Packed memory with a shape, as the extension takes it."""
    size = 1 if is_blocked(dtype) else _native.dtype_bytes(dtype, 1)
    return memory, size, stored_shape(dtype, shape)


def pack(nested: Any, dtype: str) -> tuple[Any, ...]:
    """Rounds numbers to a dtype, and refuses one that it cannot hold."""
    items, shape = flatten(nested)
    memory: Any
    try:
        if dtype.startswith("ggml_") or (dtype[0] in "iu" and all(type(x) is int for x in items)):
            memory = array(code_of(dtype), items)
        else:
            memory = _native.encode(dtype, array("d", items))
    except OverflowError:
        raise InvalidError(f"a number is outside the range of {dtype}") from None
    return strided(memory, dtype, shape)


@dataclass
class Pending:
    """Memory that a read fills, and that then becomes lists."""

    dtype: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.memory = bytearray(_native.dtype_bytes(self.dtype, math.prod(self.shape)))

    def unpack(self) -> Any:
        items: list[Any]
        if self.dtype in CODES or self.dtype.startswith("ggml_"):
            items = memoryview(self.memory).cast(code_of(self.dtype)).tolist()
        else:
            numbers = _native.decode(self.dtype, self.memory, math.prod(self.shape))
            items = memoryview(numbers).cast("d").tolist()
        for depth in range(len(self.shape) - 1, 0, -1):
            size = self.shape[depth]
            items = [items[i * size : (i + 1) * size] for i in range(math.prod(self.shape[:depth]))]
        return items if self.shape else items[0]
