"""Plans which materialized views of a direct build may stay in place, so that its last hold is short."""

from streambuild.planner.operations.views import FindUnchangedViews, LiveView
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.shadows import feed_mark
from streambuild.planner.steps import StepDraft
from streambuild.sql import names


def plan_comparing_views(closure: Closure, step: StepDraft) -> set[str]:
    """Gives the names of the views that the run compares. Call it once the holds are planned."""
    draft, views = closure.draft, []
    if draft.catalog.database_engine != "Atomic" or draft.catalog.cloud:
        return set()
    live_names = {
        closure.shadow(name): closure.final(name) for name in (*closure.models, *closure.source_shadows)
    }
    for model in closure.streaming:
        live, driving = draft.catalog.relations.get(names.feed(model.name)), model.driving or ""
        # Without a hold, rows would flow between old and new tables while they are exchanged.
        is_held = model.source in step.holds
        if live and is_held and live.mark == feed_mark(closure, model) and draft.catalog.has(model.relation):
            views.append(LiveView(live.name, closure.stream(driving), draft.work("view", model.name)))
            live_names[draft.work("empty", driving)] = closure.stream(driving)
    step.checks += [FindUnchangedViews(tuple(views), live_names)] if views else []
    return {view.name for view in views}
