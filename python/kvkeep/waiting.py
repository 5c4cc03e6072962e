"""Waits in short slices. The library sleeps through signals, so Ctrl-C gets in between them."""

import math
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .errors import BusyError, InvalidError

SLICE_MS = 250
_FOR_EVER_MS = 2**62
_P = ParamSpec("_P")
_T = TypeVar("_T")


def milliseconds(what: str, seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if not seconds >= 0:
        raise InvalidError(f"{what} is {seconds!r}; give seconds, 0 or more, or None")
    return math.ceil(min(seconds * 1000, _FOR_EVER_MS))


class Patience:
    """A timeout, as a number of equal slices."""

    def __init__(self, timeout: float | None) -> None:
        total = milliseconds("the timeout", timeout)
        total = _FOR_EVER_MS if total is None else total
        self.slices = max(-(-total // SLICE_MS), 1)
        self.slice_ms = -(-total // self.slices)

    def call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Repeats a call that waits for one slice, for as long as it times out."""
        left = self.slices
        while True:
            began = time.monotonic()
            try:
                return function(*args, **kwargs)
            except BusyError as error:
                left -= 1
                waited = (time.monotonic() - began) * 1000 >= self.slice_ms * 0.9
                # One with a traceback of its own came from the caller's callback.
                if left == 0 or not waited or (error.__traceback__ and error.__traceback__.tb_next):
                    raise
