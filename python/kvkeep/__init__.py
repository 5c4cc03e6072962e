"""A durable store for the attention (KV) caches of language models. Start at `open`."""

from ._native import VERSION as __version__  # noqa: N811
from ._native import digest
from .arrays import Kind, Order, dtype_of
from .cache import CacheResult, update_kv_cache
from .errors import (
    BaseGoneError,
    BusyError,
    ClosedError,
    ConflictError,
    DamagedError,
    Error,
    InvalidError,
    NotFoundError,
    NotHeldError,
    StorageError,
    UnsupportedError,
    WrongLayoutError,
    WrongModelError,
)
from .layout import Layer, Layout, Model, State, Tensor
from .probes import PROBE_NOTE, probe, probe_distance
from .records import (
    Base,
    Change,
    Checkpoint,
    Collected,
    Conversion,
    Counters,
    History,
    Loss,
    Problem,
    Process,
    Progress,
    Prompt,
    Saved,
    Source,
    Span,
    Transfer,
    Usage,
)
from .remote import Remote, RemoteCollected, RemoteSession
from .session import Session
from .snapshot import FrozenSession, Reuse, SessionInfo, Snapshot
from .store import Store, compact, open
from .update import Update
from .writer import Writer

__all__ = [
    "PROBE_NOTE",
    "Base",
    "BaseGoneError",
    "BusyError",
    "CacheResult",
    "Change",
    "Checkpoint",
    "ClosedError",
    "Collected",
    "ConflictError",
    "Conversion",
    "Counters",
    "DamagedError",
    "Error",
    "FrozenSession",
    "History",
    "InvalidError",
    "Kind",
    "Layer",
    "Layout",
    "Loss",
    "Model",
    "NotFoundError",
    "NotHeldError",
    "Order",
    "Problem",
    "Process",
    "Progress",
    "Prompt",
    "Remote",
    "RemoteCollected",
    "RemoteSession",
    "Reuse",
    "Saved",
    "Session",
    "SessionInfo",
    "Snapshot",
    "Source",
    "Span",
    "State",
    "StorageError",
    "Store",
    "Tensor",
    "Transfer",
    "UnsupportedError",
    "Update",
    "Usage",
    "Writer",
    "WrongLayoutError",
    "WrongModelError",
    "__version__",
    "compact",
    "digest",
    "dtype_of",
    "open",
    "probe",
    "probe_distance",
    "update_kv_cache",
]
