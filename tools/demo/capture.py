"""Captures a real model's KV cache in kvkeep's safetensors form.

This made smollm2.safetensors. It needs torch, transformers and safetensors, and downloads the
model: SmolLM2-135M-Instruct by Hugging Face, under the Apache License 2.0.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# 39 tokens with the chat template. At 22.5 KiB each, that keeps the file under 1 MB.
MESSAGES = [
    {"role": "system", "content": "You are a helpful assistant. Answer in one sentence."},
    {"role": "user", "content": "What is the capital of France, and which river runs through it?"},
]

Tensors = dict[str, torch.Tensor]


def load_model() -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval()


def capture(model: PreTrainedModel) -> tuple[Tensors, int]:
    """Returns the prompt's cache and ids, and the token that the model would say next."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    cache = DynamicCache(config=model.config)
    with torch.no_grad():
        # The cache goes by position, since its name depends on the release of transformers.
        output = model(prompt["input_ids"], prompt["attention_mask"], None, cache)
    tensors = {"tokens": prompt["input_ids"][0].to(torch.int32)}
    for number, layer in enumerate(cache.layers):
        tensors[f"layers.{number}.keys"] = layer.keys[0].contiguous()
        tensors[f"layers.{number}.values"] = layer.values[0].contiguous()
    return tensors, int(output.logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    output = parser.parse_args().output

    tensors, _ = capture(load_model())
    save_file(tensors, output)
    print(f"{output}: {len(tensors['tokens'])} tokens, {output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
