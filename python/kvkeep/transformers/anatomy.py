"""Runs a model on a few tokens, to see what it caches and whether it can go on from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..arrays import dtype_of
from ..errors import UnsupportedError
from ..layout import Layer, Layout, State, Tensor
from .calling import Calling, own_cache
from .layers import Mould, Named, check_known, rows_of, states_of, tensors_of, window_of
from .versions import VERSIONS, DynamicCache

_TOKENS = 6
_FIRST_PASS = 4
# Relative errors. Rounding in 16 bits stays far below the first.
_BROKEN = 0.3
_NEGLIGIBLE = 1e-4

Place = tuple[int, str]


@dataclass(frozen=True)
class Anatomy:
    """What a model's cache is made of."""

    layout: Layout
    devices: dict[Place, torch.device]
    dtypes: dict[Place, torch.dtype]
    moulds: list[Mould]
    rounding: float
    """How far single steps stray from one pass over the same tokens."""
    stepwise: bool
    """Whether the model goes on from a state correctly only one token at a time."""
    verdicts: dict[object, bool] = field(default_factory=dict, compare=False)
    """Whether `generate` has met the model, and which of its trials that passed or failed."""

    @property
    def can_go_back(self) -> bool:
        return not any(layer.states or layer.window for layer in self.layout.layers)


def check_supported(model: Any) -> None:
    name = type(model).__name__
    if model.config.is_encoder_decoder:
        raise UnsupportedError(
            f"{name} is an encoder-decoder model, whose cache depends on the encoder's input; "
            "kvkeep resumes only decoder-only models"
        )
    if not model.can_generate():
        raise UnsupportedError(f"{name} cannot generate; load it with AutoModelForCausalLM")
    if not getattr(model, "_supports_default_dynamic_cache", lambda: True)():
        raise own_cache(model)


def plain_tokens(model: Any, count: int) -> list[int]:
    """A vocabulary starts with special tokens, and its rare ones magnify rounding errors."""
    size = model.config.get_text_config(decoder=True).vocab_size
    first, choices = size // 32 + 2, max(size // 32, 47)
    return [(first + 7919 * i % choices) % size for i in range(count)]


def examine(model: Any, calling: Calling) -> Anatomy:
    # A model that draws random numbers is refused, and must then sample as if it had not run.
    kind = model.device.type
    with torch.random.fork_rng([model.device] if kind == "cuda" else []):
        return _examine(model, calling)


def _examine(model: Any, calling: Calling) -> Anatomy:
    ids = plain_tokens(model, _TOKENS)
    whole, stepped = _run(model, calling, ids), _run(model, calling, ids[:_FIRST_PASS])
    layers = [_describe(number, layer) for number, layer in enumerate(whole.layers)]
    layout = Layout(layer for layer in layers if layer.tensors or layer.states)
    if vars(whole).keys() != vars(DynamicCache(config=model.config)).keys() or not layout.layers:
        raise own_cache(model)
    pairs = zip(stepped.layers, whole.layers, strict=True)
    moulds = [Mould(number, pair, (_FIRST_PASS, _TOKENS)) for number, pair in enumerate(pairs)]
    restored, at_once = _copy(model, stepped, moulds), _copy(model, stepped, moulds)

    for cache in (stepped, restored):
        _step(model, calling, cache, ids[_FIRST_PASS])
    repeated = error_of(restored, stepped)
    calling.read(model, restored, ids[_FIRST_PASS + 1 :], _FIRST_PASS + 1)
    rounding = error_of(restored, whole)
    # A GPU may add in another order each time, but then strays by no more than a last bit.
    if repeated > max(4 * torch.finfo(model.dtype).eps, _NEGLIGIBLE):
        raise UnsupportedError(
            f"{type(model).__name__} gave two results for one token after the same cache, so it "
            f"keeps state outside the cache or is random, and kvkeep cannot resume it; {VERSIONS}"
        )
    if rounding > _BROKEN or _looks_ahead(model, calling, ids, whole, repeated):
        raise UnsupportedError(
            f"{type(model).__name__} makes another cache token by token than at once, as "
            "bidirectional attention and some hooks do, so kvkeep cannot resume it"
        )
    stepwise = False
    if layout.states:
        # Some models, such as Mamba and Jamba, start from a zero state if given several tokens.
        calling.read(model, at_once, ids[_FIRST_PASS:], _FIRST_PASS)
        stepwise = error_of(at_once, whole) > 2 * rounding + _NEGLIGIBLE
    devices = {place: x.device for place, x in tensors_of(whole.layers).items()}
    dtypes = {place: x.dtype for place, x in tensors_of(whole.layers).items()}
    return Anatomy(layout, devices, dtypes, moulds, rounding, stepwise)


def fill(
    layers: Sequence[Any], moulds: Sequence[Mould], tensors: Mapping[int, Named], position: int
) -> None:
    for number, (layer, mould) in enumerate(zip(layers, moulds, strict=True)):
        mould.fill(layer, tensors.get(number, {}), position)


def _run(model: Any, calling: Calling, ids: Sequence[int]) -> Any:
    cache = DynamicCache(config=model.config)
    check_known(cache.layers)
    calling.read(model, cache, ids, 0)
    return cache


def _step(model: Any, calling: Calling, cache: Any, token: int) -> None:
    try:
        calling.read(model, cache, [token], _FIRST_PASS)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        raise UnsupportedError(
            f"{type(model).__name__} fails when it is given only the token after its cache "
            f"({error}), so kvkeep cannot resume it; {VERSIONS}"
        ) from error


def _copy(model: Any, cache: Any, moulds: Sequence[Mould]) -> Any:
    """A copy with no more in it than a store would give back."""
    tensors: dict[int, Named] = {}
    for (number, name), x in tensors_of(cache.layers).items():
        tensors.setdefault(number, {})[name] = x.clone()
    made = DynamicCache(config=model.config)
    fill(made.layers, moulds, tensors, _FIRST_PASS)
    return made


def _describe(number: int, layer: Any) -> Layer:
    window, rows = window_of(layer), rows_of(layer)
    for name, x in rows.items():
        if x.dim() != 4 or x.shape[0] != 1 or x.shape[2] != min(_TOKENS, window or _TOKENS):
            raise UnsupportedError(
                f"after {_TOKENS} tokens, {name} of layer {number} has the shape {list(x.shape)}; "
                f"kvkeep stores one row for each token; {VERSIONS}"
            )
    tensors = [Tensor(name, dtype_of(x), x.shape[1], x.shape[3]) for name, x in rows.items()]
    states = [State(name, dtype_of(x), tuple(x.shape)) for name, x in states_of(layer).items()]
    return Layer(number, tensors, states, window if rows else None)


def finite_part(x: torch.Tensor) -> torch.Tensor:
    """A model that overflows on kvkeep's own tokens may still serve the caller's."""
    return x.float().nan_to_num(0, 0, 0)


def has_experts(model: Any) -> bool:
    return any("expert" in type(module).__name__.lower() for module in model.modules())


def is_quantised(model: Any) -> bool:
    return (
        bool(getattr(model, "is_quantized", False))
        or any(".quantized." in type(module).__module__ for module in model.modules())
        or any(type(x).__module__.startswith("torchao") for x in model.parameters())
    )


def _looks_ahead(model: Any, calling: Calling, ids: list[int], whole: Any, noise: float) -> bool:
    """Passes of one length round alike, so even a faint trace of a later token shows."""
    other = _run(model, calling, [*ids[:-1], ids[0]])
    pairs = [
        (x[:, :, :-1], rows_of(layer)[name][:, :, :-1])
        for layer, changed in zip(whole.layers, other.layers, strict=True)
        for name, x in rows_of(changed).items()
    ]
    # An expert's batch and a quantiser's scale depend on all of a pass's tokens.
    rounds_alike = not has_experts(model) and not is_quantised(model)
    return _worst(pairs) > (4 * noise + _NEGLIGIBLE if rounds_alike else _BROKEN)


def error_of(cache: Any, reference: Any) -> float:
    found = tensors_of(cache.layers)
    return _worst([(found[place], x) for place, x in tensors_of(reference.layers).items()])


def _worst(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> float:
    """The largest relative error."""
    errors = [
        (finite_part(x) - finite_part(y)).norm() / finite_part(y).norm().clamp(min=1e-30)
        for x, y in pairs
    ]
    return max(map(float, errors), default=0)
