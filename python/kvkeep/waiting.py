"""Waits in short slices. The library sleeps through signals, so Ctrl-C gets in between them."""

import math
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .errors import BusyError, InvalidError

SLICE_MS = 250
_CREATION_MS = 10000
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
        tries = 0
        while True:
            tries += 1
            began = time.monotonic()
            try:
                return function(*args, **kwargs)
            except BusyError as error:
                waited = (time.monotonic() - began) * 1000 >= self.slice_ms * 0.9
                if not waited or tries >= min(self.slices, _most_slices(error)):
                    raise


def _most_slices(error: BusyError) -> float:
    """The library gives up on two waits whatever the timeout, since they may never end."""
    from_callback = error.__traceback__ and error.__traceback__.tb_next
    if from_callback or "this process's open snapshots" in str(error):
        return 1
    return _CREATION_MS / SLICE_MS if "creating a store" in str(error) else math.inf
