"""The net under the fingerprint: what the model makes of a few fixed tokens."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..probes import probe, probe_distance
from .anatomy import Anatomy, finite_part, has_experts, is_quantised, plain_tokens
from .calling import Calling, ordinary_tensors
from .layers import rows_of, states_of
from .rope import stable_length
from .versions import DynamicCache

_TOKENS = 16
# Near position 0, RoPE barely turns a key, whatever its settings.
_FAR = 1000
# docs/internals/probes.md has the distances that these lie between.
_TOLERANCES = {torch.float64: 0.01, torch.float32: 0.01, torch.float16: 0.02, torch.bfloat16: 0.1}
_LOOSEST = 1.0
_MARGIN = 4


class FixedChoices(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Makes every top-k take the first k.

    Near a tie, rounding decides which experts or keys a token gets, and the sound results lie
    far apart. The mode holds for this thread only.
    """

    used = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in (torch.topk, torch.Tensor.topk):
            return func(*args, **kwargs or {})
        self.used = True
        given = dict(zip(("input", "k", "dim"), args, strict=False)) | (kwargs or {})
        scores, dim = given["input"], given.get("dim", -1)
        ranks = torch.ones_like(scores, dtype=torch.long).cumsum(dim) - 1
        chosen = ranks.narrow(dim, 0, given["k"]).contiguous()
        return torch.return_types.topk((scores.gather(dim, chosen), chosen))


class _Nudged(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Moves the embeddings by a last bit, after which all else rounds differently."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._factor = 1 + torch.finfo(dtype).eps

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        is_embedding = func is torch.nn.functional.embedding and result.is_floating_point()
        return result * self._factor if is_embedding else result


@contextmanager
def trial_run(model: Any) -> Iterator[FixedChoices]:
    """For passes that are kvkeep's own. Compiling the model for them could take minutes."""
    with ExitStack() as stack:
        if any(map(_is_compiled, model.modules())):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(ordinary_tensors())
        yield stack.enter_context(FixedChoices())


def take_probe(model: Any, calling: Calling, anatomy: Anatomy) -> tuple[str, float]:
    """The probe's text, and its tolerance."""
    dtype = _working_dtype(model)
    with trial_run(model) as choices:
        samples = _samples(model, calling)
        noise = anatomy.rounding
        if dtype not in (torch.float32, torch.float64):
            # In 16 bits, one model may stray ten times as far as another on the same tokens.
            with _Nudged(dtype):
                nudged = _samples(model, calling)
            noise = max(noise, probe_distance(probe(samples, 1), probe(nudged, 1)))
    tolerance = min(max(_TOLERANCES[dtype], _MARGIN * noise), _LOOSEST)
    if not choices.used and has_experts(model):
        tolerance = _LOOSEST
    return probe(samples, tolerance), tolerance


def _samples(model: Any, calling: Calling) -> list[torch.Tensor]:
    end = min(_FAR, stable_length(model.config.get_text_config(decoder=True)) - 1)
    ids = plain_tokens(model, max(min(_TOKENS, end), 1))
    cache = DynamicCache(config=model.config)
    calling.read(model, cache, ids, 0, shift=max(end - len(ids), 0))
    rows = [x.transpose(1, 2) for layer in cache.layers for x in rows_of(layer).values()]
    states = [x for layer in cache.layers for x in states_of(layer).values()]
    return [finite_part(x) for x in rows + states]


def _working_dtype(model: Any) -> torch.dtype:
    """bfloat16 stands for every coarse arithmetic."""
    kind = model.device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    if is_quantised(model):
        return torch.bfloat16
    # PyTorch raises if the precision was lowered through its newer settings.
    with suppress(RuntimeError):
        if model.dtype != torch.float32 or torch.get_float32_matmul_precision() == "highest":
            return model.dtype
    return torch.bfloat16


def _is_compiled(module: Any) -> bool:
    compiled_call = getattr(module, "_compiled_call_impl", None)
    return bool(compiled_call) or hasattr(module.forward, "_torchdynamo_orig_callable")
