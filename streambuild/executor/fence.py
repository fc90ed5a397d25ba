"""Keeps a request that was delayed on its way from running after its run has ended or lost the lock.

Each statement names an HTTP session, which must exist. The run opens it only while it holds the lock, and
whoever takes over closes it. A session that is not used also expires sooner than a silent lock does.
"""

import re
import time
from collections.abc import Callable, Iterable

from streambuild.catalog import WORK_PREFIX
from streambuild.errors import StreamBuildError
from streambuild.executor.lock import HEARTBEAT_SECONDS, Lock, LockLost
from streambuild.sql import names
from streambuild.waiting import wait_until
from streambuild.warehouse.client import Client, Work
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.request_settings import Settings

_SESSION_SECONDS = 10
_MOST_MISSES = 3
# A run that has failed goes on in a second session, since a request of the first may still be on its way.
_PHASES = ("work", "clean-up")


class Fence:
    def __init__(self, client: Client, lock: Lock) -> None:
        self.client = client
        self.lock = lock
        self._phase = _PHASES[0]
        self._used: float | None = None
        # A balancer that spreads requests over servers, or a proxy that drops parameters, rules sessions out.
        self._is_possible = True

    def send(self, execute: Callable[[Settings], Work | None], sql: str) -> Work | None:
        """`execute` sends `sql` with the given settings. A session's refusal means it did not run."""
        misses = 0
        while self._is_possible and not self.client.replica_cluster:
            if misses or self._used is None or time.monotonic() - self._used > _SESSION_SECONDS / 2:
                self._open()
            try:
                return execute({**self._session(self.lock.run_id, self._phase), "session_check": 1})
            except ServerError as error:
                if error.name not in ("SESSION_NOT_FOUND", "SESSION_IS_LOCKED"):
                    raise
                self.lock.confirm()
                misses += 1
                self._is_possible = misses < _MOST_MISSES
            finally:
                self._used = time.monotonic()
        return self._send_unfenced(execute, sql)

    def begin_clean_up(self) -> None:
        self._phase, self._used = _PHASES[1], None

    def shut_out(self, relations: Iterable[str]) -> None:
        """Closes the sessions of the runs that left these relations behind, and this run's earlier one."""
        pattern = rf"(?:{WORK_PREFIX}|{names.LOCK}_dead_\w+?Z_)([A-Za-z0-9]+)"
        runs = {f"_{found[1]}" for name in relations if (found := re.match(pattern, name))} | {
            self.lock.run_id
        }
        own = self._session(self.lock.run_id, self._phase)
        for session in (self._session(run_id, phase) for run_id in runs for phase in _PHASES):
            if session != own:
                self._close(session)

    def end(self) -> None:
        if self._used is not None:
            self._close(self._session(self.lock.run_id, self._phase))

    def _send_unfenced(self, execute: Callable[[Settings], Work | None], sql: str) -> Work | None:
        sent = time.monotonic()
        try:
            return execute({})
        finally:
            if self.lock.lost or time.monotonic() - sent > HEARTBEAT_SECONDS:
                try:
                    self.lock.confirm()
                except LockLost:
                    raise LockLost(late=sql) from None

    def _open(self) -> None:
        # In this order, a run that takes over finds the session open, or this run finds the lock gone.
        self._touch(self._session(self.lock.run_id, self._phase))
        self.lock.confirm()

    def _close(self, session: Settings) -> None:
        if not self.client.replica_cluster:
            self._touch({**session, "close_session": 1})

    def _touch(self, session: Settings) -> None:
        def is_free() -> bool:
            try:
                self.client.value("SELECT 1", session)
            except ServerError as error:
                if error.name != "SESSION_IS_LOCKED":
                    raise
                return False
            return True

        if not wait_until(is_free, patience=120):
            raise StreamBuildError(
                "A statement of an earlier run is still running on the server.",
                "Look for query ids that start with streambuild: in system.processes, then try again.",
            )

    def _session(self, run_id: str, phase: str) -> Settings:
        return {"session_id": f"{names.work_prefix(run_id)}{phase}", "session_timeout": _SESSION_SECONDS}
