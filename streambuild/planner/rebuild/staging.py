"""Plans the virtual part of a build: the closure is built beside what is live, as a deployment."""

from dataclasses import replace

from streambuild.catalog import Relation
from streambuild.catalog.details import Deployment
from streambuild.planner.deployments.publish import published_tables
from streambuild.planner.operations.audits import Audit
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.moves import leaving_members
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.rebuild.shadows import Rebuild
from streambuild.planner.refreshes import reload_readers
from streambuild.planner.sources.lookups import swap_in_sources
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import dropped
from streambuild.sql import names


def plan_staging(rebuild: Rebuild, auditing: StepDraft, scope: Scope, prune: bool) -> None:
    closure, step, draft = rebuild.closure, rebuild.step, rebuild.draft
    layout, deployment_id = draft.layout, closure.deployment
    assert deployment_id
    _check_names(rebuild.closure)
    _refuse_direct_stalls(closure)
    draft.stop_if_refused()
    rebuild.prepare(scope.models)
    # A step of their own, so that the deployment outlasts their failure.
    if audits := rebuild.audits(closure.final):
        outcome = "The deployment stays staged, for you to look into. Nothing after it was built."
        auditing.checks.append(Audit(tuple(audits), outcome))
    _drop_stalling_views(rebuild)
    swap_in_sources(closure, step)
    rebuild.switch()
    reload_readers(draft, step, list(map(closure.final, closure.source_shadows)), ())
    active = layout.active_members
    # A model that is gone makes way for one that has taken its name, with or without --prune.
    taken = {model.relation for model in closure.models.values()}
    former = [live for model in closure.models.values() if (live := layout.live_of(model))]
    heirs = {model.renamed_from: name for name, model in closure.models.items() if name not in layout.live}
    leaving = leaving_members(layout, scope.models)
    removed = {
        name: live
        for name, live in layout.removed_members.items()
        if prune or live.definition.relation in taken or name in heirs
    }
    deployment = Deployment(
        id=deployment_id,
        created_at=draft.catalog.now,
        members={name: relation for name, relation in active.items() if name not in (*removed, *leaving)}
        | {name: closure.final(name) for name in closure.models},
        replaces={name: active.get(name, "") for name in (*closure.models, *removed)},
        lost=rebuild.guard.lost,
        moves={live.name: live.identity for live in former if not live.marked.deployment},
    )
    step.switch.append(
        Statement(
            draft.ddl.create_record(names.deployment_record(deployment_id), draft.record_mark(deployment))
        )
    )
    for name, live in removed.items():
        fate = f"renamed to {heirs[name]}" if name in heirs else "no longer in the project"
        draft.changes.append(
            replace(dropped(live, ""), action="stage", reason=f"{fate}; left out of the deployment")
        )


def _check_names(closure: Closure) -> None:
    draft, layout = closure.draft, closure.draft.layout
    hint = "Give another --deployment-id, or none."
    tables = draft.catalog.marked("model", draft.project)
    if closure.deployment in {*layout.deployments, *(table.marked.deployment for table in tables)}:
        draft.refuse(f"The deployment {closure.deployment} exists already.", hint)
        return
    staying = {
        live.definition.relation: name
        for name, live in layout.active_tables.items()
        if name not in closure.models and (name in layout.graph.models or name in layout.graph.disabled)
    }
    for model in closure.models.values():
        for name in (closure.final(model.name), names.feed(model.name, closure.deployment)):
            if draft.catalog.has(name):
                draft.refuse(f"{name} exists already.", hint)
        if other := staying.get(model.relation):
            draft.refuse(
                f"{model.relation} is still the name of `{other}`.",
                f"Select `{other}` too, or choose another name.",
                model.file,
            )
        holder = draft.catalog.relations.get(model.relation)
        if holder and not draft.owns(holder):
            draft.warnings.append(
                f"{model.relation} exists and is not this project's. Promoting will need --take-over, "
                "which drops it."
            )


def _refuse_direct_stalls(closure: Closure) -> None:
    """Staging comes first and releases the source, so the new tables would get each further retry."""
    draft = closure.draft
    for source in dict.fromkeys(model.source for model in closure.tables):
        view = draft.catalog.relations.get(draft.catalog.arrivals_at(source).stalled_by or "")
        if view and draft.owns(view) and view.marked.role == "feed" and not view.marked.deployment:
            draft.refuse(
                f"`{view.marked.name}` stalls {source}, so a table staged now would count each retry.",
                f"First build its fix with --select {view.marked.name}, or destroy it. Then run this again.",
            )


def _drop_stalling_views(rebuild: Rebuild) -> None:
    """While any deployment's copy of a broken model throws, the stream stays stalled for all of them."""
    draft, relations = rebuild.draft, rebuild.draft.catalog.relations
    throwers = {arrivals.stalled_by for arrivals in draft.catalog.arrivals.values()}

    def version(table: str, view: Relation) -> tuple[str, str | None]:
        live = relations.get(table)
        return view.marked.name, live.definition.fingerprint if live and live.mark else None

    feeds = {table: view for table, view in draft.layout.feeds.items() if view.marked.deployment}
    broken = {version(table, view) for table, view in feeds.items() if view.name in throwers}
    published = published_tables(draft.layout)
    for table, view in feeds.items():
        if view.marked.name in rebuild.closure.models and version(table, view) in broken:
            rebuild.step.switch.append(draft.drop_view(view.name))
            reason = "it stalls the stream; its table gets no more rows"
            reason += ", so promote the new deployment soon" * (table in published)
            draft.changes.append(
                Change(action="drop", kind="view", name=view.marked.name, relation=view.name, reason=reason)
            )
