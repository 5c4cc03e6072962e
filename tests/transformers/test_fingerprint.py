import copy
import gc
import weakref

import pytest
import torch
from transformers import AutoModelForCausalLM

import kvkeep
from kvkeep.transformers import fingerprint, forget, profile, resume
from tiny import answer, generate, make_model, tokens, with_lora

PROMPT = tokens(12)


def test_the_path_the_version_and_the_padding_token_do_not_count(tmp_path):
    model = make_model("llama")
    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    loaded.config.transformers_version = "5.0.0"
    loaded.config.pad_token_id = 5
    assert fingerprint(loaded) == fingerprint(model)


@pytest.mark.parametrize("name", [name for name, _ in make_model("llama").named_parameters()])
def test_one_weight_that_changes_in_place_counts(name):
    model = make_model("llama")
    before = fingerprint(model)
    with torch.no_grad():
        model.get_parameter(name).view(-1)[1] += 1e-3
    assert fingerprint(model) != before


@pytest.mark.parametrize("contiguous", [True, False])
def test_changes_that_pytorch_does_not_count(contiguous):
    model = make_model("llama")
    weight = model.model.layers[0].self_attn.k_proj.weight
    if not contiguous:
        weight.data = weight.data.T.contiguous().T
    seen = [fingerprint(model)]
    weight.data += 1e-3
    seen.append(fingerprint(model))
    weight.data[0, 1] += 1e-3
    seen.append(fingerprint(model))
    assert len({each.fields["weights"] for each in seen}) == 3


def test_the_dtype_and_autocast_count():
    model = make_model("llama")
    with torch.autocast("cpu"):
        seen = [fingerprint(model)]
    seen += [fingerprint(model.to(x)) for x in (torch.float32, torch.float16, torch.bfloat16)]
    assert all(seen.count(each) == 1 for each in seen)


def test_rounded_rope_frequencies_count():
    model = make_model("llama")
    before = fingerprint(model)
    model.model.rotary_emb.to(torch.bfloat16).to(torch.float32)
    assert fingerprint(model) != before


@pytest.mark.parametrize(
    "setting",
    [
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
        {"rms_norm_eps": 0.1},
    ],
)
def test_the_configuration_counts(setting):
    assert fingerprint(make_model("llama", **setting)) != fingerprint(make_model("llama"))


def test_an_adapter_and_its_switches_count(store):
    base = make_model("llama")
    answer(base, PROMPT, resume(store, base, PROMPT))
    model = with_lora(base)
    for reused in (0, 11):
        cache = resume(store, model, PROMPT)
        assert cache.reused == reused
        answer(model, PROMPT, cache)
    cache = resume(store, model, PROMPT)
    with pytest.raises(kvkeep.InvalidError, match="adapters"):
        generate(model, PROMPT, cache, adapter_names=["__base__"])
    with model.disable_adapter():
        with pytest.raises(kvkeep.InvalidError, match="adapters"):
            generate(model, PROMPT, cache)
        answer(model, PROMPT, resume(store, model, PROMPT))
    assert resume(store, model.merge_and_unload(), PROMPT).reused == 0


def test_a_fine_tune_does_not_take_over_a_session_unasked(store):
    base, tuned = make_model("llama"), make_model("llama", seed=1)
    answer(base, PROMPT, resume(store, base, PROMPT, "chat"))
    cache = resume(store, tuned, PROMPT, "chat")
    assert (cache.reused, cache.reason) == (0, "other_model")
    with pytest.raises(kvkeep.WrongModelError, match=r"weights.*replace=True"):
        answer(tuned, PROMPT, cache)
    cache.save(replace=True)
    assert resume(store, tuned, PROMPT, "chat").reused == 11


def test_the_weights_are_digested_once(store, monkeypatch):
    calls, digest = [], profile.digest_weights
    monkeypatch.setattr(profile, "digest_weights", lambda x: calls.append(1) or digest(x))
    model = make_model("llama")
    for _ in range(3):
        answer(model, PROMPT, resume(store, model, PROMPT))
    assert len(calls) == 1
    forget(model)
    fingerprint(model)
    assert len(calls) == 2


def test_offloaded_weights_are_named(store, tmp_path):
    make_model("llama").save_pretrained(tmp_path / "model")
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu"}
    places |= {"model.rotary_emb": "cpu", "lm_head": "cpu"}
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", device_map=places, offload_folder=tmp_path / "offload"
    )
    with pytest.raises(kvkeep.UnsupportedError, match="weights="):
        resume(store, model, PROMPT)
    for weights, reused in [("v1", 0), ("v1", 11), ("v2", 0)]:
        cache = resume(store, model, PROMPT, weights=weights)
        assert cache.reused == reused
        answer(model, PROMPT, cache)


def test_a_model_can_still_be_copied_and_freed(store):
    with torch.inference_mode():
        model = make_model("llama")
        answer(model, PROMPT, resume(store, model, PROMPT))
        twin = copy.deepcopy(model)
        cache = resume(store, twin, PROMPT)
        assert cache.reused == 11
        answer(twin, PROMPT, cache)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
