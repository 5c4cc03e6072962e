"""What `stats`, `diff` and `report` return. All of it pickles, and shows itself in Jupyter."""

from dataclasses import dataclass, field

from . import display
from .records import Record


@dataclass(frozen=True, eq=False)
class Place(Record):
    """Where one number is. In state it has no head, and the last position that went into it."""

    position: int
    layer: int
    tensor: str
    head: int | None
    element: int


@dataclass(frozen=True, eq=False)
class BadNumber(Place):
    """A NaN or an infinity."""

    value: float


@dataclass(frozen=True, eq=False)
class Outlier(Place):
    """A head's first number of over 10 times the `usual` size. `count` positions have one."""

    value: float
    usual: float
    count: int


@dataclass(frozen=True, eq=False)
class TensorStats(Record):
    """One tensor of a layer, or one `head` of it.

    `min`, `max`, `mean` and `rms` are of its finite numbers, and NaN if it has none.
    """

    layer: int
    tensor: str
    dtype: str
    state: bool
    head: int | None
    count: int
    min: float
    max: float
    mean: float
    rms: float
    nan_count: int
    inf_count: int
    first_bad_position: int | None


class Stats(list[TensorStats]):
    """A list of rows, for `pandas.DataFrame`. Its attributes are about all of them."""

    finite: bool
    nan_count: int
    inf_count: int
    first_bad: BadNumber | None
    rewind_to: int | None
    """The nearest position before `first_bad` that a rewind can reach, and that is sound."""
    outliers: list[Outlier]
    opaque_tensors: int
    """How many could not be decoded. Their rows have a count of 0."""

    def _repr_html_(self) -> str:
        return display.stats(self)


@dataclass(frozen=True, eq=False)
class Difference(Place):
    """Two numbers that differ, each with the fewest digits that identify it in its dtype."""

    a: float
    b: float


@dataclass(frozen=True, eq=False)
class TensorDiff(Record):
    """How far apart one tensor of a layer is, or with a `tensor` of None, the whole layer.

    `max_error` is infinite where only one side is finite. What cannot be measured is NaN.
    """

    layer: int
    tensor: str | None
    first_position: int | None
    differing: int
    compared: int
    max_error: float
    cosine: float


@dataclass(frozen=True, eq=False)
class Divergence(Record):
    """The text of some tokens before the first that differs, and of each side's from there on."""

    position: int
    before: list[str]
    a: list[str]
    b: list[str]


@dataclass(frozen=True, eq=False)
class Diff(Record):
    """How session A differs from B; see diff in the manual page. It is true if they differ."""

    equal: bool
    first_position: int | None
    first_layer: int | None
    tokens: tuple[int, int] | None
    """The ids at `first_position`."""
    texts: tuple[str, str] | None
    """Their text. This and `divergence` need a tokenizer."""
    tokens_differ: bool | None
    first_token_position: int | None
    divergence: Divergence | None
    first_difference: Difference | None
    positions: tuple[int, int]
    compared: int
    mismatches: list[str]
    warnings: list[str]
    layers: list[TensorDiff] = field(repr=False)
    """A row for each layer, for `pandas.DataFrame`."""
    tensors: list[TensorDiff] = field(repr=False)
    """The same for each tensor."""

    def __bool__(self) -> bool:
        return not self.equal

    def _repr_html_(self) -> str:
        return display.diff(self)


@dataclass(frozen=True)
class Report:
    """A web page. `path` is None if it was not saved, and `damage` if the page shows none."""

    html: str = field(repr=False)
    path: str | None
    damage: str | None

    def _repr_html_(self) -> str:
        return display.frame(self.html)
