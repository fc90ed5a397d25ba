"""Runs the audits that are due. The stored results say which, so a restart repeats and skips nothing."""

from collections.abc import Callable

from streambuild.checks.audits import run_audit
from streambuild.compiler.graph import Audit
from streambuild.planner.layout import Layout
from streambuild.watching.audit_history import (
    StoredResult,
    definition_of,
    read_latest_results,
    store_results,
    tables_of,
)
from streambuild.workspace import Workspace


def due_audits(workspace: Workspace) -> list[tuple[Audit, Callable[[], None]]]:
    """Each audit that is due, the longest waiting first, with a function to run it and store the result."""
    scheduled = [audit for audit in workspace.graph.audits if audit.every]
    if not scheduled:
        return []
    layouts = workspace.layouts()
    latest = read_latest_results(workspace)

    def task(audit: Audit) -> Callable[[], None]:
        def run() -> None:
            result, last = run_audit(workspace.clients, layouts, False, audit), latest.get(audit.name)
            # That it cannot run yet is worth one row, not one each time.
            if not (last and not last.has_run and last.outcome == result.outcome):
                store_results(workspace, layouts[0], [result])

        return run

    due = [audit for audit in scheduled if _is_due(audit, latest.get(audit.name), layouts[0])]
    due.sort(key=lambda audit: latest[audit.name].at if audit.name in latest else 0)
    return [(audit, task(audit)) for audit in due]


def _is_due(audit: Audit, last: StoredResult | None, layout: Layout) -> bool:
    if last is None or not last.has_run:
        return True
    is_outdated = (last.definition, last.tables) != (definition_of(audit), tables_of(audit, layout))
    return is_outdated or layout.catalog.now - int(last.at) >= (audit.every or 0)
