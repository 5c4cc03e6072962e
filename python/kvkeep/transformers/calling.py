"""Runs a model for the sake of its cache."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from ..errors import UnsupportedError
from .versions import VERSIONS

# The first is the name since transformers 5.24, which takes the other two as well.
_CACHE_NAMES = ("cache", "cache_params", "past_key_values")


@dataclass(frozen=True)
class Calling:
    """How a model's `forward` is called."""

    cache_name: str
    parameters: tuple[str, ...]

    @classmethod
    def of(cls, model: Any) -> "Calling":
        # An object's own `forward` may be a wrapper that takes anything.
        parameters = tuple(inspect.signature(type(model).forward).parameters)[1:]
        for name in _CACHE_NAMES:
            if name in parameters:
                return cls(name, parameters)
        raise own_cache(model)

    def complete(self, inputs: dict[str, Any], layers: Sequence[Any], held: int) -> None:
        """Adds what some models go wrong without, and `generate` may leave out."""
        count, device = inputs["input_ids"].shape[-1], inputs["input_ids"].device
        # Bamba starts every pass from 0, and Qwen2-VL from where its last image ended.
        if "position_ids" in self.parameters and inputs.get("position_ids") is None:
            inputs["position_ids"] = torch.arange(held, held + count, device=device).unsqueeze(0)
        if not any(hasattr(layer, "keys") for layer in layers):
            # Mamba wants no mask for the tokens that its state holds.
            inputs.pop("attention_mask", None)
        elif "attention_mask" in self.parameters and count > 1:
            # Moshi is causal only if it gets one.
            inputs["attention_mask"] = torch.ones(1, held + count, dtype=torch.long, device=device)

    def read(
        self, model: Any, cache: Any, ids: Sequence[int], held: int, shift: int = 0, **more: Any
    ) -> None:
        """Adds tokens to a cache that holds `held`. `shift` is added to their positions."""
        with ordinary_tensors():
            tokens = torch.as_tensor(numpy.array([ids]), device=model.device)
            inputs = {"input_ids": tokens, "use_cache": True, **more}
            self.complete(inputs, cache.layers, held)
            if shift and "position_ids" in inputs:
                inputs["position_ids"] += shift
            if "logits_to_keep" in self.parameters:
                inputs["logits_to_keep"] = 1
            model(**inputs, **{self.cache_name: cache})


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """A state that was made in inference mode cannot be updated by a thread outside that mode."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def own_cache(model: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{type(model).__name__} keeps state outside the layers of a DynamicCache, "
        f"so kvkeep cannot resume it; {VERSIONS}"
    )
