import copy
import gc
import weakref

import peft
import peft.functional
import pytest
import torch
from transformers import AutoModelForCausalLM

import kvkeep
from kvkeep.transformers import fingerprint, forget, profile, resume
from tiny import answer, generate, make_fixed_model, make_model, take_turn, tokens, with_lora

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


def lora(**options):
    return peft.LoraConfig(**{"r": 2, "init_lora_weights": False} | options)


WIDE = ["k_proj", "v_proj", "up_proj"]
OTHERS = {
    "the same layers": lambda: lora(target_modules=["k_proj"]),
    "more layers": lambda: lora(target_modules=[*WIDE, "embed_tokens"], lora_dropout=0.5),
    "dora": lambda: lora(target_modules=WIDE, use_dora=True),
    "whole modules": lambda: lora(target_modules=WIDE, modules_to_save=["input_layernorm"]),
}
METHODS = {
    "ia3": lambda x: peft.IA3Config(
        target_modules=x, feedforward_modules=[], init_ia3_weights=False
    ),
    "loha": lambda x: peft.LoHaConfig(target_modules=x, init_weights=False),
    "lokr": lambda x: peft.LoKrConfig(target_modules=x, init_weights=False),
    "oft": lambda x: peft.OFTConfig(target_modules=x, oft_block_size=4, init_weights=False),
}


def logits(model):
    with torch.no_grad():
        return model(input_ids=PROMPT).logits


def check_an_idle_adapter(store, first, second):
    plain = make_model("llama")
    model = peft.get_peft_model(make_model("llama"), first).eval()
    take_turn(store, plain, PROMPT)
    assert take_turn(store, model, PROMPT, "chat").reused == 0
    before = logits(model)
    model.add_adapter("other", second)
    assert take_turn(store, model, PROMPT, "chat").reused == 11
    with torch.no_grad():
        for x in (x for name, x in model.named_parameters() if ".other" in name):
            x.mul_(1.1)
    assert take_turn(store, model, PROMPT, "chat").reused == 11
    assert torch.equal(logits(model), before)
    model.set_adapter("other")
    assert [take_turn(store, model.eval(), PROMPT).reused for _ in range(2)] == [0, 11]
    with model.disable_adapter():
        assert fingerprint(model) == fingerprint(plain)
        assert torch.equal(logits(model), logits(plain))
        assert take_turn(store, model, PROMPT).reused == 11
    model.set_adapter("default")
    assert take_turn(store, model.eval(), PROMPT, "chat").reused == 11
    model.base_model.delete_adapter("other")
    assert take_turn(store, model, PROMPT, "chat").reused == 11


@pytest.mark.parametrize("other", OTHERS)
def test_an_adapter_that_is_not_in_use_does_not_count(store, other):
    check_an_idle_adapter(store, OTHERS["the same layers"](), OTHERS[other]())


@pytest.mark.parametrize("method", METHODS)
def test_nor_does_one_of_another_method(store, method):
    check_an_idle_adapter(store, METHODS[method](["k_proj"]), METHODS[method](WIDE))


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_nor_one_that_is_injected_as_transformers_does():
    model = peft.inject_adapter_in_model(OTHERS["the same layers"](), make_model("llama"), "first")
    before = fingerprint(model.eval())
    peft.inject_adapter_in_model(OTHERS["more layers"](), model, "second")
    peft.functional.set_adapter(model, "first")
    assert fingerprint(model.eval()) == before != fingerprint(make_model("llama"))


@pytest.mark.parametrize("weights", [None, "v1"])
def test_all_that_changes_an_adapter_in_use_counts(weights):
    model = with_lora(make_model("llama"))
    model.add_adapter("twin", OTHERS["the same layers"]())
    layer, seen = model.base_model.model.model.layers[0], []

    def look():
        seen.append(fingerprint(model.eval(), weights=weights).fields)

    look()
    layer.self_attn.k_proj.scaling["default"] *= 1.0001
    look()
    with torch.no_grad():
        layer.self_attn.k_proj.lora_B["default"].weight[0, 0] += 1e-4
    look()
    for names in (["default"], ["twin"], ["__base__"]):
        with model._enable_peft_forward_hooks(adapter_names=names):
            look()
    model.merge_adapter()
    look()
    model.unmerge_adapter()
    model.add_adapter("other", OTHERS["whole modules"]())
    model.set_adapter("other")
    look()
    with torch.no_grad():
        layer.input_layernorm.modules_to_save["other"].weight[0] += 1e-4
    look()
    layer.input_layernorm.modules_to_save["other"].variance_epsilon *= 2
    look()
    model.base_model.set_adapter(["default", "other"])
    look()
    assert [seen.count(each) for each in seen] == [1] * len(seen)


def test_a_merged_adapter_that_is_disabled_is_not_taken_for_the_merged_model():
    model = with_lora(make_model("llama"))
    merged = fingerprint(copy.deepcopy(model).merge_and_unload())
    model.merge_adapter()
    fingerprint(model)
    model.base_model.disable_adapter_layers()
    assert fingerprint(model).fields != merged.fields


def test_adapters_that_a_router_draws_on_count(tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    for path in paths:
        with_lora(make_model("llama")).save_pretrained(path, save_embedding_layers=False)
    model = peft.create_arrow_model(make_model("llama"), paths, peft.ArrowConfig(top_k=2)).eval()
    before = fingerprint(model)
    model.base_model.model.model.layers[0].self_attn.k_proj.lora_B["task_0"].weight.data += 1e-4
    assert fingerprint(model) != before


def test_a_plain_model_keeps_the_fields_that_are_in_stores():
    fields = fingerprint(make_fixed_model("gpt2")).fields
    assert fields.keys() == {"engine", "fingerprint", "weights", "dtype", "config"}
    assert fields["weights"] == "a26908619d74940c92b1b80ad9a4f1dd27fa5e99190d9d291c5826b562b086eb"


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
    monkeypatch.setattr(profile, "digest_weights", lambda *x: calls.append(1) or digest(*x))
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
