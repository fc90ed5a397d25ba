"""Plans a build: sources first, then the virtual closure, then the direct one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph, Model
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.history.outline import Outline
from streambuild.planner.hooks import plan_hooks
from streambuild.planner.plan import Change, Plan
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.direct import plan_direct
from streambuild.planner.rebuild.intent import intent_of
from streambuild.planner.rebuild.preconditions import check_preconditions
from streambuild.planner.rebuild.row_floors import row_floor
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.rebuild.shadows import Rebuild
from streambuild.planner.rebuild.staging import plan_staging
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.sinks.build import SinkBuild
from streambuild.planner.sources.file import reshaped_files
from streambuild.planner.sources.kind import ShardBuild
from streambuild.planner.sources.kinds import planner_of
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import disconnect_source, dropped
from streambuild.sql import names
from streambuild.sql.secrets import Reveal


def plan_build(
    graph: Graph,
    catalogs: Sequence[Catalog],
    request: BuildRequest,
    scope: Scope,
    outside: Outside,
    outlines: Mapping[str, Outline],
    run_id: str,
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    stages = scope.of_mode(graph, "virtual") or (
        request.prune and not scope.already_staged and any(draft.layout.removed_members for draft in drafts)
    )
    deployment = (request.deployment_id or run_id) if stages else None
    for shard, draft in enumerate(drafts):
        check_preconditions(draft, scope, len(drafts))
        draft.stop_if_refused()
        _plan_shard(draft, request, scope, outside, outlines, deployment, shard)
    plan_hooks(drafts, {*scope.sources, *scope.of_mode(graph, "direct")})
    plan = assemble("build", drafts, deployment)
    intent = tuple(intent_of(graph, scope, request, plan.changes))
    return replace(plan, arguments=tuple(request.arguments()), intent=intent)


def _plan_shard(
    draft: Draft,
    request: BuildRequest,
    scope: Scope,
    outside: Outside,
    outlines: Mapping[str, Outline],
    deployment: str | None,
    shard: int,
) -> None:
    graph = draft.graph
    sink_setup = draft.step("Prepare sinks")
    setup, staging, auditing, direct, finish = (
        draft.step(title)
        for title in (
            "Prepare sources",
            f"Stage {deployment}",
            f"Audit {deployment}",
            "Build models",
            "Connect sources",
        )
    )
    stand_ins: dict[str, Callable[[Reveal], str]] = {}
    reshaped = reshaped_files([draft.layout], outside).intersection(scope.sources)
    virtual_closure, direct_closure = (
        Closure(
            draft,
            _models(graph, scope, mode),
            name,
            scope.sources,
            source_stand_ins=stand_ins,
            reshaped_files=reshaped,
        )
        for mode, name in (("virtual", deployment), ("direct", None))
    )
    build = ShardBuild(
        draft, outside, scope.models, virtual_closure, direct_closure, setup, staging, direct, finish
    )
    for name in scope.sources:
        planner_of(graph.sources[name]).plan_build(build)
    draft.stop_if_refused()
    if deployment:
        plan_staging(
            Rebuild(virtual_closure, staging, request, outside, outlines), auditing, scope, request.prune
        )
    plan_direct(Rebuild(direct_closure, direct, request, outside, outlines), scope, request.prune)
    direct.row_floor = row_floor(direct_closure, request.allow_shrinking)
    sink_steps = sink_setup, direct, draft.step("Clear sinks away")
    SinkBuild(draft, request, outside, shard, scope.models, direct_closure, *sink_steps).plan()
    _plan_removed_sources(draft, finish, request.prune)
    _add_notes(draft, scope, request)


def _models(graph: Graph, scope: Scope, mode: str) -> dict[str, Model]:
    return {name: graph.models[name] for name in scope.of_mode(graph, mode)}


def _plan_removed_sources(draft: Draft, step: StepDraft, prune: bool) -> None:
    leaving = {change.relation for change in draft.changes if change.action in ("drop", "replace")}
    for role in ("kafka", "stream", "lookup", "postgres"):
        for relation in draft.catalog.marked(role, draft.project):
            name = relation.marked.name
            if name in draft.graph.sources:
                continue
            readers = draft.layout.readers_of([names.raw(name), names.stream(name)])
            users = sorted({live.marked.name for live in readers if live.name not in leaving})
            if prune and not users:
                disconnect_source(draft, step, name, "no longer in the project")
            else:
                fate = f"{', '.join(users)} still read it" if users else "--prune disconnects it"
                reason = f"no longer in the project; {fate}"
                draft.changes.append(
                    Change(action="keep", kind="source", name=name, relation=relation.name, reason=reason)
                )


def _add_notes(draft: Draft, scope: Scope, request: BuildRequest) -> None:
    graph, layout = draft.graph, draft.layout
    for name, pipeline in graph.disabled.items():
        relation = layout.live[name].name if name in layout.live else ""
        draft.changes.append(
            Change(
                action="skip",
                kind="table",
                name=name,
                relation=relation,
                pipeline=pipeline,
                reason="disabled",
            )
        )
    if not request.prune:
        reason = "no longer in the project; --prune leaves it out of the next deployment"
        draft.changes += [
            replace(dropped(live, ""), action="keep", reason=reason)
            for name, live in layout.removed_members.items()
            if all(graph.models[model].renamed_from != name for model in scope.models)
        ]
    if idle := [name for name in scope.idle if scope.choices[name].history == "forward_only"]:
        draft.notes.append(
            f"Forward-only and unchanged, so not rebuilt: {', '.join(idle)}. --keep-history would recompute."
        )
    draft.notes += [
        f"{name} takes over no table: "
        + ("it has one already." if name in layout.live else f"no model `{old}` is built here.")
        for name in scope.models
        if (old := graph.models[name].renamed_from)
        and layout.live
        and (old in layout.live) == (name in layout.live)
    ]
    if scope.already_staged:
        draft.notes.append(
            "The virtual changes are staged already. "
            f"Publish them with `streambuild deployment promote {scope.already_staged}`."
        )
    elif (
        not request.select
        and not scope.of_mode(graph, "virtual")
        and any(p.mode == "virtual" for p in graph.pipelines.values())
    ):
        draft.notes.append("No virtual model has changed, so no deployment is made.")
    consuming = Counter(
        (source, "retained" if deployment.promotion else "staged")
        for deployment in layout.deployments.values()
        if deployment is not layout.active
        for source in {
            live.definition.source
            for live in layout.members(deployment).values()
            if live.name in layout.feeds
        }
    )
    draft.notes += [
        f"{count} {state} {'deployment still consumes' if count == 1 else 'deployments still consume'} "
        f"{source}; `streambuild janitor` drops those that nothing needs."
        for (source, state), count in consuming.items()
    ]
