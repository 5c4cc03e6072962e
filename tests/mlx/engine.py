"""Two releases of mlx-lm in one process, and tiny random models of theirs."""

import importlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

INSTALLED = Path(__file__).parents[2] / ".deps/mlx"
assert (INSTALLED / "installed").exists(), "run tools/setup.sh test"
sys.path.append(str(INSTALLED / "core"))
mx = importlib.import_module("mlx.core")
tree_flatten = importlib.import_module("mlx.utils").tree_flatten
mx.set_default_device(mx.cpu)
# On a CPU, compiling runs the C++ compiler for each function.
mx.disable_compile()

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rms_norm_eps": 1e-5,
}
SETTINGS = {
    "llama": {},
    "gemma3_text": {"sliding_window": 8, "sliding_window_pattern": 2},
    "falcon_h1": {
        "mamba_d_ssm": 32,
        "mamba_n_heads": 2,
        "mamba_d_head": 16,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
    },
    "deepseek_v32": {
        "index_head_dim": 16,
        "index_n_heads": 2,
        "index_topk": 4,
        "kv_lora_rank": 16,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
        "rope_parameters": {"rope_theta": 1e4},
    },
    "llama4": {
        "text_config": SIZES
        | {
            "model_type": "llama4_text",
            "num_hidden_layers": 4,
            "attention_bias": False,
            "attention_chunk_size": 8,
            "interleave_moe_layer_step": 9,
            "intermediate_size_mlp": 32,
            "max_position_embeddings": 512,
            "num_experts_per_tok": 1,
            "num_local_experts": 2,
            "rope_scaling": None,
            "rope_theta": 1e4,
            "use_qk_norm": True,
        }
    },
    "lfm2": {
        "max_position_embeddings": 512,
        "norm_eps": 1e-5,
        "conv_bias": False,
        "conv_L_cache": 3,
        "block_dim": 64,
        "block_ff_dim": 32,
        "block_multiple_of": 8,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": False,
        "layer_types": ["conv", "full_attention"],
    },
}


@cache
def module(release, name):
    """The package's own __init__ is left out, since it imports transformers."""
    package = ModuleType("mlx_lm_" + release.replace(".", "_"))
    package.__path__ = [str(INSTALLED / release / "mlx_lm")]
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(f"{package.__name__}.models.{name}")


@cache
def model_of(release, kind, dtype):
    family = module(release, kind)
    mx.random.seed(1)
    model = family.Model(family.ModelArgs.from_dict(SIZES | SETTINGS[kind] | {"model_type": kind}))
    model.set_dtype(getattr(mx, dtype))
    return model


def numbers(array):
    return np.array(array.astype(mx.float32))


class Talk:
    """A model and its cache. Token p is always the same."""

    def __init__(self, release, kind="llama", dtype="float16", ring=None):
        self.caches = module(release, "cache")
        self.model = model_of(release, kind, dtype)
        self.cache = self.caches.make_prompt_cache(self.model)
        if ring:
            self.cache = [self.caches.RotatingKVCache(ring, keep=4) for _ in self.cache]
        self.position = 0

    def read(self, *steps):
        """Reads so many tokens in each step, and returns all their logits."""
        logits = []
        for count in steps:
            ids = [p * p % 47 for p in range(self.position, self.position + count)]
            logits.append(numbers(self.model(mx.array([ids]), cache=self.cache)[0]))
            self.position += count
        assert np.isfinite(logits[-1]).all()
        return np.concatenate(logits)

    def quantise(self, bits):
        self.cache = [
            layer.to_quantized(32, bits) if type(layer) is self.caches.KVCache else layer
            for layer in self.cache
        ]

    def save(self, path, metadata=None):
        self.caches.save_prompt_cache(path, self.cache, metadata or {})

    def load(self, path, position):
        self.cache, metadata = self.caches.load_prompt_cache(path, return_metadata=True)
        self.position = position
        return metadata
