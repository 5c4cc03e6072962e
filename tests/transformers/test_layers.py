"""Every answer is compared, logits and all, with one that was generated from no cache."""

import copy

import pytest
import torch

from kvkeep.transformers import resume
from tiny import SETTINGS, WINDOW, answer, generate, given, join, long_rope, make_model, tokens

CAN_GO_BACK = {"llama", "gpt2", "deepseek_v3", "deepseek_v32"}
PROMPT = tokens(3 * WINDOW)
# One of each way in which a layer keeps its past.
FEW = ["llama", "gemma3_text", "qwen3_next", "mamba"]


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_conversation_goes_on_is_regenerated_and_is_edited(store, kind):
    model = make_model(kind)

    def turn(ids, reused):
        cache = resume(store, model, ids, "chat", checkpoints=[-3])
        assert cache.reused == reused
        return answer(model, ids, cache)

    first = turn(PROMPT, 0)
    assert store["chat"].ids() == first[0, :-1].tolist()
    second = join(first, tokens(WINDOW + 2, seed=1))
    turn(second, first.shape[1] - 1)
    turn(second, second.shape[1] - 1)
    # The template has dropped the answer's header of two tokens.
    edited = join(second[:, :-2], torch.ones(1, 4, dtype=torch.long))
    turn(edited, second.shape[1] - (2 if kind in CAN_GO_BACK else 3))


@pytest.mark.parametrize("kind", ["llama", "mistral", "deepseek_v32", "falcon_h1", "nemotron_h"])
def test_the_restored_tensors_are_the_saved_ones(store, kind):
    model = make_model(kind).to(torch.bfloat16)
    saved = resume(store, model, PROMPT)
    output = generate(model, PROMPT, saved)
    saved.save()
    restored = resume(store, model, output.sequences)
    assert (restored.reused, restored.reason) == (len(saved.ids), "all_reused")
    names = ["keys", "values", "indexer_keys", "conv_states", "recurrent_states"]
    for found, expected in zip(restored.layers, saved.layers, strict=True):
        for name in [*names, "cumulative_length"]:
            torch.testing.assert_close(
                getattr(found, name, None), getattr(expected, name, None), rtol=0, atol=0
            )


@pytest.mark.parametrize(("kind", "numbers"), [("nemotron_h", [0, 2]), ("gemma3n_text", [0, 1])])
def test_layers_without_a_cache_are_left_out(store, kind, numbers):
    model = make_model(kind)
    answer(model, PROMPT, resume(store, model, PROMPT, "chat"))
    with store.snapshot() as snapshot:
        assert [layer.number for layer in snapshot["chat"].layout.layers] == numbers


@pytest.mark.parametrize("kind", FEW)
@pytest.mark.parametrize("session", [None, "first"])
def test_another_conversation_reuses_the_system_prompt(store, kind, session):
    model = make_model(kind)
    answer(model, PROMPT, resume(store, model, PROMPT, session, checkpoints=[10]))
    other = join(PROMPT[:, :10], tokens(9, seed=2))
    cache = resume(store, model, other, session and "second")
    assert cache.reused == 10
    answer(model, other, cache)
    assert resume(store, model, other, scope="another tenant").reused == 0


def test_without_a_checkpoint_the_reason_says_so(store):
    model = make_model("qwen3_next")
    answer(model, PROMPT, resume(store, model, PROMPT, "chat"))
    cache = resume(store, model, join(PROMPT[:, :10], tokens(9, seed=2)), "chat")
    assert (cache.reused, cache.reason) == (0, "cannot_go_back")
    assert "10" in cache.why


@pytest.mark.parametrize("kind", FEW)
@pytest.mark.parametrize("length", [1, 2])
def test_a_prompt_shorter_than_any_window(store, kind, length):
    model, ids = make_model(kind), tokens(length)
    for _ in range(2):
        ids = answer(model, ids, resume(store, model, ids, "chat"), count=1)
    assert store["chat"].ids() == ids[0, :-1].tolist()


@pytest.mark.parametrize("kind", FEW)
def test_everything_is_saved_if_the_base_has_gone(store, kind):
    model = make_model(kind)
    ids = join(answer(model, PROMPT, resume(store, model, PROMPT, "chat")), tokens(2, seed=1))
    cache = resume(store, model, ids, "chat")
    store.delete(*store)
    ids = answer(model, ids, cache)
    cache = resume(store, model, ids, "chat")
    assert cache.reason == "all_reused"
    answer(model, ids, cache)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next", "bamba"])
def test_one_cache_serves_several_turns_and_direct_calls(store, kind):
    model = make_model(kind)
    cache = resume(store, model, PROMPT, "chat")
    ids = answer(model, PROMPT, cache)
    ids = join(answer(model, join(ids, tokens(3, seed=1)), cache), tokens(4, seed=2))
    model(ids[:, -5:-1], **given(model, cache))
    assert cache.save() == cache.save(metadata={"title": "Tea"}) == ids.shape[1] - 1
    assert store["chat"].metadata() == {"title": "Tea"}
    answer(model, ids, resume(store, model, ids, "chat"))


@pytest.mark.parametrize("kind", FEW)
def test_a_deep_copy_goes_its_own_way(store, kind):
    model = make_model(kind)
    cache = resume(store, model, PROMPT)
    twin = copy.deepcopy(cache)
    answer(model, PROMPT, cache)
    answer(model, PROMPT, twin, count=7)


def test_a_cache_that_was_cropped_below_its_base_is_saved(store):
    model = make_model("llama")
    ids = answer(model, PROMPT, resume(store, model, PROMPT, "chat"))
    cache = resume(store, model, ids, "chat")
    cache.crop(-8)
    cache.save()
    assert store["chat"].ids() == ids[0, :-9].tolist()
    answer(model, ids, resume(store, model, ids, "chat"))


@pytest.mark.parametrize("helper", ["assistant_model", "prompt_lookup_num_tokens"])
def test_assisted_decoding_with_full_layers(store, helper):
    model = make_model("llama")
    ids = join(answer(model, PROMPT, resume(store, model, PROMPT, "chat")), PROMPT)
    cache = resume(store, model, ids, "chat")
    option = make_model("llama", seed=1) if helper == "assistant_model" else 3
    output = generate(model, ids, cache, **{helper: option}).sequences
    assert output.tolist() == generate(model, ids).sequences.tolist()
    cache.save(output)
    cache = resume(store, model, output, "chat")
    assert cache.reason == "all_reused"
    answer(model, output, cache)


@pytest.mark.parametrize("change", [{"window_size": 4}, {"inexact_from": 3}])
def test_a_trimmed_or_inexact_session_is_not_used(store, change):
    model = make_model("llama")
    ids = answer(model, PROMPT, resume(store, model, PROMPT, "chat"))
    store.apply({"chat": change})
    cache = resume(store, model, ids, "chat")
    assert (cache.reused, cache.reason) == (change.get("inexact_from", 0), "evicted")
    ids = answer(model, ids, cache)
    assert resume(store, model, ids, "chat").reason == "all_reused"


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_long_rope_keeps_short_and_long_keys_apart(store, kind):
    model, ids = long_rope(kind), tokens(40)
    for length, reused in [(8, 0), (10, 8), (17, 0), (20, 0), (30, 20), (9, 8)]:
        cache = resume(store, model, ids[:, :length], "chat")
        assert cache.reused == reused
        answer(model, ids[:, :length], cache, count=1)


def test_an_answer_is_saved_only_up_to_where_rope_changes(store):
    model, ids = long_rope("llama"), tokens(14)
    answer(model, ids, resume(store, model, ids, "chat"), count=8)
    assert len(store["chat"].ids()) == 16


def test_dynamic_rope_is_reused_only_below_its_limit(store):
    rope = {"rope_type": "dynamic", "factor": 4.0}
    model = make_model("llama", rope_parameters=rope, max_position_embeddings=16)
    ids = answer(model, tokens(12), resume(store, model, tokens(12), "chat"), count=8)
    cache = resume(store, model, ids, "chat")
    assert (cache.reused, cache.reason) == (0, "rope")
    generate(model, ids, cache)
    assert cache.save() == 0
    cache = resume(store, model, ids[:, :15], "chat")
    assert cache.reused == 14
    answer(model, ids[:, :15], cache, count=1)
