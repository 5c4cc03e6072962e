"""The simplest update, one key and one value under a window, as a pure function."""

import operator
from array import array
from collections.abc import Iterable
from typing import Any, TypedDict

from .errors import InvalidError, WrongLayoutError

_NO_WINDOW = 2**63 - 1


class CacheResult(TypedDict):
    """The cache after an update, oldest token first."""

    keys: list[list[float]]
    values: list[list[float]]
    seq_len: int
    evicted_count: int


def update_kv_cache(
    cached_keys: Iterable[Iterable[float]] | None,
    cached_values: Iterable[Iterable[float]] | None,
    new_key: Iterable[float],
    new_value: Iterable[float],
    window_size: int | None = None,
) -> CacheResult:
    """Adds one token to a cache and keeps the newest `window_size`, or with None, all.

    The arguments are left unchanged, and the result shares no list with them. Numbers come back
    as floats. Mismatched dimensions and a window of 0 or less raise ValueError.
    """
    key, value = checked_pair(new_key, new_value)
    window = checked_window(window_size)
    keys = _cached("keys", cached_keys, len(key))
    values = _cached("values", cached_values, len(value))
    if len(keys) != len(values):
        raise InvalidError(f"the cache has {len(keys)} keys, but {len(values)} values")
    evicted = max(len(keys) + 1 - window, 0)
    return {
        "keys": [*keys[evicted:], key],
        "values": [*values[evicted:], value],
        "seq_len": len(keys) + 1 - evicted,
        "evicted_count": evicted,
    }


def checked_pair(new_key: Any, new_value: Any) -> tuple[list[float], list[float]]:
    key, value = _vector("the key", new_key), _vector("the value", new_value)
    if len(key) != len(value):
        raise InvalidError(
            f"the key has length {len(key)} and the value {len(value)}, but they must have the "
            "same dimension"
        )
    if not key:
        raise InvalidError("the key and the value are empty; give at least one number")
    return key, value


def checked_window(window_size: Any) -> int:
    if window_size is None:
        return _NO_WINDOW
    if isinstance(window_size, bool) or not hasattr(window_size, "__index__"):
        raise TypeError(f"the window must be an integer or None, not {window_size!r}")
    window = operator.index(window_size)
    if window <= 0:
        raise InvalidError(f"the window is {window}, but must be above 0; None keeps every token")
    return min(window, _NO_WINDOW)


def _vector(what: str, numbers: Any) -> list[float]:
    try:
        items = numbers.tolist() if hasattr(numbers, "tolist") else numbers
        return array("d", list(items)).tolist()
    except TypeError as error:
        raise TypeError(f"{what} must be a flat sequence of numbers: {error}") from None
    except OverflowError:
        raise InvalidError(f"{what} has a number that is too large for a float") from None


def _cached(what: str, given: Iterable[Any] | None, dimension: int) -> list[list[float]]:
    rows = [] if given is None else [_vector(f"each of the cached {what}", row) for row in given]
    for row in rows:
        if len(row) != dimension:
            raise WrongLayoutError(
                f"the new {what[:-1]} has dimension {dimension}, but the cache holds {what} of "
                f"dimension {len(row)}"
            )
    return rows
