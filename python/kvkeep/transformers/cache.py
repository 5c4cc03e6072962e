"""A DynamicCache that knows its token ids, because it watches what the model reads."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..errors import Error, InvalidError, UnsupportedError
from ..records import Base, Prompt, Transfer
from ..update import Update
from .calling import ordinary_tensors
from .hooks import watch
from .inputs import Ids, admit, admit_prompt, check_agree, sequence_of
from .origin import Origin, log
from .profile import profile_of
from .room import append_in_room, give_up_room
from .saving import Moment, Saver
from .seal import Seal, check_intact
from .stamp import look_at
from .versions import DynamicCache
from .watching import Watcher, watch_passes

_OTHER_MODEL = (
    "the model, or its weights, adapters, hooks, configuration or autocast, are not those that "
    "the cache was resumed for; call resume again, just before generate"
)


class StoredCache(Watcher, DynamicCache):  # type: ignore[misc, unused-ignore]
    """Give this to `generate`, and `save` it afterwards. `resume` makes one."""

    reused: int = 0
    """How many of the prompt's tokens came from the store."""
    reason: str = "new_tokens"
    """Why no more did: a word of `kvkeep.Reuse.reason`, "rope" or "hooks"."""
    why: str = ""
    """The same as a sentence, with its details."""
    transfer: Transfer | None = None
    """What the remote gave, or why it gave nothing; None if none was asked."""

    # With this, `generate` would compile the model.
    is_compileable = False

    _base: Base
    _ids: Ids
    _checkpoints: list[Moment]
    # Where RoPE began to give other keys, if it has.
    _last_exact: Moment | None
    # Whether there were passes before which the weights were not all read.
    _has_unchecked_steps: bool
    # Whether the model changed, or a hook meddled, while it wrote to the cache.
    _spoilt: bool

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._calling = origin.profile.calling
        self._layout = origin.profile.anatomy.layout
        self._in_pass = False
        self._reading = array("q")
        self._interrupted = False
        self._exposed = False
        # The prompt of the `generate` that is running.
        self._prompt: Ids | None = None
        # Whether the next pass only goes on with what the last one began.
        self._decoding = False
        self._is_step = False
        # Whether the caller has run the model on this cache.
        self._has_run = False
        self._empty()
        watch_passes(origin.model)

    @property
    def ids(self) -> list[int]:
        """The tokens that the cache holds. The last one generated is not among them."""
        return self._ids.tolist()

    @property
    def prompt(self) -> Prompt:
        """Those tokens as the store knows them. After `save`, give it to `Remote.push`."""
        return self._origin.prompt(self._ids)

    @property
    def layers(self) -> Any:
        # Only a cache whose tensors the caller has seen can be edited without PyTorch counting it.
        if not self._in_pass and not self._exposed and _may_edit(sys._getframe(1)):
            self._give_up_room()
            self._exposed = True
            self._sealed.cover_contents()
        return self._layers

    @layers.setter
    def layers(self, layers: Any) -> None:
        self._layers = layers

    @property
    def is_croppable(self) -> bool:
        return self._origin.profile.anatomy.can_go_back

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
        Rows that are not finite, or during which the model changed, are left out. So is the end of
        a prompt with no session, if the store's budget has no room for it.

        It stores only what the model has read. To store a prompt with no answer, call `prefill`.
        """
        self._check_whole()
        if not self._has_run:
            log.warning(
                "save stores only %d of the prompt's %d tokens, since the model has not read the "
                "rest; call kvkeep.transformers.prefill to compute and store all of them",
                len(self._ids),
                len(self._origin.ids),
            )
        self._decoding = False
        if output is not None:
            check_agree(sequence_of(output), self._ids, 0, "the output")
        if self._has_unchecked_steps and self._origin.profile.misses_an_edit(self._origin.model):
            self._spoilt = True
        self._has_unchecked_steps = False
        while self._checkpoints:
            if self._is_sound(self._checkpoints[0]):
                self._store(self._checkpoints[0], Update(checkpoint=True, replace=replace))
            del self._checkpoints[0]
        end = self._last_exact or self._now()
        if not self._is_sound(end):
            end = Moment(self._base.position, {}, {})
            if not self.is_croppable and metadata is None and pin is None:
                return end.position
        if end.position:
            self._store(end, Update(metadata=metadata, pin=pin, replace=replace))
        return min(end.position, self._base.position)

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

    def activate_past_recording(self, *args: Any, **kwargs: Any) -> None:
        self._check_can_go_back("assisted decoding")

    def reset(self) -> None:
        raise UnsupportedError("a stored cache cannot be reset; call resume for a new one")

    def update(
        self, key_states: Any, value_states: Any, layer_idx: int, *args: Any, **kwargs: Any
    ) -> Any:
        self._check_watched()
        if append_in_room(layer := self._layers[layer_idx], key_states, value_states):
            return layer.keys, layer.values
        return super().update(key_states, value_states, layer_idx, *args, **kwargs)

    def update_conv_state(self, *args: Any, **kwargs: Any) -> Any:
        self._check_watched()
        return super().update_conv_state(*args, **kwargs)

    def update_recurrent_state(self, *args: Any, **kwargs: Any) -> Any:
        self._check_watched()
        return super().update_recurrent_state(*args, **kwargs)

    def has_previous_state(self, layer_idx: int | None = None, *args: Any, **kwargs: Any) -> Any:
        # A recurrent layer may ask this, and then change its state in place.
        if layer_idx is not None:
            self._check_watched()
        return super().has_previous_state(layer_idx, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<kvkeep.StoredCache of {len(self._ids)} tokens, {self.reused} reused: {self.why}>"

    def __getstate__(self) -> dict[str, Any]:
        self._check_whole()
        self._give_up_room()
        return vars(self) | {"_sealed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._seal()

    def _empty(self) -> None:
        with ordinary_tensors():
            DynamicCache.__init__(self, config=self._origin.model.config)
        self.reused = 0
        self._base = Base()
        self._ids, self._checkpoints = array("q"), []
        self._last_exact = None
        self._has_unchecked_steps = False
        self._spoilt = False
        self._seal()

    def _seal(self) -> None:
        self._sealed = Seal(self._layers)
        if self._exposed:
            self._sealed.cover_contents()

    def _give_up_room(self) -> None:
        # A new seal must not cover up what broke the old one.
        if not self._exposed and self._sealed.holds(self._layers):
            with ordinary_tensors():
                give_up_room(self._layers)
            self._seal()

    def _now(self) -> Moment:
        return Moment.of(self._layers, self._layout, len(self._ids))

    def _is_sound(self, moment: Moment) -> bool:
        return not self._spoilt and moment.is_finite(
            self._base.position, self._layers, self._layout
        )

    def _store(self, moment: Moment, update: Update) -> None:
        origin = self._origin
        saver = Saver(origin.store, origin.profile, self._layers)
        self._base = saver.save(
            origin.prompt(self._ids[: moment.position]), self._base, moment, update
        )

    def _read(self, ids: Ids, checkpoints: Iterable[int] = ()) -> None:
        """Has the model read the rest of `ids`, keeping checkpoints on the way."""
        model, stepwise = self._origin.model, self._origin.profile.anatomy.stepwise
        outer, self._prompt = self._prompt, array("q")
        try:
            for stop in sorted({*checkpoints, len(ids)}):
                while (position := len(self._ids)) < stop:
                    end = position + 1 if position and stepwise else stop
                    self._calling.read(model, self, ids[position:end], position)
                if stop in checkpoints:
                    with ordinary_tensors():
                        self._checkpoints.append(self._now().copy())
        finally:
            self._prompt = outer

    @contextmanager
    def _generating(self, model: Any, given: Any, options: dict[str, Any]) -> Iterator[None]:
        if self._prompt is not None:
            yield
            return
        prompt = admit_prompt(model, self._calling, given, options, self._ids)
        check_agree(prompt, self._origin.ids, 0, "the input")
        self._prompt, self._decoding = prompt, False
        try:
            yield
        finally:
            self._prompt, self._decoding = None, False

    def _before_forward(self, model: Any, inputs: dict[str, Any]) -> None:
        origin, position = self._origin, len(self._ids)
        self._check_whole()
        if model is not origin.model:
            raise InvalidError(_OTHER_MODEL)
        ids = admit(model, self._calling, inputs, self._ids, self._prompt)
        check_agree(ids, (self._prompt or origin.ids)[position:], position, "the input")
        if origin.profile.anatomy.stepwise and position and len(ids) > 1:
            raise UnsupportedError(
                f"{type(model).__name__} forgets its state when given several tokens at once; "
                "save this cache, and call resume with the longer prompt"
            )
        self._is_step = self._decoding and (self._prompt is not None or len(ids) == 1)
        self._check_model(model, self._is_step)
        self._calling.complete(inputs, self._layers, position)
        if not self._last_exact and position + len(ids) not in origin.regime.lengths:
            self._last_exact = self._now().copy()
        # The seal would keep each old tensor alive beside its new one.
        self._sealed = Seal([])
        self._reading, self._in_pass, self._decoding = ids, True, True
        watch.active, watch.caught = True, False

    def _after_forward(self, finished: bool) -> None:
        if not self._in_pass:
            return
        self._in_pass = watch.active = False
        self._interrupted = not finished
        if finished:
            had_rows = bool(self._ids)
            self._ids += self._reading
            self._has_run = True
            self._seal()
            self._spoilt |= watch.caught
            if watch.caught and had_rows and not self._is_step:
                raise InvalidError(_OTHER_MODEL)

    def _check_model(self, model: Any, is_step: bool) -> None:
        """A change between two steps costs the save. Before them, it would cost the answer."""
        profile = self._origin.profile
        if is_step:
            self._has_unchecked_steps = True
            self._spoilt |= not profile.describes(model)
            return
        try:
            look = None if profile.is_fickle else look_at(model, profile.volatile)
            if look is None or look[0] != profile.stamp:
                now = profile_of(model, profile.label)
                is_same = now.fingerprint == profile.fingerprint
                if not (is_same and profile.computes_like(now.fingerprint)):
                    raise InvalidError(_OTHER_MODEL)
                self._origin, look = replace(self._origin, profile=now), None
            if self._origin.profile.misses_an_edit(model, look):
                self._start_over()
        except BaseException as error:
            self._interrupted |= not isinstance(error, Error)
            raise

    def _start_over(self) -> None:
        """`resume` only samples the weights, and `generate` has already cut its input."""
        origin, ids = self._origin, self._ids
        stops = [moment.position for moment in self._checkpoints]
        profile = profile_of(origin.model, origin.profile.label, thorough=True)
        self._origin = replace(origin, profile=profile)
        self._empty()
        self.reason, self.why = "other_model", "the model's weights have been edited"
        self._decoding = True
        self._read(ids, stops)
        self._is_step = False

    def _check_whole(self) -> None:
        if self._in_pass or self._interrupted:
            raise InvalidError(
                "the model was interrupted while it wrote to the cache; call resume for a new one"
            )
        check_intact(self._layers, self._origin.profile.anatomy, len(self._ids))
        self._sealed.check(self._layers)

    def _check_watched(self) -> None:
        if not self._in_pass:
            raise InvalidError(
                f"kvkeep did not see which tokens these are; pass the cache as "
                f"{self._calling.cache_name}= to generate, or to a call, of the model that it "
                "was resumed for, and not to forward(), as a call of an older PEFT wrapper does"
            )

    def _check_can_go_back(self, what: str) -> None:
        if not self.is_croppable:
            raise UnsupportedError(
                f"{what} takes tokens back, which sliding windows and recurrent state cannot do "
                "in a stored cache; do without it, or call resume with the shorter prompt"
            )


def _may_edit(frame: Any) -> bool:
    """Whether the code that asks for the layers, itself or through the cache, is the caller's."""
    while frame.f_globals.get("__name__") == DynamicCache.__module__ and frame.f_back:
        if frame.f_code.co_name in ("get_seq_length", "__len__"):
            return False
        frame = frame.f_back
    return not frame.f_globals.get("__name__", "").startswith(("transformers.", "kvkeep."))
