"""Runs a model on a few tokens, to see what it caches and whether it can go on from that."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from ..arrays import dtype_of
from ..errors import UnsupportedError
from ..layout import Layer, Layout, State, Tensor
from .layers import check_known, rows_of, states_of, window_of

_TOKENS = 6
# Relative errors. Rounding in 16 bits stays far below the first.
_BROKEN = 0.3
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Calling:
    """How a model's `forward` is called."""

    cache_name: str
    parameters: tuple[str, ...]

    @classmethod
    def of(cls, model: Any) -> "Calling":
        parameters = tuple(inspect.signature(model.forward).parameters)
        return cls(
            "cache_params" if "cache_params" in parameters else "past_key_values", parameters
        )

    def read(self, model: Any, cache: Any, ids: Sequence[int], position: int) -> None:
        """Runs the model on the tokens from `position` on, for the sake of its cache."""
        inputs = {self.cache_name: cache, "use_cache": True}
        if "logits_to_keep" in self.parameters:
            inputs["logits_to_keep"] = 1
        if "position_ids" in self.parameters:
            positions = torch.arange(position, position + len(ids), device=model.device)
            inputs["position_ids"] = positions.unsqueeze(0)
        with torch.no_grad():
            model(input_ids=torch.tensor([ids], device=model.device), **inputs)


@dataclass(frozen=True)
class Anatomy:
    """`stepwise` models go on from a state correctly only one token at a time."""

    layout: Layout
    devices: dict[tuple[int, str], torch.device]
    dtypes: dict[tuple[int, str], torch.dtype]
    stepwise: bool

    @property
    def can_go_back(self) -> bool:
        return not any(layer.states or layer.window for layer in self.layout.layers)


def check_supported(model: Any, calling: Calling) -> None:
    name = type(model).__name__
    if model.config.is_encoder_decoder:
        raise UnsupportedError(
            f"{name} is an encoder-decoder model, whose cache depends on the encoder's input; "
            "kvkeep resumes only decoder-only models"
        )
    if not model.can_generate():
        raise UnsupportedError(f"{name} cannot generate; load it with AutoModelForCausalLM")
    if not model._supports_default_dynamic_cache() or calling.cache_name not in calling.parameters:
        raise _own_cache(model)


def probe(model: Any, calling: Calling) -> Anatomy:
    cache = _run(model, calling, [_TOKENS])
    layers = [_describe(number, layer) for number, layer in enumerate(cache.layers)]
    layout = Layout(layer for layer in layers if layer.tensors or layer.states)
    has_more = vars(cache).keys() != vars(DynamicCache(config=model.config)).keys()
    if has_more or not layout.layers or (model._is_stateful and not layout.states):
        raise _own_cache(model)
    devices = {place: tensor.device for place, tensor in _tensors(cache).items()}
    dtypes = {place: tensor.dtype for place, tensor in _tensors(cache).items()}
    rounding = _check_causal(model, calling, cache)
    stepwise = bool(layout.states) and _is_stepwise(model, calling, cache, rounding)
    return Anatomy(layout, devices, dtypes, stepwise)


def _own_cache(model: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{type(model).__name__} keeps state outside the layers of a DynamicCache, "
        "so kvkeep cannot resume it"
    )


def _run(model: Any, calling: Calling, counts: Sequence[int]) -> Any:
    cache = DynamicCache(config=model.config)
    check_known(cache.layers)
    # The middle of a vocabulary has no special tokens.
    first = model.config.get_text_config(decoder=True).vocab_size // 2
    ids, position = list(range(first, first + _TOKENS)), 0
    for count in counts:
        calling.read(model, cache, ids[position : position + count], position)
        position += count
    return cache


def _tensors(cache: Any) -> dict[tuple[int, str], torch.Tensor]:
    return {
        (number, name): tensor
        for number, layer in enumerate(cache.layers)
        for name, tensor in (rows_of(layer) | states_of(layer)).items()
    }


def _describe(number: int, layer: Any) -> Layer:
    window, rows = window_of(layer), rows_of(layer)
    for name, x in rows.items():
        if x.dim() != 4 or x.shape[0] != 1 or x.shape[2] != min(_TOKENS, window or _TOKENS):
            raise UnsupportedError(
                f"after {_TOKENS} tokens, {name} of layer {number} has the shape {list(x.shape)}; "
                "kvkeep stores one row for each token"
            )
    tensors = [Tensor(name, dtype_of(x), x.shape[1], x.shape[3]) for name, x in rows.items()]
    states = [State(name, dtype_of(x), tuple(x.shape)) for name, x in states_of(layer).items()]
    return Layer(number, tensors, states, window if rows else None)


def _check_causal(model: Any, calling: Calling, at_once: Any) -> float:
    """Returns the error of the single steps that `generate` takes, as the measure of rounding."""
    error = _error(_run(model, calling, [_TOKENS - 2, 1, 1]), at_once)
    if not error < _BROKEN:
        raise UnsupportedError(
            f"{type(model).__name__} makes another cache token by token than at once, as "
            "bidirectional attention does, so kvkeep cannot resume it"
        )
    return error


def _is_stepwise(model: Any, calling: Calling, at_once: Any, rounding: float) -> bool:
    """Some models, such as Mamba and Jamba, start from a zero state if given several tokens."""
    return not _error(_run(model, calling, [_TOKENS - 2, 2]), at_once) < 2 * rounding + _NEGLIGIBLE


def _error(cache: Any, reference: Any) -> float:
    """The largest relative error among the tensors."""
    found = _tensors(cache)
    errors = [
        ((found[place].float() - x.float()).norm() / x.float().norm().clamp(min=1e-30)).cpu()
        for place, x in _tensors(reference).items()
    ]
    return float(torch.stack(errors).max())
