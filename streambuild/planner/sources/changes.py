"""Plans `source update`, which keeps what has landed, and `source reset`, which starts over."""

from collections.abc import Sequence
from dataclasses import replace

from streambuild.catalog import Catalog
from streambuild.catalog.details import TallyDetails
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change, Gate, Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources.adopted import adopted_drift, validate_adopted
from streambuild.planner.sources.kafka import ManagedSource
from streambuild.planner.sources.tally import plan_tally
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource, KafkaSource, Source
from streambuild.sql import names


def find_source(graph: Graph, name: str) -> Source:
    if name not in graph.sources:
        raise StreamBuildError(f"There is no source `{name}`.", did_you_mean(name, graph.sources))
    return graph.sources[name]


def plan_source_update(
    graph: Graph,
    catalogs: Sequence[Catalog],
    source: KafkaSource,
    outside: Outside,
    expiring: int,
    run_id: str,
) -> Plan:
    """`expiring` counts the landed rows that are past the source's new TTL."""
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        step = draft.step(f"Update {source.name}")
        managed = _built(draft, source, outside)
        drift = managed.drift()
        managed.refuse_incompatible(drift)
        upgrades = ["invalid JSON is set aside from now on"] * managed.lands_invalid_json
        if drift.consumer:
            managed.replace_consumer(step)
        elif managed.lands_invalid_json:
            step.prepare += managed.check_json()
        if drift.ttl:
            managed.check_ttl()
            # Parts must learn their new expiry, or a longer TTL would not save them; this avoids a rewrite.
            changes = ["MODIFY SETTING materialize_ttl_recalculate_only = 1", f"MODIFY TTL {source.ttl}"]
            step.prepare += [
                Statement(draft.ddl.alter(names.raw(source.name), change), file=source.file)
                for change in (changes if source.ttl else ["REMOVE TTL"])
            ]
            if expiring:
                draft.warnings.append(
                    f"The new TTL expires {expiring:,} landed rows. No later build can replay them."
                )
        if differences := [*drift.consumer, *filter(None, [drift.ttl]), *upgrades]:
            managed.record(
                "update", f"{'; '.join(differences)}. The landing table and the group {managed.group} stay"
            )
            _protect_consumers(draft, source)
    return assemble("source update", drafts)


def plan_source_reset(
    graph: Graph,
    catalogs: Sequence[Catalog],
    source: KafkaSource | AdoptedSource,
    outside: Outside,
    run_id: str,
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        step = draft.step(f"Reset {source.name}")
        if isinstance(source, KafkaSource):
            _reset_managed(_built(draft, source, outside), step)
        else:
            _reset_adopted(draft, source, step)
        draft.gates.append(Gate("source", source.name, "A reset starts the source over.", source.name))
        _protect_consumers(draft, source)
    return assemble("source reset", drafts)


def _built(draft: Draft, source: KafkaSource, outside: Outside) -> ManagedSource:
    managed = ManagedSource(draft, source, outside)
    if not managed.raw:
        raise StreamBuildError(
            f"The source `{source.name}` has not been built.", "`streambuild build` creates it."
        )
    for relation in filter(None, (managed.raw, managed.kafka)):
        if not draft.owns(relation):
            raise StreamBuildError(
                f"{relation.name} was not created by this project.",
                "Take it over with `streambuild build --take-over`, or rename it out of the way.",
            )
    return managed


def _reset_managed(managed: ManagedSource, step: StepDraft) -> None:
    draft, name = managed.draft, managed.source.name
    assert managed.raw
    ddl, raw, work = draft.ddl, names.raw(name), draft.work("landing", name)
    aside = f"{raw}__before_{draft.run_id}"
    managed.refuse_shared_group()
    managed.create_landing(step, work)
    # Never under a work name, even for a moment: the old rows must not look like scaffolding.
    set_aside = [
        Statement(ddl.rename(work, aside), guard=work),
        Statement(ddl.exchange(aside, raw), guard=raw),
        Statement(ddl.remark(aside, draft.mark("retired", name))),
    ]
    managed.replace_consumer(step, between=set_aside)
    plan_tally(draft, step, managed.source, covers_everything=True)
    differences = "; ".join(managed.drift().incompatible) or "no field changed"
    managed.record(
        "replace",
        f"{differences}. Its {managed.raw.rows or 0:,} landed rows are set aside as {raw}__before_<run>",
    )
    managed.warn_of_used_group()
    if managed.rereads_its_topic and managed.raw.rows:
        draft.warnings.append(
            f"The group {managed.group} reads {managed.source.topic} anew, so the models on {name} count "
            "each "
            "message that the broker still holds a second time. Once the source has caught up, "
            f"`streambuild build --select source:{name}` counts each once again."
        )
    draft.notes.append(
        f"The models on {name} keep their rows and go on with the new stream; "
        "a message that it delivers again counts again. "
        "Rebuilding them from the new landing table alone needs --allow-history-loss, unless every earlier "
        "message has come again."
    )


def _reset_adopted(draft: Draft, source: AdoptedSource, step: StepDraft) -> None:
    name = source.name
    stream = draft.catalog.relations.get(names.stream(name))
    if stream is None or not draft.owns(stream):
        raise StreamBuildError(f"The source `{name}` has not been built.", "`streambuild build` connects it.")
    validate_adopted(draft, source)
    readers = [
        draft.layout.feeds[live.name]
        for live in draft.layout.readers_of([stream.name])
        if live.name in draft.layout.feeds
    ]
    parts = [names.feed(name), *(view.name for view in readers), names.tally_feed(name), stream.name]
    step.switch += [draft.drop_view(part) for part in parts if draft.catalog.has(part)]
    if tally := draft.catalog.relations.get(names.tally(name)):
        mark = replace(tally.marked, details=replace(tally.details(TallyDetails), complete=False))
        step.switch.append(Statement(draft.ddl.remark(tally.name, mark)))
    differences = "; ".join(adopted_drift(source, stream)) or "no field changed"
    reason = (
        f"{differences}. Its models keep their rows but get no new ones until `streambuild build --changed`"
    )
    draft.changes.append(
        Change(action="replace", kind="source", name=name, relation=stream.name, reason=reason)
    )


def _protect_consumers(draft: Draft, source: Source) -> None:
    draft.protect(
        relations=(live for live in draft.layout.live.values() if live.definition.source == source.name)
    )
