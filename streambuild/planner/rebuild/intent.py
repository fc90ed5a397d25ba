"""What a build's digest covers beyond its list of changes, so that no change escapes a review."""

from collections.abc import Iterable, Iterator

from streambuild.compiler.graph import Graph
from streambuild.compiler.listing import source_ddl
from streambuild.planner.plan import Change
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.request import BuildRequest


def intent_of(
    graph: Graph, scope: Scope, request: BuildRequest, changes: Iterable[Change]
) -> Iterator[object]:
    """It holds nothing that traffic or the clock changes: an age such as `-24h` counts as it was typed."""
    settings = graph.settings
    yield request.start_time, request.end_time, request.full_refresh, request.deployment_id
    yield settings.cluster, 0 if request.allow_shrinking else settings.minimum_row_ratio
    for name in sorted({change.name for change in changes if change.action not in ("keep", "skip")}):
        if source := graph.sources.get(name):
            yield source_ddl(graph, source)
        elif sink := graph.sinks.get(name):
            yield sink.model, sink.address, sink.columns, sink.key, sink.pace.period
        elif model := graph.models.get(name):
            history = scope.choices[name].history if name in scope.choices else None
            yield model.fingerprint, history, model.time_column, model.backfills, model.column_descriptions
            yield model.replay_policy, model.replay_anchor, model.replay_settings
    for audit in graph.audits:
        if any(name in scope.models for name in audit.inputs):
            yield audit.query.text, audit.severity, audit.warmup
