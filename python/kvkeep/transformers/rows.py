"""Resumes, reads and saves the rows of a batch, each in a cache of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import BusyError, ClosedError, InvalidError, UnsupportedError
from ..records import Base
from ..remote import Remote
from ..store import Store
from ..update import Update
from .calling import ordinary_tensors
from .inputs import Ids
from .origin import Origin, Prefix, check_store, log, stops_of
from .parallel import all_have
from .profile import Profile
from .prompts import RowPrompt
from .saving import Moment, Saver
from .trials import check_images
from .versions import DynamicCache

# Fewer shared tokens than this are not worth a pass and a checkpoint of their own.
_FEW = 8


class Names(NamedTuple):
    """Where a row is looked for and saved."""

    session: str | None
    scope: str
    public: str | None


@dataclass(frozen=True)
class Keeping:
    """The arguments of a call that are kvkeep's own."""

    store: Store
    weights: str | None
    checkpoints: Sequence[int]
    remote: Remote | None
    replace: bool
    push: bool

    def __post_init__(self) -> None:
        """Later on, a caller's mistake would be forgiven as a fault of the store's."""
        check_store(self.store)
        if not isinstance(self.remote, Remote | None):
            raise TypeError(f"remote must be a kvkeep.Remote, not {type(self.remote).__name__}")
        if self.push and not self.remote:
            raise InvalidError("push needs a remote")


@dataclass(eq=False)
class Row:
    """`cache` holds the first `position` tokens of the prompt."""

    origin: Origin
    prompt: RowPrompt
    cache: Any
    position: int = 0
    base: Base = field(default_factory=Base)
    checkpoints: list[Moment] = field(default_factory=list)


class Rows(list[Row]):
    """If `forgives`, a fault of the store's is logged and not raised."""

    def __init__(
        self,
        keeping: Keeping,
        model: Any,
        profile: Profile,
        prompts: Sequence[RowPrompt],
        names: Sequence[Names],
        forgives: bool,
        chunk: int | None = None,
    ) -> None:
        self.model, self.profile = model, profile
        self._keeping, self._forgives, self._chunk = keeping, forgives, chunk
        # Each row would wait for a busy store again.
        self._gave_up = False
        for prompt, own in zip(prompts, names, strict=True):
            spans = [x.span for x in prompt.images]
            origin = Origin(keeping.store, model, profile, prompt.ids, *own, spans)
            if not origin.regime.lengths:
                raise UnsupportedError(origin.regime.why_empty)
            if origin.regime.is_long and (spans or chunk):
                raise UnsupportedError(
                    "long RoPE gives other keys to a prompt that is read in parts"
                )
            self.append(Row(origin, prompt, DynamicCache(config=model.config)))

    def resume(self) -> None:
        """Restores each row, and reads on through its images and its checkpoints.

        A prefix that a later row shares is saved at once, so that it is computed only once.
        """
        for number, row in enumerate(self):
            prefix = self._restore(row)
            if row.position < row.prompt.images_end:
                check_images(self.model, self.profile, row.prompt)
            shared = [self._common(row, x) for x in self if x is not row]
            for_later = max(shared[number:], default=0)
            is_awaited = for_later >= row.position + _FEW and for_later in row.origin.regime.lengths
            if self.profile.anatomy.can_go_back:
                self.read(row, max(row.prompt.images_end, for_later if is_awaited else 0))
            else:
                for stop in self._stops(row, [*shared, prefix.agreed]):
                    self.read(row, stop)
                    with ordinary_tensors():
                        row.checkpoints.append(self.moment(row.cache, stop).copy())
            if is_awaited:
                self.check_model(thorough=True)
                with self.faults(row, "saved"):
                    end = self.moment(row.cache, row.position)
                    self.save(row, row.cache, row.origin.ids, end, Update())

    def read(self, row: Row, stop: int) -> None:
        while row.position < stop:
            row.position = row.prompt.read(
                self.model, self.profile, row.cache, row.position, stop, self._chunk
            )
            self.check_model()

    def check_model(self, thorough: bool = False) -> None:
        profile = self.profile
        if not profile.describes(self.model) or (thorough and profile.misses_an_edit(self.model)):
            raise InvalidError("the model, or its adapters or hooks, changed while it ran")

    def moment(self, cache: Any, position: int) -> Moment:
        return Moment.of(cache.layers, self.profile.anatomy.layout, position)

    def save(
        self,
        row: Row,
        cache: Any,
        ids: Ids,
        end: Moment | None,
        update: Update,
        is_branch: bool = False,
    ) -> None:
        """Stores the row's checkpoints, and then up to `end`. A branch leaves its base alone."""
        while row.checkpoints and not self._gave_up:
            row.base = self._store(row, cache, ids, row.checkpoints.pop(0), Update(checkpoint=True))
        if end and not self._gave_up and (end.position > row.base.position or update):
            base = self._store(row, cache, ids, end, update)
            row.base = row.base if is_branch else base
        if self._keeping.push and self._keeping.remote and end and not self._gave_up:
            origin = row.origin
            with self.faults(row, "pushed"):
                self._keeping.remote.push(origin.store, origin.session or origin.prompt(ids))

    @contextmanager
    def faults(self, row: Row, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._forgives:
                raise
            self._gave_up = isinstance(error, BusyError | ClosedError)
            log.warning("%s was not %s: %s", self._name(row), what, error)

    def _restore(self, row: Row) -> Prefix:
        origin, remote = row.origin, self._keeping.remote
        prefix = Prefix(0, Base(), "fault", "the store failed")
        if remote and not self._gave_up:
            with self.faults(row, "fetched"):
                transfer = remote.fetch(origin.store, origin.session or origin.prompt(origin.ids))
                if transfer.outcome == "remote_failed":
                    log.warning("%s was not fetched: %s", self._name(row), transfer.why)
        if not self._gave_up:
            with self.faults(row, "resumed"):
                prefix = origin.restore(row.cache.layers)
        if not (all_have(self.model, prefix.tokens) and all_have(self.model, prefix.agreed)):
            prefix = Prefix(
                0, Base(), "new_tokens", "the model's processes hold different prefixes"
            )
        if not prefix.tokens:
            row.cache = DynamicCache(config=self.model.config)
        row.position, row.base = prefix.tokens, prefix.base
        facts = {"session": origin.session, "reused": prefix.tokens, "tokens": len(origin.ids)}
        (log.warning if prefix.reason == "unsound" else log.info)(
            "%s reused %d of %d tokens: %s",
            *(self._name(row), prefix.tokens, len(origin.ids), prefix.why),
            extra=facts | {"reason": prefix.reason},
        )
        return prefix

    def _common(self, row: Row, other: Row) -> int:
        if (row.origin.scope, row.origin.regime) != (other.origin.scope, other.origin.regime):
            return 0
        return row.prompt.outside_images(
            min(row.prompt.common(other.prompt), len(row.prompt.ids) - 1)
        )

    def _stops(self, row: Row, forks: list[int]) -> list[int]:
        """Where to keep checkpoints. Other prompts are known to diverge at `forks`."""
        count = len(row.prompt.ids)
        asked = [x for x in self._keeping.checkpoints if abs(x) <= count]
        stops = {*stops_of(asked, count), *(x.span.positions.stop for x in row.prompt.images)}
        for fork in sorted(forks):
            if fork < count and not any(0 <= fork - x < _FEW for x in (row.position, *stops)):
                stops.add(fork)
        stops = set(map(row.prompt.outside_images, stops))
        return sorted(x for x in stops if x > row.position and x in row.origin.regime.lengths)

    def _store(self, row: Row, cache: Any, ids: Ids, moment: Moment, update: Update) -> Base:
        origin = row.origin
        if not moment.is_finite(row.base.position, cache.layers, self.profile.anatomy.layout):
            row.checkpoints.clear()
            raise InvalidError("the model computed numbers that are not finite")
        saver = Saver(origin.store, self.profile, cache.layers)
        update = update | {"replace": self._keeping.replace}
        return saver.save(origin.prompt(ids[: moment.position]), row.base, moment, update)

    def _name(self, row: Row) -> str:
        if row.origin.session is not None:
            return f"session {row.origin.session!r}"
        return "the prompt" if len(self) == 1 else f"row {self.index(row)}"
