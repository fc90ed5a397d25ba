"""Finds the nearest table from which a model's history can be recomputed."""

import re
from collections.abc import Mapping

from streambuild.catalog import Relation, Storage
from streambuild.compiler.graph import Model
from streambuild.errors import Diagnostic, Refused
from streambuild.frozen import frozen
from streambuild.planner.erasure.records import residue
from streambuild.planner.history.sameness import gives_same_rows
from streambuild.planner.layout import Layout
from streambuild.planner.rebuild.closure import Closure, Naming
from streambuild.planner.rebuild.windows import Window, carries_time
from streambuild.sql.engines import retention_seconds
from streambuild.sql.query import Query, subquery
from streambuild.sql.references import parse_query

MULTIPLIES_ROWS = re.compile(r"(?i)join|union")


@frozen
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
        and model.is_streaming
        and model.storage.family == "MergeTree"
        and not (model.storage.ttl or model.aggregates or model.replay_anchor == "never")
        and all(reference.ref_type != "mutable" for reference in model.query.references)
    )


def find_origin(
    closure: Closure, model: Model, windows: Mapping[str, Window], origins: Mapping[str, Origin]
) -> Origin:
    """`origins` are those of the models before it."""
    graph, layout = closure.draft.graph, closure.draft.layout
    window = windows[model.name]
    column = graph.sources[model.source or ""].time_column
    path: list[Query] = []
    name = model.driving or ""
    if window.division and window.division.span is None:
        return Origin(name, ())
    # No one query gives the rows of a table that several models fill.
    while name not in graph.sources and not (name in graph.models and graph.models[name].fillers):
        if parent := closure.models.get(name):
            is_whole = keeps_emitted_rows(parent) or _will_outlast_source(closure, parent, windows, origins)
            if (
                is_whole
                and not windows[name].drops_history
                and (window.since is None or _is_timed(closure, name, column))
            ):
                break
            query, name = parent.query, parent.driving or ""
        else:
            live = layout.live.get(name)
            if live is None or live.definition.source != model.source:
                raise _stale_parent(model)
            is_whole = _is_anchor(closure, live) or outlasts_source(layout, live, live.definition.storage)
            if is_whole and (window.since is None or carries_time(layout, name, column)):
                break
            query, name = parse_query(live.definition.query), live.definition.driving or ""
            if any(
                read.name not in layout.live and read.name not in graph.sources for read in query.references
            ):
                raise _stale_parent(model)
        path.append(query)
    return Origin(name, tuple(reversed(path)))


def find_origins(closure: Closure, windows: Mapping[str, Window]) -> dict[str, Origin]:
    """For each table that a stream drives."""
    origins: dict[str, Origin] = {}
    for model in closure.streaming:
        origins[model.name] = find_origin(closure, model, windows, origins)
    return origins


def outlasts_source(layout: Layout, live: Relation, storage: Storage | None) -> bool:
    """Whether a model's table holds history that its source does not, and keeps it under `storage`."""
    built, arrivals = live.definition, layout.catalog.arrivals_at(live.definition.source)
    model = layout.graph.models.get(live.marked.name)
    is_sound = not (built.gap or built.windowed or layout.may_have_gap(live))
    if not (is_sound and live.rows and _may_feed(layout, model, storage, built.source)):
        return False
    rows = live.rows - residue(layout.catalog, live).get("row", 0)
    has_more = rows > arrivals.rows and not MULTIPLIES_ROWS.search(built.query)
    # After a stall or a repeated insert, the rows that it has more of are copies.
    has_copies = arrivals.stalled_by or arrivals.redelivered or arrivals.repeats_since(built)
    return built.beyond_source or arrivals.gone_since(built) > 0 or (has_more and not has_copies)


def new_rows(closure: Closure, model: Model, origins: Mapping[str, Origin]) -> str | None:
    """The new SQL over live tables. None if it joins a table that this build has yet to fill."""
    joined = {read.name for read in model.query.references if read.ref_type or model.schedule}
    if (
        not joined.isdisjoint({*closure.models, *closure.source_stand_ins})
        or model.driving in closure.source_stand_ins
    ):
        return None
    if model.schedule:
        return (
            subquery(closure.render(model.query, closure.after))
            if joined <= closure.draft.layout.live.keys()
            else None
        )
    if parent := closure.models.get(model.driving or ""):
        rows = new_rows(closure, parent, origins)
        return rows and subquery(closure.render(model.query, closure.after, rows))
    origin = origins.get(model.name) or Origin(model.driving or "", ())
    is_there = closure.draft.catalog.has(closure.final(origin.name))
    rows = closure.after(origin.name) if is_there else closure.before(origin.name)
    return subquery(origin.select(closure, model, closure.after, rows))


def _will_outlast_source(
    closure: Closure, model: Model, windows: Mapping[str, Window], origins: Mapping[str, Origin]
) -> bool:
    layout = closure.draft.layout
    if not _may_feed(layout, model, model.storage, model.source):
        return False
    old = layout.table_to_keep(model)
    if old and windows[model.name].division:
        is_unedited = old.built and gives_same_rows(layout.graph, model, old.built)
        is_bounded = windows[model.name].seeded
        return not (is_unedited or is_bounded) or outlasts_source(layout, old, model.storage)
    name = origins[model.name].name
    if parent := closure.models.get(name):
        return _will_outlast_source(closure, parent, windows, origins)
    live = layout.live.get(name)
    return bool(live and outlasts_source(layout, live, live.definition.storage))


def _may_feed(layout: Layout, model: Model | None, storage: Storage | None, source: str | None) -> bool:
    """Whether children may be filled from such a table. Not if its TTL is shorter than the source's reach."""
    if not (storage and storage.family.endswith("MergeTree")) or (model and model.replay_anchor == "never"):
        return False
    span, held = retention_seconds(storage.ttl), layout.catalog.arrivals_at(source).held
    return not (span and held) or layout.catalog.now - span <= min(held) * 3600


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
    in_doubt = in_doubt or bool(residue(closure.draft.catalog, live))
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
