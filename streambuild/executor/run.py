"""One run of a writing command, and its connection to each shard."""

import hashlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from streambuild import waiting
from streambuild.errors import Interrupted, StreamBuildError
from streambuild.events import Event, Kind, Listener
from streambuild.executor.fence import Fence
from streambuild.executor.lock import Lock
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client, Row, Work
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_identities
from streambuild.warehouse.request_settings import Settings

T = TypeVar("T")
TOO_LATE = "Too late to cancel this step: finishing the switch."


class Run:
    def __init__(
        self, run_id: str, command: str, listener: Listener | None = None, person: str | None = None
    ) -> None:
        self.id = run_id
        # Who started it, if that is not the user of this process.
        self.person = person
        self.command = command
        self.created = time.monotonic()
        self.listeners: list[Listener] = [listener] if listener else []
        # Why it must stop. The first cause stands.
        self.halt: BaseException | None = None
        self.allows_history_loss = False
        # From a step's commit point to its end.
        self.is_switching = False
        self._reporting = threading.Lock()
        self._late_answer = threading.Lock()

    def cancel(self) -> None:
        """Safe in a signal handler and from any thread."""
        self.stop(Interrupted("Interrupted."))

    def stop(self, cause: BaseException) -> None:
        self.halt = self.halt or cause

    def answer_late_cancel(self) -> None:
        """Says once that a cancel has come after the commit point."""
        if (
            self.is_switching
            and isinstance(self.halt, Interrupted)
            and self._late_answer.acquire(blocking=False)
        ):
            self.emit("warning", TOO_LATE)

    def emit(self, kind: Kind, message: str, **details: Any) -> None:
        event = Event(kind, self.id, message, **details)
        with self._reporting:
            for listener in self.listeners:
                listener(event)


class Session:
    """Sends a run's statements to one shard, as long as the run may go on."""

    def __init__(self, run: Run, client: Client, shard: int = 0) -> None:
        self.run = run
        self.client = client
        self.ddl = client.ddl
        self.shard = shard
        self.lock = Lock(client, run.id, run.command, run.person)
        self.fence = Fence(client, self.lock)
        # The UUID of each table that caught rows could not be passed to, with its model and the cause.
        self.gaps: dict[str, tuple[str, str]] = {}
        self._prefix = f"streambuild:{hashlib.sha256(client.database.encode()).hexdigest()[:12]}:"
        self._numbers = itertools.count()
        self._shields = 0

    def execute(self, sql: str, settings: Settings | None = None, *, slow: bool = False) -> Work | None:
        """A `slow` statement touches only scaffolding, and is killed when the run stops."""

        def send(fence: Settings) -> Work | None:
            return self.client.execute(sql, {**(settings or {}), **fence}, self.query_id(slow))

        self.check()
        with self._blaming_the_halt():
            return send({}) if slow else self.fence.send(send, sql)

    def execute_or_warn(self, sql: str) -> None:
        try:
            self.execute(sql)
        except ServerError as error:
            self.warn(f"{sql} failed: {error.summary}")

    def end(self) -> None:
        with self.shielded(), suppress(StreamBuildError):
            self.lock.release(self.execute)
            self.fence.end()

    def rows(self, sql: str, settings: Settings | None = None) -> list[Row]:
        self.check()
        with self._blaming_the_halt():
            return self.client.rows(sql, settings, self.query_id(slow=True))

    def query_id(self, slow: bool) -> str:
        suffix = ":slow" if slow and not self._shields else ""
        return f"{self._prefix}{self.run.id}:{next(self._numbers)}{suffix}"

    def check(self) -> None:
        self.lock.require()
        if self.run.halt and not self._shields:
            raise self.run.halt

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """For work that leaves things worse if it is cut short. Only losing the lock stops it."""
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        started = time.monotonic()
        self.run.emit("step_started", title, shard=self.shard)
        try:
            yield
        except BaseException:
            self.run.emit("step_failed", title, shard=self.shard, seconds=time.monotonic() - started)
            raise
        self.run.emit("step_finished", title, shard=self.shard, seconds=time.monotonic() - started)

    def warn(self, message: str) -> None:
        self.run.emit("warning", message, shard=self.shard)

    def wait_until(self, condition: Callable[[], bool], patience: float | None = None) -> bool:
        """Raises instead of waiting on, once the run must stop."""

        def is_met() -> bool:
            if condition():
                return True
            self.check()
            return False

        return waiting.wait_until(is_met, patience)

    def kill_slow_statements(self, any_run: bool = False) -> None:
        prefix = literal(self._prefix if any_run else f"{self._prefix}{self.run.id}:")
        own = f"startsWith(query_id, {prefix}) AND endsWith(query_id, ':slow')"
        self.client.execute(f"KILL QUERY WHERE {own} ASYNC")

    def settle(self) -> None:
        """Ends or awaits every statement whose sender is gone, since each could still change something."""
        self._await_statements()
        self.fence.shut_out(read_identities(self.client))
        # One may have slipped in before its session was closed.
        self._await_statements()

    def _await_statements(self) -> None:
        running = f"SELECT count() FROM system.processes WHERE startsWith(query_id, {literal(self._prefix)})"
        if self.client.value(running):
            self.kill_slow_statements(any_run=True)
            if not self.wait_until(lambda: not self.client.value(running), patience=120):
                raise StreamBuildError(
                    "A statement of an earlier run is still running on the server.",
                    f"Look for query ids that start with {self._prefix} in system.processes, then try again.",
                )

    @contextmanager
    def _blaming_the_halt(self) -> Iterator[None]:
        try:
            yield
        except ServerError:
            self.check()
            raise


def on_each(run: Run, action: Callable[[T], object], items: Sequence[T]) -> None:
    """One thread per shard. The first failure stops the others, and is raised once all have ended."""
    if len(items) <= 1:
        for item in items:
            action(item)
        return
    failures: list[BaseException] = []

    def attempt(item: T) -> None:
        try:
            action(item)
        except BaseException as error:
            failures.append(error)
            run.stop(error)

    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(attempt, items))
    if failures:
        raise failures[0]
