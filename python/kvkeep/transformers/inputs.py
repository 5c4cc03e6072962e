"""Checks that what a model is given amounts to plain token ids, one after another."""

from array import array
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy
import torch

from ..errors import InvalidError, UnsupportedError
from .calling import Calling
from .versions import VERSIONS

Ids: TypeAlias = "array[int]"
"""Packed, since making a list of a long prompt takes longer than resuming it."""

# The first three are checked one by one. The others ask for outputs, or are `generate`'s own.
_HARMLESS = {
    "input_ids",
    "attention_mask",
    "position_ids",
    "assistant_tokenizer",
    "cache_position",
    "labels",
    "logits_to_keep",
    "num_items_in_batch",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "return_dict",
    "shift_labels",
    "tokenizer",
    "use_cache",
}
_TOKEN_TYPES = {"token_type_ids", "mm_token_type_ids", "moe_mm_token_type_ids"}
_PER_TOKEN_OUTPUTS = ("output_attentions", "output_hidden_states", "output_router_logits")


def sequence_of(ids: Any) -> Ids:
    """The ids in a list, a tensor, a tokenizer's output or the output of `generate`."""
    ids = getattr(ids, "sequences", ids)
    if hasattr(ids, "keys"):
        _check_mask(ids.get("attention_mask"))
        _check_text_only(ids, _HARMLESS | _TOKEN_TYPES)
        ids = ids["input_ids"]
    if isinstance(ids, str):
        raise TypeError("give the prompt's token ids, not its text")
    if isinstance(ids, list) and ids:
        with suppress(TypeError):
            return array("q", ids)
    tensor = tensor_of(ids)
    if tensor.dim() == 2 and len(tensor) != 1:
        raise UnsupportedError(
            f"a stored cache holds one sequence, but here is a batch of {len(tensor)}; "
            "generate one prompt at a time, with num_beams=1 and num_return_sequences=1"
        )
    if tensor.dim() not in (1, 2) or tensor.is_floating_point() or tensor.numel() == 0:
        raise InvalidError(
            f"token ids are one or more integers, not {tensor.dtype} of shape {list(tensor.shape)}"
        )
    return array("q", tensor.to("cpu", torch.long).numpy().tobytes())


def tensor_of(ids: Any, device: Any = None) -> torch.Tensor:
    """PyTorch would read an `array` number by number, and its models take no unsigned ids."""
    if not isinstance(ids, array | memoryview | numpy.ndarray):
        return torch.as_tensor(ids, device=None if torch.is_tensor(ids) else device)
    packed = numpy.asarray(ids)
    kind = numpy.int64 if packed.dtype.kind in "iu" else packed.dtype
    return torch.as_tensor(packed.astype(kind), device=device)


def admit_prompt(
    model: Any, calling: Calling, given: Any, options: dict[str, Any], held: Ids
) -> Ids:
    """The whole prompt of a `generate`, which the model's passes will show only in part."""
    for_model = {name: x for name, x in options.items() if name in calling.parameters}
    _check_inputs(model, calling, for_model)
    if given is None and not held:
        return array("q")
    ids, mask = sequence_of([] if given is None else given), options.get("attention_mask")
    # A mask that is longer than the ids says that the cache holds the rest.
    skipped = 0 if mask is None else max(mask.shape[-1] - len(ids), 0)
    if skipped not in (0, len(held)) or skipped + len(ids) <= len(held):
        raise InvalidError(
            f"the input does not go on from the cache's {len(held)} tokens; give generate the "
            "whole prompt that resume got"
        )
    ids = held[:skipped] + ids
    check_agree(ids, held, 0, "the input")
    if "position_ids" in calling.parameters and options.get("position_ids") is None:
        # Qwen2-VL would add the offset that its last image left, in whichever request.
        options["position_ids"] = torch.arange(len(ids), device=given.device).unsqueeze(0)
    return ids


def admit(
    model: Any, calling: Calling, inputs: dict[str, Any], held: Ids, prompt: "Ids | None"
) -> Ids:
    """The ids that a forward pass adds to those `held`. It cuts `inputs` down to them.

    `prompt` is that of the `generate` which makes the pass, if one does.
    """
    _check_inputs(model, calling, inputs)
    ids = sequence_of(inputs.get("input_ids", []))
    if held and _starts_at_zero(inputs, ids, held, prompt):
        if prompt is None:
            _check_outputs(inputs, len(ids) - len(held), len(held))
        ids = _skip_held(inputs, ids, held)
    for name in ("position_ids", "cache_position"):
        _check_positions(name, inputs.get(name), range(len(held), len(held) + len(ids)))
    return ids


def check_agree(ids: Ids, expected: Ids, position: int, whose: str) -> None:
    """Compares as many as both have. `position` is that of the first."""
    count = min(len(ids), len(expected))
    if ids[:count] != expected[:count]:
        at = next(i for i in range(count) if ids[i] != expected[i])
        raise InvalidError(
            f"token {position + at} of {whose} is {ids[at]}, but the cache is for a prompt with "
            f"{expected[at]} there; call resume with the ids that generate gets"
        )


def mark_names(model: Any) -> set[str]:
    """The inputs that mark an image's tokens. Type 0 has an embedding of its own in GPT-2."""
    is_gemma = model.config.model_type.startswith("gemma3")
    return _TOKEN_TYPES if is_gemma else _TOKEN_TYPES - {"token_type_ids"}


def _check_inputs(model: Any, calling: Calling, inputs: dict[str, Any]) -> None:
    harmless = _HARMLESS | {calling.cache_name} | _marks_of_text(model, inputs)
    if inputs.get("is_causal") is True:
        harmless.add("is_causal")
    _check_text_only(inputs, harmless)
    _check_mask(inputs.get("attention_mask"))


def _marks_of_text(model: Any, inputs: dict[str, Any]) -> set[str]:
    names = mark_names(model)
    return {name for name in names if inputs.get(name) is not None and not inputs[name].any()}


def _starts_at_zero(inputs: dict[str, Any], ids: Ids, held: Ids, prompt: "Ids | None") -> bool:
    """Assisted decoding and Mamba's `generate` send the whole prompt, whatever is cached."""
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    if mask is not None:
        return bool(mask.shape[-1] == len(ids))
    if positions is not None:
        return not positions[..., 0].any()
    if not prompt or len(ids) < len(prompt):
        return False
    return len(held) < len(prompt) or inputs.get("use_cache") is False


def _check_outputs(inputs: dict[str, Any], new: int, held: int) -> None:
    keep = inputs.get("logits_to_keep")
    per_token = inputs.get("labels") is not None or any(map(inputs.get, _PER_TOKEN_OUTPUTS))
    if per_token or not isinstance(keep, int) or not 0 < keep <= new:
        raise InvalidError(
            f"the cache holds the first {held} tokens of the input, and has no logits for them; "
            f"give the model only input_ids[:, {held}:], or ask for no more than the new tokens "
            "with logits_to_keep"
        )


def _skip_held(inputs: dict[str, Any], ids: Ids, held: Ids) -> Ids:
    check_agree(ids, held, 0, "the input")
    if len(ids) <= len(held):
        raise UnsupportedError(
            f"the cache already holds the {len(ids)} tokens of the input; call resume for each "
            "generate, and leave out prefill_chunk_size"
        )
    for name in ("input_ids", "position_ids", *_TOKEN_TYPES):
        if inputs.get(name) is not None:
            inputs[name] = inputs[name][..., len(held) :]
    inputs.pop("attention_mask", None)
    return ids[len(held) :]


def _check_positions(name: str, given: Any, positions: range) -> None:
    if given is None:
        return
    wanted = torch.arange(positions.start, positions.stop, device=given.device)
    if given.shape[-1] != len(wanted) or (given != wanted).any():
        raise UnsupportedError(
            f"the {name} do not count on from the cache's {positions.start} tokens; "
            f"give generate the whole prompt, and no {name}"
        )


def _check_mask(mask: Any) -> None:
    if mask is None:
        return
    mask = None if isinstance(mask, dict) else torch.as_tensor(mask)
    if mask is None or mask.dim() > 2 or not (mask == 1).all():
        raise UnsupportedError(
            "the attention mask hides tokens, so the ids do not determine the cache; remove the "
            "padding, or pass a mask of ones if the padding token is part of the text"
        )


def _check_text_only(inputs: Any, harmless: set[str]) -> None:
    for name, value in inputs.items():
        if name not in harmless and not _is_empty(value):
            raise UnsupportedError(
                f"the input has {name}, so the ids may not determine the cache; kvkeep resumes "
                f"only text that is given as input_ids; {VERSIONS}"
            )


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and all(map(_is_empty, value.values())))
