"""Decides whether a deployment is ready to be promoted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from streambuild.catalog import Catalog, Relation
from streambuild.catalog.details import Deployment
from streambuild.checks.audits import AuditResult, run_audit
from streambuild.deployments.history import history_objections
from streambuild.deployments.inventory import locate, summarize
from streambuild.deployments.lag import read_lag
from streambuild.deployments.table_totals import count_merged
from streambuild.errors import Diagnostic, Refused
from streambuild.planner.deployments import publish
from streambuild.planner.layout import Layout
from streambuild.project.settings import ReadinessLimits
from streambuild.warehouse.arrivals import read_stalls
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.wording import counted
from streambuild.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class TableReadiness:
    model: str
    # Rows on all shards, counted as the engine would merge them.
    staged_rows: int
    active_rows: int | None
    # Staged rows divided by active rows. None if there are no active rows.
    row_ratio: float | None
    # Seconds, on the worst shard. None where the table has no time to measure by.
    lag: int | None
    # How many source rows the active table was computed from, and this one was not.
    lost_rows: int
    # The error, if its query fails on input rows that the table does not have yet.
    error: str | None = None


@dataclass(frozen=True)
class Readiness:
    id: str
    ready: bool
    # Why it is not ready.
    objections: tuple[str, ...]
    tables: tuple[TableReadiness, ...] = ()
    audits: tuple[AuditResult, ...] = ()


def audit_deployment(
    workspace: Workspace, deployment_id: str, catalogs: Sequence[Catalog] | None = None
) -> Readiness:
    layouts = workspace.layouts(catalogs)
    if problems := summarize(layouts, deployment_id).problems:
        return Readiness(deployment_id, False, problems)
    layout, deployment = locate(layouts, deployment_id)
    shards = list(zip(workspace.clients, layouts, strict=True))
    members = publish.members_if_published(layout, deployment)
    active = layout.active.members if layout.active and layout.active is not deployment else {}
    own = {
        model: layout.catalog.relations[name] for model, name in members.items() if active.get(model) != name
    }
    tables = tuple(
        _measure(shards, deployment, table, active.get(model))
        for model, table in own.items()
        if not table.is_view
    )
    audits = _run_audits(workspace, layouts, deployment_id, own)
    objections = (
        *_stoppages(shards, own),
        *(text for table in tables for text in _table_objections(table, workspace.graph.settings.readiness)),
        *(
            text
            for client, layout in shards
            for text in history_objections(client, layout, deployment_id, own)
        ),
        *filter(None, map(_audit_objection, audits)),
    )
    return Readiness(deployment_id, not objections, tuple(dict.fromkeys(objections)), tables, audits)


def require_passing_audits(workspace: Workspace, deployment_id: str, catalogs: Sequence[Catalog]) -> None:
    """Refuses if a staged deployment fails its audits.

    A repeated build finds its virtual models already staged, and must not get past the audits that stopped
    the first one.
    """
    layouts = workspace.layouts(catalogs)
    audits = _run_audits(workspace, layouts, deployment_id, layouts[0].deployment(deployment_id).replaces)
    hint = f"{deployment_id} stays staged. To build only the direct pipelines, name them with --select."
    if failures := [
        Diagnostic(f"In the staged changes, {objection}.", audit.file, audit.line, hint=hint)
        for audit in audits
        if (objection := _audit_objection(audit))
    ]:
        raise Refused(failures)


def _measure(
    shards: Sequence[tuple[Client, Layout]], deployment: Deployment, table: Relation, active: str | None
) -> TableReadiness:
    model = table.marked.name
    if not shards[0][1].is_sharded(model):
        shards = shards[:1]
    # Count the active table first, so that rows arriving between the two counts cannot lower the ratio.
    before = None
    if active and all(active in layout.catalog.relations for _, layout in shards):
        before = sum(count_merged(client, active) for client, _ in shards)
    rows = sum(count_merged(client, table.name) for client, _ in shards)
    lags, error = [], None
    try:
        lags = [read_lag(client, layout, layout.catalog.relations[table.name]) for client, layout in shards]
    except ServerError as failure:
        error = failure.summary
    lost = (layout.deployments[deployment.id].lost.get(model, 0) for _, layout in shards)
    return TableReadiness(
        model=model,
        staged_rows=rows,
        active_rows=before,
        row_ratio=rows / before if before else None,
        lag=max((lag for lag in lags if lag is not None), default=None),
        lost_rows=0 if deployment.promotion else sum(lost),
        error=error,
    )


def _stoppages(shards: Sequence[tuple[Client, Layout]], own: Mapping[str, Relation]) -> Iterator[str]:
    """Stalls, holds and broken relays. Each keeps rows from the tables, even where no lag can be measured."""
    for client, layout in shards:
        feeds = {layout.feeds[table.name].name for table in own.values() if table.name in layout.feeds}
        for source, view in read_stalls(client).items():
            if view in feeds:
                yield f"{view} throws on live rows, and stalls the source {source}"
        for table in own.values():
            if (source := table.definition.source or "") and layout.is_held(source):
                yield f"the source {source} is held, so no rows reach its models"
            if layout.lost_its_relay(table):
                yield f"{table.marked.name} may have missed rows while the relay of {source} was broken"


def _table_objections(table: TableReadiness, limits: ReadinessLimits) -> Iterator[str]:
    if table.lag is not None and table.lag > limits.maximum_lag:
        yield f"{table.model} trails its input by {table.lag:,}s (maximum_lag is {limits.maximum_lag}s)"
    if table.row_ratio is not None and table.row_ratio < limits.minimum_staged_row_ratio:
        yield (
            f"{table.model} has {table.staged_rows:,} rows against {table.active_rows:,} active "
            f"(minimum_staged_row_ratio is {limits.minimum_staged_row_ratio:g})"
        )
    if table.error:
        yield f"{table.model} fails on its newest input: {table.error}"
    if table.lost_rows:
        yield f"{table.model} would lose the history of {table.lost_rows:,} source rows"


def _run_audits(
    workspace: Workspace, layouts: Sequence[Layout], deployment_id: str, models: Collection[str]
) -> tuple[AuditResult, ...]:
    """Runs the audits that read one of the models, as they would run if the deployment were published."""
    previews = [Layout(layout.graph, layout.catalog) for layout in layouts]
    for preview in previews:
        deployment = preview.deployment(deployment_id)
        members = publish.members_if_published(preview, deployment)
        preview.live = preview.members(replace(deployment, members=members))
    return tuple(
        run_audit(workspace.clients, previews, False, audit)
        for audit in workspace.graph.audits
        if any(name in models for name in audit.inputs)
    )


def _audit_objection(audit: AuditResult) -> str | None:
    if audit.error:
        return audit.error.message if audit.severity == "error" else None
    if audit.outcome != "failed":
        return None
    return f"the audit {audit.name} found {counted(audit.violations, 'failing row')}"
