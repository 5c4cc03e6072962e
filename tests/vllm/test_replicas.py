"""Engines with a store each, and one bucket between them."""

import time

import pytest
from vllm import SamplingParams

from engines import assert_same, run
from tiny_models import tokens

PROMPT = tokens(600)
OTHER = tokens(300, 1)


def await_pushes(_):
    from vllm.distributed.kv_transfer import get_kv_transfer_group

    while get_kv_transfer_group()._bucket._pushes:
        time.sleep(0.01)


def ask_and_push(engine, *prompts, **fields):
    answers = engine.ask(*prompts, **fields)
    engine.llm.collective_rpc(await_pushes)
    engine.settle()
    return answers


@pytest.fixture
def replica(bucket, tmp_path):
    def run_as(name, model, script, **settings):
        return run(model, script, tmp_path / name, {"remote": bucket.url}, **settings)

    return run_as


def await_bucket(engine, is_down):
    while engine.connector._bucket._is_down != is_down:
        time.sleep(0.01)


def test_a_second_server_goes_on_from_the_first_but_only_in_its_scope(checkpoint, bucket, replica):
    def first(engine):
        (answer,) = ask_and_push(engine, PROMPT, cache_salt="one")
        sequel = PROMPT + answer.tokens + OTHER
        engine.connector.reset_cache()
        return sequel, engine.ask(sequel), engine.counts

    def second(engine):
        return [*engine.ask(sequel), *engine.ask(sequel, cache_salt="one")], engine.counts

    bucket.open()
    model = checkpoint("falcon_h1")
    sequel, expected, counts = replica("one", model, first, enable_prefix_caching=False)
    assert counts["pushes pushed"] > 0
    assert counts["pushed_bytes"] > 0
    found, counts = replica("other", model, second, enable_prefix_caching=False)
    assert_same(found, expected * 2)
    assert [x.cached for x in found] == [0, 607]
    assert counts["fetches fetched"] == counts["fetches nothing_new"] == 1
    assert counts["fetched_tokens"] == counts["loaded_tokens"] == 607


def test_a_bucket_that_is_absent_or_hangs_costs_one_wait_and_is_used_once_it_is_back(
    checkpoint, bucket, replica
):
    """Each engine's process opens the gate for itself."""

    def absent_at_first(engine):
        await_bucket(engine, is_down=True)
        answers = engine.ask(PROMPT, count=600) + engine.ask(OTHER)
        assert (engine.counts["fetches skipped"], engine.counts["fetches failed"]) == (2, 0)
        bucket.open()
        ask_and_push(engine)
        assert engine.counts["saves saved"] > engine.counts["pushes pushed"] == 3
        return answers

    def hanging_later(engine):
        await_bucket(engine, is_down=True)
        bucket.open()
        await_bucket(engine, is_down=False)
        bucket.hang()
        for name, prompt in ("waits", OTHER), ("short", tokens(20, 2)):
            sampling = SamplingParams(temperature=0, max_tokens=4, ignore_eos=True)
            engine.llm.llm_engine.add_request(name, {"prompt_token_ids": prompt}, sampling)
        finished = []
        while len(finished) < 2:
            finished += [x.request_id for x in engine.llm.llm_engine.step() if x.finished]
        assert finished == ["short", "waits"]
        engine.ask(tokens(100, 3))
        assert (engine.counts["fetches failed"], engine.counts["fetches skipped"]) == (1, 1)
        bucket.open()
        await_bucket(engine, is_down=False)
        return engine.ask(PROMPT, count=600)

    model = checkpoint("llama")
    expected = replica("one", model, absent_at_first)
    found = replica("other", model, hanging_later)
    assert_same(found, expected[:1])
    assert found[0].cached == 599
