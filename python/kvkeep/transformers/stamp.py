"""A quick look at a model, which shows whether it has changed. It holds within one process."""

import json
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .adapters import adapter_switches, is_adapted
from .hooks import global_hooks, home_of, is_foreign, watched_hooks
from .tensors import place_of

Volatile = dict[int, frozenset[str]]
"""By a module's id, the attributes and buffers that the model itself changes as it runs."""
# Each one's value, and then its members, since a hook may add to a list that stays the same object.
_Attributes = dict[str, list[Any]]

SCALARS = (bool, int, float, str, type(None))
# Every module has most of these. transformers sets the rest at any time, to no effect on a cache.
BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"} | {
    "_compiled_call",
    "_is_hf_initialized",
    "_last_compile_config",
    "_output_capturing_hooks_installed",
    "_previous_max_cache_length",
    "config",
    "generation_config",
    "rope_deltas",
}
_BY_LENGTH = ("inv_freq", "long_inv_freq", "max_seq_len_cached")
_EXPERTS_KERNEL = "_experts_implementation_internal"


class Stamp(NamedTuple):
    """Equal stamps mean the same model, but for edits of tensors that PyTorch does not count."""

    places: list[object]
    settings: list[object]
    hooks: list[tuple[Any, bool]]

    @property
    def is_steered(self) -> bool:
        return any(meddles for _, meddles in self.hooks)


Look = tuple[Stamp, list[torch.Tensor]]


def look_at(model: Any, volatile: Volatile) -> Look:
    """The stamp, and every tensor that the model computes with."""
    settings: list[object] = [autocast_of(model), json.dumps(model.config, default=_settings)]
    kinds: dict[type, None] = {}
    tensors, hook_lists = [], global_hooks()
    for module in modules_of(model):
        own, skipped = vars(module), volatile.get(id(module), BOOKKEEPING)
        kinds[type(module)], adapted = None, is_adapted(module)
        settings.append(_identity(module))
        for name in sorted(own.keys() - skipped):
            if isinstance(value := own[name], SCALARS):
                settings.append(value)
            elif isinstance(value, torch.Tensor):
                tensors.append(value)
            elif isinstance(value, list | tuple | dict) and not adapted:
                parts = _members(value)
                tensors += [x for x in parts if isinstance(x, torch.Tensor)]
                settings.append([x if isinstance(x, SCALARS) else id(x) for x in parts])
            else:
                settings.append(_identity(value))
        tensors += module._parameters.values()
        if module._buffers:
            tensors += [x for name, x in module._buffers.items() if name not in skipped]
        if module._forward_pre_hooks or module._forward_hooks:
            hook_lists += [module._forward_pre_hooks, module._forward_hooks]
        if adapted:
            settings.append(repr(adapter_switches(module)))
    settings += [_identity(x) for x in _code_of(kinds)]
    distinct = list({id(x): x for x in tensors if x is not None}.values())
    hooks = [found for each in hook_lists for found in watched_hooks(each)]
    return Stamp([place_of(x) for x in distinct], settings, hooks), distinct


def modules_of(model: Any) -> Iterator[Any]:
    """`model.modules()` builds every name on the way, and takes several times as long."""
    pending = [model]
    while pending:
        if (module := pending.pop()) is not None:
            yield module
            pending.extend(module._modules.values())


def attributes_of(model: Any) -> dict[int, _Attributes]:
    """What `volatile_since` compares with."""
    return {id(module): _attributes(module) for module in modules_of(model)}


def volatile_since(before: dict[int, _Attributes], model: Any, known: Volatile) -> Volatile:
    """Adds what has changed in some passes, and what dynamic and long RoPE will change."""
    found = dict(known)
    for module in modules_of(model):
        old, new = before.get(id(module), {}), _attributes(module)
        names = {name for name, parts in new.items() if _differ(parts, old.get(name, [None]))}
        if (kept := frequencies_name(module)) != "inv_freq":
            prefixes = [name.removesuffix(kept) for name in new if name.endswith(kept)]
            names |= {prefix + name for prefix in prefixes for name in _BY_LENGTH}
        if names:
            found[id(module)] = known.get(id(module), BOOKKEEPING) | names
    return found


def _attributes(module: Any) -> _Attributes:
    return {name: [x, *_members(x)] for name, x in (vars(module) | module._buffers).items()}


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _differ(new: list[Any], old: list[Any]) -> bool:
    pairs = zip(new, old, strict=False)
    return len(new) != len(old) or not all(
        x is y or (isinstance(x, SCALARS) and isinstance(y, SCALARS) and x == y) for x, y in pairs
    )


def frequencies_name(module: Any) -> str:
    """Dynamic and long RoPE replace their frequencies while running, and keep the original."""
    # A wrapper of PEFT's may raise anything when it is asked for what it lacks.
    kind = "" if is_adapted(module) else str(getattr(module, "rope_type", ""))
    return "original_inv_freq" if "dynamic" in kind or "longrope" in kind else "inv_freq"


def has_foreign_code(model: Any) -> bool:
    """The caller's own code may read a variable that no stamp shows.

    A wrapper around the whole model is left out, since it cannot reach into the layers.
    """
    parts = [module for module in modules_of(model) if module is not model]
    code = [*(module.forward for module in parts), *_code_of(set(map(type, parts)))]
    return any(_is_callers(home) for home in {home_of(x) for x in code if is_foreign(x)})


def _is_callers(home: str) -> bool:
    """Kernels and quantisers come from installed packages, and a model's code from the hub."""
    path = getattr(sys.modules.get(home), "__file__", None) or ""
    is_library = home.partition(".")[0] in {"transformers_modules", *sys.stdlib_module_names}
    return not is_library and "-packages" not in path


def autocast_of(model: Any) -> str | None:
    kind = model.device.type
    enabled = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return str(torch.get_autocast_dtype(kind)) if enabled else None


def _settings(value: Any) -> Any:
    if not hasattr(value, "to_dict"):
        return str(value)
    settings = {**vars(value), "id2label": None}
    # On a GPU, `generate` changes from one of these kernels to the other after the prompt.
    if settings.get(_EXPERTS_KERNEL) == "batched_mm":
        settings[_EXPERTS_KERNEL] = "grouped_mm"
    return settings


def _code_of(kinds: Iterable[type]) -> list[Any]:
    """The classes, their methods, and the functions beside them, any of which may be patched."""
    code: list[Any] = list(kinds)
    homes = sorted({x.__module__ for x in code if x.__module__.startswith("transformers")})
    for scope in (*code, *(sys.modules[home] for home in homes if home in sys.modules)):
        code += [x for x in vars(scope).values() if callable(x) and not isinstance(x, type)]
    return code


def _identity(value: Any) -> object:
    """An id alone may pass to another object, and a reference could keep the model alive."""
    return id(value), weakref.ref(value) if type(value).__weakrefoffset__ else None
