"""What computes a request's cache: the server's model, and the request's adapter and media."""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

import vllm

from ..errors import UnsupportedError
from ..layout import Model
from ..records import Span
from .settings import log
from .weights import Weights, weights_of

_FROM_FILES = {"auto", "hf", "safetensors", "fastsafetensors", "instanttensor", "mistral", "pt"}
_FROM_FILES |= {"npcache", "gguf", "bitsandbytes", "sharded_state", "runai_streamer"}
_MODEL_SETTINGS = (
    "architecture",
    "disable_sliding_window",
    "model_class_overrides",
    "model_impl",
    "quantization_config",
)
_MEDIA_SETTINGS = (
    "language_model_only",
    "media_io_kwargs",
    "mm_encoder_attn_dtype",
    "mm_processor_kwargs",
    "video_pruning_method",
    "video_pruning_rate",
)
_ADAPTER_SETTINGS = (
    "enable_embedding_modules",
    "enable_tower_connector_lora",
    "lora_dtype",
    "target_modules",
)
_CONTENT_HASH = re.compile("[0-9a-f]{64,}")
_MAX_SCOPE_BYTES = 255


def check_supported(config: Any) -> None:
    """Refuses the servers whose caches cannot be made right."""
    parallel, cache, model = config.parallel_config, config.cache_config, config.model_config
    needs_all = model.pooler_config and not model.is_prefix_caching_supported
    shards = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size
    refusals = {
        "a server whose weights are updated while it runs": config.weight_transfer_config,
        "context parallelism, where a rank has only some of the tokens": shards > 1,
        "a diffusion model, which rewrites its tokens": config.diffusion_config,
        "a model that pools over all its tokens": needs_all,
        "recurrent state that is replayed": cache.use_replayssm or cache.use_kda_recoverssm,
    }
    for what, applies in refusals.items():
        if applies:
            raise UnsupportedError(f"kvkeep cannot cache {what}; remove --kv-transfer-config")


class Identity:
    """Raises UnsupportedError, OSError or ValueError if the weights cannot be digested."""

    def __init__(self, config: Any, named_weights: str | None) -> None:
        self._config = config
        # vLLM takes this from the clock before it loads anything. Ray adds "_dp" and a rank.
        self._started_ns = int(config.instance_id.partition("_")[0])
        self._adapters: dict[int, tuple[str, Weights | None]] = {}
        model, draft = config.model_config, config.speculative_config
        # With both its caches off, vLLM numbers the pictures, and may hash just those numbers.
        media_cache = getattr(model.multimodal_config, "mm_processor_cache_gb", 0)
        self._hashes_media = media_cache or config.cache_config.enable_prefix_caching
        fields = {
            "engine": "vllm",
            # Nothing here can run the model, to see whether another release computes the same.
            "release": vllm.__version__,
            "weights": named_weights or self._digest(model),
            "dtype": str(model.dtype),
            "cache_dtype": config.cache_config.cache_dtype,
            "quantization": model.quantization,
            "rope": _rope(model),
            "config": _hash(
                [
                    _without_origin(model.hf_config.to_dict()),
                    _pick(model, _MODEL_SETTINGS),
                    _pick(model.multimodal_config, _MEDIA_SETTINGS),
                    config.additional_config,
                ]
            ),
        }
        if draft and draft.draft_model_config and draft.draft_model_config.model != model.model:
            fields["draft"] = named_weights or self._digest(draft.draft_model_config)
        fields = {key: value for key, value in fields.items() if value}
        self.model = Model(model.hf_config.model_type, fields, {"source": model.model})

    def model_of(self, request: Any) -> Model | None:
        """None if there is no telling what computes this request."""
        lora = request.lora_request
        adapter = self._adapter(lora) if lora else None
        if request.prompt_embeds is not None or (lora and not adapter):
            return None
        if not adapter:
            return self.model
        settings = [_pick(self._config.lora_config, _ADAPTER_SETTINGS), lora.is_3d_lora_weight]
        fields = {**self.model.fields, "adapter": _hash([adapter.digest, settings])}
        notes = {**self.model.notes, "adapter": lora.lora_name}
        return replace(self.model, fields=fields, notes=notes)

    def spans_of(self, request: Any) -> list[Span]:
        """Media that overlap, such as a video and its sound, make one span."""
        spans: list[Span] = []
        for item in sorted(request.mm_features, key=lambda x: x.mm_position.offset):
            start, length = item.mm_position.offset, item.mm_position.length
            # A client's own id for a picture need not mean the same one to the next server.
            is_hash = self._hashes_media and _CONTENT_HASH.fullmatch(item.identifier[-64:])
            server = None if is_hash else self._started_ns
            stop, content = start + length, [item.identifier, server, start, length]
            if spans and start < spans[-1].positions.stop:
                positions, earlier = spans.pop()
                start, stop = positions.start, max(stop, positions.stop)
                content.append(earlier.hex())
            spans.append(Span(range(start, stop), bytes.fromhex(_hash(content))))
        return spans

    def _digest(self, model: Any) -> str:
        load = self._config.load_config
        if load.load_format == "dummy":
            return "dummy"
        if load.load_format not in _FROM_FILES:
            raise UnsupportedError(f"kvkeep cannot see what {load.load_format} has loaded")
        source = model.model_weights or model.model
        hub = {"revision": model.revision, "cache_dir": load.download_dir}
        return weights_of(source, self._started_ns, load.load_format, **hub).digest

    def _adapter(self, lora: Any) -> Weights | None:
        """vLLM knows an adapter by its number, and reads a path only if it lacks that number."""
        number, path = lora.lora_int_id, lora.lora_path
        try:
            if number not in self._adapters:
                self._adapters[number] = path, weights_of(path, self._started_ns)
            first_path, adapter = self._adapters[number]
            if adapter and path != first_path:
                raise UnsupportedError(f"its id {number} was also given to {first_path}")
            if adapter:
                adapter.check()
        except (UnsupportedError, OSError, ValueError) as error:
            log.warning("kvkeep does not cache the adapter %r: %s", lora.lora_name, error)
            self._adapters[number] = path, None
        return self._adapters[number][1]


def scope_of(request: Any) -> str:
    salt = request.cache_salt or ""
    fits = salt.isprintable() and len(salt.encode()) <= _MAX_SCOPE_BYTES
    return salt if fits else _hash(salt)


def _rope(model: Any) -> str:
    """Long RoPE picks its factors by the server's longest sequence, and not by the prompt."""
    settings = _json(getattr(model.hf_text_config, "rope_parameters", None))
    by_length = "longrope" in settings or '"dynamic"' in settings
    settings = settings if len(settings) < 256 else _hash(settings)
    return f"{settings} for {model.max_model_len} tokens" if by_length else settings


def _without_origin(settings: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(key): _without_origin(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in ("_name_or_path", "transformers_version")
    }


def _pick(config: Any, names: tuple[str, ...]) -> list[Any]:
    return [getattr(config, name, None) for name in names]


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _hash(value: Any) -> str:
    return hashlib.sha256(_json(value).encode()).hexdigest()
