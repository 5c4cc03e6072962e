"""Carrying sessions between machines, through S3-compatible storage."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from . import _native
from .errors import ClosedError, UnsupportedError
from .records import Progress, Prompt, Transfer
from .waiting import milliseconds

if TYPE_CHECKING:
    from .store import Store


class RemoteSession(NamedTuple):
    """`problem` is None, or says why its manifest is unreadable."""

    name: str
    model: str
    position: int
    seq_len: int
    bytes: int
    pushed: datetime
    problem: str | None


class _Counts(NamedTuple):
    sessions: int
    kept_objects: int
    kept_bytes: int
    removed_objects: int
    removed_bytes: int


class RemoteCollected(_Counts):
    """What a collection left and removed.

    Two fields are no part of the tuple. `dropped` has the bytes that each deleted session freed, by
    name. `retained_bytes` is what was removed but stays in the bucket as old versions.
    """

    dropped: dict[str, int]
    retained_bytes: int


class Remote:
    """A place in a bucket, such as "s3://bucket/prefix". Making one does not contact it.

    What is None comes from AWS's variables, its profiles or the machine's role, and temporary keys
    are renewed. `timeout` is the seconds that a connection may stall.
    Threads may share it, and it opens itself again after a fork. kvkeep_remote.h has the details.
    """

    def __init__(
        self,
        url: str,
        *,
        endpoint: str | None = None,
        region: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
        session_token: str | None = None,
        ca_bundle: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        connections: int | None = None,
    ) -> None:
        if not hasattr(_native, "remote_open"):
            raise UnsupportedError(
                "this kvkeep was built without remotes; install the development files of libcurl "
                "and OpenSSL, and then install kvkeep again"
            )
        self.url = url
        self._options = {
            "endpoint": endpoint,
            "region": region,
            "access_key_id": access_key_id,
            "secret_access_key": secret_access_key,
            "session_token": session_token,
            "ca_bundle": None if ca_bundle is None else os.fspath(ca_bundle),
            "timeout_ms": milliseconds("the timeout", timeout),
            "retries": retries,
            "connections": connections,
        }
        self._handle: object | None = _native.remote_open(url, self._options)
        self._pid = os.getpid()

    def push(
        self,
        store: "Store",
        session: str | Prompt,
        *,
        force: bool = False,
        repair: bool = False,
        wait: float | None = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Publishes a session. ConflictError if that would lose what another machine pushed.

        `force` overwrites that, and `repair` checks and mends every object. It gives up after
        `wait` seconds in all. Given a prompt, it publishes what the store has of that, for others
        to find by its tokens.
        """
        return self._move(_native.push, store, session, wait, progress, force=force, repair=repair)

    def pull(
        self,
        store: "Store",
        session: str,
        *,
        force: bool = False,
        follow: bool = False,
        wait: float | None = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """Makes the local session the remote's. ConflictError if they have diverged.

        `force` then overwrites the local one. `follow` does so only if it is as this store last
        pushed or pulled it.
        """
        return self._move(_native.pull, store, session, wait, progress, force=force, follow=follow)

    def fetch(
        self,
        store: "Store",
        session: str | Prompt,
        *,
        force: bool = False,
        follow: bool = False,
        wait: float | None = None,
        progress: Progress | None = None,
    ) -> Transfer:
        """A pull that reports its failure as an outcome, and waits only briefly by default.

        Given a prompt, it brings the longest prefix that any machine has pushed. After a failure,
        that returns at once for a minute, or until a request such as `ping` succeeds.
        """
        function = _native.remote_fetch
        return self._move(function, store, session, wait, progress, force=force, follow=follow)

    def ping(self) -> None:
        """One small request, which raises if the bucket does not answer within two seconds."""
        _native.remote_ping(self._own_handle())

    def sessions(self) -> list[RemoteSession]:
        """The remote's sessions, by name."""
        return [
            RemoteSession._make((*item, datetime.fromtimestamp(pushed_ms / 1000, UTC), problem))
            for *item, pushed_ms, problem in _native.remote_list(self._own_handle())
        ]

    def delete(self, session: str) -> None:
        """Deletes a remote session. Its objects stay until `gc`."""
        _native.remote_delete(self._own_handle(), session)

    def gc(
        self,
        *,
        max_bytes: int | None = None,
        older_than: float | None = None,
        grace: float | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> RemoteCollected:
        """Removes the objects that no session names, if older than `grace` seconds, or a day.

        First it deletes the sessions that nobody has pushed for `older_than` seconds, and more
        until the objects fit in `max_bytes`: unnamed ones first, and the oldest first. Pinned
        sessions stay. Others may push meanwhile.
        """
        options = {
            "max_bytes": max_bytes,
            "older_than_ms": milliseconds("older_than", older_than),
            "grace_ms": milliseconds("the grace period", grace),
            "dry_run": dry_run,
        }
        counts, dropped = _native.remote_gc(self._own_handle(), options, progress)
        collected = RemoteCollected(*(counts[name] for name in RemoteCollected._fields))
        collected.dropped, collected.retained_bytes = dropped, counts["retained_bytes"]
        return collected

    def close(self) -> None:
        """Closes the connections, once running calls end."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<kvkeep.Remote {self.url!r}>"

    def _own_handle(self) -> object:
        if (handle := self._handle) is None:
            raise ClosedError(f"the remote {self.url!r} is closed; make another")
        if self._pid != os.getpid():
            handle = self._handle = _native.remote_open(self.url, self._options)
            self._pid = os.getpid()
        return handle

    def _move(
        self,
        function: Callable[..., tuple[Any, ...]],
        store: "Store",
        session: str | Prompt,
        wait: float | None,
        progress: Progress | None,
        **flags: bool,
    ) -> Transfer:
        options = {**flags, "wait_ms": milliseconds("the wait", wait)}
        what = session._wire() if isinstance(session, Prompt) else session
        return Transfer(*store._call(function, self._own_handle(), what, options, progress))
