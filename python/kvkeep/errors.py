"""The exceptions. A failure changes nothing, but for `dropped_sessions` and "unknown_outcome"."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any


class Error(Exception):
    """Any failure of kvkeep's. `status` is the C library's word for it, such as "no_space"."""

    status = "invalid"
    dropped_sessions: Mapping[str, int] = MappingProxyType({})
    """The sessions that the call had deleted before it failed, and the bytes that each freed."""

    def __str__(self) -> str:
        # KeyError would put quotes around the message.
        return Exception.__str__(self)


class InvalidError(Error, ValueError):
    """An argument or an input file is wrong in itself, or past a limit."""


class WrongLayoutError(InvalidError):
    """Shapes, dtypes or token ids do not fit the session."""

    status = "wrong_layout"


class WrongModelError(InvalidError):
    """Another model computed the session."""

    status = "wrong_model"


class ClosedError(Error, ValueError):
    """The store or snapshot is closed, or the snapshot belongs to the parent process."""

    status = "closed"


class NotFoundError(Error, KeyError):
    """There is no such store, session, layer or file."""

    status = "not_found"


class NotHeldError(Error, IndexError):
    """A position is gone, or not yet reached."""

    status = "not_held"


class ConflictError(Error):
    """The session is not as the caller expected."""

    status = "conflict"


class BaseGoneError(ConflictError):
    """What a save was to build on is gone. Save again, with no base and all the tokens."""

    status = "base_gone"


class BusyError(Error):
    """Somebody else is in the way. Try again."""

    status = "busy"


class DamagedError(Error):
    """Stored data failed a check."""

    status = "damaged"


class UnsupportedError(Error):
    """A newer format, an unsafe setting, or a change through a store that only reads."""

    status = "unsupported"


class StorageError(Error, OSError):
    """The disk or the budget is full, memory or the system failed, or this is no store."""

    status = "io"


_CLASSES: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "limit": InvalidError,
    "wrong_layout": WrongLayoutError,
    "wrong_model": WrongModelError,
    "closed": ClosedError,
    "forked": ClosedError,
    "not_found": NotFoundError,
    "not_held": NotHeldError,
    "conflict": ConflictError,
    "base_gone": BaseGoneError,
    "busy": BusyError,
    "damaged": DamagedError,
    "unsupported": UnsupportedError,
    "read_only": UnsupportedError,
    "io": StorageError,
    "no_space": StorageError,
    "no_memory": StorageError,
    "not_a_store": StorageError,
    "unknown_outcome": StorageError,
}


def error_for(status: str, message: bytes) -> Error:
    """The exception for a failure in the extension, which calls this."""
    error = _CLASSES.get(status, Error)(message.decode(errors="backslashreplace"))
    error.status = status
    return error


def choose(what: str, word: Any, words: tuple[str | None, ...]) -> int:
    """The index of an option's word, which is its number in C."""
    if word not in words:
        raise InvalidError(f"{what} is {word!r}; give one of {', '.join(map(repr, words))}")
    return words.index(word)
