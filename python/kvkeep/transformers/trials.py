"""Tests, once for each model, that reading rows apart gives the cache that `generate` makes."""

from collections.abc import Callable
from typing import Any

import torch

from ..errors import UnsupportedError
from .anatomy import error_of, plain_tokens
from .batch import take
from .net import trial_run
from .profile import Profile
from .prompts import RowPrompt
from .versions import DynamicCache

_TOKENS = 4
_PAD = 4
# A mask changes the kernel. In bfloat16, that alone takes SmolLM2 to 0.7 of its probe's tolerance.
_MARGIN = 3


def check_batches(model: Any, profile: Profile, is_padded: bool) -> None:
    """Some models count the padding among their positions, or let it into their state."""
    pad = _PAD if is_padded else 0

    def error() -> float:
        calling, ids = profile.calling, plain_tokens(model, pad + _TOKENS)
        batch = torch.tensor([ids[::-1], ids], device=model.device)
        inputs = {"attention_mask": torch.ones_like(batch), "use_cache": True}
        inputs["attention_mask"][1, :pad] = 0
        if "position_ids" in calling.parameters:
            inputs["position_ids"] = model._prepare_position_ids_for_generation(batch, inputs)
        together, alone = DynamicCache(config=model.config), DynamicCache(config=model.config)
        inputs[calling.cache_name] = together
        model(**model.prepare_inputs_for_generation(batch, is_first_iteration=True, **inputs))
        calling.read(model, alone, ids[pad:], 0)
        return error_of(take(model, profile, together, 1, pad, len(ids)), alone)

    if not _passes(model, profile, ("batch", pad), error):
        raise UnsupportedError(
            f"{type(model).__name__} makes another cache for a row of a "
            f"{'padded ' if pad else ''}batch than for its tokens alone"
        )


def check_images(model: Any, profile: Profile, prompt: RowPrompt) -> None:
    """Some models let an image and the text around it see each other. It reads the first twice."""
    image = prompt.images[0]
    ahead = [x.span.positions.start for x in prompt.images[1:]]
    end = min(image.span.positions.stop + _TOKENS, len(prompt.ids), *ahead)

    def error() -> float:
        whole, apart = DynamicCache(config=model.config), DynamicCache(config=model.config)
        profile.calling.read(
            model, whole, prompt.ids[:end], 0, **prompt.inputs(0, end, model.device)
        )
        position = 0
        while position < end:
            position = prompt.read(model, profile, apart, position, end)
        return error_of(apart, whole)

    before, after = image.span.positions.start > 0, end > image.span.positions.stop
    if not _passes(model, profile, (before, after, *image.inputs, *sorted(prompt.marks)), error):
        raise UnsupportedError(
            f"{type(model).__name__} makes another cache if it reads an image apart from the text"
        )


def _passes(model: Any, profile: Profile, trial: object, error: Callable[[], float]) -> bool:
    verdicts = profile.anatomy.verdicts
    if trial not in verdicts:
        with trial_run(model):
            verdicts[trial] = error() <= _MARGIN * profile.tolerance
    return verdicts[trial]
