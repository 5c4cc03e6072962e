"""Makes the cache for a prompt."""

from collections.abc import Iterable
from typing import Any

from ..remote import Remote
from ..store import Store
from .cache import StoredCache
from .inputs import sequence_of
from .origin import Origin, check_store, stops_of
from .parallel import all_have
from .profile import profile_of, unwrap

# After so many, each step copies the cache, as it does without kvkeep.
_ANSWER_TOKENS = 256


def resume(
    store: Store,
    model: Any,
    ids: Any,
    session: str | None = None,
    *,
    checkpoints: Iterable[int] = (),
    scope: str = "",
    public: str | None = None,
    weights: str | None = None,
    remote: Remote | None = None,
) -> StoredCache:
    """A cache with the longest stored prefix of a prompt, for `model.generate`.

    `ids` are the whole prompt's: a list, a tensor or a tokenizer's output. Prefixes come from
    any session of the same model and `scope`, and from the session of the empty scope that
    `public` names. `session` names the one to save to.

    Sliding windows and recurrent state cannot go back. For such a model this also reads the
    prompt, and keeps a checkpoint before its last token and at each of `checkpoints`: numbers of
    tokens, which count from the end if negative. `weights` names the weights, in place of
    their digest.

    `session`, or without one the prompt's longest prefix, is first fetched from `remote`, and the
    cache's `transfer` says how that went.
    """
    check_store(store)
    model, ids = unwrap(model), sequence_of(ids)
    stops = stops_of(checkpoints, len(ids))
    profile = profile_of(model, weights)
    origin = Origin(store, model, profile, ids, session, scope, public)
    cache, regime = StoredCache(origin), origin.regime
    if remote and (session or regime.lengths):
        cache.transfer = remote.fetch(store, session or origin.prompt(ids))
    # Other code than transformers' own may count on contiguous keys.
    is_stock = type(model).__module__.startswith("transformers.") and not profile.is_fickle
    end = len(ids) + _ANSWER_TOKENS if is_stock else 0
    cache.reused, cache._base, cache.reason, cache.why, _ = origin.restore(cache.layers, end)
    if not regime.lengths:
        return cache
    cache._ids = ids[: cache.reused]
    cache._seal()
    if not all_have(model, cache.reused):
        cache._empty()
        cache.reason, cache.why = "new_tokens", "the model's processes hold different prefixes"
    if not profile.anatomy.can_go_back:
        stops = [stop for stop in stops if stop >= cache.reused and stop in regime.lengths]
        cache._read(ids[: max(stops, default=0)], stops)
    elif regime.is_long:
        # Phi-3's `generate` throws away a cache that ends short of the long lengths.
        cache._read(ids[:-1])
    cache._decoding = cache._has_run = False
    return cache
