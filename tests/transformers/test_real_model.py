import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import kvkeep
from comparing import logged
from kvkeep.transformers import resume
from processes import in_new_processes
from tiny import given

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS = 12
README = Path(__file__).parents[2] / "README.md"
SYSTEM = {"role": "system", "content": "You are a careful geographer. Answer in one sentence."}
QUESTIONS = ["What is the capital of France?", "Which river runs through it?", "And of Italy?"]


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


def in_new_process(*arguments):
    return in_new_processes(take_turn, arguments)[0]


def test_turns_in_new_processes_give_the_tokens_of_one_process(tmp_path):
    model, tokenizer = load()
    cache, messages, held = DynamicCache(config=model.config), [SYSTEM], []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        inputs = encode(tokenizer, messages)
        assert inputs.input_ids[0, : len(held)].tolist() == held
        output = model.generate(**inputs, **given(model, cache), max_new_tokens=ANSWER_TOKENS)
        ids = output[0].tolist()
        assert in_new_process(tmp_path, "first", messages) == {"reused": len(held), "ids": ids}
        held = ids[:-1]
        text = tokenizer.decode(ids[inputs.input_ids.shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": text})
    assert "Paris" in messages[2]["content"]

    other = [SYSTEM, {"role": "user", "content": "Name a desert."}]
    found = in_new_process(tmp_path, "second", other)
    assert found["reused"] >= len(tokenizer.apply_chat_template([SYSTEM]).input_ids)
    expected = model.generate(**encode(tokenizer, other), max_new_tokens=ANSWER_TOKENS)
    assert found["ids"] == expected[0].tolist()


def test_the_net_in_bfloat16(store):
    """A trained model magnifies rounding errors far more than a tiny random one does."""
    model, ids = load(torch.bfloat16)[0], torch.arange(2000, 2004).unsqueeze(0)
    cache = resume(store, model, ids, weights="v1")
    model(ids, **given(model, cache))
    cache.save()
    model.set_attn_implementation("eager")
    assert resume(store, model, ids, weights="v1").reused == 3
    model.model.rotary_emb.inv_freq *= 1.1 ** -torch.linspace(0, 1, 32)
    assert resume(store, model, ids, weights="v1").reused == 0


def test_the_example_in_the_readme_on_an_old_store(old_store, monkeypatch, capsys):
    blocks = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "kvkeep.transformers" in block)
    monkeypatch.chdir(old_store.parent)
    first, second = {}, {}
    with logged() as records:
        exec(example, first)
        exec(example, second)
    length = second["inputs"].input_ids.shape[1]
    expected = [(0, "other_model"), (length - 1, "all_reused")]
    assert [(x.reused, x.reason) for x in records] == expected
    assert capsys.readouterr().out.count("Paris") >= 2
