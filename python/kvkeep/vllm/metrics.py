"""The connector's counts, on their way to vLLM's log and its /metrics."""

import threading
import time
from collections import defaultdict
from typing import Any, Self

import prometheus_client
from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from ..errors import Error
from .settings import log

_MISSES = ("new_tokens", "other_model", "cannot_go_back", "uncached", "failed")
# Each counter's description, and the values of its label "result".
_COUNTERS = {
    "lookups": ("Requests, by why no more of their prompt was stored.", ("hit", *_MISSES)),
    "loads": ("Loads, on each rank. A failed one is computed again.", ("loaded", "failed")),
    "saves": ("Saves, on each rank.", ("saved", "skipped", "failed")),
    "loaded_tokens": ("Tokens loaded, on each rank.", ()),
    "loaded_bytes": ("Bytes loaded.", ()),
    "load_seconds": ("The time that those loads took.", ()),
    "saved_tokens": ("Tokens saved, on each rank.", ()),
    "saved_bytes": ("Bytes saved, of which the store may have had some.", ()),
    "fetches": (
        "Look-ups in the bucket, for each rank.",
        ("fetched", "nothing_new", "skipped", "failed"),
    ),
    "fetched_tokens": ("Tokens that the bucket added to the store, for each rank.", ()),
    "fetched_bytes": ("Bytes that came down.", ()),
    "fetch_seconds": ("The time that those look-ups took.", ()),
    "pushes": ("Saves due for the bucket, on each rank.", ("pushed", "dropped", "failed")),
    "pushed_bytes": ("Bytes that went up.", ()),
}
_QUIET_SECONDS = 10


class Stats(KVConnectorStats):  # type: ignore[misc]
    """`data` has amounts under "name" or "name result"."""

    data: dict[str, float]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: Self) -> Self:
        self.data = {x: self.data.get(x, 0) + other.data.get(x, 0) for x in self.data | other.data}
        return self

    def reduce(self) -> dict[str, float]:
        return {f"kvkeep {key}": round(amount, 3) for key, amount in sorted(self.data.items())}

    def is_empty(self) -> bool:
        return not self.data


class Counts:
    """Any thread may add to these."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._amounts: dict[str, float] = defaultdict(int)
        self._quiet_until: dict[str, float] = {}

    def add(self, name: str, result: str = "", amount: float = 1) -> None:
        with self._lock:
            self._amounts[f"{name} {result}".strip()] += amount

    def fail(self, name: str, error: Exception) -> None:
        """A full disk fails every save, so the log has only one of a kind now and then."""
        self.add(name, "failed")
        if (now := time.monotonic()) >= self._quiet_until.get(name, 0):
            self._quiet_until[name] = now + _QUIET_SECONDS
            trace = None if isinstance(error, Error) else error
            log.warning("One of kvkeep's %s failed: %r", name, str(error), exc_info=trace)

    def take(self) -> Stats | None:
        with self._lock:
            amounts, self._amounts = self._amounts, defaultdict(int)
        return Stats(dict(amounts)) if amounts else None


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, config: Any, types: Any, labels: list[str], engines: dict[int, Any]) -> None:
        super().__init__(config, types, labels, engines)
        self._counters = {}
        for name, (text, results) in _COUNTERS.items():
            names = [*labels, "result"] if results else labels
            counter = types[prometheus_client.Counter](f"vllm:kvkeep_{name}", text, names)
            self._counters[name] = counter
            for values in engines.values():
                for result in [[x] for x in results] or [[]]:
                    counter.labels(*values, *result)

    def observe(self, transfer_stats_data: dict[str, float], engine_idx: int = 0) -> None:
        for key, amount in transfer_stats_data.items():
            name, *result = key.split()
            self._counters[name].labels(*self.per_engine_labelvalues[engine_idx], *result).inc(
                amount
            )
