"""Random models for each kind of cache, as small as vLLM's CPU kernels allow."""

import json
import random

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from engines import in_child

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 256
WINDOW = 96

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
    # Large weights make the logits depend on the cache.
    "initializer_range": 0.1,
}
# With plain RoPE, vLLM's CPU kernel rotates a prompt's latent keys wrongly.
YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 2.0,
    "original_max_position_embeddings": 1024,
}
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_chunk_size": 32}
SETTINGS = {
    "llama": {},
    "mistral": {"sliding_window": WINDOW},
    "gemma3_text": {
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "full_attention"],
        "query_pre_attn_scalar": 32,
    },
    "deepseek_v3": {
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "kv_lora_rank": 512,
        "q_lora_rank": 32,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 128,
        "v_head_dim": 128,
        "head_dim": 64,
        "first_k_dense_replace": 2,
        "rope_parameters": YARN,
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "falcon_h1": MAMBA2 | {"mamba_d_ssm": 256},
    "mamba2": {
        "intermediate_size": 256,
        "num_heads": 8,
        "state_size": 16,
        "n_groups": 1,
        "chunk_size": 32,
        "expand": 2,
    },
}


def write_model(path, kind, seed=0):
    def write():
        torch.manual_seed(seed)
        config = AutoConfig.for_model(kind, **COMMON | SETTINGS[kind])
        AutoModelForCausalLM.from_config(config).save_pretrained(path)

    in_child(write)


def write_vision_model(path):
    """Each picture is 64 tokens, and is written as "<image>"."""

    def write():
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        tokenizer.add_tokens(["<image>"], special_tokens=True)
        size = {"image_size": 32, "patch_size": 4, "num_hidden_layers": 2}
        vision = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2} | size
        text = COMMON | {"vocab_size": len(tokenizer), "architectures": ["LlamaForCausalLM"]}
        config = transformers.LlavaConfig(
            vision_config=transformers.CLIPVisionConfig(**vision),
            text_config=AutoConfig.for_model("llama", **text),
            image_token_index=len(tokenizer) - 1,
            image_seq_length=64,
        )
        torch.manual_seed(0)
        transformers.LlavaForConditionalGeneration(config).save_pretrained(path)
        # vLLM knows the names that the published checkpoints have.
        weights = load_file(file := path / "model.safetensors")
        tower = "vision_tower.", "vision_tower.vision_model."
        save_file({name.replace(*tower): x.clone() for name, x in weights.items()}, file)
        pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        features = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        transformers.LlavaProcessor(pictures, tokenizer, 4, **features).save_pretrained(path)

    in_child(write)


def write_adapter(path, seed):
    """A LoRA adapter for the keys of the Llama."""

    def write():
        torch.manual_seed(seed)
        names = [f"base_model.model.model.layers.{i}.self_attn.k_proj" for i in range(2)]
        shapes = {"lora_A": (8, 128), "lora_B": (64, 8)}
        tensors = {f"{x}.{k}.weight": torch.randn(v) / 4 for x in names for k, v in shapes.items()}
        save_file(tensors, path / "adapter_model.safetensors")

    path.mkdir(exist_ok=True)
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["k_proj"]}
    (path / "adapter_config.json").write_text(json.dumps(settings))
    in_child(write)


def tokens(count, seed=0):
    return random.Random(seed).choices(range(3, VOCABULARY - 1), k=count)
