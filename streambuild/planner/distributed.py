"""Plans `dist__<model>`, through which readers see a model on all shards at once."""

from collections.abc import Collection
from functools import partial

from streambuild.catalog import Definition
from streambuild.catalog.details import DistributedDetails
from streambuild.planner.dependents import refuse_dependents
from streambuild.planner.draft import Draft
from streambuild.planner.plan import Action, Change
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.steps import StepDraft
from streambuild.sql import names
from streambuild.sql.query import joining_globally
from streambuild.sql.references import parse_query


def plan_distributed(
    draft: Draft,
    step: StepDraft,
    model: str,
    built: Definition,
    announce: bool = False,
    closure: Closure | None = None,
) -> None:
    """Call once the model's own relation is planned to be in place."""
    cluster, name = draft.graph.settings.cluster, names.distributed(model)
    if not (cluster and draft.layout.is_sharded(model)):
        return
    draft.claim(name, "distributed")
    mark = draft.mark(
        "distributed", model, DistributedDetails(cluster=cluster, fingerprint=built.fingerprint)
    )
    if built.storage:
        create = partial(draft.ddl.create_distributed, local=built.relation, cluster=cluster, mark=mark)
    else:
        # A Distributed table over a view would give each shard's own totals and top ten.
        naming, planned = (closure.final, closure.models) if closure else (built.reads.__getitem__, {})
        select = joining_globally(draft.layout.across_shards(parse_query(built.query), naming, planned))
        create = partial(draft.ddl.create_view, select=select, mark=mark)
    step.switch += draft.put(name, create)
    if announce:
        action: Action = "replace" if draft.catalog.has(name) else "create"
        _record(draft, action, model, f"reads all shards of {cluster}")


def follow_cluster(draft: Draft, step: StepDraft, rebuilt: Collection[str]) -> None:
    """Makes, repoints or drops those of the other models, after the target's `cluster` has changed."""
    cluster, layout = draft.graph.settings.cluster, draft.layout
    for model in draft.graph.models:
        live, name = layout.live.get(model), names.distributed(model)
        front = draft.catalog.relations.get(name)
        ours = front if front and draft.owns(front) and front.marked.role == "distributed" else None
        if not (cluster and layout.is_sharded(model)):
            if ours:
                refuse_dependents(draft, {name})
                step.switch.append(draft.discard(ours))
                reason = (
                    "the model is no longer split over shards" if cluster else "the target has no cluster"
                )
                _record(draft, "drop", model, reason)
        elif model not in rebuilt and live and live.definition.relation in draft.catalog.relations:
            wanted = DistributedDetails(cluster=cluster, fingerprint=live.definition.fingerprint)
            if not ours or ours.marked.details != wanted:
                plan_distributed(draft, step, model, live.definition, announce=True)


def _record(draft: Draft, action: Action, model: str, reason: str) -> None:
    name = names.distributed(model)
    draft.changes.append(Change(action=action, kind="table", name=model, relation=name, reason=reason))
