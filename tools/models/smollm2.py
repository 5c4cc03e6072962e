"""Downloads SmolLM2-135M-Instruct from Hugging Face and writes it as a GGUF file."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import deserialize

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = {"q8_0": gguf.GGMLQuantizationType.Q8_0, "f16": gguf.GGMLQuantizationType.F16}

Json = dict[str, Any]
Weights = NDArray[np.float32]


def download(name: str) -> bytes:
    try:
        return Path(hf_hub_download(REPOSITORY, name)).read_bytes()
    except Exception as error:
        sys.exit(f"smollm2.py: cannot download {name} of {REPOSITORY}: {error}")


def add_settings(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, settings: Json) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def read_weights() -> Iterator[tuple[str, Weights]]:
    tensors = deserialize(download("model.safetensors"))  # type: ignore[no-untyped-call]
    for name, tensor in sorted(tensors):
        if tensor["dtype"] != "BF16":
            sys.exit(f"smollm2.py: {name} is {tensor['dtype']}, and only BF16 is converted")
        # NumPy has no BF16, which is the upper half of a float32.
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(tensor["shape"])


def pair_neighbours(weights: Weights, head_size: int) -> Weights:
    """transformers turns row i of a head with row i + size / 2, and llama.cpp with the next."""
    order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return weights[order.ravel()]


def add_weights(writer: gguf.GGUFWriter, config: Json, kind: gguf.GGMLQuantizationType) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in read_weights():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = pair_neighbours(weights, head_size)
        stored = kind if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            names[name.removesuffix(".weight")] + ".weight",
            gguf.quantize(weights, stored),
            raw_dtype=stored,
        )


def convert(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    config, tokenizer, settings = (
        json.loads(download(f"{name}.json")) for name in ["config", "tokenizer", "tokenizer_config"]
    )
    writer = gguf.GGUFWriter(path, "llama")
    add_settings(writer, config)
    add_tokenizer(writer, tokenizer, settings)
    add_weights(writer, config, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUT.gguf")
    # conda-forge builds llama.cpp without F16C, which makes F16 weights four times slower.
    parser.add_argument("--type", choices=TYPES, default="q8_0", help="default: %(default)s")
    arguments = parser.parse_args()
    output = arguments.output
    partial = output.with_name(output.name + ".partial")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            convert(partial, TYPES[arguments.type])
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        sys.exit(f"smollm2.py: cannot write {output}: {error}")


if __name__ == "__main__":
    main()
