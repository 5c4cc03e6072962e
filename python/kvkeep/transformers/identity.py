"""The fields that tell one model from another, in any process and under any release."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any

import torch

from ..errors import UnsupportedError
from .adapters import Parts, is_adapted, split_parts, switches_in_use
from .alterations import alterations_of
from .parallel import shard_of
from .stamp import Stamp, Volatile, autocast_of, frequencies_name, modules_of
from .tensors import Digests, digest_of, is_readable

# Raised whenever stored sessions may be caches that their fields do not tell apart.
_FINGERPRINT = "2"

# These say where a model came from, how to spread it or what to return, and change no cache.
_IGNORED_SETTINGS = {
    "architectures",
    "auto_map",
    "base_model_ep_plan",
    "base_model_fsdp_plan",
    "base_model_pp_plan",
    "base_model_tp_plan",
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "id2label",
    "label2id",
    "model_type",
    "name_or_path",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "pad_token_id",
    "return_dict",
    "transformers_version",
    "use_cache",
}
_RENAMED_LAYERS = {"deepseek_sparse_attention": "indexed_attention"}


def fields_of(
    model: Any, weights: str, is_label: bool, stamp: Stamp, volatile: Volatile
) -> dict[str, str]:
    """`weights` is the base model's digest, or a label for all that cannot be digested."""
    fields = {
        "engine": "transformers",
        "fingerprint": _FINGERPRINT,
        "weights": weights,
        "dtype": str(model.dtype),
        "config": _hash(json.dumps(_config(model.config), sort_keys=True, default=str)),
        "autocast": autocast_of(model),
        "adapters": _adapters(model, is_label),
        "attention": _attention(model),
        "alterations": _hash(alterations_of(model, volatile, _IGNORED_SETTINGS)),
        "hooks": "change activations" if stamp.is_steered else None,
        "shard": shard_of(model),
    }
    return {name: value for name, value in fields.items() if value is not None}


def digest_weights(model: Any, known: Digests) -> str:
    """The base model's, whichever adapters are loaded."""
    total = hashlib.sha256(_digests(split_parts(model, model.state_dict().items())[0], known))
    # RoPE's frequencies are in no checkpoint, but `model.to(dtype)` rounds them.
    for module in modules_of(model):
        for name, x in module._buffers.items():
            if x is not None and name.endswith(frequencies_name(module)):
                total.update(digest_of(x))
    return total.hexdigest()


def _adapters(model: Any, is_label: bool) -> str | None:
    layers = (x for x in modules_of(model) if is_adapted(x))
    if not (switches := [found for x in layers if (found := switches_in_use(x))]):
        return None
    weights = split_parts(model, model.state_dict().items())[1]
    if is_label:
        weights = [(name, x) for name, x in weights if torch.is_tensor(x) and is_readable(x)]
    return _hash([switches, _digests(weights)])


def _digests(weights: Parts, known: Digests | None = None) -> bytes:
    found = []
    for name, value in sorted(weights, key=itemgetter(0)):
        if isinstance(value, torch.Tensor) and is_readable(value):
            found.append(name.encode() + digest_of(value, known))
        elif isinstance(value, int | float | str | torch.dtype):
            found.append(repr((name, value)).encode())
        elif value is not None:
            raise UnsupportedError(
                f"the model's weights are offloaded, sharded or packed, so {name} cannot be "
                'digested; name them instead, with weights="my-model-v1"'
            )
    return b"".join(found)


def _hash(value: Any) -> str | None:
    return hashlib.sha256(str(value).encode()).hexdigest() if value else None


def _config(config: Any) -> dict[str, Any]:
    """Leaves out settings at their default, since each release adds some."""
    settings, defaults = {}, _defaults(config.__class__)
    for key, value in config.to_dict().items():
        if key in _IGNORED_SETTINGS or key.startswith("_"):
            continue
        if key in config.sub_configs and hasattr(part := getattr(config, key), "sub_configs"):
            settings[key] = [part.model_type, _config(part)]
        elif value != defaults.get(key):
            renames = key == "layer_types" and value
            settings[key] = [_RENAMED_LAYERS.get(x, x) for x in value] if renames else value
    return settings


@cache
def _defaults(kind: Any) -> Any:
    # Some configurations cannot be made without arguments, and each refuses in its own way.
    with suppress(Exception):
        return kind().to_dict()
    return {}


def _attention(model: Any) -> str | None:
    """Kernels differ by rounding, unless one ignores a setting or is the caller's own."""
    for module in modules_of(model):
        kernel = getattr(vars(module).get("config"), "_attn_implementation", None) or "eager"
        if kernel not in ("eager", "sdpa", "flex_attention") and "flash" not in kernel:
            return str(kernel)
        caps = (x for name, x in vars(module).items() if "attn" in name and "softcap" in name)
        if kernel == "sdpa" and any(caps):
            return "sdpa, without the soft cap"
    return None
