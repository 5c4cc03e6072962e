"""A cache is reused only by the computation that made it."""

import shutil

import pytest
import torch
from PIL import Image
from vllm.lora.request import LoRARequest

from engines import assert_same, run, sessions_in
from tiny_models import tokens, write_adapter, write_vision_model

PROMPT = tokens(200)


def cached(engine, **options):
    (answer,) = engine.ask(PROMPT, **options)
    engine.forget()
    return answer.cached


def test_a_copy_of_the_model_reuses_and_no_other_does(checkpoint, store, tmp_path):
    model = checkpoint("llama")
    assert run(model, cached, store) == 0
    assert run(shutil.copytree(model, tmp_path / "copy"), cached, store, block_size=64) == 199

    def reason(engine):
        return cached(engine), engine.counts["lookups other_model"]

    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 11000.0}}
    assert run(checkpoint("llama", seed=1), reason, store) == (0, 1)
    assert run(model, reason, store, hf_overrides=rope) == (0, 1)
    assert run(model, reason, store, hf_overrides={"rms_norm_eps": 0.1}) == (0, 1)
    assert run(model, reason, store, dtype="float16") == (0, 1)


def test_weights_that_change_during_the_start_are_not_vouched_for(
    checkpoint, store, tmp_path, monkeypatch
):
    from vllm.v1.worker.cpu_worker import CPUWorker

    model, other = shutil.copytree(checkpoint("llama"), tmp_path / "copy"), checkpoint("llama", 1)
    load = CPUWorker.load_model

    def load_and_replace(self, **options):
        load(self, **options)
        (model / "model.safetensors").unlink()
        shutil.copy2(other / "model.safetensors", model)

    monkeypatch.setattr(CPUWorker, "load_model", load_and_replace)
    assert run(model, lambda x: (cached(x), x.counts), store) == (0, {"lookups uncached": 1})
    assert sessions_in(store) == []


@pytest.mark.parametrize("how", ["reload", "reset"])
def test_the_cache_is_off_once_weights_may_have_changed(how, checkpoint, store):
    model, other = checkpoint("llama"), checkpoint("llama", seed=1)

    def change(engine):
        cached(engine)
        if how == "reload":
            engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(other)})
        else:
            engine.llm.reset_prefix_cache(reset_connector=True)
            # As later releases do when they wake up.
            (ranks,) = engine.core.model_executor.get_kv_connector_handshake_metadata()
            engine.connector.set_xfer_handshake_metadata_pp_aware(ranks)
        engine.ask(PROMPT)
        engine.ask(tokens(50, seed=1))
        return engine.counts

    counts = run(model, change, store)
    assert not counts["loads loaded"]
    assert len(sessions_in(store)) == 1


def test_a_salt_is_a_scope(checkpoint, store):
    salts = ["ann", "bob", "ann", None, "\0" * 300, "\0" * 300]
    found = run(checkpoint("llama"), lambda x: [cached(x, cache_salt=s) for s in salts], store)
    assert found == [0, 0, 199, 0, 0, 199]
    assert {"ann", "bob", ""} < {x.scope for x in sessions_in(store)}


def test_an_adapter_is_known_by_its_content(checkpoint, store, tmp_path):
    model, one, two = checkpoint("llama"), tmp_path / "one", tmp_path / "two"
    write_adapter(one, seed=1)
    write_adapter(two, seed=2)
    write_adapter(three := tmp_path / "three", seed=3)

    def ask_both(engine):
        answers = []
        for lora in (LoRARequest("a", 1, str(one)), LoRARequest("b", 2, str(two)), None):
            answers += engine.ask(PROMPT, lora=lora)
        return answers

    settings = {"enable_lora": True, "max_lora_rank": 8, "dtype": "bfloat16"}
    first = run(model, ask_both, store, **settings)
    assert [x.cached for x in first] == [0, 0, 0]
    assert len({tuple(x.log_probabilities) for x in first}) == 3
    shutil.copytree(two, one, dirs_exist_ok=True)

    def and_change_one(engine):
        answers = ask_both(engine)
        engine.forget()
        # vLLM runs the adapter that it has under this id, whatever the path.
        engine.ask(tokens(50, seed=1), lora=LoRARequest("c", 1, str(three)))
        engine.ask(tokens(50, seed=2), lora=LoRARequest("d\0", 3, str(three)))
        write_adapter(two, seed=1)
        return answers, cached(engine, lora=LoRARequest("b", 2, str(two)))

    second, after_change = run(model, and_change_one, store, **settings)
    assert ([x.cached for x in second], after_change) == ([199, 199, 199], 0)
    assert_same(second, [first[1], *first[1:]], tolerance=0.05)
    assert len(sessions_in(store)) == 3


def test_embeddings_are_not_cached(checkpoint, store):
    def ask_twice(engine):
        for _ in range(2):
            engine.ask({"prompt_embeds": torch.randn(50, 128)})
        return engine.counts

    counts = run(checkpoint("llama"), ask_twice, store, enable_prompt_embeds=True)
    assert (counts, sessions_in(store)) == ({"lookups uncached": 2}, [])


def test_a_picture_is_a_span(store, tmp_path):
    write_vision_model(model := tmp_path / "model")

    def question(colour, text, **more):
        picture = {"image": Image.new("RGB", (32, 32), colour)}
        return {"prompt": "a " * 40 + "<image>" + text, "multi_modal_data": picture, **more}

    def ask(*questions, store=store, **settings):
        def script(engine):
            return [(engine.ask(x)[0], engine.forget())[0] for x in questions]

        # The steps end inside the picture.
        small = {"max_num_batched_tokens": 80, "max_num_seqs": 4}
        return run(model, script, store, skip_tokenizer_init=False, **small, **settings)

    named = {"multi_modal_uuids": {"image": ["mine"]}}
    ask(question("red", "What is it?"), question("green", "What is it?", **named))
    questions = [
        question("red", "Is it big?"),
        question("blue", "What is it?"),
        question("white", "What is it?", **named),
    ]
    found = ask(*questions)
    assert [x.cached for x in found] == [41 + 64, 41, 41]
    assert_same(found, ask(*questions, store=None))

    # Now each server's first picture has the same hash, whatever it shows.
    unhashed = {"enable_prefix_caching": False, "mm_processor_cache_gb": 0}
    options = {"mm_processor_kwargs": {"do_resize": True}}
    ask(question("black", "What is it?", **options), **unhashed)
    assert ask(question("yellow", "What is it?", **options), **unhashed)[0].cached == 41
