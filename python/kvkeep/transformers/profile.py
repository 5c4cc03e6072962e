"""What is known about each model object, worked out once and again only after a change."""

from collections import deque
from dataclasses import dataclass, field, replace
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..errors import InvalidError, UnsupportedError
from ..layout import Model
from ..probes import PROBE_NOTE, probe_distance
from .adapters import split_parts
from .anatomy import Anatomy, check_supported, examine
from .calling import Calling
from .hooks import watching
from .identity import digest_weights, fields_of
from .net import take_probe, trial_run
from .stamp import Look, Stamp, Volatile, attributes_of, has_foreign_code, look_at, volatile_since
from .tensors import Digests, contents_of
from .versions import INSTALLED, PreTrainedModel, blaming_the_release

# A server may switch between this many adapters or hooks without a new trial each time.
_VARIANTS = 16


@dataclass(frozen=True)
class Weights:
    """A digest, and what shows that it still holds."""

    digest: str
    places: list[object]
    samples: list[object]
    contents: list[object]

    @classmethod
    def of(cls, model: Any, stamp: Stamp, tensors: list[torch.Tensor]) -> "Weights":
        known: Digests = {}
        samples, contents = contents_of(tensors, sampled=True), contents_of(tensors, into=known)
        return cls(digest_weights(model, known), stamp.places, samples, contents)

    def match(self, stamp: Stamp, tensors: list[torch.Tensor], thorough: bool) -> bool:
        expected = self.contents if thorough else self.samples
        return self.places == stamp.places and expected == contents_of(
            tensors, sampled=not thorough
        )


@dataclass(frozen=True)
class Profile:
    """`label` is the caller's name for the weights, which then are not digested."""

    label: str | None
    weights: Weights | None
    stamp: Stamp
    volatile: Volatile
    fingerprint: Model
    tolerance: float
    calling: Calling
    anatomy: Anatomy
    is_fickle: bool
    """Whether the caller's code takes part, which can change with nothing to show for it."""

    def describes(self, model: Any) -> bool:
        return self.stamp == look_at(model, self.volatile)[0]

    def misses_an_edit(self, model: Any, look: Look | None = None) -> bool:
        """Whether weights changed in a way that PyTorch does not count. It reads them all."""
        if self.weights is None:
            return False
        stamp, tensors = look or look_at(model, self.volatile)
        return stamp.places == self.weights.places and not self.weights.match(stamp, tensors, True)

    def computes_like(self, other: Model) -> bool:
        probes = (x.notes[PROBE_NOTE] for x in (self.fingerprint, other))
        return probe_distance(*probes) <= self.tolerance


@dataclass
class _Known:
    weights: Weights | None = None
    volatile: Volatile = field(default_factory=dict)
    profiles: deque[Profile] = field(default_factory=lambda: deque(maxlen=_VARIANTS))
    lock: Any = field(default_factory=RLock)


_models: "WeakKeyDictionary[Any, _Known]" = WeakKeyDictionary()


def fingerprint(model: Any, *, weights: str | None = None) -> Model:
    """What a store knows the model by: its weights, dtype, configuration, adapters and more."""
    return profile_of(unwrap(model), weights, thorough=True).fingerprint


def forget(model: Any) -> None:
    """Has the model examined again, which its next `resume` would do only after a change."""
    _models.pop(unwrap(model), None)


def unwrap(model: Any) -> Any:
    """The model whose `generate` runs, inside the wrappers of torch.compile and PEFT."""
    parts = model.modules() if isinstance(model, torch.nn.Module) else ()
    inner = next((x for x in parts if isinstance(x, PreTrainedModel)), None)
    if inner is None:
        raise TypeError(f"the model must be one of transformers', not {type(model).__name__}")
    active = getattr(model, "active_adapters", None)
    for name, config in getattr(model, "peft_config", {}).items():
        by_tokens = config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None)
        if by_tokens and (not isinstance(active, list) or name in active):
            raise UnsupportedError(
                "with prompt tuning, prefix tuning or activated LoRA, the tokens so far do not "
                "determine the cache, so kvkeep cannot resume the model"
            )
    return inner


def profile_of(model: Any, label: str | None, *, thorough: bool = False) -> Profile:
    """Unless `thorough`, it misses an edit of a few weights that PyTorch did not count."""
    known = _models.setdefault(model, _Known())
    with known.lock:
        stamp, tensors = look_at(model, known.volatile)
        if label is None and known.weights and not known.weights.match(stamp, tensors, thorough):
            known.weights = None
            known.profiles.clear()
        for profile in known.profiles:
            if (profile.label, profile.stamp) == (label, stamp):
                return _probed_again(model, profile) if profile.is_fickle else profile
        known.profiles.appendleft(_make_profile(model, label, known))
        return known.profiles[0]


def _make_profile(model: Any, label: str | None, known: _Known) -> Profile:
    _check_evaluating(model)
    before = attributes_of(model)
    with blaming_the_release(), watching():
        check_supported(model)
        calling = Calling.of(model)
        with trial_run(model):
            anatomy = examine(model, calling)
        probe, tolerance = take_probe(model, calling, anatomy)
    known.volatile = volatile = volatile_since(before, model, known.volatile)
    stamp, tensors = look_at(model, volatile)
    weights = None
    if label is None:
        # The trial itself may have edited them: PEFT unmerges an adapter that is disabled.
        if known.weights is None or not known.weights.match(stamp, tensors, thorough=True):
            known.profiles.clear()
            known.weights = Weights.of(model, stamp, tensors)
        weights = known.weights
    with blaming_the_release():
        fields = fields_of(
            model, weights.digest if weights else str(label), not weights, stamp, volatile
        )
    notes = {"source": model.name_or_path, "transformers": INSTALLED, PROBE_NOTE: probe}
    described = Model(model.config.model_type, fields, notes)
    is_fickle = stamp.is_steered or has_foreign_code(model)
    return Profile(
        label, weights, stamp, volatile, described, tolerance, calling, anatomy, is_fickle
    )


def _probed_again(model: Any, profile: Profile) -> Profile:
    probe, _ = take_probe(model, profile.calling, profile.anatomy)
    notes = {**profile.fingerprint.notes, PROBE_NOTE: probe}
    return replace(profile, fingerprint=replace(profile.fingerprint, notes=notes))


def _check_evaluating(model: Any) -> None:
    base, adapters = split_parts(model, model.named_modules())
    dropouts = (x for _, x in base + adapters if isinstance(x, torch.nn.Dropout) and x.p)
    if model.training or any(x.training for x in dropouts):
        raise InvalidError("the model is in training mode, with dropout; call model.eval() first")
