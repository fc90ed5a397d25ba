"""Tells where the exact protocol holds. It needs all of a source's rows to pass through one server."""

from streambuild.planner.layout import Layout
from streambuild.project.sources import AdoptedSource
from streambuild.sql import names
from streambuild.sql.snapshots import why_no_snapshot

EXACT = "each row passes through one server, where a hold makes the split exact"


def why_inexact(layout: Layout, source_name: str) -> str | None:
    catalog = layout.catalog
    if catalog.cloud or catalog.database_engine == "Shared":
        return "ClickHouse Cloud runs several replicas, and a hold stops only one"
    if catalog.replicas > 1:
        return (
            f"the Replicated database {catalog.database} has {catalog.replicas} replicas, "
            "and a hold stops only one"
        )
    source = layout.graph.sources.get(source_name)
    table = catalog.relations.get(source.relation if source else names.raw(source_name))
    if isinstance(source, AdoptedSource) and table and (kind := why_no_snapshot(table)):
        return f"{table.name} is {kind}, of which no snapshot can be taken"
    built = [live for live in layout.live.values() if live.definition.source == source_name]
    for relation in filter(None, [table, *built]):
        if relation.engine.startswith("Shared"):
            return f"{relation.name} is a {relation.engine}, which other servers write too"
        if relation.replicas > 1:
            return f"{relation.name} has {relation.replicas} replicas, and a hold stops only one"
    for model in layout.graph.models.values():
        if model.source == source_name and model.storage and model.storage.engine.startswith("Shared"):
            return f"{model.name} asks for a Shared engine, which other servers write too"
    return None
