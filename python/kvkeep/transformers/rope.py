"""The lengths at which a model's rotary embedding gives a token the same key."""

import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Regime:
    """A forward pass agrees with the others of its regime if it ends at one of `lengths`."""

    lengths: range
    why_empty: str = ""

    @property
    def is_long(self) -> bool:
        return self.lengths.start > 0


def regime_of(config: Any, count: int) -> Regime:
    """The regime of a prompt of `count` tokens."""
    parameters = getattr(config, "rope_parameters", None) or {}
    ropes = [parameters, *(each for each in parameters.values() if isinstance(each, dict))]
    if any("dynamic" in rope.get("rope_type", "") for rope in ropes):
        return _dynamic(config.max_position_embeddings, count)
    for rope in ropes:
        if rope.get("rope_type") == "longrope":
            return _long(rope["original_max_position_embeddings"], count)
    return Regime(range(sys.maxsize))


def stable_length(config: Any) -> int:
    """Up to this length, every position exists and has the keys of a short prompt."""
    limit = getattr(config, "max_position_embeddings", None) or sys.maxsize
    return min(limit, regime_of(config, 1).lengths.stop)


def _dynamic(limit: int, count: int) -> Regime:
    if count < limit:
        return Regime(range(limit))
    return Regime(range(0), f"from {limit} tokens on, dynamic RoPE gives each length its own keys")


def _long(limit: int, count: int) -> Regime:
    if count <= limit:
        return Regime(range(limit + 1))
    if count == limit + 1:
        return Regime(range(0), f"long RoPE changes every key at token {count}")
    return Regime(range(limit + 1, sys.maxsize))
