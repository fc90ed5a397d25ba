"""Plans for promoting, rolling back and cleaning up deployments."""

from streambuild.deployments.readiness import audit_deployment
from streambuild.executor.lock import read_holder
from streambuild.planner.deployments import janitor, publish
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Plan
from streambuild.sql import names
from streambuild.workspace import Workspace


def plan_promotion(workspace: Workspace, deployment_id: str, *, writing: bool = False) -> Plan:
    graph, run_id = workspace.graph, names.new_run_id()
    catalogs = workspace.catalogs(writing=writing)
    # Planned once without objections, since an incomplete deployment cannot even be audited.
    plan = publish.plan_promotion(graph, catalogs, deployment_id, (), run_id)
    is_staged = not Layout(graph, catalogs[0]).deployment(deployment_id).promotion
    if is_staged and (objections := audit_deployment(workspace, deployment_id, catalogs).objections):
        plan = publish.plan_promotion(graph, catalogs, deployment_id, objections, run_id)
    return workspace.checked(plan)


def plan_rollback(workspace: Workspace, deployment_id: str | None, *, writing: bool = False) -> Plan:
    """Without an id, to the deployment that was active before the present one."""
    holders = [read_holder(client) for client in workspace.clients]
    catalogs = workspace.catalogs(writing=writing)
    # Repeating a rollback that was killed after its commit must not undo it.
    for holder in filter(None, holders):
        is_rollback = holder.who.command == "deployment rollback"
        if deployment_id is None and is_rollback and publish.has_published(catalogs[0], holder.run_id):
            active = Layout(workspace.graph, catalogs[0]).active
            deployment_id = active.id if active else None
    return workspace.checked(
        publish.plan_rollback(workspace.graph, catalogs, deployment_id, names.new_run_id())
    )


def plan_janitor(
    workspace: Workspace, retention_days: int = 7, rollbacks: int = 2, *, writing: bool = False
) -> Plan:
    catalogs = workspace.catalogs(writing=writing)
    return janitor.plan_janitor(workspace.graph, catalogs, retention_days, rollbacks, names.new_run_id())
