"""Plans the clean-up of deployments that nothing needs any more."""

from collections.abc import Mapping, Sequence

from streambuild.catalog import Catalog, Relation
from streambuild.catalog.details import Deployment
from streambuild.compiler.graph import Graph, reachable
from streambuild.planner.deployments.publish import missing_parts, published_before, published_tables
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Action, Change, Plan
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import drop_models
from streambuild.sql import names


def plan_janitor(
    graph: Graph, catalogs: Sequence[Catalog], retention_days: int, rollbacks: int, run_id: str
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    kept = _reasons_to_keep([draft.layout for draft in drafts], retention_days, rollbacks)
    for draft in drafts:
        _plan_shard(draft, kept, retention_days)
    return assemble("janitor", drafts)


def _reasons_to_keep(layouts: Sequence[Layout], retention_days: int, rollbacks: int) -> dict[str, str]:
    """One verdict for all shards, whose clocks may differ."""
    kept = {
        deployment.id: f"{'active' if deployment.promotion else 'staged'} within {_days(retention_days)}"
        for layout in layouts
        for deployment in layout.deployments.values()
        if retention_days and layout.catalog.now - _last_use(layout, deployment) < retention_days * 86400
    }
    # One that `destroy` has emptied must not take the place of one that has tables to return to.
    whole = [
        earlier.id
        for earlier in published_before(layouts[0])
        if earlier.members
        and all(
            earlier.id in layout.deployments and not missing_parts(layout, layout.deployments[earlier.id])
            for layout in layouts
        )
    ]
    kept |= dict.fromkeys(whole[:rollbacks], "kept for rollback")
    return kept | {layout.active.id: "active" for layout in layouts if layout.active}


def _last_use(layout: Layout, deployment: Deployment) -> int:
    """When it was staged or, if it has been active, when another took its place."""
    if not deployment.promotion:
        return deployment.created_at
    successors = (other for other in layout.deployments.values() if other.promotion > deployment.promotion)
    return min((other.promoted_at or 0 for other in successors), default=layout.catalog.now)


def _plan_shard(draft: Draft, kept: Mapping[str, str], retention_days: int) -> None:
    layout, step = draft.layout, draft.step("Drop deployments")
    tables = [table for table in draft.catalog.marked("model", draft.project) if table.marked.deployment]
    wanted = [deployment for deployment in layout.deployments.values() if deployment.id in kept]
    needed = reachable(
        published_tables(layout).union(*(deployment.members.values() for deployment in wanted)),
        {table.name: table.definition.reads.values() for table in tables},
    )
    doomed: list[Relation] = []
    for key in sorted({*layout.deployments, *(table.marked.deployment or "" for table in tables)}):
        own = [table for table in tables if table.marked.deployment == key]
        unused = [table for table in own if table.name not in needed]
        shared = ", ".join(table.name for table in own if table.name in needed)
        deployment, record = layout.deployments.get(key), names.deployment_record(key)
        # Its record stays as long as all of it does, since it can then still be returned to.
        is_whole = not unused and (deployment is None or needed.issuperset(deployment.members.values()))
        action: Action = "keep" if key in kept or (shared and is_whole) else "drop"
        if action == "keep":
            reason = kept.get(key) or f"shared: a kept deployment uses {shared}"
        else:
            dropping = ", ".join(table.name for table in unused) or "its record"
            reason = f"{_why_unwanted(deployment, retention_days)}; drops {dropping}"
            reason += f"; keeps the shared {shared}" if shared else ""
            doomed += [draft.catalog.relations[record], *unused] if deployment else unused
        draft.changes.append(
            Change(action=action, kind="deployment", name=key, relation=record, reason=reason)
        )
    _drop_dangling_views(draft, step)
    drop_models(draft, step, doomed)


def _drop_dangling_views(draft: Draft, step: StepDraft) -> None:
    for table, view in draft.layout.feeds.items():
        if view.marked.deployment and not draft.catalog.has(table):
            step.switch.append(draft.drop_view(view.name))
            reason = f"{table} is gone, so this view fails every insert into its input"
            draft.changes.append(
                Change(action="drop", kind="view", name=view.marked.name, relation=view.name, reason=reason)
            )


def _why_unwanted(deployment: Deployment | None, retention_days: int) -> str:
    if deployment is None:
        return "no longer shared"
    state = "not needed for rollback" if deployment.promotion else "never published"
    age = f", and not {'active' if deployment.promotion else 'staged'} within {_days(retention_days)}"
    return state + age * bool(retention_days)


def _days(number: int) -> str:
    return "the last day" if number == 1 else f"the last {number} days"
