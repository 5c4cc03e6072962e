"""Writes a cache's layers to a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..errors import BaseGoneError, WrongModelError
from ..layout import Layout, Model
from ..probes import PROBE_NOTE
from ..records import Base, Prompt
from ..store import Store
from ..update import Update
from .layers import ByLayer, rows_of, states_of
from .profile import Profile

# No release of transformers changes these for a model.
_LASTING_FIELDS = ("engine", "weights", "dtype", "autocast", "adapters")
_SETTINGS = ("config", "alterations", "hooks", "shard")


@dataclass(frozen=True)
class Moment:
    """The windows and states at one position. Full layers still hold theirs later on."""

    position: int
    windows: ByLayer
    states: ByLayer

    @classmethod
    def of(cls, layers: Sequence[Any], layout: Layout, position: int) -> "Moment":
        windows = {x.number: rows_of(layers[x.number]) for x in layout.layers if x.window}
        states = {x.number: states_of(layers[x.number]) for x in layout.layers if x.states}
        return cls(position, windows, states)

    def copy(self) -> "Moment":
        """States change in place, and a window is a view that keeps its whole pass alive."""
        return Moment(self.position, _clone(self.windows), _clone(self.states))

    def rows_since(self, begin: int, layers: Sequence[Any], layout: Layout) -> ByLayer | None:
        count = self.position - begin
        if count == 0:
            return None
        rows = {
            x.number: {k: y.narrow(2, begin, count) for k, y in rows_of(layers[x.number]).items()}
            for x in layout.layers
            if not x.window
        }
        for number, named in self.windows.items():
            rows[number] = {name: x[:, :, -count:] for name, x in named.items()}
        return rows

    def is_finite(self, begin: int, layers: Sequence[Any], layout: Layout) -> bool:
        """A state may hold minus infinity, as the logarithm of zero."""
        rows = self.rows_since(begin, layers, layout) or {}
        extremes = [end for x in _flat(rows) for end in x.detach().aminmax()]
        extremes += [x.detach().max().clamp(min=0) for x in _flat(self.states)]
        return not extremes or bool(torch.stack([x.cpu() for x in extremes]).isfinite().all())


@dataclass(frozen=True)
class Saver:
    """Stores the moments of one cache."""

    store: Store
    profile: Profile
    layers: Sequence[Any]

    def save(self, prompt: Prompt, base: Base, moment: Moment, update: Update) -> Base:
        """Stores up to the moment, where the prompt ends, and returns the new base."""
        update = update | {"state": moment.states or None}
        try:
            return self._write(prompt, base, moment, update)
        except WrongModelError as error:
            with self.store.snapshot() as snapshot:
                held = snapshot.get(prompt.session or "")
            if held is None:
                raise
            if _is_other_shard(self.profile.fingerprint, held.model):
                prompt = replace(prompt, session=None)
            elif _supersedes(self.profile, held.model):
                update = update | {"replace": True, "expect_revision": held.revision}
            else:
                raise WrongModelError(f"{error}, or save with replace=True") from None
        return self._write(prompt, base, moment, update)

    def _write(self, prompt: Prompt, base: Base, moment: Moment, update: Update) -> Base:
        layout = self.profile.anatomy.layout
        try:
            rows = moment.rows_since(base.position, self.layers, layout)
            return self.store.save(prompt, base, rows, **update).base
        except BaseGoneError:
            rows = moment.rows_since(0, self.layers, layout)
            return self.store.save(prompt, None, rows, **update).base


def _is_other_shard(ours: Model, theirs: Model) -> bool:
    """A name holds one process's part of the cache. The others find theirs by its tokens."""
    differing = {key for key, _ in ours.fields.items() ^ theirs.fields.items()}
    both = "shard" in ours.fields and "shard" in theirs.fields
    return both and "shard" in differing and differing <= {"shard", "weights", "alterations"}


def _supersedes(profile: Profile, theirs: Model) -> bool:
    """Whether `theirs` is the same model, as an older kvkeep or another transformers saw it."""
    ours = profile.fingerprint
    if ours.name != theirs.name or not _agree(ours, theirs, _LASTING_FIELDS):
        return False
    if PROBE_NOTE not in theirs.notes:
        return True
    if ours.notes["transformers"] == theirs.notes.get("transformers"):
        return False
    # A release may rename a setting, or correct what a model computes, but seldom both at once.
    return _agree(ours, theirs, _SETTINGS) or profile.computes_like(theirs)


def _agree(ours: Model, theirs: Model, keys: Sequence[str]) -> bool:
    return all(ours.fields.get(key) == theirs.fields.get(key) for key in keys)


def _flat(tensors: ByLayer) -> list[torch.Tensor]:
    return [x for named in tensors.values() for x in named.values() if x.numel()]


def _clone(tensors: ByLayer) -> ByLayer:
    return {
        number: {name: x.detach().clone() for name, x in named.items()}
        for number, named in tensors.items()
    }
