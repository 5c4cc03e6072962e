"""Prompts that servers share through a bucket. Neither the scheduler nor the model waits for it.

Once the bucket has failed, one thread alone calls it, until it answers again.
"""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ..errors import Error
from ..records import Prompt
from ..remote import Remote
from ..store import Store
from .metrics import Counts
from .settings import log

_FETCHERS = 4
_FETCH_SECONDS = 30
_MOST_PUSHES = 256
_STOP_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 60


class _InterruptedError(Exception):
    pass


class Fetch(NamedTuple):
    work: Future[None]
    deadline: float

    def is_awaited(self) -> bool:
        """In a burst, its turn may come too late."""
        if time.monotonic() < self.deadline:
            return not self.work.done()
        self.work.cancel()
        return False


class Bucket:
    def __init__(self, remote: Remote, store: Store, counts: Counts) -> None:
        self._remote, self._store, self._counts = remote, store, counts
        self._fetchers = ThreadPoolExecutor(_FETCHERS, "kvkeep-fetch")
        self._changed = threading.Condition()
        self._pushes: list[Prompt] = []
        """The first may be under way."""
        self._is_down, self._pause, self._stop_at = False, _FIRST_PAUSE_SECONDS, math.inf
        self._pusher = threading.Thread(target=self._push_all, name="kvkeep-push", daemon=True)
        self._pusher.start()

    def start_fetch(self, prompts: Sequence[Prompt]) -> Fetch | None:
        """Of one request, on each rank."""
        if self._is_down:
            self._counts.add("fetches", "skipped", len(prompts))
            return None
        work = self._fetchers.submit(self._fetch_each, prompts)
        return Fetch(work, time.monotonic() + _FETCH_SECONDS)

    def fetch(self, prompt: Prompt) -> None:
        """Asks the bucket only if the store lacks more than the last token. It raises nothing."""
        try:
            with self._store.snapshot(skip_checksums=True) as snapshot:
                had = snapshot.match(prompt).tokens
            if had < len(prompt.ids) - 1:
                self._counts.add("fetches", self._fetch(prompt, had))
        except _InterruptedError:
            self._counts.add("fetches", "skipped")
        except Exception as error:
            self._counts.fail("fetches", error)

    def push(self, prompt: Prompt) -> None:
        with self._changed:
            waiting = [x for x in self._pushes[1:] if not _continues(prompt, x)]
            self._pushes[1:] = [*waiting, prompt]
            if len(self._pushes) > _MOST_PUSHES:
                del self._pushes[1]
                self._counts.add("pushes", "dropped")
            self._changed.notify()

    def shutdown(self) -> None:
        """Pushes what is pending, for a few seconds at most."""
        with self._changed:
            self._stop_at = time.monotonic() + _STOP_SECONDS
            self._changed.notify()
        self._fetchers.shutdown(cancel_futures=True)
        self._pusher.join()

    def _fetch_each(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            self.fetch(prompt)

    def _fetch(self, prompt: Prompt, had: int) -> str:
        if self._is_down:
            return "skipped"
        started = time.perf_counter()
        found = self._remote.fetch(self._store, prompt, progress=self._end_if_stopping)
        self._counts.add("fetch_seconds", amount=time.perf_counter() - started)
        if found.outcome == "remote_failed":
            self._go_down(found.why)
            return "failed"
        if found.outcome != "transferred":
            return "nothing_new"
        self._pause = _FIRST_PAUSE_SECONDS
        gained = min(found.position, len(prompt.ids)) - had
        self._counts.add("fetched_tokens", amount=max(gained, 0))
        self._counts.add("fetched_bytes", amount=found.bytes)
        return "fetched"

    def _end_if_stopping(self, *_: int) -> None:
        if self._stop_at < math.inf:
            raise _InterruptedError

    def _end_if_futile(self, *_: int) -> None:
        if self._is_down or time.monotonic() >= self._stop_at:
            raise _InterruptedError

    def _go_down(self, why: object) -> None:
        with self._changed:
            if not self._is_down:
                log.warning("kvkeep is without its bucket until that answers: %s", why)
                # A bucket may answer each ping, and still be too slow for each fetch.
                self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._is_down = True
            self._changed.notify()

    def _ping(self) -> None:
        try:
            self._remote.ping()
        except Error as error:
            self._go_down(error)
            return
        if self._is_down:
            log.warning("kvkeep's bucket answers again")
        self._is_down = False

    def _push_first(self) -> None:
        try:
            sent = self._remote.push(self._store, self._pushes[0], progress=self._end_if_futile)
            self._counts.add("pushes", "pushed")
            self._counts.add("pushed_bytes", amount=sent.bytes)
        except _InterruptedError:
            return
        except Exception as error:
            # A bucket that only refuses to be written is still good for fetching.
            self._ping()
            if self._is_down:
                return
            self._counts.fail("pushes", error)
        with self._changed:
            del self._pushes[0]

    def _push_all(self) -> None:
        def is_stopping() -> bool:
            return self._stop_at < math.inf

        self._ping()
        while not is_stopping():
            with self._changed:
                self._changed.wait_for(lambda: self._pushes or self._is_down or is_stopping())
                if self._is_down:
                    self._changed.wait_for(is_stopping, self._pause)
            if self._is_down:
                self._ping()
            elif self._pushes:
                self._push_first()
        while self._pushes and not self._is_down and time.monotonic() < self._stop_at:
            self._push_first()


def _continues(later: Prompt, earlier: Prompt) -> bool:
    return (
        (later.scope, later.model) == (earlier.scope, earlier.model)
        and later.ids[: len(earlier.ids)] == earlier.ids
        and later.spans[: len(earlier.spans)] == earlier.spans
    )
