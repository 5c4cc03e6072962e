import pytest
import torch

from kvkeep.transformers import restore, resume
from tiny import answer, given, make_model, tokens


def test_memory_is_used_again_only_once_no_tensor_needs_it(store):
    model, first, second = make_model("llama"), tokens(12), tokens(12, seed=1)
    for ids in (first, second):
        answer(model, ids, resume(store, model, ids))
    kept = resume(store, model, first).layers[0].keys[0, :, :4]
    expected, address = kept.clone(), kept.data_ptr()
    other = resume(store, model, second)
    assert other.layers[0].keys.data_ptr() != address
    assert torch.equal(kept, expected)
    del kept
    again = resume(store, model, second)
    assert again.layers[0].keys.data_ptr() == address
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
