"""Joins the caches of single rows into the cache of a left-padded batch, and takes them out."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from .anatomy import fill
from .calling import Calling
from .layers import ByLayer, rows_of, states_of
from .profile import Profile
from .versions import DynamicCache, StaticCache
from .watching import Watcher, watch_passes


class Part(NamedTuple):
    """A row's cache, and the column of its first token."""

    cache: Any
    pad: int


class _HalfRead(Watcher, DynamicCache):  # type: ignore[misc, unused-ignore]
    """Sees that the first pass has only the columns that it lacks, and then is a DynamicCache.

    Assisted decoding and Mamba's `generate` send the whole prompt, whatever is cached.
    """

    # With this, `generate` would compile the model.
    is_compileable = False

    def __init__(self, model: Any, calling: Calling, held: int, width: int) -> None:
        DynamicCache.__init__(self, config=model.config)
        self._calling, self._held, self._width = calling, held, width
        watch_passes(model)

    def _generating(self, model: Any, given: Any, options: dict[str, Any]) -> Any:
        return nullcontext()

    def _before_forward(self, model: Any, inputs: dict[str, Any]) -> None:
        if inputs["input_ids"].shape[1] >= self._width:
            for name in ("input_ids", "position_ids"):
                if inputs.get(name) is not None:
                    inputs[name] = inputs[name][..., self._held :]
        if not any(hasattr(layer, "keys") for layer in self.layers):
            # Mamba wants no mask for the tokens that its state holds.
            inputs.pop("attention_mask", None)
        del self._calling, self._held, self._width
        self.__class__ = DynamicCache


def is_static(cache: Any) -> bool:
    return isinstance(cache, StaticCache) and not cache.offloading


def join(model: Any, profile: Profile, parts: Sequence[Part], held: int, width: int) -> Any:
    """The cache of the first `held` columns. Only a full layer of a part may have more."""
    if not held:
        return DynamicCache(config=model.config)
    anatomy = profile.anatomy
    tensors: ByLayer = {}
    for described in anatomy.layout.layers:
        number, count = described.number, min(held, described.window or held)
        if len(parts) == 1 and not parts[0].pad:
            # It holds just these columns, and a copy would take as long as restoring it did.
            layer = parts[0].cache.layers[number]
            tensors[number] = rows_of(layer) | states_of(layer)
            continue
        shapes = {x.name: tuple(x.shape[1:]) for x in described.states}
        shapes |= {x.name: (x.heads, count, x.head_size) for x in described.tensors}
        own = [(x.cache.layers[number], held - x.pad) for x in parts]
        tensors[number] = {
            name: _stack(
                own, name, shape, anatomy.dtypes[number, name], anatomy.devices[number, name]
            )
            for name, shape in shapes.items()
        }
    cache = _HalfRead(model, profile.calling, held, width)
    fill(cache.layers, anatomy.moulds, tensors, held)
    return cache


def fill_static(static: Any, joined: Any, held: int) -> None:
    """A static layer keeps its tensors where they are, so it is given copies as a pass would."""
    for layer, source in zip(static.layers, joined.layers, strict=True):
        for name, x in states_of(source).items():
            kind, _, index = name.rpartition("s_")
            getattr(layer, f"update_{kind}")(x, int(index))
        if states_of(source) and hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear.fill_(held)
        # A sliding layer counts the rows that it is given, though it keeps only the last.
        if rows := list(rows_of(source).values()):
            layer.update(*(torch.nn.functional.pad(x, (0, 0, held - x.shape[2], 0)) for x in rows))


def take(model: Any, profile: Profile, cache: Any, index: int, pad: int, end: int) -> Any:
    """A view of one sequence's columns from `pad` to `end`, as the cache of it alone.

    Windows and states are those of now, so they are right only if the cache ends at `end`.
    """
    tensors: ByLayer = {}
    for described in profile.anatomy.layout.layers:
        layer, count = cache.layers[described.number], min(end - pad, described.window or end)
        named = {name: x[index : index + 1] for name, x in states_of(layer).items()}
        for name, x in rows_of(layer).items():
            stop = end - pad if _is_unpadded(layer, name) else end
            named[name] = x[index : index + 1, :, :stop][:, :, -count:]
        tensors[described.number] = named
    single = DynamicCache(config=model.config)
    fill(single.layers, profile.anatomy.moulds, tensors, end - pad)
    return single


def _stack(
    own: Sequence[tuple[Any, int]],
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    """`own` has each row's layer, and how many of its tokens are wanted."""
    stacked = torch.zeros(len(own), *shape, dtype=dtype, device=device)
    for into, (layer, count) in zip(stacked, own, strict=True):
        x = (rows_of(layer) | states_of(layer)).get(name)
        if x is None or count <= 0:
            continue
        if name in states_of(layer):
            into.copy_(x[0])
        else:
            x = x[0, :, :count]
            start = 0 if _is_unpadded(layer, name) else shape[1] - x.shape[1]
            into.narrow(1, start, x.shape[1]).copy_(x)
    return stacked


def _is_unpadded(layer: Any, name: str) -> bool:
    """From transformers 5.26, an indexer keeps a row's keys from the first column on."""
    return name.removesuffix("_keys") in getattr(layer, "compressed_states", ())
