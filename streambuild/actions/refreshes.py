"""The plan for `refresh`."""

from collections.abc import Sequence

from streambuild.planner import refreshes
from streambuild.planner.plan import Plan
from streambuild.sql import names
from streambuild.workspace import Workspace


def plan_refresh(workspace: Workspace, selectors: Sequence[str], *, writing: bool = False) -> Plan:
    catalogs = workspace.catalogs(writing=writing)
    workspace.hide_passwords()
    return refreshes.plan_refresh(workspace.graph, catalogs, selectors, names.new_run_id())
