"""The ways in which a program may hand the cache to its model."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import GenerationMixin, pipeline

from conftest import EARLY_GENERATE
from kvkeep import InvalidError, UnsupportedError
from kvkeep.transformers import resume
from tiny import answer, generate, given, join, make_model, make_tokenizer, take_turn, tokens

PROMPT = tokens(12)


@pytest.fixture
def model(store):
    """One whose prompt is stored up to the eighth token."""
    made = make_model("llama")
    answer(made, PROMPT[:, :8], resume(store, made, PROMPT[:, :8]), count=1)
    return made


@pytest.fixture
def tokenizer():
    return make_tokenizer()


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "mamba"])
@pytest.mark.parametrize("options", [{}, {"prefill_chunk_size": 10}])
def test_another_prompt_that_differs_only_where_the_cache_is(store, kind, options):
    model = make_model(kind)
    take_turn(store, model, PROMPT)
    other = join(tokens(11, seed=1), PROMPT[:, 11:])
    cache = resume(store, model, PROMPT)
    with pytest.raises(InvalidError, match="token 0 of the input"):
        generate(model, other, cache, **options)
    answer(model, PROMPT, cache)


def test_a_generate_that_was_looked_up_before_kvkeep_was_imported(store, model):
    cache, other = resume(store, model, PROMPT), join(tokens(8, seed=1), PROMPT[:, 8:])
    options = {"max_new_tokens": 2, **given(model, cache)}
    with pytest.raises(InvalidError, match="token 0 of the input"):
        EARLY_GENERATE(model, other, **options)
    assert cache.save(EARLY_GENERATE(model, PROMPT, **options)) == 13
    assert inspect.signature(GenerationMixin.generate) == inspect.signature(EARLY_GENERATE)


def test_the_kernel_for_experts_that_generate_switches_to_on_a_gpu(store):
    model = make_model("mixtral", num_local_experts=4)
    model.set_experts_implementation("grouped_mm")

    def switch(ids, scores):
        model.set_experts_implementation("batched_mm")
        return scores

    cache = resume(store, model, PROMPT)
    output = generate(model, PROMPT, cache, logits_processor=[switch])
    model.set_experts_implementation("grouped_mm")
    assert cache.save(output) == take_turn(store, model, output.sequences).reused == 16


def test_a_pipeline(store, model, tokenizer):
    write = pipeline("text-generation", model, tokenizer=tokenizer)
    options = {"max_new_tokens": 4, "do_sample": False}
    ids = tokenizer("Good,morning!").input_ids
    for reused in (0, 12):
        cache = resume(store, model, ids)
        assert cache.reused == reused
        found = write("Good,morning!", **given(model, cache), **options)
        assert found == write("Good,morning!", **options)
        cache.save()
    with pytest.raises(InvalidError, match="token 5 of the input"):
        write("Good,evening!", **given(model, resume(store, model, ids)), **options)


def test_stop_strings(store, model, tokenizer):
    third = generate(model, PROMPT).sequences[0, 14]
    options = {"stop_strings": tokenizer.decode([third]), "tokenizer": tokenizer}
    assert answer(model, PROMPT, resume(store, model, PROMPT), **options).shape[1] <= 15


def test_only_the_new_tokens_with_a_whole_mask(store, model):
    cache = resume(store, model, PROMPT)
    found = generate(model, PROMPT[:, 8:], cache, attention_mask=torch.ones_like(PROMPT))
    torch.testing.assert_close(found.logits, generate(model, PROMPT).logits, atol=1e-3, rtol=1e-3)


def test_a_prompt_in_chunks(store):
    model = make_model("llama")
    answer(model, PROMPT, resume(store, model, PROMPT), prefill_chunk_size=5)
    assert take_turn(store, model, PROMPT).reused == 11


def test_the_rest_of_a_prompt_in_chunks(store, model):
    """Older releases of transformers start the chunks from the first token."""
    cache = resume(store, model, PROMPT)
    try:
        answer(model, PROMPT, cache, prefill_chunk_size=3)
    except UnsupportedError as error:
        refusal = str(error)
    else:
        return
    assert "prefill_chunk_size" in refusal
    answer(model, PROMPT, cache)


@pytest.mark.parametrize(
    "options",
    [{}, {"logits_to_keep": 5}, {"logits_to_keep": 1, "output_hidden_states": True}],
)
def test_a_call_never_gives_fewer_rows_than_were_asked_for(store, model, options):
    cache, expected = resume(store, model, PROMPT), model(PROMPT).logits
    inputs = {"attention_mask": torch.ones_like(PROMPT), **given(model, cache)}
    with pytest.raises(InvalidError, match=r"no logits for them.*input_ids\[:, 8:\]"):
        model(PROMPT, **inputs, **options)
    found = model(PROMPT, **inputs, logits_to_keep=4).logits
    torch.testing.assert_close(found, expected[:, 8:], atol=1e-3, rtol=1e-3)


def test_a_cache_that_is_passed_by_position(store, model):
    cache = resume(store, model, PROMPT)
    model(PROMPT[:, 8:], None, None, cache)
    assert cache.save() == 12


@pytest.mark.parametrize("part", ["call", "forward"])
def test_a_compiled_model(store, model, part):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    expected = generate(model, PROMPT, count=2).sequences.tolist()
    if part == "call":
        model.compile(backend=backend)
    else:
        model.forward = torch.compile(model.forward, backend=backend, fullgraph=True)
    for reused in (8, 11):
        cache = resume(store, model, PROMPT)
        assert cache.reused == reused
        assert reused == 11 or not graphs
        output = generate(model, PROMPT, cache, count=2)
        assert output.sequences.tolist() == expected
        assert cache.save(output) == 13
    assert graphs


@pytest.mark.parametrize("kind", ["llama", "lfm2", "qwen3_next", "deepseek_v32"])
def test_resume_in_inference_mode_and_generate_on_a_thread(store, kind):
    model = make_model(kind)
    for reused in (0, 11):
        with torch.inference_mode(), ThreadPoolExecutor() as pool:
            cache = resume(store, model, PROMPT)
            assert cache.reused == reused
            pool.submit(answer, model, PROMPT, cache).result()
