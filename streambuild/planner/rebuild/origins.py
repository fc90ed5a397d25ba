"""Finds the nearest table from which a model's history can be recomputed."""

from collections.abc import Mapping
from dataclasses import dataclass

from streambuild.catalog import Relation
from streambuild.compiler.graph import Model
from streambuild.errors import Diagnostic, Refused
from streambuild.planner.rebuild.closure import Closure, Naming
from streambuild.planner.rebuild.windows import Window, carries_time
from streambuild.project.source_tables import time_column
from streambuild.sql.query import Query, subquery
from streambuild.sql.references import parse_query


@dataclass(frozen=True)
class Origin:
    # A source, a live model, or a model of the closure.
    name: str
    # The queries between it and the model, top first. They are recomputed, not stored.
    path: tuple[Query, ...]

    def select(self, closure: Closure, model: Model, naming: Naming, rows: str) -> str:
        for query in self.path:
            rows = subquery(closure.render(query, naming, rows))
        return closure.render(model.query, naming, rows)


def keeps_emitted_rows(model: Model) -> bool:
    return (
        model.storage is not None
        and model.storage.family == "MergeTree"
        and not (model.storage.ttl or model.aggregates or model.replay_anchor == "never")
        and all(reference.ref_type != "mutable" for reference in model.query.references)
    )


def find_origin(closure: Closure, model: Model, windows: Mapping[str, Window]) -> Origin:
    graph, layout = closure.draft.graph, closure.draft.layout
    window = windows[model.name]
    column = time_column(graph.sources[model.source or ""])
    path: list[Query] = []
    name = model.driving or ""
    while name not in graph.sources:
        if parent := closure.models.get(name):
            covers = not windows[name].drops_history
            if (
                keeps_emitted_rows(parent)
                and covers
                and (window.since is None or _is_timed(closure, name, column))
            ):
                break
            query, name = parent.query, parent.driving or ""
        else:
            live = layout.live.get(name)
            if live is None or live.definition.source != model.source:
                raise _stale_parent(model)
            if _is_anchor(closure, live) and (window.since is None or carries_time(layout, name, column)):
                break
            query, name = parse_query(live.definition.query), live.definition.driving or ""
            if any(
                read.name not in layout.live and read.name not in graph.sources for read in query.references
            ):
                raise _stale_parent(model)
        path.append(query)
    return Origin(name, tuple(reversed(path)))


def _is_anchor(closure: Closure, live: Relation) -> bool:
    built = live.definition
    wanted = closure.draft.graph.models.get(live.marked.name)
    if not built.anchor or built.windowed or (wanted and wanted.replay_anchor == "never"):
        return False
    if built.gap or not live.looks_whole or closure.draft.layout.may_have_gap(live):
        return False
    # It has counted each redelivery, and a dropped partition leaves no trace.
    # In such doubt the source is better, as long as it has as much history.
    arrivals = closure.draft.catalog.arrivals_at(built.source)
    in_doubt = arrivals.redelivered or arrivals.repeats_since(built) or live.partition_key
    if arrivals.stalled_by or not live.rows:
        return False
    return not in_doubt or arrivals.gone_since(built) > 0


def _is_timed(closure: Closure, name: str, column: str) -> bool:
    while model := closure.models.get(name):
        if column not in model.passed_times:
            return False
        name = model.driving or ""
    return carries_time(closure.draft.layout, name, column)


def _stale_parent(model: Model) -> Refused:
    message = f"What `{model.name}` reads was built from other inputs than the project now gives it."
    return Refused([Diagnostic(message, model.file, hint=f"Rebuild those too: --select +{model.name}")])
