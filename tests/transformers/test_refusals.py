import peft
import pytest
import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    LlavaConfig,
    LlavaForConditionalGeneration,
    T5Config,
    cache_utils,
)

from kvkeep import InvalidError, UnsupportedError
from kvkeep.transformers import resume
from tiny import VOCABULARY, answer, generate, given, join, make_model, tokens

PROMPT = tokens(12)
HOLES = (torch.arange(12) != 3).long().unsqueeze(0)


@pytest.fixture
def model(store):
    """One whose prompt is stored up to the eighth token."""
    made = make_model("llama")
    answer(made, PROMPT[:, :8], resume(store, made, PROMPT[:, :8], "chat"), count=1)
    return made


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "batch of 2"),
        ({"num_return_sequences": 3, "do_sample": True}, "batch of 3"),
        ({"attention_mask": HOLES}, "mask hides tokens"),
        ({"inputs_embeds": torch.zeros(1, 12, 32)}, "inputs_embeds"),
        ({"position_ids": torch.arange(5, 17).unsqueeze(0)}, "position_ids"),
    ],
)
def test_a_refused_generate_leaves_the_cache_usable(store, model, options, message):
    cache = resume(store, model, PROMPT, "chat")
    with pytest.raises(UnsupportedError, match=message):
        generate(model, PROMPT, cache, **options)
    answer(model, PROMPT, cache)


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        (PROMPT.repeat(2, 1), UnsupportedError, "batch of 2"),
        ({"input_ids": PROMPT, "attention_mask": HOLES}, UnsupportedError, "mask hides"),
        ({"input_ids": PROMPT, "pixel_values": torch.zeros(1)}, UnsupportedError, "pixel_values"),
        ([], InvalidError, "one or more integers"),
        (PROMPT.float(), InvalidError, "one or more integers"),
        ("Hello", TypeError, "not its text"),
    ],
)
def test_prompts(store, model, ids, error, message):
    with pytest.raises(error, match=message):
        resume(store, model, ids)


def test_a_checkpoint_outside_the_prompt(store, model):
    with pytest.raises(InvalidError, match="13 is outside a prompt of 12"):
        resume(store, model, PROMPT, checkpoints=[13])


@pytest.mark.parametrize("kind", ["static", "quantized", "offloaded"])
def test_another_cache_implementation(store, model, kind):
    with pytest.raises(ValueError, match="cache_implementation"):
        generate(model, PROMPT, resume(store, model, PROMPT), cache_implementation=kind)


def test_an_unknown_layer(store, monkeypatch):
    class OddLayer(cache_utils.DynamicLayer):
        pass

    monkeypatch.setitem(cache_utils.DYNAMIC_LAYER_TYPE_MAPPING, "full_attention", OddLayer)
    with pytest.raises(UnsupportedError, match="layer 0 of the cache is a OddLayer"):
        resume(store, make_model("llama"), PROMPT)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("rwkv", {}), ("minimax", {}), ("recurrent_gemma", {"num_hidden_layers": 3})],
)
def test_state_outside_the_cache(store, kind, settings):
    with pytest.raises(UnsupportedError, match="keeps state outside"):
        resume(store, make_model(kind, **settings), PROMPT)


def test_a_model_that_fails_on_tokens_after_a_cache(store):
    """XLM wants the whole sequence in each pass."""
    with pytest.raises(UnsupportedError, match=r"XLM.* fails when it is given only .*reshape"):
        resume(store, make_model("xlm", causal=True), PROMPT)


def test_bidirectional_attention(store):
    with pytest.raises(UnsupportedError, match="bidirectional"):
        resume(store, make_model("gemma3_text", use_bidirectional_attention=True), PROMPT)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
@pytest.mark.parametrize("answered", [False, True])
def test_a_model_that_changed_after_the_resume(store, kind, answered):
    model = make_model(kind)
    cache = resume(store, model, PROMPT)
    ids = answer(model, PROMPT, cache) if answered else PROMPT
    model.load_state_dict(make_model(kind, seed=1).state_dict())
    with pytest.raises(InvalidError, match="call resume again"):
        generate(model, ids, cache)


def test_generate_is_given_only_the_new_tokens(store, model):
    cache = resume(store, model, PROMPT)
    with pytest.raises(InvalidError, match="the whole prompt"):
        generate(model, PROMPT[:, cache.reused :], cache)


EDITS = {
    "rounded": ("llama", lambda layer: setattr(layer, "keys", layer.keys.half().float())),
    "scaled": ("gemma3_text", lambda layer: layer.values[0, 0].mul_(2)),
    "state": ("qwen3_next", lambda layer: layer.recurrent_states[0].zero_()),
}


@pytest.mark.parametrize(("kind", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_that_keeps_the_shape_is_not_saved(store, kind, edit):
    model = make_model(kind)
    cache = resume(store, model, PROMPT)
    ids = generate(model, PROMPT, cache).sequences
    edit(cache.layers[0])
    for call in (cache.save, lambda: generate(model, ids, cache)):
        with pytest.raises(InvalidError, match="replaced or changed"):
            call()
    assert list(store) == []


def test_an_encoder_decoder_model(store):
    config = T5Config(vocab_size=VOCABULARY, d_model=8, d_kv=2, d_ff=8, num_layers=1)
    with pytest.raises(UnsupportedError, match="encoder-decoder"):
        resume(store, AutoModelForSeq2SeqLM.from_config(config).eval(), PROMPT)


def test_a_vision_model_takes_text_but_no_image(store, model):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "image_size": 4}
    vision |= {"num_attention_heads": 2, "patch_size": 2}
    config = LlavaConfig(vision_config=vision, text_config=model.config, image_token_index=1)
    llava = LlavaForConditionalGeneration(config).eval()
    answer(llava, PROMPT, resume(store, llava, PROMPT))
    ids = join(PROMPT, torch.ones(1, 4, dtype=torch.long))
    with pytest.raises(UnsupportedError, match="pixel_values"):
        generate(llava, ids, resume(store, llava, ids), pixel_values=torch.zeros(1, 3, 4, 4))


def test_prompt_tuning(store, model):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(UnsupportedError, match="prompt tuning"):
        resume(store, peft.get_peft_model(model, config), PROMPT)


def test_training_mode(store, model):
    with pytest.raises(InvalidError, match=r"model\.eval"):
        resume(store, model.train(), PROMPT)


def test_a_cache_for_other_ids(store, model):
    cache = resume(store, model, PROMPT, "chat")
    other = join(PROMPT[:, :9], tokens(3, seed=1))
    with pytest.raises(InvalidError, match="token 9 of the input"):
        generate(model, other, cache)
    with pytest.raises(InvalidError, match="token 9 of the input"):
        model(other[:, 8:], **given(model, cache))
    generate(model, PROMPT, cache)
    with pytest.raises(InvalidError, match="token 9 of the output"):
        cache.save(other)
    assert len(store["chat"].ids()) == 8


def test_a_cache_for_another_model(store, model):
    other, cache = make_model("llama", seed=1), resume(store, model, PROMPT)
    with pytest.raises(InvalidError, match="the model that it was resumed for"):
        generate(other, PROMPT, cache)
    resume(store, other, PROMPT)
    with pytest.raises(InvalidError, match="not those that the cache was resumed for"):
        generate(other, PROMPT, cache)


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_tokens_that_go_round_the_model(store, kind):
    model = make_model(kind)
    with pytest.raises(InvalidError, match="did not see which tokens"):
        model.base_model(PROMPT[:, -1:], **given(model, resume(store, model, PROMPT)))


def test_a_layer_that_was_cropped_or_replaced(store, model):
    cache = resume(store, model, PROMPT, "chat")
    cache.layers[1].crop(-1)
    with pytest.raises(InvalidError, match="layer 1 of the cache no longer holds"):
        cache.save()
    cache.layers[1] = cache_utils.StaticLayer(8)
    with pytest.raises(UnsupportedError, match="StaticLayer"):
        cache.save()


def test_an_interrupted_pass(store, model):
    cache = resume(store, model, PROMPT, "chat")
    model.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        generate(model, PROMPT, cache)
    with pytest.raises(InvalidError, match="interrupted"):
        cache.save()


def test_going_back_in_a_window(store):
    model = make_model("gemma3_text")
    cache = resume(store, model, PROMPT)
    with pytest.raises(UnsupportedError, match="assisted decoding takes tokens back"):
        generate(model, PROMPT, cache, prompt_lookup_num_tokens=2)
    with pytest.raises(UnsupportedError, match="crop takes tokens back"):
        cache.crop(-1)
    with pytest.raises(UnsupportedError, match="reset"):
        cache.reset()


def test_several_tokens_for_a_model_that_would_forget_its_state(store):
    model = make_model("jamba")
    cache = resume(store, model, PROMPT)
    ids = join(answer(model, PROMPT, cache), tokens(3))
    with pytest.raises(UnsupportedError, match="forgets its state"):
        generate(model, ids, cache)
