"""A worker's cache as true rows and states, whatever way its back end packs a page."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from vllm.model_executor.layers.attention import PrefillPrefixLMAttention
from vllm.v1 import kv_cache_interface as specs

from ..arrays import dtype_of
from ..errors import UnsupportedError
from ..layout import Layer, Layout, State, Tensor
from .messages import NULL_BLOCK

Unpack = Callable[[torch.Tensor, int], dict[str, torch.Tensor]]
"""Given pages and the size of a key, views of them as [pages, heads, tokens, head size]."""

# By name, because later releases have one AttentionSpec for the first three.
_ROW_SPECS = {"FullAttentionSpec", "SlidingWindowSpec", "ChunkedLocalAttentionSpec"}
_ROW_SPECS |= {"AttentionSpec", "MLAAttentionSpec"}


def _rows(pages: torch.Tensor, key_size: int) -> dict[str, torch.Tensor]:
    """Each token has its K and then its V, as FlashAttention and FlashInfer want them."""
    return {"keys": pages[..., :key_size], "values": pages[..., key_size:]}


def _transposed_keys(pages: torch.Tensor, key_size: int) -> dict[str, torch.Tensor]:
    """Each head has all its K, transposed, and then all its V, as the CPU wants them."""
    count, heads, tokens, _ = pages.shape
    flat = pages.view(count, heads, -1)
    keys = flat[..., : key_size * tokens].unflatten(2, (key_size, tokens))
    values = flat[..., key_size * tokens :].unflatten(2, (tokens, -1))
    return {"keys": keys.transpose(2, 3), "values": values}


def _latents(pages: torch.Tensor, key_size: int) -> dict[str, torch.Tensor]:
    return {"keys": pages}


class Rows(NamedTuple):
    """An attention layer's pages. A block of vLLM's may be several of them."""

    number: int
    group: int
    block_size: int
    pages: torch.Tensor
    views: Callable[[torch.Tensor], dict[str, torch.Tensor]]

    @property
    def page_size(self) -> int:
        return int(self.pages.shape[2])

    def table(self, tables: Sequence[Sequence[int]], positions: range) -> list[int]:
        """The pages that hold these positions."""
        blocks, split = tables[self.group], self.block_size // self.page_size
        wanted = range(
            positions.start // self.page_size, math.ceil(positions.stop / self.page_size)
        )
        return [blocks[i // split] * split + i % split for i in wanted]


class States(NamedTuple):
    """A recurrent layer's tensors, each with a slice for every block."""

    number: int
    group: int
    block_size: int
    tensors: dict[str, torch.Tensor]

    def at(self, tables: Sequence[Sequence[int]], position: int) -> dict[str, torch.Tensor]:
        """Where vLLM keeps the state after so many tokens."""
        if (block := tables[self.group][(position - 1) // self.block_size]) == NULL_BLOCK:
            raise UnsupportedError(f"vLLM has no block for the state at {position}")
        return {name: x[block] for name, x in self.tensors.items()}


class Pools:
    """Raises UnsupportedError unless it can read back what each layer's own kernel writes."""

    def __init__(self, config: Any, cache_config: Any, caches: Mapping[str, torch.Tensor]) -> None:
        self.rows: list[Rows] = []
        self.states: list[States] = []
        self.modules = config.compilation_config.static_forward_context
        self.backends: set[str] = set()
        for group, members in enumerate(cache_config.kv_cache_groups):
            for name in members.layer_names:
                # A group has one spec for all its layers, or one for each.
                spec = getattr(members, "kv_cache_spec", members)
                spec = getattr(spec, "kv_cache_specs", {}).get(name, spec)
                if not getattr(self.modules[name], "kv_sharing_target_layer_name", None):
                    self._add(name, group, spec, caches[name], config.model_config.dtype)
        if not (self.rows or self.states):
            raise UnsupportedError("this model has no KV cache; remove --kv-transfer-config")
        self.device = next(iter(caches.values())).device
        self.layout = self._layout()

    def _add(self, name: str, group: int, spec: Any, pages: Any, dtype: torch.dtype) -> None:
        module = self.modules[name]
        try:
            if type(spec) is specs.MambaSpec:
                tensors = {f"state_{i}": x for i, x in enumerate(module.kv_cache)}
                number = _number(name, self.states)
                self.states.append(States(number, group, spec.block_size, tensors))
            else:
                views = _find_views(module, spec, pages, dtype)
                number = _number(name, self.rows)
                self.rows.append(Rows(number, group, spec.block_size, pages, views))
            self.backends.add(module.get_attn_backend().__name__)
        # A kernel that is not called as its kind usually is fails in its own way.
        except Exception as error:
            raise UnsupportedError(
                f"kvkeep cannot unpack the cache of {name}: {error}. Choose another "
                "--attention-backend, --dtype or --kv-cache-dtype, or remove --kv-transfer-config"
            ) from error

    def _layout(self) -> Layout:
        rows = {x.number: x.views(x.pages).items() for x in self.rows}
        states = {x.number: x.tensors.items() for x in self.states}
        return Layout(
            Layer(
                number,
                [Tensor(n, dtype_of(x), x.shape[1], x.shape[3]) for n, x in rows.get(number, ())],
                [State(n, dtype_of(x), x.shape[1:]) for n, x in states.get(number, ())],
            )
            for number in sorted(rows.keys() | states.keys())
        )


def _number(name: str, others: Sequence[Rows | States]) -> int:
    """A second cache under one number, such as a draft model's, is a thousand higher."""
    number = int(found[0]) if (found := re.findall(r"(?<=\.)\d+(?=\.)", f".{name}.")) else 0
    while any(x.number == number for x in others):
        number += 1000
    return number


def _find_views(
    module: Any, spec: Any, pages: torch.Tensor, dtype: torch.dtype
) -> Callable[[torch.Tensor], dict[str, torch.Tensor]]:
    if type(spec).__name__ not in _ROW_SPECS or spec.tokens_per_state != 1:
        raise UnsupportedError(f"it is a {type(spec).__name__}")
    if isinstance(module, PrefillPrefixLMAttention):
        raise UnsupportedError("its tokens attend to later ones")
    stored = pages.dtype
    if spec.kv_quant_mode == specs.KVQuantMode.FP8_PER_TENSOR:
        stored = torch.float8_e5m2 if "e5m2" in module.kv_cache_dtype else torch.float8_e4m3fn
    elif spec.kv_quant_mode != specs.KVQuantMode.NONE:
        raise UnsupportedError(f"its pages are packed as {module.kv_cache_dtype}")
    page = pages[NULL_BLOCK : NULL_BLOCK + 1]
    written = _write_known_rows(module, spec, pages, dtype, is_scaled=stored.itemsize == 1)
    try:
        for unpack in [_latents] if len(written) == 1 else [_rows, _transposed_keys]:
            views = _bound(unpack, spec.head_size, stored)
            if all(_is_close(x[0], written[name]) for name, x in views(page).items()):
                return views
    finally:
        page.zero_()
    raise UnsupportedError(f"{module.get_attn_backend().__name__} packs a page in an unknown way")


def _bound(
    unpack: Unpack, key_size: int, dtype: torch.dtype
) -> Callable[[torch.Tensor], dict[str, torch.Tensor]]:
    return lambda pages: unpack(pages.view(dtype), key_size)


def _write_known_rows(
    module: Any, spec: Any, pages: torch.Tensor, dtype: torch.dtype, is_scaled: bool
) -> dict[str, torch.Tensor]:
    """Has the back end fill the page that no request uses, with numbers that any dtype holds."""
    tokens, random = pages.shape[2], torch.Generator().manual_seed(0)
    numbers = torch.tensor([-4.0, -2, -1, 1, 2, 4], device="cpu")
    rows, given = {}, []
    for name, size, scale in (
        ("keys", spec.head_size, module._k_scale),
        ("values", spec.head_size_v, module._v_scale),
    ):
        if size:
            shape = tokens, spec.num_kv_heads, size
            rows[name] = numbers[torch.randint(6, shape, generator=random, device="cpu")]
            given.append((rows[name].to(pages.device) * (scale if is_scaled else 1)).to(dtype))
    slots = torch.arange(tokens, device=pages.device) + NULL_BLOCK * tokens
    if len(given) == 2:
        module.impl.do_kv_cache_update(module, *given, module.kv_cache, slots)
    else:
        latent, rotated = given[0].tensor_split([module.kv_lora_rank], dim=2)
        parts = latent[:, 0].contiguous(), rotated.contiguous()
        kind = module.kv_cache_dtype
        module.impl.do_kv_cache_update(*parts, module.kv_cache, slots, kind, module._k_scale)
    return rows


def _is_close(found: torch.Tensor, written: torch.Tensor) -> bool:
    found = found.transpose(0, 1).float().cpu()
    return found.shape == written.shape and bool(torch.allclose(found, written, rtol=0.2))
