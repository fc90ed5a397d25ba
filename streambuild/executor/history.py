"""Run history, kept in the warehouse so that every terminal and UI shares it. It never affects a plan."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from streambuild.catalog import Column, Mark, Storage
from streambuild.errors import StreamBuildError
from streambuild.events import Event
from streambuild.executor.lock import current_user, read_holder
from streambuild.sql.names import RUNS
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client, Row, ServerError

RETENTION_DAYS = 90
_COLUMNS = {
    "run_id": "String", "number": "UInt32", "at": "Float64", "kind": "LowCardinality(String)",
    "message": "String", "shard": "UInt16", "done": "Nullable(UInt64)", "total": "Nullable(UInt64)",
    "seconds": "Nullable(Float64)", "actor": "String",
}  # fmt: skip
_STORAGE = Storage(order_by=("run_id", "number"), ttl=f"toDateTime(at) + INTERVAL {RETENTION_DAYS} DAY")
_OUTCOMES = {"run_finished": "succeeded", "run_failed": "failed", "run_interrupted": "interrupted"}


@dataclass(frozen=True)
class RunSummary:
    id: str
    command: str
    actor: str
    started_at: float
    # `abandoned` is a run whose process died.
    status: Literal["running", "succeeded", "failed", "interrupted", "abandoned"]
    seconds: float | None
    error: str | None


class Recorder:
    """Gathers events and writes them in batches, so that no hold waits for history."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._events: list[Event] = []
        self._written = 0
        self._writing = threading.Lock()

    def __call__(self, event: Event) -> None:
        self._events.append(event)

    def create_table(self) -> None:
        columns = [Column(name, type_) for name, type_ in _COLUMNS.items()]
        self.client.execute(self.client.ddl.create_table(RUNS, columns, _STORAGE, Mark("", "history", RUNS)))

    def flush(self) -> None:
        with self._writing, suppress(StreamBuildError):
            actor = f"{current_user()}@{socket.gethostname()}"
            pending = list(enumerate(self._events))[self._written :]
            self._written += len(pending)
            if pending:
                rows = (
                    json.dumps({**asdict(event), "number": number, "actor": actor})
                    for number, event in pending
                )
                self.client.execute(
                    f"INSERT INTO {self.client.ddl.name(RUNS)} FORMAT JSONEachRow\n" + "\n".join(rows)
                )


def read_runs(client: Client, limit: int = 50, run_id: str | None = None) -> list[RunSummary]:
    """The latest first."""
    holder = read_holder(client)
    rows = _read(
        client,
        f"""SELECT run_id, argMin(message, number) AS command, any(actor) AS who, min(at) AS started,
            argMax((kind, message, seconds), number) AS last
        FROM {client.ddl.name(RUNS)} WHERE {f"run_id = {literal(run_id)}" if run_id else 1}
        GROUP BY run_id ORDER BY started DESC LIMIT {limit:d}""",
    )
    runs = []
    for row in rows:
        kind, message, seconds = row["last"]
        is_running = holder is not None and holder.run_id == row["run_id"] and holder.is_alive
        status: Any = _OUTCOMES.get(kind, "running" if is_running else "abandoned")
        error = message if kind == "run_failed" else None
        runs.append(
            RunSummary(
                row["run_id"],
                row["command"],
                row["who"],
                row["started"],
                status,
                seconds if kind in _OUTCOMES else None,
                error,
            )
        )
    return runs


def read_events(client: Client, run_id: str, limit: int = 20_000) -> list[Event]:
    table = client.ddl.name(RUNS)
    rows = _read(
        client,
        f"SELECT * EXCEPT (number, actor) FROM {table} "
        f"WHERE run_id = {literal(run_id)} ORDER BY number LIMIT {limit:d}",
    )
    return [Event(**row) for row in rows]


def _read(client: Client, sql: str) -> list[Row]:
    try:
        return client.rows(sql)
    except ServerError as error:
        if error.name not in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE"):
            raise
        return []
