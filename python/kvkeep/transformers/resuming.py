"""Makes the cache for a prompt."""

from collections.abc import Iterable
from operator import index
from typing import Any

import torch

from ..errors import InvalidError, NotHeldError, WrongModelError
from ..probes import PROBE_NOTE
from ..remote import Remote
from ..snapshot import FrozenSession
from ..store import Store
from .cache import Origin, StoredCache
from .inputs import sequence_of
from .parallel import all_have
from .profile import profile_of, unwrap
from .restore import restore
from .rope import Regime, regime_of

_MAX_THREADS = 4
_INEXACT = "session {!r} has evicted or inexact tokens, which transformers cannot use"
_STEERED = (
    "a hook changes the model's activations, so nothing is reused or saved; give each variant "
    "of the hooks a scope"
)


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
    is_unnamed = profile.stamp.is_steered and not scope and weights is None
    if is_unnamed:
        regime = Regime(range(0), _STEERED)
    cache = StoredCache(Origin(store, model, profile, ids, session, scope, regime))
    if remote and session:
        cache.transfer = remote.fetch(store, session)
    if not regime.lengths:
        cache.reason, cache.why = "hooks" if is_unnamed else "rope", regime.why_empty
        return cache
    _restore(cache)
    if not all_have(model, cache.reused):
        cache._empty()
        cache.reason, cache.why = "new_tokens", "the model's processes hold different prefixes"
    if not profile.anatomy.can_go_back:
        stops = [stop for stop in stops if stop >= cache.reused and stop in regime.lengths]
        cache._read(ids[: max(stops, default=0)], stops)
    elif regime.is_long:
        # Phi-3's `generate` throws away a cache that ends short of the long lengths.
        cache._read(ids[:-1])
    cache._decoding = False
    return cache


def _stops(checkpoints: Iterable[int], count: int) -> list[int]:
    """A resume leaves the last token to the model, so the prompt's end is just before that."""
    stops = {count - 1}
    for position in map(index, checkpoints):
        if abs(position) > count:
            raise InvalidError(f"the checkpoint {position} is outside a prompt of {count} tokens")
        stops.add(position + count if position < 0 else min(position, count - 1))
    return sorted(stops - {0})


def _restore(cache: StoredCache) -> None:
    origin = cache._origin

    def load(found: FrozenSession) -> None:
        usable = _usable_part(found)
        restore(usable, origin.profile.anatomy, cache.layers)
        cache.reused = usable.position

    threads = min(torch.get_num_threads(), _MAX_THREADS)
    prompt = origin.prompt(origin.ids)
    with origin.store.resume(prompt, load=load, finite_only=True, threads=threads) as reuse:
        if cache.reused == reuse.tokens:
            cache._base, cache.reason, cache.why = reuse.base, reuse.reason, reuse.why
        else:
            cache.reason, cache.why = "evicted", _INEXACT.format(origin.session)
    cache._ids = origin.ids[: cache.reused]
    cache._seal()


def _usable_part(found: FrozenSession) -> FrozenSession:
    """A prompt's own session is offered even with evicted or inexact tokens."""
    if PROBE_NOTE not in found.model.notes:
        raise WrongModelError(
            f"session {found.name!r} has no probe, so nothing shows that this model made it"
        )
    exact = found.position if found.inexact_from is None else found.inexact_from
    if found.history.kept != (range(found.position),) or exact == 0:
        raise NotHeldError(_INEXACT.format(found.name))
    return found if exact >= found.position else found.at(exact)
