"""Every call is compared, logits and random state too, with the model's own `generate`."""

from array import array
from concurrent.futures import ThreadPoolExecutor

import numpy
import peft
import pytest
import torch
from transformers import CompileConfig, GenerationConfig, StaticCache, pipeline

import kvkeep
from comparing import compare, logged, padded, reused_in, warnings_in
from kvkeep.transformers import generate, prefill, resume
from tiny import SETTINGS, join, long_rope, make_model, make_tokenizer, take_turn, tokens, with_lora

CAN_GO_BACK = {"llama", "gpt2", "deepseek_v3", "deepseek_v32"}
# One of each way in which a layer keeps its past.
FEW = ["llama", "gemma3_text", "qwen3_next", "mamba"]
DOCUMENT = tokens(20)


def asking(length, seed, document=DOCUMENT):
    """A question's first token is its seed, so that two diverge at once."""
    return join(document, torch.tensor([[seed + 2]]), tokens(length - 1, seed))


def next_turn(sequences, inputs, row, copies=1):
    pad = int((inputs["attention_mask"][row // copies] == 0).sum())
    return join(sequences[row : row + 1, pad:], tokens(2, seed=9))


@pytest.mark.parametrize("kind", SETTINGS)
def test_each_row_of_a_batch_reuses_its_own_prefix_and_then_its_answer(store, kind):
    model, names = make_model(kind), ["anna", "ben", None]
    inputs = padded(asking(2, 1), asking(4, 2), tokens(3, seed=3))
    first = compare(store, model, inputs, names)
    assert first.reused == [0, 20, 0]
    assert store["anna"].ids() == first.sequences[0, 2:-1].tolist()
    turns = [next_turn(first.sequences, inputs, row) for row in range(3)]
    assert compare(store, model, padded(*turns), names).reused == [25, 27, 6]


@pytest.mark.parametrize("kind", FEW)
def test_a_conversation_goes_on_is_regenerated_and_is_edited(store, kind):
    model = make_model(kind)
    first = compare(store, model, DOCUMENT, "chat", do_sample=True)
    second = join(first.sequences, tokens(12, seed=1))
    assert [compare(store, model, second, "chat").reused for _ in range(2)] == [[23], [35]]
    edited = compare(store, model, join(second[:, :-2], tokens(3, seed=2)), "chat")
    assert edited.reused == [34 if kind in CAN_GO_BACK else 19]
    assert take_turn(store, model, edited.sequences, "chat").reason == "all_reused"


@pytest.mark.parametrize("kind", FEW[1:])
def test_a_checkpoint_is_taken_where_a_prompt_diverges_from_the_store(store, kind):
    model = make_model(kind)
    assert [compare(store, model, asking(5, x)).reused for x in (1, 2, 3)] == [[0], [0], [20]]
    compare(store, model, asking(5, 1), own={"scope": "asked", "checkpoints": [-5, 99]})
    assert compare(store, model, asking(5, 2), own={"scope": "asked"}).reused == [20]


def test_reused_tokens_are_not_computed(store):
    model, passes = make_model("llama"), []
    compare(store, model, padded(asking(2, 1), asking(3, 2)))
    embedding = model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, args: passes.append(tuple(args[0].shape)))
    inputs = padded(asking(3, 3), asking(5, 4), asking(30, 5))
    compare(store, model, inputs, own={"scope": "a"})
    passes.clear()
    generate(store, model, inputs, max_new_tokens=2)
    # Short questions share a pass, and the long one is read up to there.
    assert [x for x in passes if x != (1, 16)] == [(1, 25), (3, 5), (3, 1)]


@pytest.mark.parametrize("kind", FEW)
def test_a_row_that_ends_early_is_saved_without_the_padding(store, kind):
    model, inputs = make_model(kind), padded(asking(2, 1), tokens(1, seed=2))

    def allowed(row, ids):
        return [1] if (row, len(ids)) == (0, 23) else list(range(2, 50))

    options = {"eos_token_id": 1, "prefix_allowed_tokens_fn": allowed}
    output = compare(store, model, inputs, ["short", "long"], **options).sequences
    assert store["short"].ids() == output[0, :23].tolist()
    turns = padded(join(output[:1, :24], tokens(2)), next_turn(output, inputs, 1))
    assert compare(store, model, turns).reused == [23, 4]


@pytest.mark.parametrize("kind", FEW)
def test_several_sequences_are_all_saved_and_the_first_has_the_name(store, kind):
    model, inputs = make_model(kind), padded(asking(2, 1), asking(4, 2))
    options = {"do_sample": True, "num_return_sequences": 2}
    output = compare(store, model, inputs, ["a", "b"], **options).sequences
    assert store["b"].ids() == output[2, :-1].tolist()
    turns = [next_turn(output, inputs, row, copies=2) for row in range(4)]
    assert compare(store, model, padded(*turns)).reused == [25, 25, 27, 27]


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next"])
def test_beams(store, kind):
    model, inputs = make_model(kind), padded(asking(2, 1), asking(4, 2))
    options = {"num_beams": 3, "num_return_sequences": 2, "output_scores": True}
    assert compare(store, model, inputs, **options).reused == [0, 20]
    assert compare(store, model, inputs, **options).reused == [21, 23]
    assert compare(store, model, inputs).reused == [21, 23]


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "deepseek_v3", "qwen3_next", "falcon_h1"])
def test_a_static_cache(store, kind):
    model, inputs = make_model(kind), padded(asking(2, 1), asking(4, 2), tokens(2, seed=3))
    first = compare(store, model, inputs, cache_implementation="static")
    model.generation_config.cache_implementation = "static"
    turns = [next_turn(first.sequences, inputs, row) for row in range(3)]
    assert compare(store, model, padded(*turns)).reused == [25, 27, 5]


def test_the_first_compiled_call_is_saved(store):
    model, compiling = make_model("llama"), CompileConfig(backend="eager", mode=None)
    compiling._compile_all_devices = True
    options = {"cache_implementation": "static", "compile_config": compiling}
    compare(store, model, DOCUMENT, "chat", **options)
    assert (hasattr(model, "_compiled_call"), len(store["chat"].ids())) == (True, 23)


def test_arrays_of_ids(store):
    model, ids = make_model("llama"), DOCUMENT[0].tolist()
    expected = model.generate(DOCUMENT, max_new_tokens=2)
    for given in (array("I", ids), numpy.array([ids], ">u2"), numpy.array(ids[::-1])[::-1]):
        assert generate(store, model, given, max_new_tokens=2).equal(expected)
        assert resume(store, model, given).reused == 19


def test_a_static_cache_of_the_callers(store):
    model = make_model("mistral")
    expected = compare(store, model, DOCUMENT).sequences
    cache = StaticCache(model.config, max_cache_len=40)
    with logged() as records:
        output = generate(store, model, DOCUMENT, past_key_values=cache, max_new_tokens=4)
    assert (output.tolist(), reused_in(records)) == (expected.tolist(), [19])
    assert cache.get_seq_length() == 23


OPTIONS = {
    "penalties": {"repetition_penalty": 2.0, "no_repeat_ngram_size": 1},
    "chunks": {"prefill_chunk_size": 4},
    "guidance": {"guidance_scale": 2.0, "negative_prompt_ids": tokens(3)},
    "lookup": {"prompt_lookup_num_tokens": 3},
    "assistant": {"assistant_model": make_model("llama", seed=1)},
    "criteria": {"stopping_criteria": [lambda ids, _: torch.tensor([ids.shape[1] == 32])]},
    "config": {"generation_config": GenerationConfig(do_sample=True, top_k=5)},
    "dynamic": {"cache_implementation": "dynamic"},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_other_options(store, options):
    model = make_model("llama")
    prefill(store, model, DOCUMENT)
    output, reused = compare(store, model, asking(10, 1), **options)
    assert reused == [20]
    assert compare(store, model, output).reused == [output.shape[1] - 1]


def test_padding_without_a_mask_is_masked_as_the_model_would(store):
    model, ids = make_model("llama"), padded(asking(2, 1), asking(4, 2))["input_ids"]
    assert [compare(store, model, ids).reused for _ in range(2)] == [[0, 20], [21, 23]]


def test_a_model_that_draws_random_numbers_when_it_is_built(store):
    compare(store, make_model("diffllama"), DOCUMENT, do_sample=True)


def test_an_adapter_in_inference_mode(store):
    model = with_lora(make_model("gemma3_text"))
    with torch.inference_mode():
        assert [compare(store, model, DOCUMENT).reused for _ in range(2)] == [[0], [19]]
    with model.disable_adapter():
        assert compare(store, model, DOCUMENT).reused == [0]


def test_the_generation_config_of_an_adapters_wrapper(store):
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["k_proj"])
    model = peft.get_peft_model(make_model("llama"), config).eval()
    model.generation_config = GenerationConfig(num_beams=2)
    assert [compare(store, model, DOCUMENT).reused for _ in range(2)] == [[0], [19]]


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_long_rope(store, kind):
    model, ids = long_rope(kind), tokens(40)
    for length, reused in [(8, 0), (10, 8), (20, 0), (30, 20)]:
        assert compare(store, model, ids[:, :length], max_new_tokens=2).reused == [reused]
    compare(store, model, padded(ids[:, :8], ids[:, :20]), warns="short rows")
    if kind == "llama":
        compare(store, model, ids[:, :14], "chat", max_new_tokens=8)
        assert len(store["chat"].ids()) == 16


def test_a_pipeline_takes_chat_messages_in_batches(store):
    write = pipeline("text-generation", make_model("llama"), tokenizer=make_tokenizer())
    system = {"role": "system", "content": "Answer,in,one,word."}
    chats = [[system, {"role": "user", "content": x}] for x in ("Who?", "And,why?", "Me?")]
    options = {"max_new_tokens": 4, "do_sample": False, "batch_size": 2}
    with logged() as records:
        assert generate(store, write, chats, list("abc"), **options) == write(chats, **options)
        assert generate(store, write, chats[0], "a", **options) == write(chats[0], **options)
    assert (reused_in(records), warnings_in(records)) == ([0, 20, 20, 24], [])
    assert {"a", "b", "c"} <= set(store)


@pytest.mark.parametrize("kind", ["llama", "qwen3_next"])
def test_threads_share_a_model_a_store_and_a_name(store, kind):
    model = make_model(kind)
    batches = [padded(asking(2, x), asking(5, x + 10)) for x in range(8)]

    def answer(inputs):
        return generate(store, model, inputs, ["one", None], max_new_tokens=4).tolist()

    with logged() as records, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(answer, batches))
    assert found == [model.generate(**x, max_new_tokens=4).tolist() for x in batches]
    assert (warnings_in(records), reused_in(records)[-1]) == ([], 20)


@pytest.mark.parametrize("kind", FEW)
def test_prefill_stores_and_pins_all_of_a_document_that_other_scopes_may_name(store, kind):
    model = make_model(kind)
    for _ in range(2):
        assert prefill(store, model, DOCUMENT[0].tolist(), "manual", pin=True) == 20
    assert (list(store), store["manual"].info().pinned) == (["manual"], True)
    assert compare(store, model, DOCUMENT).reused == [19]
    inputs = padded(*[asking(12, 1)] * 3)
    own = {"scope": ["anna", "ben", "carl"], "public": ["manual", "manual", None]}
    assert compare(store, model, inputs, own=own).reused == [20, 20, 0]
    assert take_turn(store, model, asking(12, 1), scope="dora", public="manual").reused == 20
    assert compare(store, model, asking(12, 1)).reused == [20]
    assert store["manual"].ids() == DOCUMENT[0].tolist()


def test_prefill_takes_a_batch_that_is_padded_on_either_side(store):
    model, rows = make_model("gemma3_text"), [tokens(9, seed=1), tokens(5, seed=2)]
    assert prefill(store, model, padded(*rows, side="right"), ["a", "b"]) == 14
    assert compare(store, model, padded(*(asking(2, 1, x) for x in rows))).reused == [9, 5]


def test_prefill_says_when_the_budget_has_no_room(store):
    model, ids = make_model("llama", max_position_embeddings=2048), tokens(1000)
    store.set_budget(150_000)
    with pytest.raises(kvkeep.StorageError):
        prefill(store, model, ids, "manual", pin=True)
    with logged() as records:
        stored = prefill(store, model, ids)
    assert 0 < stored == resume(store, model, ids).reused < 600
    assert f"only {stored} of the 1000" in warnings_in(records)[0]


@pytest.mark.parametrize(("kind", "held"), [("llama", 0), ("gemma3_text", 19)])
def test_a_save_without_the_model_points_to_prefill(store, kind, held):
    model = make_model(kind)
    with logged() as records:
        assert resume(store, model, DOCUMENT).save(pin=True) == held
        take_turn(store, model, DOCUMENT)
    (warning,) = warnings_in(records)
    assert f"only {held} of the prompt's 20 tokens" in warning
    assert "prefill" in warning
