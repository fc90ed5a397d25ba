"""One writer per database. The lock is a view, because only one CREATE of a name can succeed."""

import getpass
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from streambuild.catalog import Mark
from streambuild.catalog.details import LockDetails
from streambuild.errors import Diagnostic, Overtaken, StreamBuildError
from streambuild.frozen import frozen
from streambuild.planner.rebuild.preconditions import describe_holder
from streambuild.sql.names import LOCK
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

HEARTBEAT_SECONDS = 5
STALE_SECONDS = 25
_held_here: set[str] = set()


class LockLost(StreamBuildError):
    def __init__(self, late: str | None = None) -> None:
        """`late` is a statement that may have run after another run took over."""
        hint = "Another run took over and cleans up after it."
        if late:
            hint = (
                "This statement was delayed, and may have cost the other run's tables rows. "
                f"Run `streambuild doctor`, then `streambuild verify`.\n{late[:300]}"
            )
        super().__init__("This run lost its lock, so it stopped.", hint)


@frozen
class Holder:
    mark: Mark
    silent_seconds: int
    cancel_requested: bool
    # The views that go with the lock, those that earlier holders left included.
    signals: tuple[str, ...]

    @property
    def run_id(self) -> str:
        return self.mark.name

    @property
    def who(self) -> LockDetails:
        return self.mark.details_as(LockDetails)

    @property
    def is_alive(self) -> bool:
        if self.silent_seconds > STALE_SECONDS:
            return False
        if self.who.machine != _machine():
            return True
        pid = self.who.pid
        return self.run_id in _held_here if pid == os.getpid() else _is_running(pid)

    def __str__(self) -> str:
        return describe_holder(self.mark)


def read_holder(client: Client) -> Holder | None:
    rows = client.rows(f"""
        SELECT name, comment, dateDiff('second', metadata_modification_time, now()) AS age
        FROM system.tables
        WHERE database = {literal(client.database)} AND startsWith(name, {literal(LOCK)})""")
    found = {row["name"]: row for row in rows}
    if LOCK not in found:
        return None
    mark = Mark.parse(found[LOCK]["comment"], "The lock") or Mark("", "lock", "unknown")
    signs = (found[name]["age"] for name in (LOCK, _signal("beat", mark.name)) if name in found)
    return Holder(mark, min(signs), _signal("cancel", mark.name) in found, tuple(found.keys() - {LOCK}))


def request_cancel(client: Client, run_id: str) -> bool:
    """Asks a run in any process to stop. False if it is not running."""
    holder = read_holder(client)
    if holder is None or holder.run_id != run_id or not holder.is_alive:
        return False
    client.execute(client.ddl.create_view(_signal("cancel", run_id), "SELECT 1"))
    return True


def refuse_live_holder(holder: Holder) -> None:
    if holder.is_alive:
        hint = (
            "Wait for it to end. "
            f"If it has died, its lock is free {STALE_SECONDS} s after its last heartbeat."
        )
        raise Overtaken([Diagnostic(f"{holder} holds the lock on this database.", hint=hint)])


class Lock:
    def __init__(self, client: Client, run_id: str, command: str, person: str | None = None) -> None:
        self.client = client
        self.person = person
        self.run_id = run_id
        self.command = command
        self.lost = False
        # Stays true when the run takes the lock again to clean up.
        self.was_lost = False
        self.took_over = False
        self._confirmed = self._beaten = time.monotonic()

    def acquire(self) -> None:
        ddl = self.client.ddl
        who = LockDetails(
            command=self.command,
            user=self.person or current_user(),
            host=socket.gethostname(),
            pid=os.getpid(),
            machine=_machine(),
        )
        mark = Mark("", "lock", self.run_id, details=who)
        while True:
            try:
                self.client.execute(ddl.create_record(LOCK, mark, replace=False))
                break
            except ServerError as error:
                if error.name != "TABLE_ALREADY_EXISTS":
                    raise
            if holder := read_holder(self.client):
                refuse_live_holder(holder)
                self._evict(holder)
                self.took_over = True
        _held_here.add(self.run_id)
        self.lost = False
        self._confirmed = self._beaten = time.monotonic()

    def _evict(self, holder: Holder) -> None:
        # Of two runs that find the same dead holder, the second cannot rename: the name is taken.
        try:
            self.client.execute(self.client.ddl.rename(LOCK, _signal("dead", holder.run_id)))
        except ServerError as error:
            if error.name not in ("TABLE_ALREADY_EXISTS", "UNKNOWN_TABLE"):
                raise

    def confirm(self) -> Holder:
        asked = time.monotonic()
        holder = read_holder(self.client)
        if holder is None or holder.run_id != self.run_id:
            self.lost = self.was_lost = True
            raise LockLost
        self._confirmed = asked
        return holder

    def require(self) -> None:
        """Asks the server only if the heartbeat has not lately, as after this process was suspended."""
        if self.lost:
            raise LockLost
        if time.monotonic() - self._confirmed > HEARTBEAT_SECONDS:
            self.confirm()

    def beat(self) -> Holder:
        holder = self.confirm()
        if time.monotonic() - self._beaten >= HEARTBEAT_SECONDS:
            self.client.execute(self.client.ddl.create_view(_signal("beat", self.run_id), "SELECT 1"))
            self._beaten = time.monotonic()
        return holder

    def release(self, execute: Callable[[str], object]) -> None:
        with suppress(StreamBuildError):
            execute(self.client.ddl.drop(*self.confirm().signals, LOCK))


def forget_run(run_id: str) -> None:
    """Once a run has ended, a lock that it could not release counts as dead in this process."""
    _held_here.discard(run_id)


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _signal(kind: str, run_id: str) -> str:
    return f"{LOCK}_{kind}_{run_id}"


def _machine() -> str:
    """Process ids can be compared only within one boot and one container."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            os.readlink("/proc/self/ns/pid"),
        ]
    return " ".join(parts)


def _is_running(pid: int) -> bool:
    if os.name != "posix":
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True
