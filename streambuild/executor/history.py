"""Run history, kept in the warehouse so that every terminal and UI shares it. It never affects a plan."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any, Literal

from streambuild.errors import Diagnostic, StreamBuildError
from streambuild.events import Event
from streambuild.executor.lock import current_user, read_holder
from streambuild.executor.run import Run
from streambuild.frozen import frozen
from streambuild.planner.plan import Plan
from streambuild.sql.names import RUNS
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client, Row
from streambuild.warehouse.logs import Log, read_log

_COLUMNS = {
    "run_id": "String", "number": "UInt32", "at": "Float64", "kind": "LowCardinality(String)",
    "message": "String", "shard": "UInt16", "done": "Nullable(UInt64)", "total": "Nullable(UInt64)",
    "seconds": "Nullable(Float64)", "actor": "String",
}  # fmt: skip
_LOG = Log(RUNS, _COLUMNS, ("run_id", "number"))
# Rows of these kinds are no events. Their message is JSON, with some fields of `RunDetails`. The second kind
# may be long, so it is read only for a single run.
_DETAILS, _CHANGES = "run_details", "run_changes"
_IS_EVENT = f"kind NOT IN ('{_DETAILS}', '{_CHANGES}')"
_OUTCOMES = {"run_finished": "succeeded", "run_failed": "failed", "run_interrupted": "interrupted"}


@frozen
class RunDetails:
    """What the events do not say. It is blank for the runs of earlier releases."""

    project: str | None = None
    # The selection and the options, as on the command line.
    arguments: tuple[str, ...] = ()
    deployment_id: str | None = None
    # Each an action and a name.
    changes: tuple[tuple[str, str], ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    # After a failure: the state that the warehouse was left in.
    outcome: str | None = None

    @classmethod
    def of(cls, plan: Plan) -> "RunDetails":
        changes = ((each.action, each.name) for each in plan.changes if each.action not in ("keep", "skip"))
        return cls(plan.project, plan.arguments, plan.deployment_id, tuple(dict.fromkeys(changes)))


@frozen
class RunSummary:
    id: str
    command: str
    actor: str
    started_at: float
    # `abandoned` is a run whose process died.
    status: Literal["running", "succeeded", "failed", "interrupted", "abandoned"]
    seconds: float | None
    error: str | None
    # When it last reported anything.
    last_at: float = 0
    details: RunDetails = RunDetails()

    @property
    def cause(self) -> str:
        """Why it failed, without the hints, in which an audit lists its failing rows."""
        if self.status == "abandoned":
            return "Its process died."
        messages = [found.message for found in self.details.diagnostics]
        return " ".join(messages) or (self.error or "").partition("\n")[0]


def actor_of(run: Run) -> str:
    return run.person or f"{current_user()}@{socket.gethostname()}"


class Recorder:
    """Gathers events and writes them in batches, so that no hold waits for history."""

    def __init__(self, client: Client, run: Run) -> None:
        self.client = client
        self.run = run
        self._rows: list[Row] = []
        self._written = 0
        self._writing = threading.Lock()

    def __call__(self, event: Event) -> None:
        self._rows.append(asdict(event))

    def describe_plan(self, plan: Plan) -> None:
        details = RunDetails.of(plan)
        self._note(_DETAILS, project=plan.project, arguments=plan.arguments, deployment_id=plan.deployment_id)
        self._note(_CHANGES, changes=details.changes)

    def describe_failure(self, error: StreamBuildError) -> None:
        diagnostics = [
            {
                key: self.client.redact(value) if isinstance(value, str) else value
                for key, value in each.items()
            }
            for each in map(asdict, error.diagnostics[:50])
        ]
        self._note(_DETAILS, diagnostics=diagnostics, outcome=self.client.redact(error.outcome or "") or None)

    def _note(self, kind: Any, **details: object) -> None:
        self(Event(kind, self.run.id, json.dumps(details)))

    def create_table(self) -> None:
        _LOG.create(self.client)

    def flush(self) -> None:
        with self._writing, suppress(StreamBuildError):
            pending, actor = list(enumerate(self._rows))[self._written :], actor_of(self.run)
            self._written += len(pending)
            if pending:
                _LOG.append(
                    self.client, ({**row, "number": number, "actor": actor} for number, row in pending)
                )


def read_runs(client: Client, limit: int = 50, run_id: str | None = None) -> list[RunSummary]:
    """The latest first."""
    holders = [read_holder(client)]
    rows = read_log(
        client,
        f"""SELECT run_id, argMin(message, number) AS command, any(actor) AS who, min(at) AS started,
            max(at) AS latest, argMaxIf([kind, message], number, {_IS_EVENT}) AS last,
            argMax(seconds, number) AS took,
            groupArrayIf(message, {f"NOT ({_IS_EVENT})" if run_id else f"kind = '{_DETAILS}'"}) AS notes
        FROM {client.ddl.name(RUNS)} WHERE {f"run_id = {literal(run_id)}" if run_id else 1}
        GROUP BY run_id ORDER BY started DESC LIMIT {limit:d}""",
    )
    if any(row["last"][0] not in _OUTCOMES for row in rows):
        # A run that began after the first look has not died.
        holders.append(read_holder(client))
    running = {holder.run_id for holder in holders if holder and holder.is_alive}
    return [_summary(row, row["run_id"] in running) for row in rows]


def _summary(row: Row, is_running: bool) -> RunSummary:
    kind, message = row["last"]
    status: Any = _OUTCOMES.get(kind, "running" if is_running else "abandoned")
    noted = {key: value for note in row["notes"] for key, value in json.loads(note).items()}
    noted["diagnostics"] = [Diagnostic(**found) for found in noted.get("diagnostics", ())]
    known = (field.name for field in fields(RunDetails) if field.name in noted)
    details: dict[str, Any] = {
        name: tuple(noted[name]) if isinstance(noted[name], list) else noted[name] for name in known
    }
    return RunSummary(
        row["run_id"],
        row["command"],
        row["who"],
        row["started"],
        status,
        row["took"] if kind in _OUTCOMES else None,
        message if kind == "run_failed" else None,
        row["latest"],
        RunDetails(**details),
    )


def read_events(client: Client, run_id: str, limit: int = 20_000) -> list[Event]:
    rows = read_log(
        client,
        f"SELECT * EXCEPT (number, actor) FROM {client.ddl.name(RUNS)} "
        f"WHERE run_id = {literal(run_id)} AND {_IS_EVENT} ORDER BY number LIMIT {limit:d}",
    )
    return [Event(**row) for row in rows]
