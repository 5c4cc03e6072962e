"""Which of PEFT's adapters take part in what a model computes."""

from collections.abc import Iterable
from typing import Any

import torch

from .hooks import home_of, is_foreign

Parts = list[tuple[str, Any]]

# An adapter that is not in use has no effect in these, so a layer with none is the one it wraps.
_INDEPENDENT = (
    "peft.tuners.ia3.",
    "peft.tuners.loha.",
    "peft.tuners.lokr.",
    "peft.tuners.lora.",
    "peft.tuners.oft.",
)
_WRAPPED = ("base_layer", "original_module")
_SETTINGS = ("scaling", "use_dora")


def is_adapted(module: Any) -> bool:
    return "_disable_adapters" in vars(module)


def adapter_switches(layer: Any) -> list[object]:
    """All those of a PEFT layer."""
    switches = ("_disable_adapters", "_active_adapter", "merged_adapters", *_SETTINGS)
    return [_per_call(layer), *map(vars(layer).get, switches)]


def switches_in_use(layer: Any) -> list[object]:
    """Those that have an effect. There are none if the layer is as good as the one it wraps."""
    names = _names_in_use(layer)
    if names is None:
        return adapter_switches(layer)
    settings = [vars(layer).get(key, {}) for key in _SETTINGS]
    return [(x, x in layer.merged_adapters, [each.get(x) for each in settings]) for x in names]


def split_parts(model: Any, parts: Iterable[tuple[str, Any]]) -> tuple[Parts, Parts]:
    """Divides named modules or tensors into the base model's and those of the adapters in use.

    They get the names that they would have if PEFT had wrapped nothing.
    """
    modules = model.named_modules(remove_duplicate=False)
    layers = {path: (x, _names_in_use(x)) for path, x in modules if is_adapted(x)}
    base: Parts = []
    adapters: Parts = []
    for name, part in parts:
        steps, plain = name.split("."), []
        for depth in range(len(steps) + 1):
            layer, rest = layers.get(".".join(steps[:depth])), steps[depth:]
            if layer is None:
                plain += rest[:1]
            elif not rest or rest[0] not in _WRAPPED:
                if _takes_part(*layer, rest, part):
                    adapters.append((".".join(plain + rest), part))
                break
        else:
            base.append((".".join(plain), part))
    return base, adapters


def _takes_part(layer: Any, names: list[str] | None, steps: list[str], part: Any) -> bool:
    """`steps` lead from the layer to the part: a dictionary, an adapter's name, and so on."""
    if not names:
        return names is None
    if len(steps) < 2:
        return not isinstance(part, torch.nn.ModuleDict | torch.nn.ParameterDict)
    return steps[1] in names or steps[1] not in _names_held(layer)


def _names_in_use(layer: Any) -> list[str] | None:
    """None if there is no telling, so that all of them count."""
    if _per_call(layer) or not _is_independent(layer):
        return None
    held, active = _names_held(layer), [] if layer.disable_adapters else layer.active_adapters
    return [name for name in dict.fromkeys([*layer.merged_adapters, *active]) if name in held]


def _names_held(layer: Any) -> set[str]:
    return {name for key in layer.adapter_layer_names for name in getattr(layer, key)}


def _is_independent(layer: Any) -> bool:
    """Arrow and X-LoRA draw on other adapters than the active one. X-LoRA replaces `forward`."""
    home, kind = home_of(vars(layer).get("_old_forward", layer.forward)), type(layer)
    if kind.__name__ == "ModulesToSaveWrapper":
        return home == kind.__module__ == "peft.utils.other"
    is_known = home.startswith(_INDEPENDENT) and kind.__module__.startswith(_INDEPENDENT)
    return is_known and not layer._modules.get("lora_arrow")


def _per_call(layer: Any) -> list[object]:
    """PEFT passes a call's `adapter_names` in through a hook."""
    hooks = (x for x in layer._forward_pre_hooks.values() if not is_foreign(getattr(x, "hook", x)))
    return [getattr(x, "keywords", {}).get("adapter_names") for x in hooks]
