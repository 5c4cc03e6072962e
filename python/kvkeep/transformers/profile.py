"""What is known about each model object, worked out once and again only after a change."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import InvalidError, UnsupportedError
from ..layout import Model
from .identity import Stamp, digest_weights, stamp_of
from .probe import Anatomy, Calling, check_supported, probe


@dataclass(frozen=True)
class Profile:
    """`label` is the caller's name for the weights, which then are not digested."""

    label: str | None
    stamp: Stamp
    fingerprint: Model
    calling: Calling
    anatomy: Anatomy

    def describes(self, model: Any) -> bool:
        return self.stamp == stamp_of(model, watch_weights=self.label is None)


_profiles: "WeakKeyDictionary[Any, Profile]" = WeakKeyDictionary()


def fingerprint(model: Any, *, weights: str | None = None) -> Model:
    """What a store knows the model by: its weights, dtype, configuration and adapters."""
    return profile_of(unwrap(model), weights).fingerprint


def forget(model: Any) -> None:
    """Has the weights digested again. Call it after changing a few of them through `.data`."""
    _profiles.pop(unwrap(model), None)


def unwrap(model: Any) -> Any:
    """The model whose `generate` runs, inside the wrappers of torch.compile and PEFT."""
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model"):
        config = model.active_peft_config
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise UnsupportedError(
                "with prompt tuning, prefix tuning or activated LoRA, the tokens so far do not "
                "determine the cache, so kvkeep cannot resume the model"
            )
        model = model.get_base_model()
    if not hasattr(model, "can_generate"):
        raise TypeError(f"the model must be one of transformers', not {type(model).__name__}")
    return model


def check_evaluating(model: Any) -> None:
    if model.training:
        raise InvalidError("the model is in training mode, with dropout; call model.eval() first")


def profile_of(model: Any, label: str | None) -> Profile:
    check_evaluating(model)
    stamp = stamp_of(model, watch_weights=label is None)
    known = _profiles.get(model)
    if known and (known.label, known.stamp) == (label, stamp):
        return known
    calling = Calling.of(model)
    check_supported(model, calling)
    anatomy = probe(model, calling)
    if known and (known.label, known.stamp.weights) == (label, stamp.weights):
        weights = known.fingerprint.fields["weights"]
    else:
        weights = digest_weights(model) if label is None else label
    fields = stamp.settings | {"engine": "transformers", "weights": weights}
    described = Model(model.config.model_type, fields, {"source": model.name_or_path})
    _profiles[model] = profile = Profile(label, stamp, described, calling, anatomy)
    return profile
