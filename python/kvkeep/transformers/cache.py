"""A DynamicCache that knows its token ids, because it watches what the model reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

from transformers import DynamicCache

from ..errors import InvalidError, UnsupportedError
from ..records import Base, Prompt, Span, Transfer
from ..store import Store
from ..update import Update
from .inputs import admit, check_agree, sequence_of
from .profile import Profile, check_evaluating
from .rope import Regime
from .saving import Moment, Seal, check_intact, save_moment

_hooking = Lock()


@dataclass(frozen=True)
class Origin:
    """What a cache was resumed for."""

    store: Store
    model: Any
    profile: Profile
    ids: list[int]
    session: str | None
    scope: str
    regime: Regime

    def prompt(self, ids: list[int], session: str | None) -> Prompt:
        # The span keeps long RoPE's two kinds of keys apart within one session's model.
        spans = [Span(range(1), b"long RoPE")] if self.regime.is_long else []
        model, layout = self.profile.fingerprint, self.profile.anatomy.layout
        return Prompt(ids, model, layout, session=session, scope=self.scope, spans=spans)

    def __deepcopy__(self, memo: object) -> "Origin":
        return self


class StoredCache(DynamicCache):  # type: ignore[misc, unused-ignore]
    """Give this to `generate`, and `save` it afterwards. `resume` makes one."""

    reused: int = 0
    """How many of the prompt's tokens came from the store."""
    reason: str = "new_tokens"
    """Why no more did: a word of `kvkeep.Reuse.reason`, or "rope"."""
    why: str = ""
    """The same as a sentence, with its details."""
    transfer: Transfer | None = None
    """What the remote gave, or why it gave nothing; None if none was asked."""

    # With these, `generate` would compile the model, or run a step ahead and crop it again.
    is_compileable = False
    is_croppable = False

    def __init__(self, origin: Origin) -> None:
        super().__init__(config=origin.model.config)
        self._origin = origin
        self._layout = origin.profile.anatomy.layout
        self._base = Base()
        self._ids: list[int] = []
        self._reading: list[int] | None = None
        self._decoding = False
        self._checkpoints: list[Moment] = []
        self._last_exact: Moment | None = None
        self._seal()
        _watch(origin.model)

    @property
    def ids(self) -> list[int]:
        """The tokens that the cache holds. The last one generated is not among them."""
        return self._ids.copy()

    def save(
        self,
        output: Any = None,
        *,
        metadata: Mapping[str, str | None] | None = None,
        pin: bool | None = None,
        replace: bool = False,
    ) -> int:
        """Stores what is new, and returns how many tokens a resume can now have.

        `output`, which is what `generate` returned, must begin with the cache's ids. With
        `replace`, what the session held instead is deleted, even if another model made it.
        """
        self._check_whole()
        self._decoding = False
        if output is not None:
            check_agree(sequence_of(output), self._ids, 0, "the output")
        while self._checkpoints:
            self._store(self._checkpoints[0], Update(checkpoint=True, replace=replace))
            del self._checkpoints[0]
        end = self._last_exact or self._now()
        if end.position:
            self._store(end, Update(metadata=metadata, pin=pin, replace=replace))
        return end.position

    def crop(self, tokens_to_remove: int) -> None:
        self._check_can_go_back("crop")
        self._check_whole()
        super().crop(tokens_to_remove)
        self._seal()
        del self._ids[self.get_seq_length() :]
        if self._base.position > len(self._ids):
            self._base = Base()
        if self._last_exact and self._last_exact.position >= len(self._ids):
            self._last_exact = None

    def activate_past_recording(self) -> None:
        self._check_can_go_back("assisted decoding")

    def reset(self) -> None:
        raise UnsupportedError("a stored cache cannot be reset; call resume for a new one")

    def update(self, *args: Any, **kwargs: Any) -> Any:
        self._check_watched()
        return super().update(*args, **kwargs)

    def has_previous_state(self, layer_idx: int | None = None, state_idx: int | None = None) -> Any:
        # A recurrent layer asks this first, and may then change its state without `update`.
        if layer_idx is not None:
            self._check_watched()
        return super().has_previous_state(layer_idx, state_idx)

    def __repr__(self) -> str:
        return f"<kvkeep.StoredCache of {len(self._ids)} tokens, {self.reused} reused: {self.why}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._seal()

    def _seal(self) -> None:
        self._sealed = Seal(self.layers)

    def _now(self) -> Moment:
        return Moment.of(self.layers, self._layout, len(self._ids))

    def _store(self, moment: Moment, update: Update) -> None:
        origin = self._origin
        prompt = origin.prompt(self._ids[: moment.position], origin.session)
        self._base = save_moment(origin.store, prompt, self._base, self.layers, moment, update)

    def _before_forward(self, model: Any, inputs: dict[str, Any]) -> None:
        origin, position = self._origin, len(self._ids)
        self._check_whole()
        ids = admit(model, origin.profile.calling, inputs, self._ids)
        check_agree(ids, origin.ids[position:], position, "the input")
        # Looking at every weight would slow down each step of decoding.
        if model is not origin.model or len(ids) > 1 or not self._decoding:
            self._check_model(model)
        if origin.profile.anatomy.stepwise and position and len(ids) > 1:
            raise UnsupportedError(
                f"{type(model).__name__} forgets its state when given several tokens at once; "
                "save this cache, and call resume with the longer prompt"
            )
        if not self._last_exact and position + len(ids) not in origin.regime.lengths:
            self._last_exact = self._now().copy()
        self._reading = ids
        # The seal would keep each old tensor alive beside its new one.
        self._sealed = Seal([])
        self._decoding = position + len(ids) != len(origin.ids) - 1

    def _after_forward(self) -> None:
        self._ids += self._reading or []
        self._reading = None
        self._seal()

    def _check_model(self, model: Any) -> None:
        check_evaluating(model)
        if model is not self._origin.model or not self._origin.profile.describes(model):
            raise InvalidError(
                "the model, or its weights, adapters, configuration or autocast, are not those "
                "that the cache was resumed for; call resume again, just before generate"
            )

    def _check_whole(self) -> None:
        if self._reading is not None:
            raise InvalidError(
                "the model was interrupted while it wrote to the cache; call resume for a new one"
            )
        check_intact(self.layers, self._layout, len(self._ids))
        self._sealed.check(self.layers)

    def _check_watched(self) -> None:
        if self._reading is None:
            name = self._origin.profile.calling.cache_name
            raise InvalidError(
                "kvkeep did not see which tokens these are; pass the cache as "
                f"{name}= to generate, or to a call, of the model that it was resumed for"
            )

    def _check_can_go_back(self, what: str) -> None:
        if not self._origin.profile.anatomy.can_go_back:
            raise UnsupportedError(
                f"{what} takes tokens back, which sliding windows and recurrent state cannot do "
                "in a stored cache; do without it, or call resume with the shorter prompt"
            )


def _watch(model: Any) -> None:
    """The hooks stay on the model, and do nothing for other caches."""
    with _hooking:
        if _before_forward not in model._forward_pre_hooks.values():
            model.register_forward_pre_hook(_before_forward, with_kwargs=True)
            model.register_forward_hook(_after_forward, with_kwargs=True)


def _stored_cache(inputs: dict[str, Any]) -> StoredCache | None:
    return next((x for x in inputs.values() if isinstance(x, StoredCache)), None)


def _before_forward(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[()], dict[str, Any]] | None:
    if (cache := _stored_cache(kwargs)) is None:
        return None
    calling = cache._origin.profile.calling
    if not isinstance(kwargs.get(calling.cache_name), StoredCache):
        raise InvalidError(f"{type(model).__name__} takes its cache as {calling.cache_name}=")
    inputs = dict(zip(calling.parameters, args, strict=False)) | kwargs
    cache._before_forward(model, inputs)
    return (), inputs


def _after_forward(model: Any, args: object, kwargs: dict[str, Any], output: object) -> None:
    if (cache := _stored_cache(kwargs)) is not None:
        cache._after_forward()
