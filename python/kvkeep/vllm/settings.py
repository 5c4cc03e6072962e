"""The connector's options, and the store that they name."""

import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .. import store
from ..errors import BusyError, DamagedError, InvalidError, StorageError

# Under vLLM's name, so that it appears in the server's log at the server's level.
log = logging.getLogger("vllm.kvkeep")

_WRITER_WAIT_SECONDS = 10
_SIZE = re.compile(r"(\d+\.?\d*) ?([KMGT]?)(?:I?B)?")


class Settings(NamedTuple):
    """What `kv_connector_extra_config` may have."""

    store: str
    budget: int | None = None
    memory: int = 2 << 30
    weights: str | None = None
    remote: str | None = None


def settings_of(given: Mapping[str, Any]) -> Settings:
    for key in given.keys() - set(Settings._fields):
        raise InvalidError(f"kvkeep has no option {key!r}; it has {', '.join(Settings._fields)}")
    if not given.get("store"):
        raise InvalidError('kvkeep needs a folder: add "kv_connector_extra_config": {"store": DIR}')
    found = {
        key: _size(key, value) if key in ("budget", "memory") else str(value)
        for key, value in given.items()
        if value is not None
    }
    return Settings(**found)  # type: ignore[arg-type]


def _size(option: str, value: object) -> int:
    parts = _SIZE.fullmatch(str(value).strip().upper())
    size = int(float(parts[1]) * 1024 ** " KMGT".index(parts[2] or " ")) if parts else 0
    if size < 1 << 20:
        raise InvalidError(f'kvkeep\'s {option} is {value!r}; give 1M or more, such as "20G"')
    return size


def open_store(settings: Settings) -> store.Store | None:
    """None if the store is damaged or its disk is full, which must not keep a server down."""
    try:
        opened = store.open(Path(settings.store).expanduser(), timeout=_WRITER_WAIT_SECONDS)
    except (DamagedError, BusyError, StorageError) as error:
        if isinstance(error, StorageError) and error.status != "no_space":
            raise
        log.error("kvkeep is off, because its store cannot be opened: %s", error)
        return None
    try:
        _set_budget(opened, settings.budget)
    except (DamagedError, BusyError, StorageError) as error:
        log.error("kvkeep did not set the store's budget: %s", error)
    return opened


def _set_budget(opened: store.Store, budget: int | None) -> None:
    usage = opened.usage()
    # Whoever made the store may have been killed before this step, or be another rank.
    if not (budget or usage.budget or usage.sessions or usage.counters.bytes_written):
        disk = shutil.disk_usage(opened.path)
        budget = max(min(disk.total // 10, disk.free // 2) >> 20, 1) << 20
    if budget and budget != usage.budget:
        opened.set_budget(budget)
