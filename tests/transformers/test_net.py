"""Under one name for the weights, only the probe tells these models apart."""

import pytest
import torch

import kvkeep
from kvkeep.transformers import fingerprint, resume
from tiny import SETTINGS, generate, make_model, take_turn, tokens

PROMPT = tokens(12)
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 1, "num_hidden_layers": 4}


def reuses(store, first, second):
    cache = resume(store, first, PROMPT, weights="v1")
    cache.save(generate(first, PROMPT, cache, count=1))
    assert fingerprint(first, weights="v1") == fingerprint(second, weights="v1")
    return resume(store, second, PROMPT, weights="v1").reused == 11


@pytest.mark.parametrize("kind", SETTINGS)
def test_other_weights_are_caught_in_every_kind_of_layer(store, kind):
    other = make_model(kind)
    for weight in other.parameters():
        weight.data *= 1.2
    assert not reuses(store, make_model(kind), other)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_slightly_other_rope_is_caught(store, dtype):
    first, second = (make_model("llama").to(dtype) for _ in range(2))
    second.model.rotary_emb.inv_freq *= 1.01
    assert not reuses(store, first, second)


def test_a_window_that_is_not_applied_is_caught(store, monkeypatch):
    from transformers.models.mistral import modeling_mistral as code

    model = make_model("mistral")
    take_turn(store, model, PROMPT)
    monkeypatch.setattr(code, "create_sliding_window_causal_mask", code.create_causal_mask)
    assert resume(store, model, PROMPT).reused == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "deepseek_v3", "falcon_h1"])
def test_another_kernel_is_not_turned_away(store, kind, dtype):
    first, second = (make_model(kind).to(dtype) for _ in range(2))
    first.set_attn_implementation("sdpa")
    second.set_attn_implementation("eager")
    assert reuses(store, first, second)


@pytest.mark.parametrize("kind", ["mixtral", "phimoe"])
def test_routing_at_a_tie_is_not_turned_away(store, kind):
    """Each router's scores differ by one rounding error, in opposite directions."""
    settings = EXPERTS | ({"num_experts_per_tok": 2} if kind == "phimoe" else {})
    models = [make_model(kind, **settings) for _ in range(2)]
    for sign, model in zip((1, -1), models, strict=True):
        for name, weight in model.named_parameters():
            if name.endswith(("gate.weight", "router.weight")):
                weight.data = weight.data[0] * (1 + sign * 1e-6 * torch.arange(4).unsqueeze(1))
    assert reuses(store, *models)


def test_a_named_session_is_not_taken_over(store):
    take_turn(store, make_model("llama"), PROMPT, "chat", weights="v1")
    with pytest.raises(kvkeep.WrongModelError, match="probe"):
        take_turn(store, make_model("llama", seed=1), PROMPT, "chat", weights="v1")


def test_named_weights_that_change_are_probed_again(store):
    model = make_model("llama")
    take_turn(store, model, PROMPT, weights="v1")
    model.load_state_dict(make_model("llama", seed=1).state_dict())
    assert take_turn(store, model, PROMPT, weights="v1").reused == 0
