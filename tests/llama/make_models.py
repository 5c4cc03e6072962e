"""Writes tiny GGUF models with seeded random weights. Usage: make_models.py DIRECTORY

Token 0 is <|endoftext|>, 1 is <|im_start|>, 2 is <|im_end|>, 3 + B is the byte B, and the rest
are a few merges. Greedy answers are printable ASCII, and end now and then.
"""

import sys
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, RopeScalingType, TokenType

WIDTH = 64
FEED_FORWARD = 64
HEADS = 4
KV_HEADS = 2
HEAD = 64
WINDOW = 16

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = ["h e", "t he", "i n", "e r", "Ġ the"]
VOCABULARY = len(CONTROL) + 256 + len(MERGES)
CHATML = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def byte_tokens():
    """Byte-level BPE spells the bytes that are not visible with the characters from U+0100."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return [chr(0x100 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


class File:
    """Shapes are NumPy's: the last dimension is the one that a matrix sums over."""

    def __init__(self, architecture, seed):
        self.writer = GGUFWriter(None, architecture)
        self.random = np.random.default_rng(seed)
        self.tensors = {}

    def matrix(self, name, *shape, gain=1.0):
        self.tensors[name] = self.random.normal(0, gain / np.sqrt(shape[-1]), shape)

    def norm(self, name, size=WIDTH):
        self.tensors[f"{name}.weight"] = self.random.uniform(0.8, 1.2, size)

    def write(self, path):
        for name, tensor in self.tensors.items():
            self.writer.add_tensor(name, tensor.astype(np.float32))
        self.writer.write_header_to_file(path)
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()


class Model(File):
    def __init__(self, architecture, layers, seed=1, output_norm="output_norm", trained=4096):
        super().__init__(architecture, seed)
        self.blocks = [f"blk.{layer}" for layer in range(layers)]
        self.writer.add_name(f"tiny {architecture}")
        self.writer.add_block_count(layers)
        self.writer.add_context_length(trained)
        self.writer.add_embedding_length(WIDTH)
        self.writer.add_feed_forward_length(FEED_FORWARD)
        self.writer.add_layer_norm_rms_eps(1e-5)
        self.tokenizer()

        self.matrix("token_embd.weight", VOCABULARY, WIDTH, gain=4)
        self.norm(output_norm)
        self.matrix("output.weight", VOCABULARY, WIDTH, gain=0.2)
        self.tensors["output.weight"][[2, *range(3 + ord(" "), 3 + ord("~"))]] *= 15
        for block in self.blocks:
            self.norm(f"{block}.attn_norm")

    def tokenizer(self):
        plain = byte_tokens() + [merge.replace(" ", "") for merge in MERGES]
        self.writer.add_tokenizer_model("gpt2")
        self.writer.add_tokenizer_pre("gpt-2")
        self.writer.add_token_list(CONTROL + plain)
        self.writer.add_token_types(
            [TokenType.CONTROL] * len(CONTROL) + [TokenType.NORMAL] * len(plain)
        )
        self.writer.add_token_merges(MERGES)
        self.writer.add_bos_token_id(0)
        self.writer.add_eos_token_id(2)
        self.writer.add_add_bos_token(False)
        self.writer.add_chat_template(CHATML)

    def heads(self, count=HEADS, kv=KV_HEADS, key=HEAD, value=HEAD):
        self.head = key
        self.writer.add_head_count(count)
        self.writer.add_head_count_kv(kv)
        self.writer.add_key_length(key)
        self.writer.add_value_length(value)

    def attention(self, block, heads=HEADS, kv_heads=KV_HEADS):
        self.matrix(f"{block}.attn_q.weight", heads * self.head, WIDTH)
        self.matrix(f"{block}.attn_k.weight", kv_heads * self.head, WIDTH)
        self.matrix(f"{block}.attn_v.weight", kv_heads * self.head, WIDTH)
        self.matrix(f"{block}.attn_output.weight", WIDTH, heads * self.head, gain=3)

    def head_norms(self, block):
        self.norm(f"{block}.attn_q_norm", self.head)
        self.norm(f"{block}.attn_k_norm", self.head)

    def feed_forward(self, block):
        self.norm(f"{block}.ffn_norm")
        self.matrix(f"{block}.ffn_gate.weight", FEED_FORWARD, WIDTH)
        self.matrix(f"{block}.ffn_up.weight", FEED_FORWARD, WIDTH)
        self.matrix(f"{block}.ffn_down.weight", WIDTH, FEED_FORWARD)

    def state_spaces(self, blocks, normed=False):
        inner, kernel, state, rank = 2 * WIDTH, 4, 16, 4
        self.writer.add_ssm_conv_kernel(kernel)
        self.writer.add_ssm_inner_size(inner)
        self.writer.add_ssm_state_size(state)
        self.writer.add_ssm_time_step_rank(rank)
        for block in blocks:
            self.matrix(f"{block}.ssm_in.weight", 2 * inner, WIDTH)
            self.matrix(f"{block}.ssm_conv1d.weight", inner, kernel)
            self.matrix(f"{block}.ssm_conv1d.bias", inner)
            self.matrix(f"{block}.ssm_x.weight", rank + 2 * state, inner, gain=2)
            self.matrix(f"{block}.ssm_dt.weight", inner, rank)
            self.matrix(f"{block}.ssm_out.weight", WIDTH, inner)
            # A slow decay, so that the state remembers hundreds of tokens.
            self.tensors[f"{block}.ssm_dt.bias"] = np.full(inner, -3.0)
            self.tensors[f"{block}.ssm_a"] = -self.random.uniform(0.01, 0.5, (inner, state))
            self.tensors[f"{block}.ssm_d"] = np.ones(inner)
            if normed:
                for name, size in [("dt", rank), ("b", state), ("c", state)]:
                    self.norm(f"{block}.ssm_{name}_norm", size)


def llama(seed=1, heads=HEADS, kv_heads=KV_HEADS, head=HEAD):
    model = Model("llama", 2, seed)
    model.heads(heads, kv_heads, head, head)
    for block in model.blocks:
        model.attention(block, heads, kv_heads)
        model.feed_forward(block)
    return model


def llama_with_one_weight_changed():
    model = llama()
    model.tensors["blk.1.attn_k.weight"][77, 33] += 0.5
    return model


def lora(seed):
    adapter = File("llama", seed)
    adapter.writer.add_type("adapter")
    adapter.writer.add_string("adapter.type", "lora")
    adapter.writer.add_float32("adapter.lora.alpha", 8)
    adapter.matrix("blk.0.attn_v.weight.lora_a", 8, WIDTH)
    adapter.matrix("blk.0.attn_v.weight.lora_b", KV_HEADS * HEAD, 8)
    return adapter


def gemma3(layers=7, heads=2, head=HEAD):
    """Layer 5 sees everything, and the other six a window."""
    model = Model("gemma3", layers)
    model.heads(heads, heads, head, head)
    model.writer.add_sliding_window(WINDOW)
    for block in model.blocks:
        model.attention(block, heads, heads)
        model.head_norms(block)
        model.feed_forward(block)
        model.norm(f"{block}.post_attention_norm")
        model.norm(f"{block}.post_ffw_norm")
    return model


def narrow_gemma3():
    """Layer 0 sees a window, and layer 1 everything."""
    model = gemma3(layers=2, heads=1, head=16)
    model.writer.add_sliding_window_pattern(2)
    return model


def deepseek2(heads=HEADS, latent=64, rope=64):
    """Latent attention: a token's row is `latent` numbers, and `rope` that carry its position."""
    plain, query = 32, 32
    model = Model("deepseek2", 2)
    model.heads(heads, kv=1, key=latent + rope, value=latent)
    model.writer.add_key_length_mla(plain + rope)
    model.writer.add_value_length_mla(plain)
    model.writer.add_rope_dimension_count(rope)
    model.writer.add_q_lora_rank(query)
    model.writer.add_kv_lora_rank(latent)
    model.writer.add_leading_dense_block_count(len(model.blocks))
    model.writer.add_expert_feed_forward_length(FEED_FORWARD)
    model.writer.add_expert_shared_count(1)
    for block in model.blocks:
        model.norm(f"{block}.attn_q_a_norm", query)
        model.norm(f"{block}.attn_kv_a_norm", latent)
        model.matrix(f"{block}.attn_q_a.weight", query, WIDTH)
        model.matrix(f"{block}.attn_q_b.weight", heads * (plain + rope), query)
        model.matrix(f"{block}.attn_kv_a_mqa.weight", latent + rope, WIDTH)
        model.matrix(f"{block}.attn_k_b.weight", heads, latent, plain)
        model.matrix(f"{block}.attn_v_b.weight", heads, plain, latent)
        model.matrix(f"{block}.attn_output.weight", WIDTH, heads * plain, gain=3)
        model.feed_forward(block)
    return model


def mamba():
    model = Model("mamba", 2)
    model.writer.add_head_count(0)
    model.state_spaces(model.blocks)
    return model


def jamba():
    """Layers 0 and 2 are recurrent, and 1 and 3 attend."""
    model = Model("jamba", 4)
    model.heads(count=1, kv=[0, 1, 0, 1])
    model.state_spaces(model.blocks[0::2], normed=True)
    for block in model.blocks[1::2]:
        model.attention(block, heads=1, kv_heads=1)
    for block in model.blocks:
        model.feed_forward(block)
    return model


def lfm2():
    """Layers 0 and 2 are recurrent, and 1 and 3 see a window."""
    model = Model("lfm2", 4, output_norm="token_embd_norm")
    model.heads(count=1, kv=[0, 1, 0, 1])
    model.writer.add_shortconv_l_cache(3)
    model.writer.add_sliding_window(WINDOW)
    for block in model.blocks[0::2]:
        model.matrix(f"{block}.shortconv.conv.weight", WIDTH, 3)
        model.matrix(f"{block}.shortconv.in_proj.weight", 3 * WIDTH, WIDTH)
        model.matrix(f"{block}.shortconv.out_proj.weight", WIDTH, WIDTH)
    for block in model.blocks[1::2]:
        model.attention(block, heads=1, kv_heads=1)
        model.head_norms(block)
    for block in model.blocks:
        model.feed_forward(block)
    return model


def qwen2vl():
    """M-RoPE: each cell of its cache has more than one position."""
    model = Model("qwen2vl", 2)
    model.heads(count=1, kv=1)
    model.writer.add_rope_dimension_sections([8, 12, 12, 0])
    for block in model.blocks:
        model.attention(block, heads=1, kv_heads=1)
        model.feed_forward(block)
    return model


def gpt2(architecture="gpt2"):
    """Positions are the rows of a table, which has fewer than the smallest context has cells."""
    model = Model(architecture, 1, trained=100)
    model.writer.add_head_count(1)
    model.writer.add_layer_norm_eps(1e-5)
    model.matrix("position_embd.weight", 100, WIDTH, gain=4)
    model.norm("blk.0.ffn_norm")
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        model.matrix(f"{name}.bias", WIDTH)
    for name, rows in [("attn_qkv", 3), ("attn_output", 1), ("ffn_up", 1), ("ffn_down", 1)]:
        model.matrix(f"blk.0.{name}.weight", rows * WIDTH, WIDTH)
        model.matrix(f"blk.0.{name}.bias", rows * WIDTH)
    return model


def long_rope():
    """A context of more than 256 tokens gets other frequencies."""
    model = llama()
    model.writer.add_rope_scaling_type(RopeScalingType.LONGROPE)
    model.writer.add_rope_scaling_orig_ctx_len(256)
    model.tensors["rope_factors_short.weight"] = np.ones(HEAD // 2)
    model.tensors["rope_factors_long.weight"] = np.full(HEAD // 2, 4)
    return model


def projector():
    """A LLaVA projector that makes 4 tokens of an image."""
    file = File("clip", 5)
    file.writer.add_string("clip.projector_type", "mlp")
    for name in ["has_vision_encoder", "has_llava_projector"]:
        file.writer.add_bool(f"clip.{name}", True)
    sizes = {"image_size": 8, "patch_size": 4, "block_count": 2, "attention.head_count": 1}
    sizes |= dict.fromkeys(["embedding_length", "feed_forward_length", "projection_dim"], WIDTH)
    for name, size in sizes.items():
        file.writer.add_uint32(f"clip.vision.{name}", size)
    file.writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-5)
    for name in ["mean", "std"]:
        file.writer.add_array(f"clip.vision.image_{name}", [0.5] * 3)
    file.matrix("v.class_embd", WIDTH)
    file.matrix("v.patch_embd.weight", WIDTH, 3, 4, 4)
    file.matrix("v.position_embd.weight", 5, WIDTH)
    layers = ["attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"]
    for name in ["mm.0", "mm.2", *(f"v.blk.{i}.{layer}" for i in range(2) for layer in layers)]:
        file.matrix(f"{name}.weight", WIDTH, WIDTH)
        file.matrix(f"{name}.bias", WIDTH)
    for name in ["0.ln1", "0.ln2", "1.ln1", "1.ln2"]:
        file.norm(f"v.blk.{name}")
    return file


def main(directory):
    files = {
        "llama": llama(),
        "llama-other": llama(seed=2),
        "llama-one-weight": llama_with_one_weight_changed(),
        "lora": lora(seed=3),
        "lora-other": lora(seed=4),
        "gemma3": gemma3(),
        "deepseek2": deepseek2(),
        "mamba": mamba(),
        "jamba": jamba(),
        "lfm2": lfm2(),
        "qwen2vl": qwen2vl(),
        "gpt2": gpt2(),
        "starcoder": gpt2("starcoder"),
        "long-rope": long_rope(),
        "projector": projector(),
        # For prompts of thousands of tokens, where the time goes to attention.
        "llama-narrow": llama(heads=1, kv_heads=1, head=16),
        "gemma3-narrow": narrow_gemma3(),
        "deepseek2-narrow": deepseek2(heads=1, latent=16, rope=16),
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        file.write(directory / f"{name}.gguf")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
