"""Plans for the commands that steer a Kafka source's consumer."""

from streambuild.actions.sources import managed_source
from streambuild.planner.plan import Plan
from streambuild.planner.sources import pauses
from streambuild.sql import names
from streambuild.warehouse.consumers import is_stopped_by_hand
from streambuild.workspace import Workspace


def plan_pause(workspace: Workspace, name: str, *, writing: bool = False) -> Plan:
    source, catalogs = managed_source(workspace, name), workspace.catalogs(writing=writing)
    return pauses.plan_pause(workspace.graph, catalogs, source, names.new_run_id())


def plan_resume(workspace: Workspace, name: str, *, writing: bool = False) -> Plan:
    source, catalogs = managed_source(workspace, name), workspace.catalogs(writing=writing)
    consuming = [
        not (layout.is_paused(name) or is_stopped_by_hand(client, name))
        for client, layout in zip(workspace.clients, workspace.layouts(catalogs), strict=True)
    ]
    return pauses.plan_resume(workspace.graph, catalogs, source, consuming, names.new_run_id())
