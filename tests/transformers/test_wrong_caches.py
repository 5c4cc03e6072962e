"""Ways in which one computation could be given the cache of another."""

import copy
import sys

import pytest
import torch
from transformers import (
    AttentionInterface,
    AutoModelForCausalLM,
    Qwen2VLConfig,
    Qwen2VLForConditionalGeneration,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from kvkeep import InvalidError, UnsupportedError
from kvkeep.transformers import fingerprint, resume, seal, tensors
from tiny import COMMON, answer, generate, given, join, make_model, take_turn, tokens, with_lora

PROMPT = tokens(20)
START = PROMPT[:, :12]
# A resume samples the middle of a tensor, and this embedding is larger than the sample.
LARGE = {"vocab_size": 1024}


def attention(model, layer=0):
    return model.model.layers[layer].self_attn


@pytest.mark.filterwarnings("ignore:.*quantiz.*", "ignore:TypedStorage")
def test_packed_weights_are_named(store):
    model = torch.ao.quantization.quantize_dynamic(make_model("llama"), {torch.nn.Linear})
    with pytest.raises(UnsupportedError, match=r"packed.*weights="):
        resume(store, model, PROMPT)
    take_turn(store, model, PROMPT, weights="v1")
    assert resume(store, model, PROMPT, weights="v1").reused == 19


@pytest.mark.parametrize("option", [{"is_causal": False}, {"sliding_window": 2}, {"mode": "x"}])
def test_an_argument_that_may_change_the_function(store, option):
    model = make_model("llama")
    cache = resume(store, model, PROMPT)
    with pytest.raises(UnsupportedError, match=next(iter(option))):
        model(PROMPT, **given(model, cache), **option)
    if "is_causal" in option:
        with pytest.raises(UnsupportedError, match="is_causal"):
            generate(model, PROMPT, cache, **option)
    answer(model, PROMPT, cache, is_causal=True, output_hidden_states=True)


def fused_step(model):
    model(START, labels=START).loss.backward()
    table = model.get_input_embeddings().weight
    torch.optim.AdamW([table], lr=0.05, weight_decay=0, fused=True).step()


def through_data(model):
    model.get_input_embeddings().weight.data[PROMPT[0, 0], 3] += 1


def through_numpy(model):
    model.get_input_embeddings().weight.detach().numpy()[PROMPT[0, 0], 3] += 1


@pytest.mark.parametrize("kind", ["llama", "qwen3_next"])
@pytest.mark.parametrize("edit", [fused_step, through_data, through_numpy])
def test_an_edit_that_pytorch_does_not_count(store, kind, edit):
    model = make_model(kind, **LARGE)
    take_turn(store, model, START)
    untouched = copy.deepcopy(model)
    edit(model)
    cache = take_turn(store, model, PROMPT)
    assert (cache.reused, cache.reason) == (0, "other_model")
    assert take_turn(store, model, PROMPT).reused == 19
    assert take_turn(store, untouched, PROMPT).reused in (11, 12)


@torch.inference_mode()
def test_an_edit_in_inference_mode_after_the_resume(store):
    model = make_model("llama", **LARGE)
    take_turn(store, model, START)
    cache = resume(store, model, PROMPT)
    model.get_input_embeddings().weight[PROMPT[0, 0], 3] += 1
    answer(model, PROMPT, cache)
    assert cache.reused == 0


@pytest.mark.parametrize("size", [7, 5000])
def test_the_checksum_for_other_devices_sees_every_edit(size):
    """A tensor that is not contiguous takes the same path."""
    x = torch.randn(size, 2).T
    edits = [
        lambda: x[0, 0].add_(1),
        lambda: x[1, -1].add_(1),
        lambda: x[0, 1:5:2].neg_(),
        lambda: x.copy_(x.flip(0)),
        lambda: x[0, :4].copy_(x[0, :4].roll(2)),
    ]
    seen = [tensors.contents_of([x])]
    for edit in edits:
        edit()
        seen.append(tensors.contents_of([x]))
        assert seen.count(seen[-1]) == 1
    assert tensors.contents_of([x]) == seen[-1]


def at_step(step, action):
    """A logits processor that acts in the midst of a `generate`."""

    def process(ids, scores):
        if ids.shape[1] == PROMPT.shape[1] + step:
            action()
        return scores

    return process


def test_an_adapter_that_is_off_for_one_step_spoils_the_save(store):
    model = with_lora(make_model("llama"))
    cache = resume(store, model, PROMPT)
    steps = [at_step(1, model.disable_adapter_layers), at_step(2, model.enable_adapter_layers)]
    assert cache.save(generate(model, PROMPT, cache, logits_processor=steps)) == 0
    assert list(store) == []


def test_an_edit_between_two_steps_spoils_the_save(store):
    model = make_model("llama", **LARGE)
    cache = resume(store, model, PROMPT)
    steps = [at_step(1, lambda: through_data(model))]
    assert cache.save(generate(model, PROMPT, cache, logits_processor=steps)) == 0


def test_a_change_after_the_last_step_does_not(store):
    model = make_model("llama")
    cache = resume(store, model, PROMPT)
    output = generate(model, PROMPT, cache)
    model.load_state_dict(make_model("llama", seed=1).state_dict())
    assert cache.save(output) == 24
    assert take_turn(store, make_model("llama"), output.sequences).reused == 24


def test_a_kernel_that_leaves_out_the_soft_cap(store):
    model = make_model("gemma2", head_dim=8)
    model.set_attn_implementation("eager")
    take_turn(store, model, START)
    if model._supports_sdpa:
        model.set_attn_implementation("sdpa")
        cache = take_turn(store, model, PROMPT)
        assert (cache.reused, cache.reason) == (0, "other_model")
    else:
        with pytest.raises(ValueError, match="does not support"):
            model.set_attn_implementation("sdpa")


def test_a_kernel_of_the_callers_counts():
    AttentionInterface.register("mine", sdpa_attention_forward)
    model = make_model("llama")
    before = fingerprint(model)
    model.set_attn_implementation("mine")
    assert fingerprint(model) != before


def test_a_model_that_is_causal_only_with_a_mask(store):
    model = make_model("moshi", head_dim=8, ffn_dim=32)
    take_turn(store, model, START)
    assert take_turn(store, model, PROMPT).reused == 12


def test_text_after_another_request_with_an_image(store):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    marks = {"image_token_id": 110, "vision_start_token_id": 112, "vision_end_token_id": 113}
    config = Qwen2VLConfig(
        text_config=COMMON | {"vocab_size": 120, "rope_parameters": rope},
        vision_config=vision | {"temporal_patch_size": 1},
        **marks,
    )
    model = Qwen2VLForConditionalGeneration(config).eval()
    take_turn(store, model, START)
    picture = torch.tensor([[5, 112, *[110] * 16, 113, 7, 8]])
    image = {"pixel_values": torch.randn(64, 12), "image_grid_thw": torch.tensor([[1, 8, 8]])}
    generate(model, picture, mm_token_type_ids=(picture == 110).int(), **image)
    assert take_turn(store, model, PROMPT).reused == 12


def test_mixed_adapters(store):
    take_turn(store, make_model("llama"), PROMPT)
    model = with_lora(make_model("llama"), mixed=True)
    assert [take_turn(store, model, PROMPT).reused for _ in range(2)] == [0, 19]
    with model.disable_adapter():
        assert take_turn(store, model, PROMPT).reused == 19
        assert fingerprint(model) == fingerprint(make_model("llama"))


class Scaled(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


# Each is too small for the net.
ALTERATIONS = {
    "attribute": lambda model, x: setattr(attention(model), "scaling", x / 16),
    "buffer": lambda model, x: model.model.embed_tokens.embed_scale.mul_(x),
    "module": lambda model, x: setattr(model.model.layers[0].mlp, "act_fn", Scaled(x)),
    "tensor": lambda model, x: setattr(
        model.model.layers[0].mlp, "act_fn", Scaled(torch.tensor(x))
    ),
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_an_alteration_counts_in_any_process(alter):
    def altered(factor):
        model = make_model("gemma3_text")
        alter(model, factor)
        return model

    model = make_model("gemma3_text")
    plain = fingerprint(model)
    alter(model, 1.0001)
    assert plain != fingerprint(model) == fingerprint(altered(1.0001))
    assert fingerprint(altered(1.0002)) != fingerprint(model)


def test_a_configuration_that_was_changed_after_the_model_was_built():
    stale, built = make_model("llama"), make_model("llama", rms_norm_eps=2e-6)
    stale.config.rms_norm_eps = 2e-6
    assert fingerprint(stale) != fingerprint(built)


def test_dropout_in_one_module(store):
    model = make_model("gpt2")
    model.transformer.drop.train()
    with pytest.raises(InvalidError, match=r"model\.eval"):
        resume(store, model, PROMPT)
    model = make_model("llama", attention_dropout=0.5)
    attention(model).train()
    with pytest.raises(UnsupportedError, match="is random"):
        resume(store, model, PROMPT)


def test_faintly_bidirectional_attention(store):
    model = make_model("bert", is_decoder=False, initializer_range=0.1)
    with pytest.raises(UnsupportedError, match="bidirectional"):
        resume(store, model, PROMPT)


def in_place(module, inputs, output):
    output[:, 3:4] += 1e-3


def any_linear(module, inputs, output):
    return output + 1e-4 if isinstance(module, torch.nn.Linear) else None


def on_the_cache(module, inputs, options, output):
    cache = options.get("cache", options.get("past_key_values"))
    if cache is not None:
        cache.layers[0].keys[:, :, 0] *= 1.001


STEERING = {
    "result": lambda x: x.mlp.register_forward_hook(lambda _, __, output: output + 1e-4),
    "in place": lambda x: x.mlp.register_forward_hook(in_place),
    "input": lambda x: x.mlp.register_forward_pre_hook(lambda _, inputs: inputs[0] * 1.001),
    "global": lambda _: torch.nn.modules.module.register_module_forward_hook(any_linear),
    "cache": lambda x: x.self_attn.register_forward_hook(on_the_cache, with_kwargs=True),
}


@pytest.mark.parametrize("steer", STEERING.values(), ids=STEERING)
def test_a_hook_that_changes_activations_neither_takes_nor_gives(store, steer):
    model = make_model("llama")
    take_turn(store, model, START)
    with steer(model.model.layers[0]):
        cache = take_turn(store, model, PROMPT)
        assert (cache.reused, cache.reason, cache.save()) == (0, "hooks", 0)
    assert take_turn(store, model, PROMPT).reused == 12


def test_a_hook_that_only_looks_costs_nothing(store):
    model, seen = make_model("llama"), []
    take_turn(store, model, START)
    model.model.layers[0].register_forward_hook(lambda _, __, output: seen.append(1) or output)
    model.register_forward_pre_hook(lambda *_: None)
    assert take_turn(store, model, PROMPT).reused == 12
    seen.clear()
    assert resume(store, model, PROMPT).reused == 19
    assert seen == []


KEEPING = {
    "list": ([], lambda module, _, output: module.seen.append(output)),
    "dict": ({}, lambda module, _, output: module.seen.update(last=output)),
}


@pytest.mark.parametrize(("empty", "keep"), KEEPING.values(), ids=KEEPING)
def test_a_hook_that_keeps_what_it_sees_on_its_module(store, empty, keep):
    model = make_model("llama")
    model.model.norm.seen = empty.copy()
    model.model.norm.register_forward_hook(keep)
    assert [take_turn(store, model, PROMPT).reused for _ in range(2)] == [0, 19]


def test_a_hook_that_is_switched_on_later(store):
    model, strength = make_model("llama"), [0]
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + strength[0])
    take_turn(store, model, START)
    strength[0] = 1
    with pytest.raises(InvalidError, match="hooks"):
        generate(model, PROMPT, resume(store, model, PROMPT))
    assert take_turn(store, model, PROMPT).reason == "hooks"


def test_a_scope_names_a_hook_and_the_net_checks_it(store):
    model, strength = make_model("llama"), [1]
    take_turn(store, model, PROMPT, scope="steered")
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + strength[0])
    assert [take_turn(store, model, PROMPT, scope="steered").reused for _ in range(2)] == [0, 19]
    strength[0] = 2
    assert take_turn(store, model, PROMPT, scope="steered").reused == 0


def test_a_forward_of_the_callers_is_probed_each_time(store):
    model, strength = make_model("llama"), [0]
    take_turn(store, model, PROMPT)
    mlp = model.model.layers[0].mlp
    mlp.forward = lambda x: type(mlp).forward(mlp, x) + strength[0]
    assert take_turn(store, model, PROMPT).reused == 19
    strength[0] = 1
    assert take_turn(store, model, PROMPT).reused == 0


def test_a_patched_function_is_noticed(store, monkeypatch):
    model = make_model("llama")
    take_turn(store, model, PROMPT)
    monkeypatch.setattr(sys.modules[type(model).__module__], "rotate_half", lambda x: x * factor)
    for factor in (0, 1):  # noqa: B007
        cache = take_turn(store, model, PROMPT)
        assert (cache.reused, cache.reason) == (0, "other_model")


UNCOUNTED = {
    "data": lambda layer: layer.keys.data[0, 0, 0].zero_(),
    "numpy": lambda layer: layer.values.numpy()[0, 0, 0].fill(0),
}


@pytest.mark.parametrize("edit", UNCOUNTED.values(), ids=UNCOUNTED)
@pytest.mark.parametrize("when", ["restored", "generated"])
def test_an_uncounted_edit_of_the_cache(store, edit, when):
    model = make_model("llama")
    take_turn(store, model, START)
    cache = resume(store, model, PROMPT)
    layer = cache.layers[0]
    ids = generate(model, PROMPT, cache).sequences if when == "generated" else PROMPT
    edit(layer)
    for call in (cache.save, lambda: generate(model, ids, cache), lambda: copy.deepcopy(cache)):
        with pytest.raises(InvalidError, match="replaced or changed"):
            call()


@torch.inference_mode()
def test_an_edit_of_the_cache_in_inference_mode(store):
    model = make_model("llama")
    cache = resume(store, model, PROMPT)
    generate(model, PROMPT, cache)
    next(iter(cache))[0].mul_(2)
    with pytest.raises(InvalidError, match="replaced or changed"):
        cache.save()


def test_a_cache_that_nobody_looked_into_is_not_digested(store, monkeypatch):
    model = make_model("qwen3_next")
    take_turn(store, model, START)
    monkeypatch.setattr(seal, "contents_of", lambda _: pytest.fail("the cache was digested"))
    cache = take_turn(store, model, PROMPT)
    assert cache.get_seq_length() == cache.save() == 24


def test_a_loaded_model_has_no_alterations(tmp_path):
    make_model("gemma3_text").save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    generate(model, join(START, START), output_hidden_states=True)
    assert "alterations" not in fingerprint(model).fields
