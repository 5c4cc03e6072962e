import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import kvkeep
from kvkeep.transformers import cores, profile, restore, resume, resuming, tensors
from kvkeep.transformers.layers import tensors_of
from kvkeep.transformers.versions import DynamicCache
from simulated_gpu import CUDA, simulated_gpu  # noqa: F401
from tiny import answer, generate, given, join, make_model, take_turn, tokens


def test_memory_is_used_again_only_once_no_tensor_needs_it(store):
    model, first, second = make_model("llama"), tokens(12), tokens(12, seed=1)
    for ids in (first, second):
        answer(model, ids, resume(store, model, ids))
    kept = resume(store, model, first)._layers[0].keys[0, :, :4]
    expected, address = kept.clone(), kept.data_ptr()
    other = resume(store, model, second)
    assert other._layers[0].keys.data_ptr() != address
    assert torch.equal(kept, expected)
    del kept
    again = resume(store, model, second)
    assert again._layers[0].keys.data_ptr() == address
    answer(model, second, again)


@pytest.mark.parametrize("kind", ["deepseek_v32", "gemma3_text"])
def test_a_resume_reads_one_state_of_the_session(store, monkeypatch, kind):
    model, ids, other = make_model(kind), tokens(12), tokens(12, seed=1)
    answer(model, ids, resume(store, model, ids, "chat"))
    rival = resume(store, model, other, "chat")
    model(other[:, len(rival.ids) :], **given(model, rival))
    allocate = restore.allocate

    def allocate_while_another_saves(wanted):
        rival.save(replace=True)
        return allocate(wanted)

    monkeypatch.setattr(restore, "allocate", allocate_while_another_saves)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 300)
    cache = resume(store, model, ids, "chat")
    assert cache.reused == 11
    answer(model, ids, cache)


def resumed(store, model, ids):
    take_turn(store, model, ids[:, :8])
    cache = resume(store, model, ids)
    assert cache.reused >= 7
    return cache


@pytest.mark.parametrize("room", [4, 3])
def test_passes_write_behind_the_restored_rows_while_there_is_room(store, monkeypatch, room):
    monkeypatch.setattr(resuming, "_ANSWER_TOKENS", room)
    model, ids = make_model("llama"), tokens(12)
    cache = resumed(store, model, ids)
    restored = cache._layers[0].keys
    output = answer(model, ids, cache)
    assert (cache._layers[0].keys.data_ptr() == restored.data_ptr()) == (room == 4)
    assert take_turn(store, model, output).reused == 16


@pytest.mark.parametrize("look", [lambda cache: cache, copy.deepcopy])
def test_the_caller_never_gets_the_room(store, look):
    model, ids = make_model("llama"), tokens(12)
    cache = look(resumed(store, model, ids))
    layers = cache.layers if look is not copy.deepcopy else cache._layers
    for x in tensors_of(layers).values():
        assert x.is_contiguous()
        assert x.untyped_storage().nbytes() == x.nbytes
    answer(model, ids, cache)


def test_a_look_does_not_cover_up_a_replaced_tensor(store):
    model, ids = make_model("llama"), tokens(12)
    cache = resumed(store, model, ids)
    cache.reorder_cache(torch.tensor([0]))
    assert cache.layers
    with pytest.raises(kvkeep.InvalidError, match="replaced or changed"):
        generate(model, ids, cache)


def test_rows_that_were_cropped_are_not_written_over(store):
    model, ids = make_model("llama"), tokens(12)
    cache = resumed(store, model, ids)
    output = generate(model, ids, cache).sequences
    before = cache._layers[0].keys
    expected = before.clone()
    cache.crop(-3)
    answer(model, join(output[:, :13], tokens(3, seed=5)), cache)
    assert torch.equal(before, expected)


def test_gradients_flow_through_passes_on_a_restored_cache(store):
    model, ids = make_model("llama"), tokens(12)
    cache = resumed(store, model, ids)
    parts = ids[:, cache.reused :].split(2, dim=1)
    sum(model(x, **given(model, cache)).logits.sum() for x in parts).backward()
    assert model.model.layers[0].self_attn.k_proj.weight.grad.any()


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next"])
def test_a_restore_to_a_gpu_goes_through_pinned_memory(store, gpu, kind):
    model, ids = make_model(kind), tokens(40)
    take_turn(store, model, ids, "chat")
    anatomy = profile.profile_of(model, None).anatomy
    # As with a device map, the first layer stays on the CPU.
    devices = {x: CUDA if x[0] else device for x, device in anatomy.devices.items()}
    expected, found = (DynamicCache(config=model.config).layers for _ in range(2))
    with store["chat"].frozen() as session:
        restore.restore(session, anatomy, expected, 0)
        with gpu:
            restore.restore(session, replace(anatomy, devices=devices), found, 9)
            assert {place: x.device for place, x in tensors_of(found).items()} == devices
    torch.testing.assert_close(tensors_of(found), tensors_of(expected), rtol=0, atol=0)
    assert gpu.pinned_bytes


def test_a_first_resume_reads_each_weight_once(store, monkeypatch):
    model = make_model("llama", vocab_size=4096, tie_word_embeddings=True)
    sizes, digest = [], tensors.digest
    monkeypatch.setattr(tensors, "digest", lambda x: sizes.append(len(x)) or digest(x))
    monkeypatch.setattr(tensors, "_WORTH_THREADS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    fields = profile.fingerprint(model).fields
    assert sizes.count(model.lm_head.weight.nbytes) == 1
    assert fields["weights"] == profile.digest_weights(model, {})


def test_freeing_the_cores_leaves_openmp_as_it_was(monkeypatch):
    settings = [200]
    openmp = SimpleNamespace(
        kmp_get_blocktime=lambda: settings[-1], kmp_set_blocktime=settings.append
    )
    monkeypatch.setattr(cores, "_openmp", lambda: openmp)
    cores.free_cores()
    assert settings == [200, 0, 200]
