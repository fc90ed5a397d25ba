"""Plans the direct part of a build: the closure replaces what is live."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from streambuild.catalog import Relation, are_typed
from streambuild.catalog.details import FeedDetails
from streambuild.compiler.graph import Model
from streambuild.planner.dependents import check_dependents, refuse_dependents
from streambuild.planner.difference import loses_columns
from streambuild.planner.distributed import follow_cluster
from streambuild.planner.draft import Draft
from streambuild.planner.plan import Change, Gate
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.in_place import update_in_place
from streambuild.planner.rebuild.moves import leave_deployments
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.rebuild.shadows import Rebuild
from streambuild.planner.rebuild.shared_tables import create_pipes, drop_pipes
from streambuild.planner.rebuild.views import plan_comparing_views
from streambuild.planner.refreshes import reload_readers
from streambuild.planner.sources.lookups import swap_in_sources
from streambuild.planner.upkeep.removal import drop_models, dropped, fronts_of, lost_with
from streambuild.sql import names
from streambuild.sql.additions import undeclared
from streambuild.sql.stored import handwritten_refreshes


def plan_direct(rebuild: Rebuild, scope: Scope, prune: bool) -> None:
    closure, step, draft = rebuild.closure, rebuild.step, rebuild.draft
    models = closure.models.values()
    for model in models:
        _claim_names(closure, model)
    draft.stop_if_refused()
    rebuild.prepare(scope.models)
    step.audits += rebuild.audits(closure.shadow)
    replaced = [live for model in models if (live := draft.layout.predecessor(model))]
    heirs = {model.renamed_from: model.name for model in models if model.name not in draft.layout.live}
    orphans = list(_orphans(closure))
    pruned = [relation for relation in orphans if prune or relation.marked.name in heirs]
    feeds = {names.feed(model.name) for model in closure.tables}
    stopped = list(_views_to_stop(closure, {relation.name for relation in pruned}))
    reconnected = [view for view in stopped if view.marked.name in scope.idle]
    silenced = [
        draft.catalog.relations.get(view.details(FeedDetails).target)
        for view in stopped
        if view not in reconnected
    ]
    affected = [*replaced, *pruned, *filter(None, silenced)]
    draft.protect((model.pipeline for model in models), affected)
    going_on = [draft.graph.models[view.marked.name] for view in reconnected]
    draft.hold(step, (relation.built.source for relation in affected if relation.built))
    draft.hold(step, (model.source for model in going_on))
    untyped = {model.relation: closure.before(model.name) for model in models if not are_typed(model.columns)}
    refreshes = _replace_handwritten_refreshes(closure)
    check_dependents(draft, {model.relation: model.columns for model in models}, feeds | refreshes, untyped)

    old_views = {view.name for view in stopped} | (feeds & draft.catalog.relations.keys()) | refreshes
    may_stay = plan_comparing_views(closure, step)
    step.switch += [
        replace(draft.drop_view(name), parallel_group="drops", renews=name if name in may_stay else None)
        for name in sorted(old_views)
    ]
    step.switch += drop_pipes(closure)
    gone = {relation.marked.name for relation in pruned} - draft.graph.models.keys()
    drop_models(draft, step, [*fronts_of(draft, gone, "distributed"), *pruned])
    swap_in_sources(closure, step)
    rebuild.switch(going_on, may_stay)
    step.switch += create_pipes(closure)
    swapped = [*map(closure.final, closure.models), *map(closure.final, closure.source_shadows)]
    reload_readers(draft, step, swapped, [relation.name for relation in (*pruned, *replaced)])
    leave_deployments(closure, step)
    for model in draft.graph.models.values():
        live = draft.layout.live.get(model.name)
        is_built = model.name in scope.models or (scope.already_staged and model.mode == "virtual")
        if live and not is_built and bool(live.marked.deployment) == (model.mode == "virtual"):
            update_in_place(draft, step, model, live)
            if additions := undeclared(live, live.definition.storage):
                draft.notes.append(
                    f"{live.name} has additions by hand, which its next rebuild drops: "
                    f"{', '.join(additions)}."
                )
    follow_cluster(draft, step, closure.models)
    draft.warnings += [
        f"{view.details(FeedDetails).target} is disabled and reads columns that change, so it gets no more "
        "rows. Enabling it rebuilds it."
        for view in stopped
        if view.marked.name in draft.graph.disabled
    ]
    _weigh_pruning(rebuild, [relation for relation in pruned if relation.marked.name in gone - heirs.keys()])
    for relation in orphans:
        if heir := heirs.get(relation.marked.name):
            draft.changes.append(replace(dropped(relation, ""), reason=f"renamed to {heir}"))
        else:
            _report_orphan(draft, relation, prune, stops=relation in silenced)


def _replace_handwritten_refreshes(closure: Closure) -> set[str]:
    """The names of the refreshable views whose tables scheduled models take over."""
    draft, replaced = closure.draft, set()
    for model in (model for model in closure.tables if model.schedule):
        for view in handwritten_refreshes(draft.catalog, model.relation):
            if view.target:
                replaced.add(name := view.place.name)
                reason = f"hand-written view; {names.feed(model.name)} takes its place"
                draft.changes.append(
                    Change(action="replace", kind="view", name=model.name, relation=name, reason=reason)
                )
    refuse_dependents(draft, replaced, {model.relation for model in closure.models.values()})
    return replaced


def _weigh_pruning(rebuild: Rebuild, pruned: list[Relation]) -> None:
    """Beside a new model on the same source it may be a rename, which nobody expects to cost rows."""
    draft = rebuild.draft
    with_new_models = {
        model.source for model in rebuild.closure.tables if not draft.layout.predecessor(model)
    }
    for relation in pruned:
        if (loss := lost_with(draft, relation)) and relation.definition.source in with_new_models:
            advice = f' If it was renamed, give the new model `renamed_from "{relation.marked.name}"`.'
            draft.gates.append(Gate("history_loss", relation.marked.name, loss + advice))
        elif loss:
            draft.warnings.append(loss)


def _claim_names(closure: Closure, model: Model) -> None:
    draft = closure.draft
    holder = draft.catalog.relations.get(model.relation)
    moves_here = holder and holder.mark and holder.mark.name in (model.name, model.renamed_from)
    draft.claim(model.relation, "model", "stable" if moves_here else "model")
    if model.storage:
        draft.claim(names.feed(model.name), "feed")
    other = holder.marked.name if holder and draft.owns(holder) else model.name
    if other in draft.graph.models and other not in closure.models and holder is draft.layout.live.get(other):
        draft.refuse(
            f"{model.relation} is still the table of `{other}`.", f"Select `{other}` too.", model.file
        )


def _orphans(closure: Closure) -> Iterator[Relation]:
    """Tables and views of models that are gone or have moved to another relation."""
    graph, layout = closure.draft.graph, closure.draft.layout
    reused = {model.relation for model in closure.models.values()}
    # A promotion drops these.
    virtual = (model for model in graph.models.values() if model.mode == "virtual")
    moving = {live.name for model in virtual if (live := layout.live_of(model))}
    for relation in layout.direct:
        name = relation.marked.name
        still_serves = name in graph.models and name not in closure.models and layout.live[name] is relation
        still_serves = still_serves or relation.name in moving
        if relation.name not in reused and name not in graph.disabled and not still_serves:
            yield relation


def _views_to_stop(closure: Closure, pruned: Collection[str]) -> Iterator[Relation]:
    """Those that fill a table being replaced, and leftovers whose input may change under them."""
    draft = closure.draft
    replaced = {model.relation: model for model in closure.models.values()}
    reshaped = set(pruned)
    for name, model in replaced.items():
        live = draft.catalog.relations.get(name)
        built = live.built if live else None
        old_key = built.dictionary.key if built and built.dictionary else ()
        if built and (loses_columns(built.columns, model.columns) or old_key not in ((), model.key)):
            reshaped.add(name)
    reshaped |= {names.raw(source) for source in closure.reshaped_files}
    for view in draft.layout.feeds.values():
        mark, feed = view.marked, view.details(FeedDetails)
        if mark.deployment or feed.target in pruned:
            continue
        fatal = reshaped if mark.name in draft.graph.disabled else reshaped | replaced.keys()
        if mark.name in closure.models or feed.target in replaced or not fatal.isdisjoint(feed.reads):
            yield view


def _report_orphan(draft: Draft, relation: Relation, prune: bool, stops: bool) -> None:
    moved = draft.graph.models.get(relation.marked.name)
    reason = f"its model now builds {moved.relation}" if moved else "no longer in the project"
    if prune:
        draft.changes.append(dropped(relation, reason))
        return
    state = "; its view is dropped, so it gets no new rows" if stops else ""
    draft.changes.append(
        replace(dropped(relation, ""), action="keep", reason=f"{reason}{state}; --prune drops it")
    )
