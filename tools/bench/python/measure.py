"""Times rivals in turn, and reports as kvkeep-bench does."""

import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Rival:
    """Only `run` is timed. It is given what `prepare` returns, and `check` what it returns."""

    run: Callable[[Any], Any]
    check: Callable[[Any], None]
    prepare: Callable[[], Any] = lambda: None


@dataclass(frozen=True)
class Figure:
    """A median, between its quartiles."""

    name: str
    median: float
    low: float
    high: float
    unit: str = "seconds"

    def __str__(self) -> str:
        spread = 50 * (self.high - self.low) / self.median
        return f"{self.name} {self.median * 1e3:.5g} ms +-{spread:.0f}%"


@dataclass(frozen=True)
class Result:
    """`at_least` is the target for how many times faster kvkeep is, if there is one."""

    workload: str
    measured: Figure
    against: Figure
    at_least: float | None

    @property
    def ratio(self) -> float:
        return self.against.median / self.measured.median

    @property
    def met(self) -> bool | None:
        return None if self.at_least is None else self.ratio >= self.at_least

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        target = "" if self.at_least is None else f">= {self.at_least:g} {verdict}"
        figures = f"{self.measured!s:27} {self.against!s:42}"
        return f"{self.workload:20} {figures} {self.ratio:7.2f}  {target}"


def race(rivals: Mapping[str, Rival], rounds: int) -> list[Figure]:
    """Each round starts with another rival. One more round comes first, to warm up."""
    names = list(rivals)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(rounds + 1):
        shift = round_ % len(names)
        for name in names[shift:] + names[:shift]:
            seconds[name].append(_time(rivals[name]))
    return [figure(name, seconds[name][1:]) for name in names]


def write_json(path: Path, results: Sequence[Result]) -> None:
    rows = [asdict(result) | {"ratio": result.ratio, "met": result.met} for result in results]
    path.write_text(json.dumps(rows, indent=2) + "\n")


def _time(rival: Rival) -> float:
    prepared = rival.prepare()
    start = time.perf_counter()
    outcome = rival.run(prepared)
    elapsed = time.perf_counter() - start
    rival.check(outcome)
    return elapsed


def figure(name: str, seconds: Sequence[float]) -> Figure:
    low, median, high = statistics.quantiles(seconds, method="inclusive")
    return Figure(name, median, low, high)
