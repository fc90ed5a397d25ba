"""What a build needs to know about sinks, and the plan for `sink backfill`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from streambuild.catalog import Catalog
from streambuild.compiler.sinks import shape_for
from streambuild.errors import Diagnostic, ProjectError, Refused, StreamBuildError, did_you_mean
from streambuild.planner.plan import Plan
from streambuild.planner.request import BuildRequest
from streambuild.planner.sinks import backfill
from streambuild.planner.sinks.built import built_sinks
from streambuild.project.sinks import KafkaSink, PostgresSink, Sink
from streambuild.sql import names
from streambuild.warehouse.sinks import TopicFault, read_backlogs, table_fault, topic_fault
from streambuild.workspace import Workspace


def sink_digests(workspace: Workspace) -> dict[str, str]:
    """Of their secrets. One that is not set is an error only if the build turns out to need it."""
    digests: dict[str, str] = {}
    for name in workspace.graph.sinks:
        with suppress(ProjectError):
            digests[name] = workspace.read_secrets([name]).get(name, "")
    return digests


def with_backlogs(workspace: Workspace, catalogs: Sequence[Catalog]) -> list[Catalog]:
    return [
        replace(
            catalog,
            backlogs={
                sink.sql.name("outbox", shape): backlog.rows
                for sink in built_sinks(catalog, workspace.graph.settings.name).values()
                for shape, backlog in read_backlogs(client, sink).items()
            },
        )
        for client, catalog in zip(workspace.clients, catalogs, strict=True)
    ]


def with_destination_checks(plan: Plan, workspace: Workspace) -> Plan:
    """Tries the destination of each sink that gets a new link. One that is down does not stop a build."""
    linked = {change.name for change in plan.changes if change.kind == "sink" and change.fingerprint}
    sinks = [sink for name, sink in workspace.graph.sinks.items() if name in linked]
    workspace.read_secrets(sink.name for sink in sinks)
    if workspace.sandbox:
        return plan
    return replace(
        plan, warnings=(*plan.warnings, *(text for sink in sinks for text in _try(workspace, sink)))
    )


def _try(workspace: Workspace, sink: Sink) -> Iterator[str]:
    model = workspace.graph.models[sink.model]
    if isinstance(sink, PostgresSink):
        if fault := table_fault(workspace.clients[0], sink, shape_for(sink, model.columns, model.storage)):
            yield f"The rows of {sink.name} will wait until it can write to {sink.address}: {fault}"
    elif isinstance(sink, KafkaSink) and (delay := _try_topic(sink)):
        yield f"{delay.message} The rows of {sink.name} will wait until it does."


def _try_topic(sink: KafkaSink) -> TopicFault | None:
    if (fault := topic_fault(sink)) and fault.effect == "refuses":
        message = f"The sink `{sink.name}` would lose rows. {fault.message}"
        raise Refused([Diagnostic(message, sink.file, sink.line, hint=fault.cure)])
    return fault


def _find_sink(workspace: Workspace, name: str) -> Sink:
    sinks = workspace.graph.sinks
    if name not in sinks:
        hint = did_you_mean(name, sinks) or "Declare it in a file under sinks/."
        raise StreamBuildError(f"There is no enabled sink `{name}`.", hint)
    return sinks[name]


def plan_backfill(
    workspace: Workspace,
    name: str,
    start_time: str | None = None,
    end_time: str | None = None,
    *,
    writing: bool = False,
) -> Plan:
    graph, sink = workspace.graph, _find_sink(workspace, name)
    request = BuildRequest(start_time=start_time, end_time=end_time)
    catalogs = workspace.catalogs(writing=writing)
    span, rows = request.span(catalogs[0].now), 0
    for client, built in zip(workspace.clients, backfill.connected_sinks(graph, catalogs, sink), strict=True):
        if built and built.table:
            history = backfill.history_of(client.ddl, built.table, graph.models[sink.model], span)
            rows += client.value(f"SELECT count() FROM {history}")
    if isinstance(sink, KafkaSink) and not workspace.sandbox:
        _try_topic(sink)
    return backfill.plan_backfill(graph, catalogs, sink, span, rows, names.new_run_id())
