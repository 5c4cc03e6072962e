"""What a call of `model.generate` asks for, and whether a cache with a past can serve it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import UnsupportedError
from .batch import is_static
from .calling import Calling
from .images import IMAGE_INPUTS
from .inputs import mark_names
from .prompts import Prompts
from .versions import GenerationMixin

# `generate` keeps these from the model, or they have no bearing on its cache.
_HARMLESS = {
    "assistant_model",
    "assistant_tokenizer",
    "logits_processor",
    "logits_to_keep",
    "negative_prompt_attention_mask",
    "negative_prompt_ids",
    "output_attentions",
    "output_hidden_states",
    "prefix_allowed_tokens_fn",
    "stopping_criteria",
    "streamer",
    "tokenizer",
}
_CACHES = ("cache", "cache_params", "past_key_values")
_MODES = ("greedy_search", "sample", "beam_search", "beam_sample", "assisted_generation")
# The first changes the prompt. The others draft from what the model made of all of it.
_NEED_THE_PROMPT = ("token_healing", "assistant_early_exit", "use_mtp", "speculation_type")


@dataclass(frozen=True)
class Request:
    """`options` are the caller's, and `config` is what `generate` makes of them."""

    options: Mapping[str, Any]
    config: Any
    prompts: Prompts
    is_assisted: bool
    static: Any
    """The empty static cache to generate with, if one is wanted."""

    @classmethod
    def of(cls, model: Any, calling: Calling, options: Mapping[str, Any]) -> "Request":
        if type(model).generate is not GenerationMixin.generate or isinstance(
            model.generate, partial
        ):
            raise UnsupportedError(f"{type(model).__name__} has a generate of its own")
        settings = {name: x for name, x in options.items() if name != "generation_config"}
        config, rest = model._prepare_generation_config(
            options.get("generation_config"), **settings
        )
        mode = config.get_generation_mode(options.get("assistant_model"))
        _check_decoding(config, mode)
        inputs = {name: x for name, x in rest.items() if x is not None and name not in _HARMLESS}
        if "inputs" in inputs and "input_ids" not in inputs:
            inputs["input_ids"] = inputs.pop("inputs")
        caches = [inputs.pop(name) for name in _CACHES if name in inputs]
        model._prepare_special_tokens(config, device=inputs.get("input_ids", model).device)
        if "input_ids" in inputs and "attention_mask" in calling.parameters:
            inferred = model._prepare_attention_mask_for_generation(inputs["input_ids"], config, {})
            inputs.setdefault("attention_mask", inferred)
        prompts = Prompts.of(model, inputs)
        if any(x.pad + len(x.ids) != prompts.width for x in prompts.rows):
            raise UnsupportedError("the batch is padded on the right; set padding_side to 'left'")
        if any(x.images_end == len(x.ids) for x in prompts.rows):
            raise UnsupportedError("the prompt ends with an image")
        static = _static_cache(model, config, caches, prompts)
        return cls(options, config, prompts, mode == "assisted_generation", static)

    @property
    def copies(self) -> int:
        """How many sequences `generate` makes of each row."""
        return max(self.config.num_beams or 1, self.config.num_return_sequences or 1)

    def with_cache(self, model: Any, calling: Calling, cache: Any) -> dict[str, Any]:
        """The options for a cache that holds the start of each row, and all the images."""
        spent = {*_CACHES, *IMAGE_INPUTS, *mark_names(model)}
        options = {name: x for name, x in self.options.items() if name not in spent}
        for name in ("cache_implementation", "max_cache_len", "prefill_chunk_size"):
            if getattr(self.config, name) is not None:
                options[name] = None
        if "position_ids" in calling.parameters:
            options["position_ids"] = self._positions(model)
        return options | {calling.cache_name: cache}

    def _positions(self, model: Any) -> Any:
        """With a cache, Qwen2-VL would add the offset that its last image left, in any request."""
        if self.prompts.positions is not None:
            return self.prompts.positions
        ids = self.prompts.ids
        columns = ids.new_ones(ids.shape[1]).cumsum(0) - 1
        mask = columns >= ids.new_tensor([[x.pad] for x in self.prompts.rows])
        return model._prepare_position_ids_for_generation(ids, {"attention_mask": mask.long()})


def _check_decoding(config: Any, mode: Any) -> None:
    if mode not in _MODES:
        raise UnsupportedError(f"{mode.value} uses the cache in a way of its own")
    for name in _NEED_THE_PROMPT:
        if getattr(config, name, None):
            raise UnsupportedError(f"{name} needs the model to read the whole prompt")
    for name in ("output_attentions", "output_hidden_states"):
        if getattr(config, name) and config.return_dict_in_generate:
            raise UnsupportedError(f"{name} asks for what no cache holds of the prompt")
    if config.use_cache is False:
        raise UnsupportedError("use_cache is False")
    if config.cache_implementation not in (None, "dynamic", "static"):
        raise UnsupportedError(f"kvkeep cannot fill a cache that is {config.cache_implementation}")


def _static_cache(model: Any, config: Any, given: list[Any], prompts: Prompts) -> Any:
    if given:
        if config.cache_implementation or not is_static(given[0]) or given[0].get_seq_length():
            raise UnsupportedError(
                "the call has a cache of its own, other than an empty StaticCache"
            )
        return given[0]
    if config.cache_implementation != "static":
        return None
    # `max_length` counts the prompt, unless it is the default.
    end = prompts.width + (config.max_new_tokens or 20)
    end = end if config.max_new_tokens else max(end, config.max_length)
    length = max(end - 1, config.max_cache_len or 0)
    return model._prepare_static_cache("static", len(prompts.rows), length, None, {})
