"""What `generate` cannot cache, and what the store does wrong, costs a line and not the answer."""

import math

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, DynamicCache, T5Config

import kvkeep
from comparing import compare, logged, padded, reused_in, warnings_in
from kvkeep.transformers import generate, prefill
from tiny import VOCABULARY, given, join, make_model, tokens

PROMPT = tokens(12)


class Streamer(list):
    def put(self, ids):
        self.append(ids.tolist())

    def end(self):
        self.append("end")


def check_streams_once(store, model, session="chat"):
    """Returns what was logged."""
    found, expected = Streamer(), Streamer()
    with logged() as records:
        output = generate(store, model, PROMPT, session, streamer=found, max_new_tokens=3)
    assert output.equal(model.generate(PROMPT, streamer=expected, max_new_tokens=3))
    assert found == expected
    return records


@pytest.fixture
def model(store):
    """One whose prompt is stored up to the eighth token."""
    made = make_model("llama")
    prefill(store, made, PROMPT[:, :8], "chat")
    return made


def test_a_streamer(store, model):
    records = check_streams_once(store, model)
    assert (reused_in(records), warnings_in(records)) == ([8], [])


def test_a_closed_store(store, model):
    with kvkeep.open(store.path) as other:
        pass
    (warning,) = warnings_in(check_streams_once(other, model))
    assert "is closed" in warning


def test_a_full_store(store, model):
    store.apply({"chat": {"pin": True}})
    store.set_budget(store.usage().live_bytes)
    records = check_streams_once(store, model)
    assert reused_in(records) == [8]
    assert warnings_in(records)[0].startswith("session 'chat' was not saved")


def test_a_store_that_only_reads(store, model):
    with kvkeep.open(store.path, "inspect") as other:
        assert compare(other, model, PROMPT, warns="was not saved").reused == [8]


def test_a_busy_store_is_waited_for_once(store, model, monkeypatch):
    saves = []

    def busy(*args, **_):
        saves.append(args)
        raise kvkeep.BusyError("another writer is in the way")

    monkeypatch.setattr(store, "save", busy)
    inputs = padded(PROMPT, tokens(5, seed=1), tokens(7, seed=2))
    assert compare(store, model, inputs, warns="in the way").reused == [8, 0, 0]
    assert len(saves) == 1


def test_another_model_under_the_name_costs_only_that_row(store, model):
    other, inputs = make_model("llama", seed=1), padded(PROMPT, tokens(5, seed=1))
    compare(store, other, inputs, ["chat", "new"], warns="replace=True")
    assert (len(store["chat"].ids()), len(store["new"].ids())) == (8, 8)
    compare(store, other, PROMPT, "chat", own={"replace": True})
    assert len(store["chat"].ids()) == 15


def test_damage_is_logged_and_healed(tmp_path):
    model = make_model("llama")
    with kvkeep.open(tmp_path, durability="none") as store:
        prefill(store, model, PROMPT, "chat")
        with store.snapshot() as snapshot:
            sound = snapshot["chat"].read("torch")[1]["keys"][0, 3].numpy().tobytes()
    file = tmp_path / "data.mdb"
    file.write_bytes(file.read_bytes().replace(sound, bytes(len(sound))))
    with kvkeep.open(tmp_path, durability="none") as store:
        assert "damaged" in warnings_in(check_streams_once(store, model))[0]
        assert compare(store, model, PROMPT, "chat").reused == [11]


UNCACHED = {
    "output_hidden_states": (PROMPT, {"output_hidden_states": True}),
    "output_attentions": (PROMPT, {"output_attentions": True}),
    "use_cache": (PROMPT, {"use_cache": False}),
    "position_ids": (PROMPT, {"position_ids": torch.arange(5, 17).unsqueeze(0)}),
    "inputs_embeds": ({"inputs_embeds": torch.ones(1, 3, 32)}, {}),
    "padded on the right": (padded(PROMPT, PROMPT[:, :9], side="right"), {}),
    "hides more": (PROMPT, {"attention_mask": (torch.arange(12) != 3).long().unsqueeze(0)}),
}


@pytest.mark.parametrize("why", UNCACHED)
def test_a_call_that_cannot_be_cached(store, model, why):
    model.set_attn_implementation("eager")
    inputs, options = UNCACHED[why]
    assert compare(store, model, inputs, warns=why, **options).reused == []
    assert (list(store), len(store["chat"].ids())) == (["chat"], 8)


def test_a_cache_of_the_callers_is_the_one_that_is_used(store, model):
    cache = DynamicCache(config=model.config)
    with logged() as records:
        generate(store, model, PROMPT, **given(model, cache), max_new_tokens=2)
    assert cache.get_seq_length() == 13
    assert "cache of its own" in warnings_in(records)[0]


def noisy():
    model = make_model("llama")
    model.model.layers[0].register_forward_hook(lambda _, __, x: x + torch.randn_like(x))
    return model


def t5():
    config = T5Config(vocab_size=VOCABULARY, d_model=8, d_kv=2, d_ff=8, num_layers=1)
    config.decoder_start_token_id = 0
    return AutoModelForSeq2SeqLM.from_config(config).eval()


UNSUPPORTED = {
    "is random": noisy,
    "encoder-decoder": t5,
    "training mode": lambda: make_model("gpt2").train(),
}


@pytest.mark.parametrize("why", UNSUPPORTED)
def test_a_model_that_cannot_be_cached(store, why):
    compare(store, UNSUPPORTED[why](), PROMPT, warns=why, do_sample=True)
    assert list(store) == []


def test_a_model_that_counts_padding_among_its_positions(store):
    model = make_model("bart", decoder_layers=2, decoder_attention_heads=4, decoder_ffn_dim=8)
    assert [compare(store, model, PROMPT).reused for _ in range(2)] == [[0], [11]]
    compare(store, model, padded(PROMPT, PROMPT[:, :9]), warns="padded batch")


@pytest.mark.parametrize("how", ["counted and undone", "through data"])
def test_a_model_that_changes_during_the_answer_is_not_saved(store, model, how):
    attention = model.model.layers[0].self_attn

    def edit(ids, scores):
        if how == "through data":
            attention.k_proj.weight.data[0, 0] += 1
        else:
            attention.scaling *= {12: 2, 13: 0.5}.get(ids.shape[1], 1)
        return scores

    with logged() as records:
        generate(store, model, PROMPT, "chat", logits_processor=[edit], max_new_tokens=4)
    assert "changed" in warnings_in(records)[0]
    assert len(store["chat"].ids()) == 8


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_an_overflow_is_not_saved(store, kind):
    model = make_model(kind, tie_word_embeddings=False)
    model.get_input_embeddings().weight.data[1] = math.inf
    inputs = padded(join(tokens(5, seed=1), torch.tensor([[1, 50]])), PROMPT)
    compare(store, model, inputs, ["overflows", "sound"], warns="not finite")
    assert list(store) == ["sound"]


MISTAKES = {
    "misspelt": (PROMPT, {"max_new_token": 3}),
    "too short": (PROMPT, {"max_length": 3}),
    "no beams": (PROMPT, {"num_return_sequences": 2}),
    "no such token": (join(PROMPT, torch.tensor([[VOCABULARY, 5]])), {}),
    "in a callback": (PROMPT, {"logits_processor": [lambda *_: 1 / 0], "max_new_tokens": 1}),
}


@pytest.mark.parametrize(("ids", "options"), MISTAKES.values(), ids=MISTAKES)
def test_the_callers_mistake_raises_as_without_kvkeep(store, model, ids, options):
    options = {"max_length": 20} | options
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)) as expected:
        model.generate(ids, **options)
    with pytest.raises(expected.type) as found:
        generate(store, model, ids, **options)
    assert str(found.value) == str(expected.value)


def test_mistakes_in_kvkeeps_own_arguments(store, model):
    with pytest.raises(TypeError, match=r"kvkeep\.open"):
        generate(store.path, model, PROMPT)
    with pytest.raises(TypeError, match="not its text"):
        generate(store, model, "Hello")
    with pytest.raises(kvkeep.InvalidError, match="session has 2 entries for 1 rows"):
        generate(store, model, PROMPT, ["a", "b"])
    for name, value in [("session", 7), ("scope", [7]), ("public", b"a"), ("remote", "s3://a")]:
        with pytest.raises(TypeError, match=f"{name} must be a"):
            generate(store, model, PROMPT, **{name: value})
    with pytest.raises(TypeError, match="integer"):
        generate(store, model, PROMPT, checkpoints=[0.5])
