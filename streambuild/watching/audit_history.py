"""The stored results of audits. Failing rows are not stored, since `erase` would not reach such a copy."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from streambuild.checks.audits import AuditOutcome, AuditResult
from streambuild.compiler.graph import Audit
from streambuild.planner.layout import Layout
from streambuild.sql.names import AUDIT_RESULTS
from streambuild.sql.quoting import literal
from streambuild.warehouse.logs import Log, read_log, server_time
from streambuild.wording import without_values
from streambuild.workspace import Workspace

_COLUMNS = {
    "project": "LowCardinality(String)", "name": "LowCardinality(String)", "at": "Float64",
    "outcome": "LowCardinality(String)", "violations": "UInt64", "detail": "String", "actor": "String",
    "definition": "String", "tables": "String",
}  # fmt: skip
_LOG = Log(AUDIT_RESULTS, _COLUMNS, ("project", "name", "at"))


@dataclass(frozen=True)
class StoredResult:
    name: str
    at: float
    outcome: AuditOutcome
    violations: int
    # The error, or why it was not run.
    detail: str
    # Who ran it. Empty for the schedule.
    actor: str
    # Digests of the audit and of the tables that it read.
    definition: str
    tables: str

    @property
    def has_run(self) -> bool:
        return self.outcome not in ("not_built", "warming_up")


def definition_of(audit: Audit) -> str:
    return _digest((audit.query.text, audit.severity))


def tables_of(audit: Audit, layout: Layout) -> str:
    """Changes when a build, promotion or rollback replaces a model that the audit reads."""
    live = (layout.live.get(name) for name in audit.inputs)
    # A refresh gives a table another UUID, but leaves the view that fills it.
    return _digest([table and layout.feeds.get(table.name, table).uuid for table in live])


def store_results(
    workspace: Workspace, layout: Layout, results: Sequence[AuditResult], actor: str = ""
) -> None:
    """`layout` must have been read before the audits ran."""
    if not results:
        return
    client, audits = workspace.first_client, {audit.name: audit for audit in layout.graph.audits}
    now = server_time(client)
    stored = (
        StoredResult(
            result.name,
            now,
            result.outcome,
            result.violations,
            without_values(result.error.message) if result.error else result.reason or "",
            actor,
            definition_of(audits[result.name]),
            tables_of(audits[result.name], layout),
        )
        for result in results
    )
    _LOG.append(client, ({"project": layout.project, **asdict(result)} for result in stored))


def read_results(workspace: Workspace, most: int) -> dict[str, list[StoredResult]]:
    """By audit, the latest first."""
    client = workspace.first_client
    own = f"FROM {client.ddl.name(AUDIT_RESULTS)} WHERE project = {literal(workspace.graph.settings.name)}"
    # Every reading asks for the latest, which needs no sorting of the rest.
    latest = f"AND (name, at) IN (SELECT name, max(at) {own} GROUP BY name)" if most == 1 else ""
    found: dict[str, list[StoredResult]] = {}
    for row in read_log(
        client, f"SELECT * EXCEPT project {own} {latest} ORDER BY name DESC, at DESC LIMIT {most:d} BY name"
    ):
        found.setdefault(row["name"], []).append(StoredResult(**row))
    return found


def read_latest_results(workspace: Workspace) -> dict[str, StoredResult]:
    return {name: results[0] for name, results in read_results(workspace, 1).items()}


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
