"""What tells one model from another: a cheap stamp, and a digest of the weights."""

import ctypes
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .._native import digest
from ..errors import UnsupportedError

_SAMPLE_BYTES = 64

# These say where a model came from, or what to return, and change no cache.
_IGNORED_SETTINGS = {
    "architectures",
    "auto_map",
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "id2label",
    "label2id",
    "model_type",
    "name_or_path",
    "output_attentions",
    "output_hidden_states",
    "pad_token_id",
    "return_dict",
    "transformers_version",
    "use_cache",
}


class Stamp(NamedTuple):
    """Changes when the model does. `weights` means something only within this process."""

    settings: dict[str, str]
    weights: list[object]


def stamp_of(model: Any, *, watch_weights: bool) -> Stamp:
    modules = list(_modules(model))
    device = model.device
    config = json.dumps(_config(model.config), sort_keys=True, default=_config)
    settings = {"dtype": str(model.dtype), "config": hashlib.sha256(config.encode()).hexdigest()}
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        settings["autocast"] = str(torch.get_autocast_dtype(device.type))
    if adapters := [_adapter(module) for module in modules if _is_adapted(module)]:
        settings["adapters"] = hashlib.sha256(repr(adapters).encode()).hexdigest()
    if not watch_weights:
        return Stamp(settings, [device])
    tensors = [tensor for module in modules for tensor in _own_tensors(module)]
    samples = _samples(tensors)
    # A tensor that was made in inference mode does not count its changes.
    places = [(x.data_ptr(), x.is_inference() or x._version) for x in tensors]
    return Stamp(settings, [places, samples])


def digest_weights(model: Any) -> str:
    tensors = {name: x for name, x in model.state_dict().items() if isinstance(x, torch.Tensor)}
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(name.encode() + _digest_tensor(tensors[name]))
    for module in _modules(model):
        for frequencies in _frequencies(module):
            total.update(_digest_tensor(frequencies))
    return total.hexdigest()


def _modules(model: Any) -> Iterator[Any]:
    """`model.modules()` builds every name on the way, and takes several times as long."""
    pending = [model]
    while pending:
        if (module := pending.pop()) is not None:
            yield module
            pending.extend(module._modules.values())


def _config(config: Any) -> Any:
    if not hasattr(config, "to_dict"):
        return str(config)
    return {
        key: value
        for key, value in vars(config).items()
        if value is not None and key not in _IGNORED_SETTINGS and not key.startswith("_")
    }


def _is_adapted(module: Any) -> bool:
    return "_disable_adapters" in vars(module)


def _adapter(module: Any) -> list[object]:
    """The switches of a PEFT layer. PEFT passes `adapter_names` in through a hook."""
    switches = ("_disable_adapters", "_active_adapter", "merged_adapters", "scaling", "use_dora")
    return [len(module._forward_pre_hooks), *(getattr(module, name, None) for name in switches)]


def _own_tensors(module: Any) -> list[torch.Tensor]:
    tensors = list(module._parameters.values())
    if module._buffers:
        passing = module._non_persistent_buffers_set
        tensors += [x for name, x in module._buffers.items() if name not in passing]
        tensors += _frequencies(module)
    return [x for x in tensors if x is not None]


def _frequencies(module: Any) -> list[torch.Tensor]:
    """RoPE's frequencies are in no checkpoint, but `model.to(dtype)` rounds them.

    Dynamic and long RoPE replace theirs while running, and keep the original.
    """
    kind = str(getattr(module, "rope_type", ""))
    suffix = "original_inv_freq" if "dynamic" in kind or "longrope" in kind else "inv_freq"
    return [x for name, x in module._buffers.items() if name.endswith(suffix) and x is not None]


def _samples(tensors: Iterable[torch.Tensor]) -> list[bytes]:
    """Bytes from the middle of each, since PyTorch does not count changes made through `.data`."""
    samples, groups = [], defaultdict(list)
    for tensor in tensors:
        _check_readable(tensor)
        if tensor.is_cpu and tensor.is_contiguous():
            # Slicing would take five times as long, which shows in a resume.
            half = tensor.nbytes // 2
            samples.append(ctypes.string_at(tensor.data_ptr() + half, min(half, _SAMPLE_BYTES)))
        elif tensor.numel():
            groups[tensor.device, tensor.dtype].append(_middle(tensor))
    return samples + [_digest_tensor(torch.cat(group)) for group in groups.values()]


def _middle(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor on a GPU is read together with the others, to wait for the device once."""
    row = torch.atleast_1d(tensor.detach()[tuple(size // 2 for size in tensor.shape[:-1])])
    return row[len(row) // 2 :][: _SAMPLE_BYTES // tensor.itemsize]


def _check_readable(tensor: torch.Tensor) -> None:
    if tensor.is_meta or hasattr(tensor, "__tensor_flatten__"):
        raise UnsupportedError(
            "the model's weights are offloaded, sharded or packed, so they cannot be digested; "
            'name them instead, with weights="my-model-v1"'
        )


def _digest_tensor(tensor: torch.Tensor) -> bytes:
    content = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype}{list(tensor.shape)}".encode() + digest(content)
