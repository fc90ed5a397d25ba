"""Adds to a plan what the schema registries say of its sources."""

from collections.abc import Iterable
from dataclasses import replace

from streambuild.planner.plan import Plan
from streambuild.warehouse.schema_fit import find_misfits
from streambuild.workspace import Workspace


def with_schema_warnings(plan: Plan, workspace: Workspace, names: Iterable[str]) -> Plan:
    sources = (workspace.graph.sources[name] for name in sorted(names))
    misfits, notes = find_misfits(workspace.clients[0], workspace.graph.settings.root, sources)
    warnings = (f"{misfit.message} {misfit.cure}" for misfit in misfits)
    return replace(plan, warnings=(*plan.warnings, *warnings), notes=(*plan.notes, *notes))
