"""Finds out which of the caller's hooks change what a model computes.

No digest can cover a hook's code and all that it reads, and most hooks only look. So each is
wrapped, and what goes into it is compared with what comes out.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from .layers import tensors_of
from .tensors import contents_of, place_of
from .versions import DynamicCache

# What these put on a model moves or records tensors, or follows from weights and adapters.
_LIBRARIES = {"accelerate", "deepspeed", "kernels", "kvkeep", "peft", "torch", "transformers"}


class Watch(threading.local):
    """Whether this thread is in a pass that kvkeep relies on, and a hook was caught in it."""

    active = False
    caught = False


watch = Watch()


class Watched:
    """Stands in for a hook, under the hook's own handle."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        self.hook = hook
        self.meddles = False

    def __call__(self, module: Any, *values: Any) -> Any:
        if self.meddles or not watch.active:
            return self.hook(module, *values)
        return self._compare(module, values)

    @torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
    def _compare(self, module: Any, values: tuple[Any, ...]) -> Any:
        before = _summary(values)
        result = self.hook(module, *values)
        # A forward hook's result replaces the last of the values, and a pre-hook's all.
        kept = result is None or _summary(result) in (_summary(values[-1]), before)
        if not kept or _summary(values) != before:
            self.meddles = watch.caught = True
        return result


@contextmanager
def watching() -> Iterator[None]:
    outer, watch.active = watch.active, True
    try:
        yield
    finally:
        watch.active = outer


def watched_hooks(hooks: dict[Any, Any]) -> list[tuple[Any, bool]]:
    """Wraps the caller's among a module's hooks. Gives each one's key, and whether it meddles."""
    found = []
    for key, hook in list(hooks.items()):
        if not isinstance(hook, Watched) and is_foreign(hook):
            hooks[key] = hook = Watched(hook)
        if isinstance(hook, Watched):
            found.append((key, hook.meddles))
    return found


def global_hooks() -> list[dict[Any, Any]]:
    names = ("_global_forward_pre_hooks", "_global_forward_hooks")
    return [getattr(torch.nn.modules.module, name, {}) for name in names]


def is_foreign(function: Any) -> bool:
    return home_of(function).partition(".")[0] not in _LIBRARIES


def home_of(function: Any) -> str:
    """The module with its code. A wrapper's `__module__` is that of what it wraps."""
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__func__", function)
    return str(getattr(function, "__globals__", {}).get("__name__") or type(function).__module__)


def _summary(value: Any) -> list[object]:
    if torch.is_tensor(value):
        return [value.shape, *contents_of([value])]
    if isinstance(value, DynamicCache):
        return [place_of(x) for x in tensors_of(value.layers).values()]
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in _summary(each)]
    return [value if isinstance(value, int | float | str | None) else id(value)]
