"""Checks that what a model is given amounts to plain token ids, one after another."""

from collections.abc import Sequence
from typing import Any

import torch

from ..errors import InvalidError, UnsupportedError
from .probe import Calling

_HARMLESS = {"input_ids", "attention_mask", "position_ids", "labels", "logits_to_keep"}
_TOKEN_TYPES = {"token_type_ids", "mm_token_type_ids"}


def sequence_of(ids: Any) -> list[int]:
    """The ids in a list, a tensor, a tokenizer's output or the output of `generate`."""
    ids = getattr(ids, "sequences", ids)
    if hasattr(ids, "keys"):
        _check_mask(ids.get("attention_mask"))
        _check_text_only(ids, _HARMLESS | _TOKEN_TYPES)
        ids = ids["input_ids"]
    if isinstance(ids, str):
        raise TypeError("give the prompt's token ids, not its text")
    tensor = torch.as_tensor(ids)
    if tensor.dim() == 2 and len(tensor) != 1:
        raise UnsupportedError(
            f"a stored cache holds one sequence, but here is a batch of {len(tensor)}; "
            "generate one prompt at a time, with num_beams=1 and num_return_sequences=1"
        )
    if tensor.dim() not in (1, 2) or tensor.is_floating_point() or tensor.numel() == 0:
        raise InvalidError(
            f"token ids are one or more integers, not {tensor.dtype} of shape {list(tensor.shape)}"
        )
    sequence: list[int] = tensor.reshape(-1).tolist()
    return sequence


def admit(model: Any, calling: Calling, inputs: dict[str, Any], held: list[int]) -> list[int]:
    """The ids that a forward pass adds to those `held`. It cuts `inputs` down to them."""
    _check_text_only(inputs, _HARMLESS | {calling.cache_name} | _marks_of_text(model, inputs))
    mask = inputs.get("attention_mask")
    _check_mask(mask)
    if held and inputs["input_ids"].numel() == 0:
        raise InvalidError(
            f"the input ends within the cache's {len(held)} tokens; give generate the whole "
            "prompt that resume got"
        )
    ids = sequence_of(inputs["input_ids"])
    if held and mask is not None and mask.shape[-1] == len(ids):
        ids = _skip_held(inputs, ids, held)
    if calling.cache_name == "cache_params":
        inputs["attention_mask"] = None
    if "position_ids" in calling.parameters:
        _number(inputs, range(len(held), len(held) + len(ids)))
    return ids


def check_agree(ids: Sequence[int], expected: Sequence[int], position: int, whose: str) -> None:
    """Compares as many as both have. `position` is that of the first."""
    count = min(len(ids), len(expected))
    if ids[:count] != expected[:count]:
        at = next(i for i in range(count) if ids[i] != expected[i])
        raise InvalidError(
            f"token {position + at} of {whose} is {ids[at]}, but the cache is for a prompt with "
            f"{expected[at]} there; call resume with the ids that generate gets"
        )


def _marks_of_text(model: Any, inputs: dict[str, Any]) -> set[str]:
    """Token type 0 means text to Gemma 3, but has an embedding of its own in GPT-2."""
    names = _TOKEN_TYPES if model.config.model_type.startswith("gemma3") else {"mm_token_type_ids"}
    return {name for name in names if inputs.get(name) is not None and not inputs[name].any()}


def _skip_held(inputs: dict[str, Any], ids: list[int], held: list[int]) -> list[int]:
    """Assisted decoding and Mamba's `generate` send the whole prompt, whatever is cached."""
    check_agree(ids, held, 0, "the input")
    if len(ids) <= len(held):
        raise UnsupportedError(
            f"the cache already holds the {len(ids)} tokens of the input; call resume for each "
            "generate, and leave out prefill_chunk_size"
        )
    for name in ("input_ids", "position_ids", *_TOKEN_TYPES):
        if inputs.get(name) is not None:
            inputs[name] = inputs[name][..., len(held) :]
    return ids[len(held) :]


def _number(inputs: dict[str, Any], positions: range) -> None:
    """Without position_ids, Bamba starts every pass from 0."""
    wanted = torch.arange(positions.start, positions.stop, device=inputs["input_ids"].device)
    given = inputs.get("position_ids")
    if given is None:
        inputs["position_ids"] = wanted.unsqueeze(0)
    elif given.shape[-1] != len(wanted) or (given != wanted).any():
        raise UnsupportedError(
            f"the position_ids do not count on from the cache's {positions.start} tokens; "
            "give generate the whole prompt, and no position_ids"
        )


def _check_mask(mask: Any) -> None:
    if mask is None:
        return
    mask = None if isinstance(mask, dict) else torch.as_tensor(mask)
    if mask is None or mask.dim() > 2 or not mask.all():
        raise UnsupportedError(
            "the attention mask hides tokens, so the ids do not determine the cache; remove the "
            "padding, or pass a mask of ones if the padding token is part of the text"
        )


def _check_text_only(inputs: Any, harmless: set[str]) -> None:
    for name, value in inputs.items():
        if name not in harmless and not isinstance(value, int | str | None):
            raise UnsupportedError(
                f"the input has {name}, so the ids do not determine the cache; kvkeep resumes "
                "only text that is given as input_ids"
            )
