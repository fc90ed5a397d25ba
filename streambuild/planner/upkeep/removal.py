"""Plans the dropping of models and sources, for `--prune`, `destroy` and `janitor` alike."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from streambuild.catalog import Relation, Role
from streambuild.catalog.details import FeedDetails
from streambuild.planner.dependents import refuse_dependents
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change
from streambuild.planner.steps import StepDraft
from streambuild.sql import names


def drop_models(draft: Draft, step: StepDraft, relations: Sequence[Relation]) -> None:
    """Views go before tables: a view without its target fails every insert into its source."""
    refuse_dependents(draft, {relation.name for relation in relations})
    feeds = [
        draft.layout.feeds[relation.name] for relation in relations if relation.name in draft.layout.feeds
    ]
    doomed = {relation.name for relation in relations}
    for pipe in draft.layout.pipes.values():
        if not doomed.isdisjoint((pipe.details(FeedDetails).target, *pipe.details(FeedDetails).reads)):
            feeds.append(pipe)
    draft.hold(
        step, (relation.marked.definition.source for relation in relations if relation.marked.definition)
    )
    step.switch += [draft.drop_view(feed.name) for feed in feeds]
    step.switch += [draft.discard(relation) for relation in relations]


def fronts_of(draft: Draft, models: Collection[str], *roles: Role) -> list[Relation]:
    """The stable views or Distributed tables through which readers see these models."""
    return [
        found
        for role in roles
        for found in draft.catalog.marked(role, draft.project)
        if found.marked.name in models
    ]


def dropped(relation: Relation, reason: str) -> Change:
    built = relation.definition
    return Change(
        action="drop",
        kind=built.kind,
        name=relation.marked.name,
        relation=relation.name,
        pipeline=built.pipeline,
        reason=f"{reason}; {relation.rows:,} rows go" if relation.rows else reason,
    )


def lost_with(draft: Draft, relation: Relation) -> str | None:
    """What dropping it costs, if it is the last to reflect some of its source's rows."""
    built = relation.definition
    if relation.rows and built.schedule and built.schedule.appends:
        return f"{relation.marked.name} holds the rows of past refreshes. No build can bring them back."
    gone = draft.catalog.arrivals_at(built.source).gone_since(built)
    if not relation.rows or gone <= 0:
        return None
    return (
        f"{relation.marked.name} was fed {gone:,} rows that {built.source} no longer holds. "
        "No build can bring them back."
    )


def disconnect_source(draft: Draft, step: StepDraft, name: str, reason: str) -> None:
    """Stops it from taking in rows. What it has landed, or adopts, stays."""
    relations = draft.catalog.relations
    landing = relations.get(names.raw(name))
    is_copy = landing is not None and landing.marked.role in ("lookup", "postgres")
    # A Kafka table goes before its view, so that no message is read and then thrown away.
    parts = [names.kafka(name), names.feed(name)]
    if names.stream(name) in relations:
        parts += [names.tally_feed(name), names.stream(name), names.tally(name)]
    step.switch += [Statement(draft.ddl.drop(part), guard=part) for part in parts if part in relations]
    if landing and is_copy:
        drop_models(draft, step, [landing])
    kept = f"; {landing.name} keeps its rows" if landing and not is_copy else ""
    draft.changes.append(
        Change(action="drop", kind="source", name=name, relation=names.feed(name), reason=reason + kept)
    )


def forget_members(draft: Draft, step: StepDraft, models: set[str]) -> None:
    for deployment in draft.layout.deployments.values():
        if models.isdisjoint([*deployment.members, *deployment.replaces]):
            continue
        record = names.deployment_record(deployment.id)
        members, replaces = (
            {model: name for model, name in mapping.items() if model not in models}
            for mapping in (deployment.members, deployment.replaces)
        )
        # Without the active record, an older one would count as active.
        outranks = deployment is draft.layout.active and any(
            other.promotion and other.members.keys() - models for other in draft.layout.deployments.values()
        )
        if outranks or (members if deployment.promotion else replaces):
            remaining = replace(deployment, members=members, replaces=replaces)
            step.switch.append(Statement(draft.ddl.remark(record, draft.record_mark(remaining))))
        else:
            step.switch.append(draft.drop_view(record))
