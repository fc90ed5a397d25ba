"""Plans what else a model's move between direct and virtual needs, once its rows are in the new table."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from streambuild.catalog import Relation
from streambuild.catalog.details import Deployment, FeedDetails
from streambuild.planner.draft import Draft
from streambuild.planner.layout import Layout
from streambuild.planner.plan import Change
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.steps import StepDraft
from streambuild.planner.upkeep.removal import drop_models, dropped, forget_members, fronts_of


def leaving_members(layout: Layout, models: Collection[str]) -> set[str]:
    """The members of deployments that these models, as direct ones, take the place of."""
    direct = (model for model in map(layout.graph.models.__getitem__, models) if model.mode == "direct")
    return {
        live.marked.name for model in direct if (live := layout.live_of(model)) and live.marked.deployment
    }


def leave_deployments(closure: Closure, step: StepDraft) -> None:
    """Call after the direct tables are swapped in, so that readers have one or the other."""
    draft = closure.draft
    if not (names := leaving_members(draft.layout, closure.models)):
        return
    copies = [
        table
        for table in draft.catalog.marked("model", draft.project)
        if table.marked.deployment and table.marked.name in names
    ]
    readers = draft.layout.readers_of(table.name for table in copies)
    if stranded := sorted({reader.marked.name for reader in readers} - names):
        draft.refuse(
            f"Deployments hold {', '.join(stranded)}, which would lose their input in this move.",
            "Move them too or, if they have left the project, run `streambuild destroy --select "
            f"{stranded[0]}+`.",
        )
    taken = {model.relation for model in closure.models.values()}
    fronts = [front for front in fronts_of(draft, names, "stable") if front.name not in taken]
    drop_models(
        draft, step, [*fronts_of(draft, names - closure.models.keys(), "distributed"), *fronts, *copies]
    )
    forget_members(draft, step, names)
    for table in copies:
        change = dropped(table, "its model is now direct, so you cannot roll back to it")
        is_live = table is draft.layout.live.get(table.marked.name)
        draft.changes.append(
            replace(change, reason="the direct model takes its place") if is_live else change
        )


def direct_tables(layout: Layout, deployment: Deployment) -> list[Relation]:
    """Those that the deployment was staged to take over, and that have not been rebuilt since."""
    return [table for table in layout.direct if deployment.moves.get(table.name) == table.identity]


def leave_direct(
    draft: Draft, step: StepDraft, tables: Collection[Relation], served: Mapping[str, Relation]
) -> None:
    """Call before the stable views are swapped in. `served` has each published table by its stable name."""
    names = {table.name for table in tables}
    draft.protect(relations=tables)
    draft.hold(step, (table.definition.source for table in tables))
    for view in draft.layout.feeds.values():
        feed = view.details(FeedDetails)
        if not view.marked.deployment and not names.isdisjoint([feed.target, *feed.reads]):
            step.switch.append(draft.drop_view(view.name))
            if feed.target not in names:
                draft.warnings.append(
                    f"{feed.target} reads a model that is now virtual, and gets no more rows."
                )
    renamed = [table for table in tables if table.name not in served]
    gone = {table.marked.name for table in tables} - {table.marked.name for table in served.values()}
    drop_models(draft, step, [*fronts_of(draft, gone, "distributed"), *renamed])
    draft.changes += [
        Change(
            action="drop",
            kind=table.definition.kind,
            name=table.marked.name,
            relation=table.name,
            reason="the direct one, whose place the deployment takes",
        )
        for table in tables
    ]
