"""A prompt with no session that is larger than the store's budget."""

from kvkeep.transformers import resume
from tiny import answer, join, make_model, tokens


def test_save_counts_only_the_prefix_that_fits_and_catches_up_later(store):
    model, ids = make_model("llama", max_position_embeddings=2048), tokens(1000)
    layout = resume(store, model, ids)._layout
    token_bytes = sum(4 * x.heads * x.head_size for layer in layout.layers for x in layer.tensors)
    store.set_budget(600 * token_bytes)
    cache = resume(store, model, ids)
    for _ in range(2):
        ids = join(answer(model, ids, cache), tokens(3, seed=1))
        kept = cache.save()
        assert 0 < kept < 600
        again = resume(store, model, ids)
        assert again.reused == kept
        answer(model, ids, again)
    store.set_budget(None)
    assert cache.save() == len(cache.ids) == resume(store, model, ids).reused
    answer(model, ids, resume(store, model, ids))
