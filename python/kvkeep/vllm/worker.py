"""A worker's half: it loads and saves its share of the cache, on threads of its own."""

import math
import os
import socket
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed import get_pp_group, get_tp_group
from vllm.v1.worker import gpu_worker

from ..errors import BaseGoneError, NotHeldError, UnsupportedError
from ..records import Base, Prompt
from ..snapshot import FrozenSession, Reuse
from ..store import Store
from .bucket import Bucket
from .copies import Copier, Copy
from .messages import Rank, Step, Transfer
from .metrics import Counts
from .pools import Pools
from .settings import log

_LOADERS = 2
_READ_THREADS = min(os.cpu_count() or 1, 4)
# With nothing to compute, vLLM would ask again after each millisecond of sleep.
_IDLE_WAIT_SECONDS = 0.01


@dataclass
class _Chain:
    """A request's saves, each of which builds on the one before."""

    base: Base | None = None
    repeats: bool = False
    """So far, the store had all of the request's tokens."""
    lost_from: float = math.inf
    """Where a save was lost. Those after it would have nothing to build on."""

    def start_from(self, reuse: Reuse) -> None:
        self.base, self.repeats = reuse.base, reuse.reason == "all_reused"


class Worker:
    def __init__(
        self,
        pools: Pools,
        copier: Copier,
        store: Store | None,
        memory: int,
        counts: Counts,
        bucket: Bucket | None,
    ) -> None:
        self.rank = Rank(socket.gethostname(), _fields_of(pools), pools.layout)
        self._copier, self._store, self._counts = copier, store, counts
        self._bucket = bucket
        self._memory, self._memory_lock = memory, threading.Lock()
        self._chains: dict[str, _Chain] = {}
        self._loads: dict[Future[bool], str] = {}
        self._copied: set[str] = set()
        # Each thread has a current device of its own.
        place = {"initializer": _use_device, "initargs": (pools.device,)}
        self._loaders = ThreadPoolExecutor(_LOADERS, "kvkeep-load", **place)  # type: ignore[call-overload]
        self._saver = ThreadPoolExecutor(1, "kvkeep-save", **place)  # type: ignore[call-overload]
        self._watch_reloads()

    def start_loads(self, step: Step) -> None:
        for load in step.loads:
            chain = self._chains[load.request] = _Chain()
            started = self._loaders.submit(self._load, load, chain, self._copier.mark())
            self._loads[started] = load.request
        if step.is_idle:
            wait(self._loads, _IDLE_WAIT_SECONDS, FIRST_COMPLETED)

    def start_saves(self, step: Step) -> None:
        for save in step.saves:
            chain = self._chains.setdefault(save.request, _Chain())
            size = self._copier.size_of(save)
            if save.positions.start > chain.lost_from or not self._take_memory(size):
                self._lose(save, chain)
                continue
            chain.lost_from = math.inf
            try:
                self._saver.submit(self._save, save, chain, self._copier.copy_out(save), size)
            except Exception as error:
                self._take_memory(-size)
                self._lose(save, chain, error)
        self._copied |= step.held

    def take_results(self, finished: set[str]) -> tuple[set[str], set[str], set[str]]:
        """The requests whose blocks are free, those whose loads ended, and those that failed."""
        copied, self._copied = self._copied, set()
        for request in finished | copied:
            self._chains.pop(request, None)
        ended = {self._loads.pop(x): x.result() for x in list(self._loads) if x.done()}
        return copied, set(ended), {request for request, sound in ended.items() if not sound}

    def shutdown(self) -> None:
        self._loaders.shutdown(cancel_futures=True)
        self._saver.shutdown()

    def _watch_reloads(self) -> None:
        """`reload_weights` tells no connector."""
        reload = gpu_worker.Worker.reload_weights

        def turn_off_and_reload(*args: Any, **kwargs: Any) -> Any:
            log.warning("kvkeep is off until vLLM restarts, because weights are being reloaded")
            self._store = None
            return reload(*args, **kwargs)

        gpu_worker.Worker.reload_weights = turn_off_and_reload

    def _take_memory(self, size: int) -> bool:
        with self._memory_lock:
            if fits := size <= self._memory:
                self._memory -= size
            return fits

    def _opened(self) -> Store:
        if self._store is None:
            raise UnsupportedError("this worker's cache is off")
        return self._store

    def _load(self, load: Transfer, chain: _Chain, after: Any) -> bool:
        started, end, size = time.perf_counter(), load.positions.stop, 0

        def read(candidate: FrozenSession) -> None:
            nonlocal size
            if candidate.position >= end:
                size = self._copier.copy_in(candidate, load, after)

        try:
            prompt = self.rank.prompt(load.tokens)
            # The scheduler has fetched only into its own machine's store.
            if self._bucket:
                self._bucket.fetch(self.rank.prompt(load.tokens.until(end + 1)))
            options = {"finite_only": True, "threads": _READ_THREADS}
            with self._opened().resume(prompt, load=read, **options) as reuse:  # type: ignore[arg-type]
                chain.start_from(reuse)
            if reuse.tokens < end:
                raise NotHeldError(f"only {reuse.tokens} of {end} tokens are left: {reuse.why}")
        # Whatever went wrong, vLLM can compute the tokens instead.
        except Exception as error:
            self._counts.fail("loads", error)
            return False
        self._counts.add("loads", "loaded")
        self._counts.add("loaded_tokens", amount=len(load.positions))
        self._counts.add("loaded_bytes", amount=size)
        self._counts.add("load_seconds", amount=time.perf_counter() - started)
        return True

    def _save(self, save: Transfer, chain: _Chain, copy: Copy, size: int) -> None:
        try:
            copy.arrived.synchronize()
            prompt = self.rank.prompt(save.tokens)
            try:
                is_whole = self._extend(prompt, chain, copy)
            except BaseGoneError:
                chain.base = None
                is_whole = self._extend(prompt, chain, copy)
            if is_whole:
                self._counts.add("saves", "saved")
                if self._bucket:
                    self._bucket.push(prompt)
            else:
                self._lose(save, chain)
        except Exception as error:
            self._lose(save, chain, error)
        finally:
            self._take_memory(-size)

    def _lose(self, save: Transfer, chain: _Chain, error: Exception | None = None) -> None:
        chain.lost_from = min(chain.lost_from, save.positions.start)
        if error:
            self._counts.fail("saves", error)
        else:
            self._counts.add("saves", "skipped")

    def _extend(self, prompt: Prompt, chain: _Chain, copy: Copy) -> bool:
        """Whether the store now has the whole prompt."""
        store, end = self._opened(), len(prompt.ids)
        if chain.base is None:
            with store.resume(prompt, skip_checksums=True) as reuse:
                chain.start_from(reuse)
        # Or else each repeat of a prompt would leave a session, for the sake of its last token.
        if chain.repeats:
            with store.snapshot(skip_checksums=True) as snapshot:
                found = snapshot.match(prompt)
            chain.repeats = found.tokens == end
            chain.base = found.base if chain.repeats else chain.base
        assert chain.base is not None
        if not copy.positions.start <= (start := chain.base.position) < end:
            return start >= end
        rows, pages = copy.rows()
        state: dict[str, Any] = {"state": copy.state, "checkpoint": True} if copy.state else {}
        chain.base, change = store.save(prompt, chain.base, rows, pages=pages, **state)
        saved = end - start - change.unsaved_count
        self._counts.add("saved_tokens", amount=saved)
        self._counts.add("saved_bytes", amount=copy.bytes_of(saved))
        return not change.unsaved_count


def _fields_of(pools: Pools) -> dict[str, str]:
    groups = {"tensor_rank": get_tp_group(), "pipeline_rank": get_pp_group()}
    ranks = {
        k: f"{x.rank_in_group} of {x.world_size}" for k, x in groups.items() if x.world_size > 1
    }
    return {"backend": " ".join(sorted(pools.backends)), **ranks}


def _use_device(device: torch.device) -> None:
    torch.get_device_module(device).set_device(device)
