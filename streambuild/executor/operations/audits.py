"""Runs a step's audits."""

import json
from collections.abc import Iterator

from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.audits import Audit, AuditQuery
from streambuild.warehouse.audits import find_violations
from streambuild.wording import counted


@perform.register
def audit(operation: Audit, run: StepRun) -> None:
    try:
        if failures := list(_failures(operation, run)):
            raise ProjectError(failures)
    except StreamBuildError as error:
        error.outcome = operation.outcome
        raise


def _failures(operation: Audit, run: StepRun) -> Iterator[Diagnostic]:
    session = run.session
    for query in operation.queries:
        if query.spans_shards and session.shard:
            continue
        try:
            with session.step(f"Audit {query.name}"):
                _judge(query, run)
        except _Failed as failure:
            yield from failure.diagnostics


class _Failed(ProjectError):
    """It fails the audit's own step, but lets the other audits run."""


def _judge(query: AuditQuery, run: StepRun) -> None:
    session = run.session
    with run.blaming(query.file, query.line):
        session.check()
        found = find_violations(run.client, query.sql, query_id=session.query_id(slow=True))
    message = f"The audit {query.name} found {counted(found.count, 'failing row')}."
    if found.count and query.severity == "error":
        sample = "\n".join(json.dumps(row, ensure_ascii=False) for row in found.sample)
        raise _Failed([Diagnostic(message, query.file, query.line, hint=sample)])
    if found.count:
        session.warn(message)
