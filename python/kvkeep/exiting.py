"""Last steps before a process ends. Python need not collect objects then."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

_T = TypeVar("_T")
_steps: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()
_hooked_pids: set[int] = set()


def at_exit(owner: _T, step: Callable[[_T], object]) -> None:
    """Calls `step(owner)` at exit, unless `owner` has been collected."""
    _steps[owner] = step
    # The workers of multiprocessing skip atexit, and begin with no finalizers.
    util = sys.modules.get("multiprocessing.util")
    if util and os.getpid() not in _hooked_pids:
        _hooked_pids.add(os.getpid())
        util.Finalize(None, _run_steps, exitpriority=-100)


@atexit.register
def _run_steps() -> None:
    while _steps:
        owner, step = _steps.popitem()
        step(owner)
