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
        self.total_ms = milliseconds("the timeout", timeout)
        total = _FOR_EVER_MS if self.total_ms is None else self.total_ms
        self.slices = max(-(-total // SLICE_MS), 1)
        self.slice_ms = -(-total // self.slices)

    def call(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Repeats a call that waits for one slice, for as long as it times out."""
        spent_ms = 0.0
        while True:
            began = time.monotonic()
            try:
                return function(*args, **kwargs)
            except BusyError as error:
                took_ms = (time.monotonic() - began) * 1000
                # The first try may have worked for long before it came to wait.
                spent_ms += took_ms if spent_ms else self.slice_ms
                from_callback = error.__traceback__ and error.__traceback__.tb_next
                waited = took_ms >= self.slice_ms * 0.9 and not from_callback
                if not waited or spent_ms > (self.slices - 0.5) * self.slice_ms:
                    raise
