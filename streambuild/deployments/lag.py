"""Measures how far a model's table trails its input."""

from streambuild.catalog import Relation
from streambuild.planner.layout import Layout
from streambuild.project.sources import StreamSource
from streambuild.sql import landing, replay
from streambuild.sql.engines import expiry_condition
from streambuild.sql.query import Binding, subquery
from streambuild.sql.references import parse_query
from streambuild.waiting import wait_until
from streambuild.warehouse.client import Client

# An insert shows in the input a moment before it shows in the tables below.
_IN_FLIGHT_SECONDS = 1.0


def read_lag(client: Client, layout: Layout, table: Relation) -> int | None:
    """How many seconds the table trails its input, or None if that cannot be measured.

    It compares the table's newest row with the newest row that the model's query gives for the input. So a
    model whose filter has let nothing through lately does not seem to trail.
    """
    built = table.definition
    source = layout.graph.sources.get(built.source or "")
    if not isinstance(source, StreamSource) or source.time_column not in built.passed_times:
        return None
    # Merges may remove the newest row, and a join may match today what it did not on arrival.
    if built.storage is None or built.storage.family != "MergeTree" or len(built.reads) > 1:
        return None
    is_root = built.driving == source.name
    upstream = layout.catalog.relations.get(source.relation if is_root else built.reads[built.driving or ""])
    if upstream is None:
        return None
    seconds = landing.column_seconds(source.time_column)
    own = f"SELECT maxOrNull({seconds}) FROM {client.ddl.name(table.name)}"
    newest = client.value(own)
    if newest is None and built.windowed:
        return None
    later = [] if newest is None else [f"{source.replay_seconds() if is_root else seconds} > {newest}"]
    rows = replay.rows_where(
        client.ddl.name(upstream.name), (column.name for column in upstream.columns), later
    )
    query = parse_query(built.query)
    binding = (
        layout.bind_source(source, rows, query)
        if is_root
        else Binding(rows, upstream.definition.relation, final=False)
    )
    expired = expiry_condition(built.storage.ttl) if built.storage.ttl else "0"
    first, last = client.value(
        f"SELECT [minOrNull({seconds}), maxOrNull({seconds})] "
        f"FROM {subquery(query.render(lambda _: binding))} WHERE NOT ({expired})"
    )
    if last is None:
        return 0
    wait_until(lambda: (found := client.value(own)) is not None and found >= last, _IN_FLIGHT_SECONDS)
    newest = client.value(own)
    return max(0, int(last - (first if newest is None else newest)))
