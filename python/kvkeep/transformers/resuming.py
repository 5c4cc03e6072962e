"""Makes the cache for a prompt."""

from collections.abc import Iterable
from dataclasses import replace
from operator import index
from typing import Any

import torch

from ..errors import InvalidError
from ..remote import Remote
from ..snapshot import FrozenSession, Reuse
from ..store import Store
from .cache import Origin, StoredCache
from .inputs import sequence_of
from .profile import profile_of, unwrap
from .restore import restore
from .rope import regime_of

_MAX_THREADS = 4


def resume(
    store: Store,
    model: Any,
    ids: Any,
    session: str | None = None,
    *,
    checkpoints: Iterable[int] = (),
    scope: str = "",
    weights: str | None = None,
    remote: Remote | None = None,
) -> StoredCache:
    """A cache with the longest stored prefix of a prompt, for `model.generate`.

    `ids` are the whole prompt's: a list, a tensor or a tokenizer's output. Prefixes come from
    any session of the same model and `scope`, and `session` names the one to save to.

    Sliding windows and recurrent state cannot go back. For such a model this also reads the
    prompt, and keeps a checkpoint before its last token and at each of `checkpoints`: numbers of
    tokens, which count from the end if negative. `weights` names the weights, in place of
    their digest.

    `session` is first fetched from `remote`, and the cache's `transfer` says how that went.
    """
    if not isinstance(store, Store):
        raise TypeError(f"the store must come from kvkeep.open, not be a {type(store).__name__}")
    model, ids = unwrap(model), sequence_of(ids)
    stops = _stops(checkpoints, len(ids))
    profile = profile_of(model, weights)
    regime = regime_of(model.config.get_text_config(decoder=True), len(ids))
    origin = Origin(store, model, profile, ids, session, scope, regime)
    cache = StoredCache(origin)
    if remote and session:
        cache.transfer = remote.fetch(store, session)
    if not regime.lengths:
        cache.reason, cache.why = "rope", regime.why_empty
        return cache
    with _find(origin) as reuse:
        if reuse.session is not None:
            restore(reuse.session, profile.anatomy, cache.layers)
    cache.reused, cache.reason, cache.why = reuse.tokens, reuse.reason, reuse.why
    cache._base, cache._ids = reuse.base, ids[: reuse.tokens]
    cache._seal()
    if not profile.anatomy.can_go_back:
        for stop in stops:
            if stop >= cache.reused and stop in regime.lengths:
                _read_to(origin, cache, stop)
                cache._checkpoints.append(cache._now().copy())
    elif regime.is_long:
        # Phi-3's `generate` throws away a cache that ends short of the long lengths.
        _read_to(origin, cache, len(ids) - 1)
    return cache


def _stops(checkpoints: Iterable[int], count: int) -> list[int]:
    """A resume leaves the last token to the model, so the prompt's end is just before that."""
    stops = {count - 1}
    for position in map(index, checkpoints):
        if abs(position) > count:
            raise InvalidError(f"the checkpoint {position} is outside a prompt of {count} tokens")
        stops.add(position + count if position < 0 else min(position, count - 1))
    return sorted(stops - {0})


def _find(origin: Origin) -> Reuse:
    """transformers cannot go on after evicted or inexact tokens, as a named session may."""
    threads = min(torch.get_num_threads(), _MAX_THREADS)
    reuse = origin.store.resume(origin.prompt(origin.ids, origin.session), threads=threads)
    found = reuse.session
    if found is None or (found.history.kept == (range(reuse.tokens),) and _is_exact(found)):
        return reuse
    reuse.snapshot.close()
    why = f"session {origin.session!r} has evicted or inexact tokens, which transformers cannot use"
    others = origin.store.resume(origin.prompt(origin.ids, None), threads=threads)
    return others if others.reason == "all_reused" else replace(others, reason="evicted", why=why)


def _is_exact(session: FrozenSession) -> bool:
    return session.inexact_from is None or session.inexact_from >= session.position


def _read_to(origin: Origin, cache: StoredCache, stop: int) -> None:
    while (position := len(cache._ids)) < stop:
        end = position + 1 if position and origin.profile.anatomy.stepwise else stop
        origin.profile.calling.read(origin.model, cache, origin.ids[position:end], position)
