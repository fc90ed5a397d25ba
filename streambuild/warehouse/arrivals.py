"""Measures what has reached each source, what it still holds, and whether its consumer is stuck."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from streambuild.catalog import Arrivals
from streambuild.catalog.details import TallyDetails
from streambuild.planner.erasure.records import not_erased
from streambuild.planner.layout import Layout
from streambuild.planner.repeats import deduplication_window, first_whole_hour, retired_landings
from streambuild.project.sources import AdoptedSource, KafkaSource, Source, StreamSource
from streambuild.sql import landing, names, replay
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal, unquote
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

_PUSHING = re.compile(r"while pushing to view (?:`[^`]*`|\w+)\.(`[^`]*`|\w+)")


def read_arrivals(
    client: Client,
    layout: Layout,
    sources: Sequence[StreamSource],
    cutoffs: Sequence[int],
    suspects: Collection[str],
) -> dict[str, Arrivals]:
    """What has reached each source, and what it still holds.

    Only `suspects` are searched for redeliveries.
    """
    relations = layout.catalog.relations
    stalls = read_stalls(client) if any(isinstance(source, KafkaSource) for source in sources) else {}
    tallies, counts = [], []
    for source in sources:
        tally = relations.get(names.tally(source.name))
        label = f"SELECT {literal(source.name)} AS _streambuild_source"
        if tally:
            tallies.append(
                f"{label}, hour, sum(rows) AS total FROM {client.ddl.name(tally.name)} GROUP BY hour"
            )
        if not _is_measurable(layout, source):
            continue
        table = relations[source.relation]
        counts_as_held = _held_condition(client, layout, source, source.name in stalls)
        older = ", ".join(f"countIf({source.replay_seconds()} < {cutoff})" for cutoff in cutoffs)
        seconds = source.replay_seconds(tally.details(TallyDetails).mode if tally else None)
        counts.append(
            f"{label}, intDiv({seconds}, 3600) AS _streambuild_hour, "
            f"count() AS _streambuild_rows, CAST([{older}] AS Array(UInt64)) AS _streambuild_older "
            f"FROM {client.ddl.name(table.name)} "
            f"WHERE {counts_as_held} GROUP BY _streambuild_hour"
        )
    # Read the tally first. Rows that land between the two reads then look like extra rows, never like a loss.
    tallied: dict[str, dict[int, int]] = {source.name: {} for source in sources}
    for name, hour, rows in map(dict.values, client.rows(" UNION ALL ".join(tallies)) if tallies else ()):
        tallied[name][hour] = rows
    held: dict[str, dict[int, int]] = {source.name: {} for source in sources}
    before = {source.name: dict.fromkeys(cutoffs, 0) for source in sources}
    for name, hour, rows, earlier in map(
        dict.values, client.rows(" UNION ALL ".join(counts)) if counts else ()
    ):
        held[name][hour] = rows
        for cutoff, count in zip(cutoffs, earlier, strict=True):
            before[name][cutoff] += count
    managed = {source.name for source in sources if isinstance(source, KafkaSource) and held[source.name]}
    stalled_since = {
        source.name: _oldest_uncommitted(client, source)
        for source in sources
        if source.name in managed & stalls.keys()
    }
    return {
        name: Arrivals(
            tallied[name],
            held[name],
            before[name],
            _repeats(
                client,
                layout,
                layout.graph.sources[name],
                Counter(tallied[name]) - Counter(held[name]),
                held[name],
            ),
            redelivered=name in managed and name in suspects and has_redeliveries(client, names.raw(name)),
            stalled_by=stalls.get(name),
            stalled_since=stalled_since.get(name),
        )
        for name in held
    }


def _repeats(
    client: Client, layout: Layout, source: Source, missing: Counter[int], held: Mapping[int, int]
) -> Mapping[int, int]:
    """Of the rows that are `missing` in each hour, those that only arrived twice."""
    if not (missing and held):
        return {}
    table = layout.catalog.relations[source.relation]
    if isinstance(source, AdoptedSource) and deduplication_window(table):
        first = first_whole_hour(layout, source)
        return {hour: rows for hour, rows in missing.items() if hour >= first and hour in held}
    landed_again: Counter[int] = Counter()
    if isinstance(source, KafkaSource):
        seconds = source.replay_seconds(
            layout.catalog.relations[names.tally(source.name)].details(TallyDetails).mode
        )
        for old in retired_landings(layout, source.name):
            rows = replay.landed_again(client.ddl.name(old.name), client.ddl.name(table.name))
            landed_again.update(
                {row["hour"]: row["rows"] for row in client.rows(landing.tally_select(rows, seconds))}
            )
    return landed_again & missing


def _oldest_uncommitted(client: Client, source: StreamSource) -> int | None:
    since_commit = (
        f"_replay_landed_at >= (SELECT min(last_commit_time) FROM {_consumers(client, source.name)})"
    )
    oldest: int | None = client.value(
        f"SELECT minOrNull({source.replay_seconds()}) FROM {client.ddl.name(source.relation)} "
        f"WHERE {since_commit}"
    )
    return oldest


def _held_condition(client: Client, layout: Layout, source: StreamSource, is_stalled: bool) -> str:
    table = layout.catalog.relations[source.relation]
    if isinstance(source, AdoptedSource):
        return " AND ".join(not_erased(layout.catalog, source.name, table)) or "1"
    if not source.readable or all(column.name != "kafka_error" for column in table.columns):
        return "1"
    was_reset = bool(retired_landings(layout, source.name))
    was_emptied = table.trimmed and not table.has_ttl
    if not ((table.mutated or was_emptied or was_reset) and has_redeliveries(client, table.name)):
        return landing.READABLE
    # A retried batch lands again, but may not reach the tally. Those copies must not hide rows that were
    # removed.
    later = subquery(replay.later_landings(client.ddl.name(table.name)))
    return (
        f"{landing.READABLE} AND {(replay.is_only_landing if is_stalled else replay.is_first_landing)(later)}"
    )


def has_redeliveries(client: Client, table: str) -> bool:
    rows = client.ddl.name(table)
    # Every landing counts here, since a table that is yet to be taken over has no `kafka_error`.
    return bool(client.value(replay.shares_offsets(rows))) and bool(
        client.rows(f"SELECT 1 FROM ({replay.later_landings(rows, '1')}) LIMIT 1")
    )


def read_stalls(client: Client) -> dict[str, str]:
    """For each stalled source, the view that has thrown since its consumer last committed."""
    stalls = {}
    with suppress(ServerError):
        for row in client.rows(f"""
            SELECT table, text FROM system.kafka_consumers
            ARRAY JOIN exceptions.text AS text, exceptions.time AS time
            WHERE database = {literal(client.database)} AND time >= last_commit_time ORDER BY time"""):
            if view := thrower(row["text"]):
                stalls[row["table"].removeprefix(names.kafka(""))] = view
    return stalls


def has_committed(client: Client, source: str) -> bool:
    """Whether the consumer has committed since its table was made or the server started. True if unknown."""
    with suppress(ServerError):
        return bool(client.value(f"SELECT sum(num_commits) FROM {_consumers(client, source)}"))
    return True


def is_at_rest(client: Client, source: str) -> bool:
    return not client.value(f"SELECT countIf(is_currently_used) FROM {_consumers(client, source)}")


def _consumers(client: Client, source: str) -> str:
    return (
        f"system.kafka_consumers WHERE database = {literal(client.database)} AND table "
        f"= {literal(names.kafka(source))}"
    )


def thrower(error: str) -> str | None:
    """The view in which an insert failed: the first of the chain that the message names."""
    found = _PUSHING.search(error)
    return unquote(found.group(1)) if found else None


def _is_measurable(layout: Layout, source: StreamSource) -> bool:
    """Whether the source's table has its time columns. If not, the planner refuses it with a clear error."""
    table = layout.catalog.relations.get(source.relation)
    if table is None or table.engine == "Kafka":
        return False
    times = {column.name for column in table.columns if "DateTime" in column.type}
    return times >= source.stored_times
