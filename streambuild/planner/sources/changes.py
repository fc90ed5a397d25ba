"""Plans `source update`, which keeps what has landed, and `source reset`, which starts over."""

from collections.abc import Sequence

from streambuild.catalog import Catalog
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Gate, Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources.kinds import planner_of
from streambuild.planner.sources.managed import ManagedSource, built_source
from streambuild.project.sources import KafkaSource, Source, StreamSource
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
        managed = built_source(draft, source, outside)
        drift = managed.drift()
        managed.refuse_incompatible(drift)
        upgrades = ["invalid JSON is set aside from now on"] * managed.lands_invalid_json
        if drift.consumer:
            managed.replace_consumer(step)
        elif managed.lands_invalid_json:
            step.prepare += managed.check_json()
        if managed.columns.added and not drift.ttl:
            managed.check_ttl()
        _describe_columns(managed)
        if added := sorted(set(source.topics) - managed.live_topics):
            draft.notes.append(
                f"The group reads {', '.join(added)} from its committed offsets, or else from the start."
            )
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
        if differences := [*drift.updates, *upgrades]:
            managed.record(
                "update", f"{'; '.join(differences)}. The landing table and the group {managed.group} stay"
            )
            protect_consumers(draft, source)
    return assemble("source update", drafts)


def _describe_columns(managed: ManagedSource) -> None:
    if added := ", ".join(column.name for column in managed.columns.added):
        managed.draft.notes.append(f"The rows that have landed already get the type's default in: {added}.")
    if removed := ", ".join(managed.columns.removed):
        managed.draft.warnings.append(
            f"From now on, a live model that reads {removed} gets the type's default. "
            "The rows that have landed keep their values."
        )


def plan_source_reset(
    graph: Graph,
    catalogs: Sequence[Catalog],
    source: StreamSource,
    outside: Outside,
    run_id: str,
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        step = draft.step(f"Reset {source.name}")
        planner_of(source).plan_reset(draft, step, outside)
        draft.gates.append(Gate("source", source.name, "A reset starts the source over.", source.name))
        protect_consumers(draft, source)
    return assemble("source reset", drafts)


def protect_consumers(draft: Draft, source: Source) -> None:
    draft.protect(
        relations=(live for live in draft.layout.live.values() if live.definition.source == source.name)
    )
