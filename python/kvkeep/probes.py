"""Comparing models by what they compute; see KVK_PROBE_NOTE in kvkeep.h."""

from collections.abc import Iterable
from math import prod
from typing import Any

from . import _native, arrays, lists
from .layout import State

PROBE_NOTE = _native.PROBE_NOTE


def probe(tensors: Iterable[Any], tolerance: float) -> str:
    """Condenses the cache of a few fixed tokens, for a model's note `PROBE_NOTE`.

    Two models that both have one are the same only if their `probe_distance` is within the larger
    `tolerance`. The lists, arrays or tensors must always come in the same order and shapes.
    """
    return _native.probe([_sample(x) for x in tensors], tolerance)


def probe_distance(a: str, b: str) -> float:
    """About the relative error of the tensors that differ most."""
    return _native.probe_distance(a, b)


def _sample(tensor: Any) -> tuple[str, int, Any]:
    dtype, shape = arrays.describe(tensor)
    flat = (
        list(lists.flatten(tensor)[0]) if isinstance(tensor, list | tuple) else tensor.reshape(-1)
    )
    return dtype, prod(shape), arrays.source(flat, (0, State("probe", dtype, shape)), packed=True)
