"""Each kind of cache is reused by another engine, with the output of one that has no connector."""

import pytest
import torch
from transformers import AutoModelForCausalLM
from vllm.config import PoolerConfig
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

import kvkeep
from engines import assert_same, in_child, run, sessions_in
from tiny_models import tokens

FIRST = tokens(700)
# It diverges inside a page, and more than a window before the end.
BRANCH = FIRST[:333] + tokens(60, seed=1)
HALF = {"dtype": "bfloat16", "tolerance": 0.05}


def converse(engine):
    """A long answer, and then a second turn on top of it."""
    (first,) = engine.ask(FIRST, count=150)
    return first, [FIRST + first.tokens + tokens(20, seed=2), BRANCH, FIRST]


def ask_each(engine, prompts):
    answers = []
    for prompt in prompts:
        answers += engine.ask(prompt)
        engine.forget()
    return answers


def reuse(model, store, tolerance=1e-3, **settings):
    """The tokens that a second engine reuses of a second turn, a branch and the first prompt."""
    first, prompts = run(model, converse, store, **settings)
    found, counts = run(model, lambda x: (ask_each(x, prompts), x.counts), store, **settings)
    expected = run(model, lambda x: x.ask(FIRST, count=150) + ask_each(x, prompts), **settings)
    assert_same([first, *found], expected, tolerance)
    assert not [key for key in counts if key.endswith(("failed", "skipped"))]
    return [x.cached for x in found]


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma3_text", "deepseek_v3"])
def test_attention_is_reused_to_the_token(kind, checkpoint, store):
    assert reuse(checkpoint(kind), store) == [849, 333, 699]


# vLLM's own prefix cache fails for Mamba 2 on a CPU, and its gated delta net needs bf16 there.
@pytest.mark.parametrize(
    ("kind", "settings", "reused"),
    [
        ("qwen3_5_text", HALF, [849, 0, 640]),
        ("falcon_h1", {"enable_prefix_caching": False}, [849, 0, 512]),
        ("mamba2", {"enable_prefix_caching": False}, [849, 0, 512]),
    ],
)
def test_state_is_reused_where_it_was_taken(kind, settings, reused, checkpoint, store):
    assert reuse(checkpoint(kind), store, **settings) == reused
    assert all(x.layout.states for x in sessions_in(store))


@pytest.mark.parametrize(
    "settings",
    [
        {"async_scheduling": True},
        {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}},
        {"block_size": 32, "enable_prefix_caching": False, **HALF},
    ],
    ids=["async", "drafts", "half"],
)
def test_other_ways_to_run_reuse_as_much(settings, checkpoint, store):
    second, branch, again = reuse(checkpoint("llama"), store, **settings)
    assert (second >= 849, branch, again) == (True, 333, 699)


def test_each_rank_keeps_its_share(checkpoint, store):
    model, settings = checkpoint("llama"), {"tensor_parallel_size": 2}
    first = run(model, lambda x: x.ask(FIRST), store, **settings)
    shares = {x.model.fields["tensor_rank"]: x for x in sessions_in(store)}
    assert sorted(shares) == ["0 of 2", "1 of 2"]
    assert all(x.bytes < 708 * 1024 * 0.55 for x in shares.values())

    def lose_a_share(engine):
        found = engine.ask(FIRST)
        engine.forget()
        with kvkeep.open(store) as opened:
            opened.delete(shares["1 of 2"].name)
        return found + engine.ask(FIRST)

    found = run(model, lose_a_share, store, **settings)
    assert [x.cached for x in found] == [699, 0]
    assert_same(found, first * 2)


def test_stored_rows_are_those_of_transformers(checkpoint, store):
    model = checkpoint("llama")
    run(model, lambda x: x.ask(FIRST, count=1), store)
    (session,) = sessions_in(store)

    def worst_error():
        cache = AutoModelForCausalLM.from_pretrained(model)(torch.tensor([FIRST])).past_key_values
        with kvkeep.open(store) as opened, opened.snapshot() as snapshot:
            rows = snapshot[session.name].read("torch")
        pairs = [(x, getattr(cache.layers[i], k)[0]) for i in rows for k, x in rows[i].items()]
        return len(pairs), max((ours - theirs).abs().max().item() for ours, theirs in pairs)

    assert in_child(worst_error) == (4, pytest.approx(0, abs=1e-3))


def test_pages_that_are_packed_otherwise_are_refused(checkpoint, store, monkeypatch):
    write = CPUAttentionBackendImpl.do_kv_cache_update

    def backwards(self, layer, keys, values, pages, slots):
        write(self, layer, keys, values, pages, slots.flip(0))

    monkeypatch.setattr(CPUAttentionBackendImpl, "do_kv_cache_update", backwards)
    with pytest.raises(RuntimeError, match=r"layers\.0.*packs a page in an unknown way"):
        run(checkpoint("llama"), bool, store)


def test_a_model_that_pools_over_all_its_tokens_is_refused(checkpoint, store):
    settings = {"runner": "pooling", "pooler_config": PoolerConfig(seq_pooling_type="MEAN")}
    with pytest.raises(RuntimeError, match="pools over all its tokens"):
        run(checkpoint("llama"), bool, store, max_model_len=512, **settings)
