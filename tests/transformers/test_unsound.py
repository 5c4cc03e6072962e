"""Rows that overflowed, or were damaged on the disk."""

import math

import pytest
import torch

import kvkeep
from kvkeep.transformers import fingerprint, resume
from tiny import generate, join, make_model, take_turn, tokens

SYSTEM = tokens(12)
OVERFLOWING = join(SYSTEM, torch.tensor([[1, 50]]))
HEALTHY = join(SYSTEM, torch.tensor([[40, 41]]))


def overflowing_at_token_1(kind):
    model = make_model(kind, pad_token_id=None, tie_word_embeddings=False)
    model.get_input_embeddings().weight.data[1] = math.inf
    return model


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next", "mamba"])
def test_an_overflow_keeps_its_answer_and_is_not_saved(store, kind):
    model = overflowing_at_token_1(kind)
    cache = resume(store, model, OVERFLOWING, "overflows")
    output = generate(model, OVERFLOWING, cache)
    assert output.sequences.tolist() == generate(model, OVERFLOWING).sequences.tolist()
    assert cache.save(output) == 0
    assert list(store) == []
    assert take_turn(store, model, HEALTHY).reused == 0


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next", "mamba"])
def test_what_was_stored_before_an_overflow_stays(store, kind):
    model = overflowing_at_token_1(kind)
    held = take_turn(store, model, SYSTEM, "chat").ids
    ids = torch.tensor([[*held, 1, 50]])
    cache = resume(store, model, ids, "chat")
    assert cache.save(generate(model, ids, cache), metadata={"title": "Tea"}) == len(held)
    assert (store["chat"].ids(), store["chat"].metadata()) == (held, {"title": "Tea"})
    assert take_turn(store, model, torch.tensor([[*held, 40]]), "chat").reused == len(held)


def copy_of(store, name, model, change=lambda rows, state: None):
    """Stores the session again, as a program of the caller's might."""
    with store.snapshot() as snapshot:
        found = snapshot[name]
        rows = found.read("torch") if found.layout.tensors else None
        state = found.read_state("torch") if found.layout.states else None
        prompt = kvkeep.Prompt(found.ids(), model, found.layout, session=name)
    change(rows, state)
    store.delete(*store)
    store.save(prompt, None, rows, state=state)
    return torch.tensor([[*prompt.ids, 40]])


POISONS = {
    "llama": lambda rows, _: rows[1]["values"][0, 3].fill_(math.nan),
    "gemma3_text": lambda rows, _: rows[0]["keys"][0, -1].fill_(-math.inf),
    "mamba": lambda _, state: state[1]["recurrent_states_0"].fill_(math.inf),
}


@pytest.mark.parametrize("kind", POISONS)
@pytest.mark.parametrize("session", [None, "chat"])
def test_stored_numbers_that_are_not_finite_are_a_miss(store, kind, session):
    model = make_model(kind)
    take_turn(store, model, SYSTEM, "chat")
    ids = copy_of(store, "chat", fingerprint(model), POISONS[kind])
    cache = take_turn(store, model, ids, session)
    assert (cache.reused, cache.reason) == (0, "unsound")
    assert take_turn(store, model, ids, session).reason == "all_reused"


def test_a_session_without_a_probe_is_a_miss(store):
    model = make_model("llama")
    take_turn(store, model, SYSTEM, "chat")
    known = fingerprint(model)
    ids = copy_of(store, "chat", kvkeep.Model(known.name, known.fields))
    cache = take_turn(store, model, ids, "chat")
    assert (cache.reused, cache.reason) == (0, "other_model")
    assert "no probe" in cache.why
    assert take_turn(store, model, ids, "chat").reason == "all_reused"


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "mamba"])
@pytest.mark.parametrize("session", [None, "old", "new"])
def test_damage_is_a_miss_and_saving_heals_it(tmp_path, kind, session):
    model = make_model(kind)
    with kvkeep.open(tmp_path, durability="none") as store:
        ids = torch.tensor([[*take_turn(store, model, SYSTEM, "old").ids, 40]])
        with store.snapshot() as snapshot:
            if kind == "mamba":
                part = snapshot["old"].read_state("torch")[1]["recurrent_states_0"][0, :4]
            else:
                part = snapshot["old"].read("torch")[1]["keys"][0, 3]
    sound, file = part.numpy().tobytes(), tmp_path / "data.mdb"
    assert sound in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(sound, bytes([sound[0] ^ 1]) + sound[1:]))
    with kvkeep.open(tmp_path, durability="none") as store:
        cache = take_turn(store, model, ids, session)
        assert cache.reason == "unsound"
        assert "old" in cache.why
        assert take_turn(store, model, ids, session).reason == "all_reused"
        if session:
            assert store.verify([session]) == []
