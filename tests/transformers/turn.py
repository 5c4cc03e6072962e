"""Answers one turn with the real model. Usage: turn.py STORE SESSION MESSAGES_AS_JSON"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvkeep
from kvkeep.transformers import resume
from tiny import given

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS = 12


def load(dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)
    return model, AutoTokenizer.from_pretrained(NAME)


def encode(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")


def take_turn(path, session, messages):
    model, tokenizer = load()
    inputs = encode(tokenizer, messages)
    with kvkeep.open(path) as store:
        cache = resume(store, model, inputs, session)
        output = model.generate(**inputs, **given(model, cache), max_new_tokens=ANSWER_TOKENS)
        cache.save(output)
    return {"reused": cache.reused, "ids": output[0].tolist()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(take_turn(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))))
