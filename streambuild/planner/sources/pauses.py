"""Plans `source pause` and `source resume`."""

from collections.abc import Sequence
from dataclasses import replace

from streambuild.catalog import Catalog, Relation
from streambuild.catalog.details import IngestDetails
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.groups import RecordBeginning
from streambuild.planner.plan import Plan
from streambuild.planner.request import Outside
from streambuild.planner.sources.changes import protect_consumers
from streambuild.planner.sources.holds import FIRST_VERSION_WITH_STOP
from streambuild.planner.sources.ingests import create_ingest
from streambuild.planner.sources.managed import ManagedSource, built_source
from streambuild.planner.sources.progress import recorded_progress
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import KafkaSource
from streambuild.sql import names


def plan_pause(graph: Graph, catalogs: Sequence[Catalog], source: KafkaSource, run_id: str) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft in drafts:
        step, managed = draft.step(f"Pause {source.name}"), built_source(draft, source, Outside())
        if source.name not in draft.paused:
            pause(managed, step)
            managed.record("update", f"pause it; the group {managed.group} keeps its place")
            protect_consumers(draft, source)
            draft.notes.append(
                f"Messages wait on the broker until `streambuild source resume {source.name}`. "
                "Resume before the broker expires them or the group's offsets, by default after seven days."
            )
    return assemble("source pause", drafts)


def plan_resume(
    graph: Graph,
    catalogs: Sequence[Catalog],
    source: KafkaSource,
    consuming: Sequence[bool],
    run_id: str,
) -> Plan:
    """`consuming` says for each shard whether its consumer is running."""
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    for draft, is_consuming in zip(drafts, consuming, strict=True):
        step, managed = draft.step(f"Resume {source.name}"), built_source(draft, source, Outside())
        ingest = _ingest(managed)
        if not managed.kafka:
            raise _incomplete(source.name)
        if (progress := recorded_progress(draft.catalog, source.name)) and progress.began is None:
            step.prepare.append(RecordBeginning(source, managed.group, managed.record_progress))
        if source.name in draft.paused:
            query = ingest.details(IngestDetails).paused_query
            connect = create_ingest(draft.ddl, query, ingest.marked, paused=False)
            step.switch += [draft.drop_view(ingest.name), Statement(connect)]
        if not is_consuming:
            step.switch += _system(draft, "START", source.name)
        if step.switch:
            managed.record("update", f"resume it from where the group {managed.group} stands")
    return assemble("source resume", drafts)


def pause(managed: ManagedSource, step: StepDraft) -> None:
    draft, name, ingest = managed.draft, managed.source.name, _ingest(managed)
    if reason := draft.why_inexact(name):
        raise StreamBuildError(
            f"The source `{name}` cannot be stopped without risk to its messages: {reason}.",
            "Stop the topic's producers instead.",
        )
    details = replace(ingest.details(IngestDetails), paused_by_seek=managed.paused_by_seek)
    draft.hold(step, [name])
    # A detached view cannot be dropped. The stop is repeated, because a restart of the server forgets it.
    step.switch += _system(draft, "STOP", name) if managed.kafka else []
    step.switch += [
        Statement(draft.ddl.attach(ingest.name), guard=ingest.name),
        draft.drop_view(ingest.name),
        Statement(
            create_ingest(draft.ddl, ingest.select, replace(ingest.marked, details=details), paused=True)
        ),
    ]
    draft.paused.add(name)


def _ingest(managed: ManagedSource) -> Relation:
    ingest = managed.ingest
    if ingest is None or not managed.draft.owns(ingest):
        raise _incomplete(managed.source.name)
    return ingest


def _incomplete(name: str) -> StreamBuildError:
    return StreamBuildError(
        f"The source `{name}` is held, or lacks its consumer or the view that lands its messages.",
        f"`streambuild status` shows which. `streambuild build --select source:{name}` repairs it.",
    )


def _system(draft: Draft, command: str, source: str) -> list[Statement]:
    can = draft.catalog.version >= FIRST_VERSION_WITH_STOP
    kafka = names.kafka(source)
    return [Statement(draft.ddl.system(command, kafka), guard=kafka)] if can else []
