"""Answers users' questions about shared documents, each of which is computed only once.

    python questions.py STORE BUDGET_MIB DOCUMENT.txt... < batches.jsonl

Each line is a batch: [{"user": "anna", "document": "DOCUMENT", "question": "..."}, ...].
"""

import json
import logging
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

import kvkeep
from kvkeep.transformers import generate, prefill

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

logging.basicConfig(format="%(name)s: %(message)s")
logging.getLogger("kvkeep").setLevel(logging.INFO)
path, budget, *files = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
documents = {Path(x).stem: {"role": "system", "content": Path(x).read_text()} for x in files}

with kvkeep.open(path) as store:
    store.set_budget(int(budget) << 20)
    for name, document in documents.items():
        prefill(store, model, tokenizer.apply_chat_template([document]), name, pin=True)
    for line in sys.stdin:
        batch = json.loads(line)
        chats = [
            [documents[x["document"]], {"role": "user", "content": x["question"]}] for x in batch
        ]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = generate(
            store,
            model,
            inputs,
            # Users reuse the documents and their own questions, but never another user's.
            scope=[x["user"] for x in batch],
            public=[x["document"] for x in batch],
            max_new_tokens=16,
        )
        answers = output[:, inputs.input_ids.shape[1] :]
        print(json.dumps(tokenizer.batch_decode(answers, skip_special_tokens=True)), flush=True)
