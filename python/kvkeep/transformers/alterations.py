"""How a model differs from one that is newly built from its configuration.

A digest of every attribute would change with each release of transformers. This is empty for a
model that nobody has touched.
"""

import copy
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch

from .adapters import split_parts
from .stamp import BOOKKEEPING, SCALARS, Volatile
from .tensors import digest_of, is_readable
from .versions import PreTrainedModel

_HARMLESS = {"forward", "gradient_checkpointing", "loss_type", "padding_idx", "training"}


def alterations_of(model: Any, volatile: Volatile, ignored: Collection[str]) -> list[object]:
    pristine = _pristine_modules(model)
    found: list[object] = []
    base, adapters = split_parts(model, model.named_modules(remove_duplicate=False))
    for path, module in base + adapters:
        # The fingerprint has a field for PEFT's own modules.
        if type(module).__module__.startswith("peft."):
            continue
        twin = pristine.get(path)
        own, expected = _attributes(module), _attributes(twin) if twin is not None else {}
        if type(twin) is type(module):
            names = [x for x in expected if not _agree(own.get(x), expected[x])]
        else:
            names = list(own)
            found.append((path, type(module).__qualname__, None))
        skipped = volatile.get(id(module), BOOKKEEPING) | _HARMLESS
        for name in sorted(set(names).difference(skipped, ignored)):
            if type(twin) is not type(module) or not name.startswith("_"):
                found.append((path, name, _describe(own.get(name))))
    return found


def _pristine_modules(model: Any) -> dict[str, Any]:
    # A model that cannot be built again is described in full.
    # Building may draw random numbers even on the meta device, which would change a seeded answer.
    with suppress(Exception), torch.random.fork_rng([]):
        with torch.device("meta"):
            twin = type(model)(copy.deepcopy(model.config))
        _compute_buffers(twin, twin)
        return dict(twin.named_modules(remove_duplicate=False))
    return {}


def _compute_buffers(module: Any, owner: Any) -> None:
    """As `from_pretrained` does for those that are in no checkpoint."""
    owner = module if isinstance(module, PreTrainedModel) else owner
    if buffers := _derived_buffers(module):
        for name, x in buffers.items():
            module._buffers[name] = torch.zeros_like(x, device="cpu")
        with torch.no_grad():
            owner._init_weights(module)
    for child in module.children():
        _compute_buffers(child, owner)


def _derived_buffers(module: Any) -> dict[str, torch.Tensor]:
    """RoPE's frequencies are digested with the weights."""
    return {
        name: x
        for name in module._non_persistent_buffers_set
        if (x := module._buffers.get(name)) is not None and not name.endswith("inv_freq")
    }


def _attributes(module: Any) -> dict[str, Any]:
    return {k: v for k, v in vars(module).items() if k not in BOOKKEEPING} | _derived_buffers(
        module
    )


def _agree(value: Any, expected: Any) -> bool:
    if torch.is_tensor(value) and torch.is_tensor(expected):
        expected = expected.to(value.dtype)
    return _describe(value) == _describe(expected)


def _describe(value: Any) -> object:
    """The same in every process, so never an address."""
    if isinstance(value, (*SCALARS, torch.dtype)):
        return value
    if isinstance(value, torch.Tensor):
        return digest_of(value) if is_readable(value) else None
    if isinstance(value, list | tuple):
        return [_describe(each) for each in value]
    if isinstance(value, dict):
        return sorted((str(_describe(k)), str(_describe(v))) for k, v in value.items())
    return getattr(value, "__qualname__", type(value).__qualname__)
