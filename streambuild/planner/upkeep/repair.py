"""Plans the safe repairs of `doctor --fix`. None can lose a row."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from streambuild.catalog import WORK_PREFIX, Catalog
from streambuild.compiler.graph import Graph
from streambuild.planner.deployments.publish import point_stable_views
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change, Plan
from streambuild.planner.upkeep.breakage import find_breakage
from streambuild.sql import names

COMMAND = "doctor --fix"


def plan_healing(
    graph: Graph, catalogs: Sequence[Catalog], held: Sequence[Collection[str]], run_id: str
) -> Plan:
    """Every writer heals as it takes the lock. So this plan shows that work, but its own step is slight."""
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft, sources in zip(drafts, held, strict=True):
        lock, work = draft.catalog.relations.get(names.LOCK), draft.catalog.work
        run = lock.mark.name if lock and lock.mark else "unknown"
        if lock:
            _record(draft, "lock", names.LOCK, f"free it from the dead run {run}")
        for source in sources:
            _record(draft, source, names.feed(source), "release the held source")
        if work:
            reason = "finish the dead run's switch if it was committed, then drop its scaffolding"
            _record(draft, "leftovers", f"{WORK_PREFIX}*", reason)
        remains = [f"{names.LOCK}_dead_{run}", *(relation.name for relation in work)]
        draft.step("Clear the dead run's remains").prepare.append(Statement(draft.ddl.drop(*remains)))
    # Healing changes the catalog before a basis could be compared.
    return replace(assemble(COMMAND, drafts), basis="")


def plan_repair(graph: Graph, catalogs: Sequence[Catalog], run_id: str) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        step, layout = draft.step("Repair views"), draft.layout
        for finding in find_breakage(layout):
            if finding.fixable and finding.kind == "stable_view":
                assert finding.model
                point_stable_views(draft, step, {finding.model: layout.live[finding.model]})
            elif finding.fixable:
                step.switch.append(draft.drop_view(finding.subject))
                _record(
                    draft, finding.model or finding.subject, finding.subject, "drop it: its target is gone"
                )
                draft.notes.append(
                    "Afterwards, `streambuild build --changed` creates the missing models again."
                )
    return assemble(COMMAND, drafts)


def _record(draft: Draft, name: str, relation: str, reason: str) -> None:
    draft.changes.append(Change(action="update", kind="repair", name=name, relation=relation, reason=reason))
