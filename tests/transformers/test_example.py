"""examples/questions.py on a real model, and the manual's examples on a tiny one."""

import io
import json
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

import kvkeep
from comparing import logged, reused_in, warnings_in
from processes import in_new_processes
from tiny import VOCABULARY, make_model, make_tokenizer

EXAMPLE = Path(__file__).parents[2] / "examples" / "questions.py"
MANUAL = Path(__file__).parents[2] / "docs" / "transformers.md"
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUDGET_MIB = 8
DOCUMENTS = {
    "ferry": "The ferry to Hollin leaves at nine from the north pier. A ticket costs four euros.",
    "garden": "The garden is closed on Mondays. Its oldest tree is a yew, planted in 1710.",
}
FIRST = [
    {"user": "anna", "document": "ferry", "question": "When does the ferry leave?"},
    {"user": "ben", "document": "garden", "question": "Which tree is the oldest in the garden?"},
    {"user": "carl", "document": "ferry", "question": "How much is a ticket?"},
]
SECOND = [FIRST[2], FIRST[0] | {"user": "ben"}, FIRST[1] | {"user": "dora"}]


def serve(folder, batch):
    files = [str(folder / f"{name}.txt") for name in DOCUMENTS]
    sys.argv[1:] = [str(folder / "store"), str(BUDGET_MIB), *files]
    sys.stdin = io.StringIO(json.dumps(batch))
    with logged() as records, redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(EXAMPLE))
    assert warnings_in(records) == []
    return json.loads(printed.getvalue()), reused_in(records)


def test_it_answers_as_without_kvkeep_across_a_restart_and_under_a_budget(tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    for name, text in DOCUMENTS.items():
        (tmp_path / f"{name}.txt").write_text(text)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")

    def chat(asked):
        system = {"role": "system", "content": DOCUMENTS[asked["document"]]}
        return [system, {"role": "user", "content": asked["question"]}]

    inputs = tokenizer.apply_chat_template(
        list(map(chat, FIRST)), add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    output = model.generate(**inputs, max_new_tokens=16)[:, inputs.input_ids.shape[1] :]
    when, tree, price = tokenizer.batch_decode(output, skip_special_tokens=True)
    ferry, garden = (len(tokenizer.apply_chat_template(chat(x)[:1]).input_ids) for x in FIRST[:2])

    ((answers, reused),) = in_new_processes(serve, (tmp_path, FIRST))
    assert (answers, reused[2:]) == ([when, tree, price], [ferry, garden, ferry])
    ((answers, reused),) = in_new_processes(serve, (tmp_path, SECOND))
    assert (answers, reused[:2]) == ([price, when, tree], [ferry - 1, garden - 1])
    # Carl finds his own question, and the others nobody else's.
    assert reused[2] == inputs.attention_mask[2].sum() - 1
    assert reused[3:] == [ferry, garden]
    with kvkeep.open(tmp_path / "store") as store:
        usage = store.usage()
        assert usage.live_bytes <= BUDGET_MIB << 20
        assert usage.counters.evicted_bytes > 0
        assert set(DOCUMENTS) <= set(store)
        assert store.verify() == []


def test_the_manual(store):
    model = make_model("gemma3_text")
    model.generation_config.eos_token_id = list(range(VOCABULARY))
    messages = [{"role": "system", "content": "Be,brief."}, {"role": "user", "content": "Why?"}]
    names = {"store": store, "model": model, "tokenizer": make_tokenizer(), "messages": messages}
    with logged() as records:
        for block in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
            exec(block, names)
    assert (reused_in(records), warnings_in(records)) == ([0, 14, 0, 26, 14, 14], [])
    assert names["cache"].reused == 14
