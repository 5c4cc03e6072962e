"""What the scheduler and the workers tell each other. All of it is pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
)

from ..layout import Layout, Model
from ..records import Prompt, Span

NULL_BLOCK = 0
"""Stands in a block table where a window or a state has moved on."""


class Tokens(NamedTuple):
    """A request's tokens so far, and what computes them."""

    ids: Sequence[int]
    model: Model
    scope: str
    spans: Sequence[Span]

    def until(self, end: int) -> "Tokens":
        """A span that is cut differs from the whole one, so no match reaches into it."""
        spans = [Span(range(x.start, min(x.stop, end)), d) for x, d in self.spans if x.start < end]
        return self._replace(ids=self.ids[:end], spans=spans)


class Transfer(NamedTuple):
    """Positions of a request, to be loaded into its blocks or saved from them."""

    request: str
    tokens: Tokens
    positions: range
    tables: Sequence[Sequence[int]]
    """A block table for each cache group."""
    has_state: bool = False
    """For a save: whether the recurrent state is the one at the end of the positions."""


@dataclass
class Step(KVConnectorMetadata):  # type: ignore[misc]
    loads: list[Transfer] = field(default_factory=list)
    saves: list[Transfer] = field(default_factory=list)
    held: set[str] = field(default_factory=set)
    """Requests that have finished, and keep their blocks until these saves have copied them."""
    is_idle: bool = True


@dataclass
class Rank(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """A worker's share of the cache, which is stored as a model of its own."""

    host: str
    fields: dict[str, str]
    layout: Layout

    def prompt(self, tokens: Tokens) -> Prompt:
        model = replace(tokens.model, fields={**tokens.model.fields, **self.fields})
        return Prompt(tokens.ids, model, self.layout, scope=tokens.scope, spans=tokens.spans)
