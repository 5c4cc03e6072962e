"""A prompt as the store knows it, and the part of it that is stored."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import index
from typing import Any, NamedTuple

import torch

from ..errors import InvalidError, NotHeldError, WrongModelError
from ..probes import PROBE_NOTE
from ..records import Base, Prompt, Span
from ..snapshot import FrozenSession
from ..store import Store
from .inputs import Ids
from .profile import Profile
from .restore import restore
from .rope import Regime, regime_of

log = logging.getLogger("kvkeep.transformers")

_MAX_THREADS = 4
# A GPU takes rows several times as fast as one thread checks them.
_MAX_THREADS_FOR_A_GPU = 8
_INEXACT = "session {!r} has evicted or inexact tokens, which transformers cannot use"
_STEERED = Regime(
    range(0),
    "a hook changes the model's activations, so nothing is reused or saved; give each variant "
    "of the hooks a scope",
)


class Prefix(NamedTuple):
    """How many tokens came from the store, and why no more did."""

    tokens: int
    base: Base
    reason: str
    why: str
    agreed: int = 0


@dataclass(frozen=True)
class Origin:
    """What a cache was resumed for."""

    store: Store
    model: Any
    profile: Profile
    ids: Ids
    session: str | None
    scope: str
    public: str | None
    images: Sequence[Span] = ()

    @cached_property
    def regime(self) -> Regime:
        if self.profile.stamp.is_steered and not self.scope and self.profile.label is None:
            return _STEERED
        return regime_of(self.model.config.get_text_config(decoder=True), len(self.ids))

    def prompt(self, ids: Ids) -> Prompt:
        # The span keeps long RoPE's two kinds of keys apart within one session's model.
        spans = [Span(range(1), b"long RoPE")] if self.regime.is_long else []
        spans += [x for x in self.images if x.positions.stop <= len(ids)]
        model, layout = self.profile.fingerprint, self.profile.anatomy.layout
        return Prompt(
            ids,
            model,
            layout,
            session=self.session,
            scope=self.scope,
            spans=spans,
            public=self.public,
        )

    def restore(self, layers: Sequence[Any], room_until: int = 0) -> Prefix:
        """Fills empty layers with the longest stored prefix, and leaves room up to a position."""
        if not self.regime.lengths:
            return Prefix(
                0, Base(), "hooks" if self.regime is _STEERED else "rope", self.regime.why_empty
            )
        tokens = 0

        def load(found: FrozenSession) -> None:
            nonlocal tokens
            usable = _usable_part(found)
            restore(usable, self.profile.anatomy, layers, max(room_until - usable.position, 0))
            tokens = usable.position

        most = _MAX_THREADS if self.model.device.type == "cpu" else _MAX_THREADS_FOR_A_GPU
        threads = min(torch.get_num_threads(), most)
        prompt = self.prompt(self.ids)
        with self.store.resume(prompt, load=load, finite_only=True, threads=threads) as reuse:
            if tokens == reuse.tokens:
                return Prefix(tokens, reuse.base, reuse.reason, reuse.why, reuse.agreed)
        return Prefix(tokens, Base(), "evicted", _INEXACT.format(self.session))

    def __deepcopy__(self, memo: object) -> "Origin":
        return self


def check_store(store: object) -> None:
    if not isinstance(store, Store):
        raise TypeError(f"the store must come from kvkeep.open, not be a {type(store).__name__}")


def stops_of(checkpoints: Iterable[int], count: int) -> list[int]:
    """A resume leaves the last token to the model, so the prompt's end is just before that."""
    stops = {count - 1}
    for position in map(index, checkpoints):
        if abs(position) > count:
            raise InvalidError(f"the checkpoint {position} is outside a prompt of {count} tokens")
        stops.add(position + count if position < 0 else min(position, count - 1))
    return sorted(stops - {0})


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
