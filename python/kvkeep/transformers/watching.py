"""Tells a cache what `generate` and the model are given. Other caches are left alone."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from threading import Lock
from typing import Any

import torch

from ..errors import InvalidError
from .calling import Calling
from .versions import GenerationMixin

_Arguments = tuple[Any, ...]
_hooking = Lock()


class Watcher:
    """A cache that wants to be told."""

    _calling: Calling

    def _generating(self, model: Any, given: Any, options: dict[str, Any]) -> Any:
        """A context manager around `generate`."""
        raise NotImplementedError

    def _before_forward(self, model: Any, inputs: dict[str, Any]) -> None:
        raise NotImplementedError

    def _after_forward(self, finished: bool) -> None:
        raise NotImplementedError


def watch_passes(model: Any) -> None:
    """The hooks stay on the model."""
    with _hooking:
        if _before_forward not in model._forward_pre_hooks.values():
            model.register_forward_pre_hook(_before_forward, with_kwargs=True)
            model.register_forward_hook(_after_forward, with_kwargs=True, always_call=True)


def _watcher(values: Iterable[Any]) -> Watcher | None:
    for value in values:
        if isinstance(value, Watcher):
            return value
    return None


def _renamed(model: Any, cache: Watcher, inputs: dict[str, Any]) -> dict[str, Any]:
    wanted = cache._calling.cache_name
    # Where the name is "cache", transformers takes the older ones too.
    names = (wanted, "past_key_values", "cache_params") if wanted == "cache" else (wanted,)
    if not any(inputs.get(name) is cache for name in names):
        raise InvalidError(f"{type(model).__name__} takes its cache as {wanted}=")
    return {wanted if x is cache else name: x for name, x in inputs.items()}


# These two are traced when the model is compiled, so they leave all work to the two after them.
def _before_forward(model: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    cache = _watcher((*args, *kwargs.values()))
    return None if cache is None else _tell_before(cache, model, args, kwargs)


def _after_forward(model: Any, args: _Arguments, kwargs: dict[str, Any], output: object) -> None:
    if (cache := _watcher((*args, *kwargs.values()))) is not None:
        _tell_after(cache, output is not None)


@torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
def _tell_before(cache: Watcher, model: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    inputs = dict(zip(cache._calling.parameters, args, strict=False)) | kwargs
    inputs = _renamed(model, cache, inputs)
    cache._before_forward(model, inputs)
    return (), inputs


@torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
def _tell_after(cache: Watcher, finished: bool) -> None:
    cache._after_forward(finished)


def _watched(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def generate(model: Any, /, *args: Any, **options: Any) -> Any:
        if (cache := _watcher(options.values())) is None:
            return original(model, *args, **options)
        options = _renamed(model, cache, options)
        candidates = (*args[:1], options.get("inputs"), options.get("input_ids"))
        given = next((x for x in candidates if x is not None), None)
        with cache._generating(model, given, options):
            return original(model, *args, **options)

    return generate


def _watch_generate() -> None:
    """`generate` shows the model only what follows the cache, and has no hook for the rest.

    The class is changed, at import, since `model.generate(x, cache=resume(...))` has looked the
    method up before `resume` runs. Whoever looked it up before the import holds a decorator, so
    the function in that decorator's closure is wrapped as well.
    """
    original = GenerationMixin.generate
    bare = inspect.unwrap(original)
    decorator = inspect.unwrap(original, stop=lambda x: vars(x).get("__wrapped__") is bare)
    for cell in getattr(decorator, "__closure__", None) or ():
        if cell.cell_contents is bare:
            cell.cell_contents = _watched(bare)
    GenerationMixin.generate = _watched(original)


_watch_generate()
