"""Time-outs, as the library takes them."""

import math

from .errors import InvalidError

# With no time-out at all, the library would soon give up a wait for this process's snapshots.
FOR_EVER_MS = 2**62
_SLICE_MS = 250


def milliseconds(what: str, seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if not seconds >= 0:
        raise InvalidError(f"{what} is {seconds!r}; give seconds, 0 or more, or None")
    return math.ceil(min(seconds * 1000, FOR_EVER_MS))


def slices_of(timeout: float | None) -> tuple[int, int]:
    """How many waits, of how many milliseconds. Ctrl-C gets in between them."""
    total = milliseconds("the timeout", timeout)
    if total is None:
        total = FOR_EVER_MS
    count = max(-(-total // _SLICE_MS), 1)
    return count, -(-total // count)
