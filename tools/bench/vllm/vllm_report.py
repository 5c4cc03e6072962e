"""What the benchmark of vLLM notes of each server, and the tables that it makes of that."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_server import Answer

MIB = 1 << 20
RESTART = "After a restart"
AGAIN = "The same load again"
DISK = "After a restart, the store not in the page cache"
FORGOTTEN = "With no restart, so from LMCache's memory"
OWN = "From vLLM's own prefix cache"


@dataclass
class Record:
    """Times are in seconds. Lists pair up, item by item, with those of the other servers."""

    trace: list[Answer] = field(default_factory=list)
    resumed: list[Answer] = field(default_factory=list)  # each chat's first after a restart
    loads: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    wrong_loads: int = 0
    batches: list[float] = field(default_factory=list)
    drains: list[float] = field(default_factory=list)
    batch_tokens: int = 0
    skipped: int = 0
    starts: list[float] = field(default_factory=list)
    memory: int = 0
    disk: int = 0
    counters: Counter[str] = field(default_factory=Counter)

    @property
    def drained(self) -> list[float]:
        return [batch + drain for batch, drain in zip(self.batches, self.drains, strict=True)]


Records = Mapping[str, Record]
Rows = Mapping[str, Callable[[Record], object]]


def spread(seconds: Iterable[float]) -> str:
    times = [1e3 * each for each in seconds]
    return f"{statistics.median(times):,.0f} ({min(times):,.0f} to {max(times):,.0f})"


def cost(bare: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    """The share of throughput lost, and its 95% interval, from turns that are paired."""
    kept = sum(bare) / sum(other)
    residuals = [theirs - kept * ours for theirs, ours in zip(bare, other, strict=True)]
    error = statistics.stdev(residuals) / len(bare) ** 0.5 / statistics.mean(other)
    freedom = len(bare) - 1
    student = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3  # t, as a series
    return 1 - kept, 1 - kept - student * error, 1 - kept + student * error


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def table(title: str, records: Records, rows: Rows) -> Iterator[str]:
    yield f"\n| {title} | {' | '.join(records)} |"
    yield "|---" * (len(records) + 1) + "|"
    for row, cell in rows.items():
        yield f"| {row} | {' | '.join(str(cell(record)) for record in records.values())} |"


def duels(records: Records) -> list[tuple[str, Record, Record]]:
    peers = [name for name in records if name.startswith("lmcache") and "kvkeep" in records]
    return [(name, records["kvkeep"], records[name]) for name in peers]


def trace(records: Records) -> Iterator[str]:
    bare = records["bare"]

    def reused(answers: Sequence[Answer]) -> int:
        return sum(answer.reused for answer in answers)

    def share(answers: Sequence[Answer]) -> str:
        return f"{reused(answers):,} of {sum(answer.prompt for answer in answers):,}"

    rows: Rows = {
        "Tokens reused": lambda r: share(r.trace),
        "The same, in each chat's first turn after a restart": lambda r: share(r.resumed),
        "First token, ms": lambda r: spread(answer.seconds for answer in r.trace),
        "The same, in those turns": lambda r: spread(answer.seconds for answer in r.resumed),
        "All waits for a first token, s": lambda r: f"{sum(a.seconds for a in r.trace):.1f}",
        "Answers equal to the bare server's": lambda r: sum(
            ours.text == theirs.text for ours, theirs in zip(r.trace, bare.trace, strict=True)
        ),
    }
    yield from table(f"A trace of {len(bare.trace)} requests", records, rows)
    for name, ours, theirs in duels(records):
        yield f"\nMore tokens than {name}: {verdict(reused(ours.trace) > reused(theirs.trace))}"


def loads(records: Records, tokens: int) -> Iterator[str]:
    bare = records["bare"]
    caches = {name: record for name, record in records.items() if record is not bare}

    def extra(record: Record, row: str) -> list[float]:
        return [ours - own for ours, own in zip(record.loads[row], bare.loads[row], strict=True)]

    def rows(times: Callable[[Record, str], list[float]]) -> Rows:
        def cell(row: str) -> Callable[[Record], str]:
            return lambda record: spread(times(record, row))

        order = [RESTART, DISK, AGAIN, FORGOTTEN, OWN]
        return {f"{row} (n = {len(bare.loads[row])})": cell(row) for row in order}

    yield f"\nEach reuses {tokens - 1:,} of {tokens:,} tokens; the bare server from its own cache."
    yield from table("First token, ms", records, rows(lambda record, row: record.loads[row]))
    wrong: Rows = {"Answers that differ from the computed one": lambda r: r.wrong_loads}
    yield from table("The load: that less the bare server's, ms", caches, {**rows(extra), **wrong})
    for name, ours, theirs in duels(records):
        mine, peer = (statistics.median(extra(record, RESTART)) for record in (ours, theirs))
        result = f"{mine * 1e3:.1f} ms against {peer * 1e3:.1f}"
        yield f"\nAfter a restart, {result}; under half of {name}'s: {verdict(0 < peer > 2 * mine)}"


def throughput(records: Records) -> Iterator[str]:
    bare = records["bare"]

    def interval(record: Record, seconds: Sequence[float]) -> str:
        figures = cost(bare.batches, seconds)
        return "" if record is bare else "{:+.1%} ({:+.1%} to {:+.1%})".format(*figures)

    rows: Rows = {
        "A turn, ms": lambda r: spread(r.batches),
        "From its end to the last write, ms": lambda r: spread(r.drains),
        "Tokens a second, with that time": lambda r: f"{r.batch_tokens / sum(r.drained):.1f}",
        "Throughput lost, and its 95% interval": lambda r: interval(r, r.drained),
        "The same, without that time": lambda r: interval(r, r.batches),
    }
    yield from table(f"No hits, {len(bare.batches)} turns each", records, rows)
    if ours := records.get("kvkeep"):
        lost, low, high = cost(bare.batches, ours.drained)
        doubt = ", but the interval spans 2%: add --rounds" if low < 0.02 <= high else ""
        yield f"\nA cost under 2%: {verdict(lost < 0.02)}{doubt}"
        # A connector that counts nothing has not shown that it skips nothing.
        complete = ours.skipped == 0 < ours.counters["saves saved"]
        yield f"\n{ours.skipped} saves skipped; none: {verdict(complete)}"


def report(records: Records, model: str, tokens: int) -> str:
    bare = records["bare"]
    lines = [f"{model} on {os.cpu_count()} CPUs. Times are medians, with the lowest and highest."]
    if bare.trace:
        lines += trace(records)
    if bare.loads:
        lines += loads(records, tokens)
    if bare.batches:
        lines += throughput(records)
    rows: Rows = {
        "From the first command to /health, ms": lambda r: spread(r.starts),
        "Most memory before a kill, less files' pages, MiB": lambda r: f"{r.memory / MIB:,.0f}",
        "On disk at the end, MiB": lambda r: f"{r.disk / MIB:,.0f}",
    }
    lines += table("The whole run", records, rows)
    if ours := records.get("kvkeep"):
        counts = (f"{name} {count:,}" for name, count in sorted(ours.counters.items()))
        lines.append(f"\nkvkeep's counters: {'; '.join(counts)}")
    return "\n".join(lines)
