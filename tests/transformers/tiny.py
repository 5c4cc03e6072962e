"""Random models of a few thousand weights, for each kind of cache layer."""

import peft
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from kvkeep.transformers import resume
from kvkeep.transformers.calling import Calling
from kvkeep.transformers.profile import unwrap

WINDOW = 6
VOCABULARY = 96

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
    # Large weights make the logits depend on the cache.
    "initializer_range": 0.2,
}
SLIDING = {
    "head_dim": 8,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS = {"num_experts_per_tok": 1, "moe_intermediate_size": 16}
LATENT = EXPERTS | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 6,
    "first_k_dense_replace": 2,
}
DELTA = {
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 8}

SETTINGS = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": WINDOW},
    "gemma3_text": SLIDING,
    "gemma3n_text": SLIDING
    | {
        "num_hidden_layers": 4,
        "layer_types": SLIDING["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": 8,
        "activation_sparsity_pattern": [0.0] * 4,
        "laurel_rank": 4,
    },
    "gpt_oss": SLIDING | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "deepseek_v3": LATENT,
    "deepseek_v32": LATENT | {"index_head_dim": 8, "index_n_heads": 16, "index_topk": 8},
    "qwen3_next": DELTA | EXPERTS | {"num_experts": 2, "shared_expert_intermediate_size": 16},
    "qwen3_5_text": DELTA,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": MAMBA2 | {"head_dim": 8, "mamba_d_ssm": 64},
    "bamba": MAMBA2 | {"attn_layer_indices": [1]},
    "nemotron_h": {
        "num_hidden_layers": 3,
        "layers_block_type": ["mamba", "mlp", "attention"],
        "head_dim": 8,
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 4,
        "n_groups": 1,
        "chunk_size": 8,
    },
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4},
    "mamba": {"state_size": 4},
    "mamba2": {"num_heads": 8, "head_dim": 8, "state_size": 4, "n_groups": 1, "chunk_size": 8},
}


def make_model(kind, seed=0, **settings):
    config = AutoConfig.for_model(kind, **COMMON | SETTINGS.get(kind, {}) | settings)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config).eval()


def make_fixed_model(kind, seed=0, **settings):
    """Its weights are the same bytes under any release of PyTorch, and on any processor."""
    model = make_model(kind, **settings)
    for number, (_, x) in enumerate(sorted(model.named_parameters()), start=seed):
        steps = (torch.arange(x.numel()) + 31 * number) ** 2 % 251
        x.data = ((steps - 125) / 512).view(x.shape)
    return model


def long_rope(kind):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
    rope = factors | {"rope_type": "longrope", "original_max_position_embeddings": 16}
    limits = {"original_max_position_embeddings": 16} if kind == "phi3" else {}
    return make_model(kind, rope_parameters=rope, max_position_embeddings=64, **limits)


def make_tokenizer():
    """A token for each character."""
    made = Tokenizer(models.BPE({chr(32 + i): i for i in range(VOCABULARY)}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence([]), decoders.Fuse()
    template = "{% for message in messages %}{{ message.content }}|{% endfor %}"
    return PreTrainedTokenizerFast(
        tokenizer_object=made, chat_template=template, pad_token=" ", padding_side="left"
    )


def with_lora(model, **options):
    config = peft.LoraConfig(r=2, target_modules=["k_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config, **options).eval()


def tokens(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(2, VOCABULARY, (1, count), generator=generator)


def join(*parts):
    return torch.cat(parts, dim=1)


def given(model, cache):
    """The cache as an argument, under the name that is not deprecated."""
    return {Calling.of(unwrap(model)).cache_name: cache}


def generate(model, ids, cache=None, count=5, **options):
    if cache is not None:
        options |= given(model, cache)
    return model.generate(
        ids, max_new_tokens=count, output_logits=True, return_dict_in_generate=True, **options
    )


def answer(model, ids, cache, **options):
    """Generates from the cache, compares that with generating from nothing, and saves."""
    found = generate(model, ids, cache, **options)
    expected = generate(model, ids, **options)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-3, rtol=1e-3)
    assert found.sequences.tolist() == expected.sequences.tolist()
    cache.save(found)
    return found.sequences


def take_turn(store, model, ids, session=None, **options):
    """Resumes, answers and saves. Returns the cache."""
    cache = resume(store, model, ids, session, **options)
    answer(model, ids, cache)
    return cache
