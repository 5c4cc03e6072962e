"""Hands lists, arrays and tensors to the extension, which checks their shapes and bounds.

It takes a buffer with a shape and strides of its own; or (buffer, item size, shape) for packed
memory; or (owner, item size, shape, strides in items, (address, bytes, offset in items)).
"""

import math
import sys
from array import array
from typing import Any, Literal

from . import _native, lists, numpy_arrays, torch_tensors
from .dtypes import LONG_NAMES, carrier, code_of
from .errors import InvalidError, WrongLayoutError, choose
from .layout import State, Tensor

Kind = Literal["list", "numpy", "torch"]
Order = Literal["heads", "tokens"]
Place = tuple[int, Tensor | State]

_FAMILIES = dict.fromkeys("efd", "f") | dict.fromkeys("bhilq", "i") | dict.fromkeys("BHILQ", "u")
_INTEGERS = {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}


def is_token_major(order: Order) -> bool:
    return choose("the order", order, ("heads", "tokens")) == 1


def shape_of(tensor: Tensor, tokens: int, token_major: bool) -> tuple[int, ...]:
    if token_major:
        return tokens, tensor.heads, tensor.head_size
    return tensor.heads, tokens, tensor.head_size


def dtype_of(value: Any) -> str:
    """kvkeep's name, such as "bf16", for a NumPy or PyTorch dtype, or for that of an array."""
    if _is(value, "torch", "dtype"):
        return _supported(torch_tensors.dtype_name(value))
    if _is(value, "numpy", "dtype"):
        return _supported(numpy_arrays.dtype_name(value))
    return describe(value)[0]


def describe(value: Any) -> tuple[str, tuple[int, ...]]:
    """The dtype and the shape. Lists are f64."""
    if isinstance(value, list | tuple):
        return "f64", lists.flatten(value)[1]
    if _is(value, "torch", "Tensor") or _is(value, "numpy", "ndarray"):
        return dtype_of(value.dtype), tuple(value.shape)
    memory = _buffer(value)
    return _supported(_buffer_dtype(memory)), memory.shape or ()


def source(value: Any, place: Place, packed: bool) -> Any:
    """Memory to store. It is copied only if the library cannot read it where it is."""
    if isinstance(value, list | tuple):
        return lists.pack(value, place[1].dtype)
    if _is(value, "torch", "Tensor"):
        _check(torch_tensors.dtype_name(value.dtype), place)
        return torch_tensors.source(value, packed)
    if _is(value, "numpy", "ndarray"):
        _check(numpy_arrays.dtype_name(value.dtype), place)
        return numpy_arrays.source(value, packed)
    return _checked_buffer(value, place)


def int32s(numbers: Any, any_shape: bool = False, what: str = "token ids") -> "array[int]":
    """A copy of one sequence, with or without a batch of 1; or with `any_shape`, of all of them."""
    dtype, memory = _integers(numbers)
    if memory is None:
        items, shape = lists.flatten(
            numbers.tolist() if hasattr(numbers, "tolist") else list(numbers)
        )
    else:
        shape = describe(numbers)[1]
    if not any_shape and math.prod(shape[:-1]) != 1:
        raise InvalidError(f"the {what} have shape {list(shape)}; give one sequence, not a batch")
    try:
        if memory is None:
            return array("i", items)
        result = array("i", [0]) * math.prod(shape)
        if _native.narrow(memory, dtype.startswith("i"), result):
            return result
    except TypeError as error:
        raise TypeError(f"{what} must be integers: {error}") from None
    except OverflowError:
        pass
    raise InvalidError(f"{what} must fit in 32 bits")


def _integers(value: Any) -> tuple[str, Any]:
    """The dtype and the memory of an array of integers. All else has none, and goes as a list."""
    if _is(value, "torch", "Tensor"):
        dtype = torch_tensors.dtype_name(value.dtype)
        is_plain = dtype in _INTEGERS and value.ndim
        return dtype, torch_tensors.source(value, False) if is_plain else None
    if _is(value, "numpy", "ndarray"):
        dtype = numpy_arrays.dtype_name(value.dtype)
        is_plain = dtype in _INTEGERS and value.ndim and not hasattr(value, "mask")
        return dtype, numpy_arrays.source(value, False) if is_plain else None
    try:
        memory = memoryview(value)
    except TypeError:
        return "", None
    dtype = _buffer_dtype(memory)
    return dtype, memory if dtype in _INTEGERS and memory.ndim else None


def target(value: Any, place: Place, packed: bool) -> Any:
    """Memory to read into, or None for a tensor that must go through staging.py."""
    if value is None:
        return None
    if _is(value, "torch", "Tensor"):
        _check(torch_tensors.dtype_name(value.dtype), place)
        return torch_tensors.target(value, packed)
    if _is(value, "numpy", "ndarray"):
        _check(numpy_arrays.dtype_name(value.dtype), place)
        return numpy_arrays.target(value)
    if isinstance(value, lists.Pending):
        return lists.strided(value.memory, value.dtype, value.shape)
    return _checked_buffer(value, place)


def pool(value: Any, place: Place) -> Any:
    """Pages to store from or to read into, which are too many to go through a copy."""
    if _is(value, "torch", "Tensor") and (not value.is_cpu or value.is_neg()):
        raise InvalidError(
            f"the pool for {place[1].name!r} of layer {place[0]} is not plain memory on the CPU; "
            "copy the pages that you need through a pool that is"
        )
    return target(value, place, False)


def empty(kind: Kind, dtype: str, shape: tuple[int, ...], device: Any) -> Any:
    """Uninitialised memory to read into, which `finish` makes the result of."""
    choose("the kind", kind, ("list", "numpy", "torch"))
    if kind != "torch" and device is not None:
        raise InvalidError('only the kind "torch" has a device')
    if kind == "list":
        return lists.Pending(dtype, shape)
    stored = carrier(dtype), lists.stored_shape(dtype, shape)
    if kind == "numpy":
        return numpy_arrays.empty(*stored)
    return torch_tensors.empty(*stored, "cpu" if device is None else device)


def finish(value: Any) -> Any:
    return value.unpack() if isinstance(value, lists.Pending) else value


def view(kind: str, memory: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    shape = lists.stored_shape(dtype, shape)
    if kind == "numpy":
        return numpy_arrays.view(memory, carrier(dtype), shape)
    return memoryview(memory).cast(code_of(dtype), shape)


def _is(value: Any, library: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def _buffer(value: Any) -> memoryview:
    try:
        return memoryview(value)
    except TypeError:
        raise TypeError(f"expected an array or a tensor, not {type(value).__name__}") from None


def _buffer_dtype(memory: memoryview) -> str:
    family = _FAMILIES.get(memory.format.lstrip("@=<" if sys.byteorder == "little" else "@=>"))
    return f"{family}{8 * memory.itemsize}" if family else memory.format


def _checked_buffer(value: Any, place: Place) -> memoryview:
    memory = _buffer(value)
    _check(_buffer_dtype(memory), place)
    return memory


def _supported(dtype: str) -> str:
    if dtype not in LONG_NAMES:
        raise InvalidError(f"kvkeep has no dtype {dtype}; convert it to one of {list(LONG_NAMES)}")
    return dtype


def _check(dtype: str, place: Place) -> None:
    number, tensor = place
    if dtype != tensor.dtype and dtype != carrier(tensor.dtype):
        raise WrongLayoutError(
            f"{tensor.name!r} of layer {number} is {tensor.dtype}, but the array is {dtype}; "
            f"give one of {carrier(tensor.dtype)}"
        )
