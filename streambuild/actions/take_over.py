"""The plan of a build that takes over an installation which was written by hand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from streambuild.actions.history import outline_histories
from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.selectors import select
from streambuild.errors import Diagnostic, Refused
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.history.choices import choose_histories
from streambuild.planner.hooks import plan_hooks
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Plan, basis_of
from streambuild.planner.rebuild.build import plan_build
from streambuild.planner.rebuild.intent import intent_of
from streambuild.planner.rebuild.preconditions import check_preconditions
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.take_over.matching import Handover, find_handover
from streambuild.planner.take_over.plan import plan_handover
from streambuild.planner.take_over.way_back import DIRECTORY, way_back
from streambuild.sql import names
from streambuild.workspace import Workspace


def plan_take_over(workspace: Workspace, catalogs: Sequence[Catalog], request: BuildRequest) -> Plan | None:
    """None if the selection has no hand-written view to replace, and an ordinary build will do."""
    graph, run_id = workspace.graph, names.new_run_id()
    if not any(catalog.dependents for catalog in catalogs):
        return None
    selected = select(graph, request.select) if request.select else set(graph.models)
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    handovers = [find_handover(draft, request, selected) for draft in drafts]
    if not any(handover.models for handover in handovers):
        return None
    models = handovers[0].models
    if odd := {name for each in handovers for name in each.models.keys() ^ models.keys()}:
        message = f"The shards differ: only some have a hand-written view for {', '.join(sorted(odd))}."
        raise Refused([Diagnostic(message, hint="Make them alike first.")])
    needed = graph.upstream({*selected, *models})
    others = _others(drafts[0], handovers[0], needed)
    sources = tuple(name for name in graph.sources if name in graph.upstream(models))
    outside = Outside(secret_digests=workspace.read_secrets(handovers[0].consumers))
    afterwards = []
    for draft, handover in zip(drafts, handovers, strict=True):
        check_preconditions(draft, Scope({}, sources, {}), len(drafts))
        afterwards.append(plan_handover(draft, handover, others, outside))
    plan_hooks(drafts, {*models, *others, *sources})
    plan = _joined(assemble("build", drafts), _plan_others(workspace, afterwards, others, models, run_id))
    plan, notes = _with_ways_back(plan, drafts, handovers, others), []
    sinks = (name for name, sink in graph.sinks.items() if sink.model in (*models, *others))
    if later := [*_not_built(graph, drafts[0].layout, needed - {*models, *others}), *sinks]:
        notes.append(f"Nothing else is built in a take-over. Build again for {', '.join(later)}.")
    warnings = [
        "Kafka divides the partitions anew as the shards' consumers change, which can redeliver a batch."
    ] * bool(len(drafts) > 1 and handovers[0].consumers)
    return replace(
        plan,
        notes=(*plan.notes, *notes),
        warnings=(*plan.warnings, *warnings),
        basis=basis_of(catalogs, plan.changes),
        arguments=tuple(request.arguments()),
        intent=tuple(intent_of(graph, Scope({}, sources, {}), request, plan.changes)),
    )


def with_replaced_ddl(plan: Plan, graph: Graph, catalogs: Sequence[Catalog]) -> Plan:
    """For an ordinary build, which may replace hand-written relations too."""
    taken = {gate.subject for gate in plan.gates if gate.kind == "take_over"}
    holders = {
        name
        for catalog in catalogs
        for name in taken
        if name in catalog.relations and not catalog.relations[name].mark
    }
    if not (replaced := {name: model for name, model in graph.models.items() if model.relation in holders}):
        return plan
    drafts = [Draft(graph, catalog, plan.run_id) for catalog in catalogs]
    return _with_ways_back(plan, drafts, [Handover()] * len(drafts), replaced)


def _with_ways_back(
    plan: Plan, drafts: Sequence[Draft], handovers: Sequence[Handover], others: Mapping[str, Model]
) -> Plan:
    scripts = {
        f"{DIRECTORY}/{plan.run_id}{f'_shard{number}' * (len(drafts) > 1)}.sql": way_back(
            draft, handover, others
        )
        for number, (draft, handover) in enumerate(zip(drafts, handovers, strict=True), 1)
    }
    note = f"The replaced objects' DDL is saved in {DIRECTORY}/, as a script that puts them back."
    return replace(plan, notes=(*plan.notes, note), ways_back=scripts)


def _others(draft: Draft, handover: Handover, needed: Collection[str]) -> dict[str, Model]:
    """The models that no insert runs, such as views, whose names hand-written objects have."""
    graph, others = draft.graph, dict[str, Model]()
    sources = (name for name, source in graph.sources.items() if draft.catalog.has(source.relation))
    present = {*handover.models, *handover.consumers, *draft.layout.live, *sources}
    for name, model in graph.models.items():
        holder = draft.catalog.relations.get(model.relation)
        is_ready = (
            name in needed and model.mode == "direct" and present.union(others).issuperset(model.inputs)
        )
        if is_ready and holder and not holder.mark and not model.is_streaming:
            others[name] = model
    return others


def _plan_others(
    workspace: Workspace,
    catalogs: Sequence[Catalog],
    others: Collection[str],
    taken: Collection[str],
    run_id: str,
) -> Plan:
    request = BuildRequest(select=(*others, *taken))
    # The sinks of these models wait for the next build.
    sinks = {name: sink for name, sink in workspace.graph.sinks.items() if sink.model not in request.select}
    # Hooks may name the tables that are yet to be taken over, so they wait for the cutover.
    graph = replace(workspace.graph, sinks=sinks, hooks=())
    choices = choose_histories(workspace.layouts(catalogs), others, others, request)
    scope = Scope(dict.fromkeys(others, "hand-written"), (), choices)
    outlines = outline_histories(graph, workspace.clients, catalogs, scope, request)
    return plan_build(graph, catalogs, request, scope, Outside(), outlines, run_id)


def _joined(first: Plan, second: Plan) -> Plan:
    """The second runs first, since a hand-written view may read a materialized one that the cutover drops."""
    return replace(
        first,
        changes=(*first.changes, *second.changes),
        gates=tuple(dict.fromkeys((*first.gates, *second.gates))),
        warnings=tuple(dict.fromkeys((*first.warnings, *second.warnings))),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        stages=(*second.stages, *first.stages),
        checks=tuple((*ours, *theirs) for ours, theirs in zip(first.checks, second.checks, strict=True)),
        proofs=second.proofs,
    )


def _not_built(graph: Graph, layout: Layout, candidates: Collection[str]) -> list[str]:
    return [name for name in graph.models if name in candidates and name not in layout.live]
