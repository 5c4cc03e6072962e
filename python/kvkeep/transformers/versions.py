"""Which releases of transformers are known to work."""

from collections.abc import Iterator
from contextlib import contextmanager

import transformers

from ..errors import UnsupportedError

OLDEST, NEWEST = "5.17", "5.27.1"
INSTALLED: str = transformers.__version__
VERSIONS = f"transformers {INSTALLED} is installed, and kvkeep is tested with {OLDEST} to {NEWEST}"


@contextmanager
def blaming_the_release() -> Iterator[None]:
    """These errors are what a renamed attribute or a changed signature looks like."""
    try:
        yield
    except (AttributeError, TypeError, LookupError) as error:
        raise UnsupportedError(f"kvkeep cannot run the model ({error!r}); {VERSIONS}") from error


def _number(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


if _number(INSTALLED) < _number(OLDEST):
    raise ImportError(f"transformers is too old: {VERSIONS}")
try:
    from transformers import (
        DynamicCache,
        DynamicLayer,
        GenerationMixin,
        PreTrainedModel,
        StaticCache,
    )
except ImportError as error:
    raise ImportError(f"{error}; {VERSIONS}") from error

__all__ = ["DynamicCache", "DynamicLayer", "GenerationMixin", "PreTrainedModel", "StaticCache"]
