"""What vLLM calls. It makes one connector for its scheduler, and one for each worker.

1. At start-up each worker checks how its pages are packed (pools.py), and tells the scheduler its
   layout. The scheduler digests the weights (identity.py).
2. For a new request, the scheduler asks the store's index for the longest prefix (scheduler.py).
3. The workers load that in the background while other requests run (worker.py, copies.py). If one
   fails, vLLM computes the request instead.
4. After a step, the workers copy the new pages, and save them in the background.

With a bucket, step 2 first fetches from it, and each save of step 4 is then pushed (bucket.py).
"""

from collections.abc import Mapping, Sequence
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorTransferResults,
    SupportsHMA,
)
from vllm.v1.metrics.cache_hit_source import CacheHitSource

from ..errors import UnsupportedError
from ..remote import Remote
from .bucket import Bucket
from .copies import Copier
from .identity import Identity, check_supported
from .messages import Rank, Step
from .metrics import Counts, Metrics, Stats
from .pools import Pools
from .scheduler import Scheduler
from .settings import log, open_store, settings_of
from .worker import Worker


class KvkeepConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """Keeps every prompt and answer in a store. Its options are in docs/vllm.md."""

    _cache_hit_source = CacheHitSource.DISK
    requires_kv_delivery = False

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        check_supported(vllm_config)
        # The scheduler reads this next. Its default would turn a damaged record into an error 500.
        self._kv_transfer_config.kv_load_failure_policy = "recompute"
        self._settings = settings_of(self._kv_transfer_config.kv_connector_extra_config)
        self._store = open_store(self._settings)
        self._counts = Counts()
        self._bucket: Bucket | None = None
        if self._settings.remote and self._store is not None:
            self._bucket = Bucket(Remote(self._settings.remote), self._store, self._counts)
        self._scheduler: Scheduler | None = None
        self._worker: Worker | None = None

    def shutdown(self) -> None:
        if self._worker:
            self._worker.shutdown()
        if self._bucket:
            self._bucket.shutdown()
        if self._store is not None:
            self._store.close()

    # The scheduler's calls.

    def set_xfer_handshake_metadata_pp_aware(self, metadata: Mapping[Any, Rank]) -> None:
        # vLLM calls this again when it wakes up, perhaps with other weights.
        if self._scheduler or (store := self._store) is None:
            return
        config = self._vllm_config
        try:
            identity = Identity(config, self._settings.weights)
        except (UnsupportedError, OSError, ValueError) as error:
            log.error('kvkeep is off: %s. To vouch for the weights, name them in "weights"', error)
            return
        manager, ranks = self._kv_cache_manager, metadata.values()
        self._scheduler = Scheduler(
            config, manager, store, identity, ranks, self._counts, self._bucket
        )
        log.info("kvkeep keeps the cache in %s", store.path)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        count = self._scheduler.match(request, num_computed_tokens) if self._scheduler else 0
        return count, bool(count)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if self._scheduler:
            self._scheduler.admit(request, blocks, num_external_tokens)
        else:
            self._counts.add("lookups", "uncached")

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        return self._scheduler.plan_step(scheduler_output) if self._scheduler else Step()

    def update_connector_output(self, connector_output: Any) -> None:
        if self._scheduler:
            self._scheduler.note_failures(connector_output.failed_recving)

    def request_finished_all_groups(
        self, request: Any, block_ids: Sequence[Sequence[int]]
    ) -> tuple[bool, None]:
        return bool(self._scheduler and self._scheduler.finish(request, block_ids)), None

    def reset_cache(self) -> bool:
        """vLLM asks for this when its weights may be about to change, and never says to what."""
        if self._scheduler and self._scheduler.is_on:
            log.warning("kvkeep is off until vLLM restarts, because its weights may change")
            self._scheduler.turn_off()
        return True

    # A worker's calls.

    def register_kv_caches(self, kv_caches: Mapping[str, Any]) -> None:
        pools = Pools(self._vllm_config, self._kv_cache_config, kv_caches)
        copier = Copier(pools, self._kv_cache_config.needs_kv_cache_zeroing)
        self._worker = Worker(
            pools, copier, self._store, self._settings.memory, self._counts, self._bucket
        )

    def get_handshake_metadata(self) -> Rank | None:
        return self._worker.rank if self._worker else None

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        assert self._worker
        self._worker.start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """No step runs on a request whose load has not ended."""

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        """vLLM skips this for recurrent layers and in whole CUDA graphs, so saves come later."""

    def wait_for_save(self) -> None:
        assert self._worker
        self._worker.start_saves(self._get_connector_metadata())

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        assert self._worker
        return KVConnectorTransferResults(*self._worker.take_results(finished_req_ids))

    # The metrics.

    def get_kv_connector_stats(self) -> Stats | None:
        return self._counts.take()

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, float] | None = None) -> Stats:
        return Stats(dict(data or {}))

    @classmethod
    def build_prom_metrics(cls, vllm_config: Any, *args: Any) -> Metrics:
        return Metrics(vllm_config, *args)
