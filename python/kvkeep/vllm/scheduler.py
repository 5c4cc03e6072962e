"""The scheduler's half: it finds what is stored, and tells the workers what to load and save.

A match is only a forecast. Each worker matches again as it loads, and checks what it reads. Loads
are asynchronous, so a request takes no step until its load has succeeded on every rank.
"""

import math
import socket
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UnsupportedError
from ..layout import Model
from ..store import Store
from .bucket import Bucket, Fetch
from .identity import Identity, scope_of
from .messages import NULL_BLOCK, Rank, Step, Tokens, Transfer
from .metrics import Counts

# A load makes its request wait for a step, in which this many tokens are computed anyway.
_WORTH_LOADING = 32
_SAVE_EVERY = 256
# These keep a row for each token, and drop only a table's first blocks. Their subclasses do not.
_ROW_MANAGERS = ("FullAttentionManager", "SlidingWindowManager", "ChunkedLocalAttentionManager")


@dataclass
class _Progress:
    request: Any
    tokens: Tokens
    result: str
    """Of the look-up, until it has been counted."""
    stored: int
    """The tokens that are in the store, or on their way there."""
    in_vllm: int = 0
    """The tokens that vLLM's own prefix cache had."""
    has_run: bool = False
    fetch: Fetch | None = None


class Scheduler:
    def __init__(
        self,
        config: Any,
        manager: Any,
        store: Store,
        identity: Identity,
        ranks: Iterable[Rank],
        counts: Counts,
        bucket: Bucket | None,
    ) -> None:
        self.is_on = True
        self._store, self._identity, self._counts = store, identity, counts
        self._bucket = bucket if config.kv_transfer_config.is_kv_consumer else None
        # Another machine's store is out of sight, but is given the same tokens.
        ranks = list(ranks)
        self._ranks = [x for x in ranks if x.host == socket.gethostname()] or ranks
        self._roles = config.kv_transfer_config
        self._block_sizes = _block_sizes(manager.coordinator.single_type_managers)
        self._has_state = manager.kv_cache_config.has_mamba_layers
        self._speculates = config.speculative_config is not None
        self._stride = _stride(manager.kv_cache_config.kv_cache_groups)
        self._step_tokens = config.scheduler_config.max_num_batched_tokens + self._stride
        self._requests: dict[str, _Progress] = {}
        self._failed: set[str] = set()
        self._step = Step()

    def match(self, request: Any, in_vllm: int) -> int | None:
        """How many tokens to load, after those that vLLM has. None while the bucket is asked."""
        name, last = request.request_id, request.num_tokens - 1
        progress = self._requests.pop(name, None)
        if not (model := self._model_of(request)):
            return 0
        # vLLM asks in every step for as long as a request waits for room. The saves of one that
        # was preempted may still be arriving.
        if not progress or request.num_preemptions:
            tokens = self._tokens_of(request, model)
            stored, result = (0, "") if name in self._failed else self._look_up(tokens.until(last))
            progress = _Progress(request, tokens, result, stored)
            lacks = last - max(stored, in_vllm) >= _WORTH_LOADING
            if self._bucket and lacks and result and not request.num_preemptions:
                progress.fetch = self._bucket.start_fetch([x.prompt(tokens) for x in self._ranks])
        self._requests[name], progress.in_vllm = progress, in_vllm
        if progress.fetch:
            if progress.fetch.is_awaited():
                return None
            progress.fetch = None
            progress.stored, progress.result = self._look_up(progress.tokens.until(last))
        stored = progress.stored
        gain = stored - in_vllm if self._roles.is_kv_consumer else 0
        return gain if gain >= _WORTH_LOADING or (gain > 0 and stored == last) else 0

    def admit(self, request: Any, blocks: Any, to_load: int) -> None:
        if not (progress := self._requests.get(request.request_id)):
            self._counts.add("lookups", "uncached")
            return
        if progress.result:
            self._counts.add("lookups", progress.result)
            progress.result = ""
        if to_load:
            positions = range(progress.in_vllm, progress.in_vllm + to_load)
            load = Transfer(request.request_id, progress.tokens, positions, blocks.get_block_ids())
            self._step.loads.append(load)

    def note_failures(self, failed: Iterable[str]) -> None:
        """These are computed again, and saving them from their start heals the store."""
        self._failed.update(x for x in failed if self._requests.pop(x, None))

    def plan_step(self, output: Any) -> Step:
        for name, count in output.num_scheduled_tokens.items():
            if not (progress := self._requests.get(name)):
                continue
            request = progress.request
            if not progress.has_run:
                progress.has_run = True
                self._skip_shared(progress)
            start, prompt_end = request.num_computed_tokens, request.num_prompt_tokens
            # Drafts, and tokens that are still being sampled, are not among the request's tokens.
            end = min(start + count, request.num_tokens)
            # State is large, so it is taken in the prompt and at the end, but not in between.
            in_prompt = start + count <= prompt_end
            if start < prompt_end or end // self._stride > progress.stored // self._stride:
                tables = output.kv_connector_block_state.get_block_ids(name)
                self._save(progress, end, tables, state_is_there=in_prompt)
        step, self._step = self._step, Step()
        step.is_idle = not output.num_scheduled_tokens
        return step

    def finish(self, request: Any, tables: Sequence[Sequence[int]]) -> bool:
        """Whether the request must keep its blocks for a last save."""
        self._failed.discard(request.request_id)
        progress = self._requests.pop(request.request_id, None)
        if progress and progress.fetch:
            progress.fetch.work.cancel()
        if not (progress and progress.has_run):
            return False
        end = min(request.num_computed_tokens, request.num_tokens)
        # Rejected drafts, and a streaming session's last step, have moved the state further.
        may_be_ahead = self._speculates or request.resumable
        state_is_there = end == request.num_computed_tokens and not may_be_ahead
        if held := self._save(progress, end, tables, state_is_there):
            self._step.held.add(request.request_id)
        return held

    def turn_off(self) -> None:
        """The saves that are planned would come after vLLM has discarded their pages."""
        self.is_on, self._step.saves = False, []

    def _model_of(self, request: Any) -> Model | None:
        return self._identity.model_of(request) if self.is_on else None

    def _tokens_of(self, request: Any, model: Model) -> Tokens:
        ids = array("i", request.all_token_ids[:])
        return Tokens(ids, model, scope_of(request), self._identity.spans_of(request))

    def _look_up(self, tokens: Tokens) -> tuple[int, str]:
        if not tokens.ids:
            return 0, "new_tokens"
        try:
            with self._store.snapshot(skip_checksums=True) as snapshot:
                found = [snapshot.match(rank.prompt(tokens)) for rank in self._ranks]
        # A client chooses the names and the salt, and an exception here would end the server.
        except Exception as error:
            self._counts.fail("lookups", error)
            return 0, ""
        least = min(found, key=lambda x: x.tokens)
        return least.tokens, "hit" if least.tokens == len(tokens.ids) else least.reason

    def _skip_shared(self, progress: _Progress) -> None:
        """In a burst of requests with one new prefix, only the first copies that."""
        if self._has_state or progress.request.request_id in self._failed:
            return
        for other in self._requests.values():
            end = min(progress.in_vllm, other.stored)
            if end > progress.stored and other.tokens.until(end) == progress.tokens.until(end):
                progress.stored = end

    def _save(
        self, progress: _Progress, end: int, tables: Sequence[Sequence[int]], state_is_there: bool
    ) -> bool:
        begin = max(progress.stored, self._first_held(tables))
        if end <= begin or not self._roles.is_kv_producer:
            return False
        if not (model := self._model_of(progress.request)):
            return False
        tokens = self._tokens_of(progress.request, model)
        # What only vLLM's cache had is copied over several steps, so that none takes long.
        wanted = end if self._has_state else min(end, begin + self._step_tokens)
        for span, _ in tokens.spans:
            if span.start < wanted < span.stop:
                wanted = span.stop if span.stop <= end else span.start
        if wanted <= begin:
            return False
        has_state = self._has_state and state_is_there and wanted == end
        name = progress.request.request_id
        save = Transfer(name, tokens.until(wanted), range(begin, wanted), tables, has_state)
        self._step.saves.append(save)
        progress.stored = wanted
        return True

    def _first_held(self, tables: Sequence[Sequence[int]]) -> int:
        """Blocks that have left a window are gone, so the store must have those already."""
        gone = (tables[group].count(NULL_BLOCK) * size for group, size in self._block_sizes.items())
        return max(gone, default=0)


def _block_sizes(managers: Sequence[Any]) -> dict[int, int]:
    """Of the cache groups that have rows."""
    kinds = [type(x).__name__ for x in managers]
    for kind in set(kinds) - {*_ROW_MANAGERS, "MambaManager"}:
        raise UnsupportedError(
            f"kvkeep cannot cache what a {kind} has; remove --kv-transfer-config"
        )
    return {i: x.block_size for i, x in enumerate(managers) if kinds[i] in _ROW_MANAGERS}


def _stride(groups: Sequence[Any]) -> int:
    """Rows are saved each time that they pass a multiple of this, before a window drops them."""
    # Later releases tell the window to a group's manager, and not to its spec.
    specs = [getattr(x, "kv_cache_spec", None) or x.manager_config.params for x in groups]
    windows = [x.sliding_window // 2 for x in specs if getattr(x, "sliding_window", None)]
    chunks = [x.attention_chunk_size for x in specs if getattr(x, "attention_chunk_size", None)]
    return math.gcd(max(min([_SAVE_EVERY, *windows]), 1), *chunks)
