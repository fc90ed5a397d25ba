"""Tells where a source may have passed the same row to its models twice, while holding it once."""

from dataclasses import replace

from streambuild.catalog import Relation, Storage, collapses
from streambuild.compiler.graph import Model
from streambuild.planner.layout import Layout
from streambuild.project.sources import AdoptedSource, StreamSource
from streambuild.sql.engines import engine_settings, engine_ttl, retention_seconds
from streambuild.sql.expressions import column_names

WRITERS_SETTING = "deduplicate_blocks_in_dependent_materialized_views"
_WINDOW = "non_replicated_deduplication_window"
# The smallest default that a supported version has for a Replicated table.
_USUAL_WINDOW = 1000


def deduplication_window(table: Relation) -> int:
    """How many recent inserts it remembers, so as to store each once if it is sent twice."""
    is_replicated = table.engine.startswith(("Replicated", "Shared"))
    name = "replicated_deduplication_window" if is_replicated else _WINDOW
    written = engine_settings(table.engine_full).get(name, "")
    return int(written) if written.isdigit() else _USUAL_WINDOW * is_replicated


def deduplicating(layout: Layout, model: Model, storage: Storage) -> Storage:
    """Views see both copies of such an insert. A model's table can drop the second if it remembers too."""
    source = layout.graph.sources.get(model.source or "")
    table = layout.catalog.relations.get(source.relation) if isinstance(source, AdoptedSource) else None
    if not (table and (window := deduplication_window(table)) and storage.family.endswith("MergeTree")):
        return storage
    return replace(storage, settings={_WINDOW: window, **storage.settings})


def may_repeat(layout: Layout, source: StreamSource) -> bool:
    table = layout.catalog.relations.get(source.relation)
    if isinstance(source, AdoptedSource):
        return bool(table and deduplication_window(table))
    return bool(retired_landings(layout, source.name))


def first_whole_hour(layout: Layout, source: AdoptedSource) -> float:
    """From this hour on, an adopted table that holds a row of an hour has lost none of it."""
    table = layout.catalog.relations[source.relation]
    span = retention_seconds(engine_ttl(table.engine_full))
    # Dropping a partition of another kind, such as one customer's, would thin out every hour.
    is_split_by_time = column_names(table.partition_key) <= source.stored_times
    was_emptied = table.trimmed and not (table.has_ttl or table.partition_key)
    if (
        table.mutated
        or was_emptied
        or collapses(table.engine)
        or not is_split_by_time
        or (table.has_ttl and not span)
    ):
        return float("inf")
    return (layout.catalog.now - span) // 3600 + 1 if span else float("-inf")


def retired_landings(layout: Layout, source: str) -> list[Relation]:
    """The landing tables that `source reset` has set aside."""
    return [old for old in layout.catalog.marked("retired", layout.project) if old.marked.name == source]
