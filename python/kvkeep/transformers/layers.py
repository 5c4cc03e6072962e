"""Gets tensors out of transformers' own cache layers, and puts them back."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import cache_utils

from ..errors import UnsupportedError

Named = dict[str, torch.Tensor]
ByLayer = dict[int, Named]

# Their subclasses are left out, since those keep more.
_KNOWN = {
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.DynamicIndexedLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
}


def check_known(layers: Sequence[Any]) -> None:
    for number, layer in enumerate(layers):
        if type(layer) not in _KNOWN:
            raise UnsupportedError(
                f"layer {number} of the cache is a {type(layer).__name__}; kvkeep stores only "
                "transformers' dynamic full, sliding, indexed and linear-attention layers"
            )


def window_of(layer: Any) -> int | None:
    """The model's window counts the token being read, which is not yet in the cache."""
    return layer.sliding_window - 1 if getattr(layer, "is_sliding", False) else None


def rows_of(layer: Any) -> Named:
    """The per-token tensors, as [batch, heads, tokens, head size]."""
    rows = {}
    if getattr(layer, "is_initialized", False):
        rows = {"keys": layer.keys, "values": layer.values}
    if getattr(layer, "is_indexer_initialized", False):
        rows["indexer_keys"] = layer.indexer_keys.unsqueeze(1)
    return rows


def states_of(layer: Any) -> Named:
    return {
        f"{kind}_{index}": state
        for kind in ("conv_states", "recurrent_states")
        for index, state in getattr(layer, kind, {}).items()
        if state is not None
    }


def fill_rows(layer: Any, rows: Named, position: int) -> None:
    """Hands the tensors to an empty layer, whose own `update` would copy them."""
    layer.keys, layer.values = rows["keys"], rows["values"]
    layer.dtype, layer.device = layer.keys.dtype, layer.keys.device
    layer.is_initialized = True
    if layer.is_sliding:
        layer.cumulative_length = position
    if "indexer_keys" in rows:
        layer.lazy_initialization_indexer(rows["indexer_keys"])
        layer.indexer_keys = rows["indexer_keys"].squeeze(1)


def fill_states(layer: Any, states: Named) -> None:
    for name, state in states.items():
        kind, _, digits = name.rpartition("_")
        index = int(digits)
        getattr(layer, kind)[index] = state
        getattr(layer, f"is_{kind}_initialized")[index] = True
        if kind == "conv_states":
            layer.conv_kernel_size[index] = state.shape[-1]
            layer.has_previous_state[index] = True
            layer.dtype, layer.device = state.dtype, state.device
