"""Reads what the server knows of arrivals and consumers."""

from contextlib import suppress
from dataclasses import dataclass

from streambuild.catalog import Relation
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.warehouse.arrivals import thrower
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import IS_MARKED
from streambuild.warehouse.stored_errors import summary_of

_TARGET = r"^CREATE MATERIALIZED VIEW (?:`[^`]*`|[^ `])+ TO ((?:`[^`]*`|[^ `])+\.(?:`[^`]*`|[^ `])+) "


@dataclass(frozen=True)
class Landed:
    """What has arrived in a source's table. Times are seconds since 1970."""

    last_arrival: int | None = None
    rejected: int = 0
    last_rejected_at: int | None = None
    # The partition and offset of the last rejected message.
    last_rejection: str | None = None


@dataclass(frozen=True)
class LandedOffsets:
    """The offsets that have landed from one partition."""

    highest: int
    # The highest offset of the latest batch, and when that batch landed, in milliseconds since 1970.
    newest: int
    landed_at: int


@dataclass(frozen=True)
class ConsumerError:
    at: int
    message: str
    # The materialized view that threw, if one did.
    view: str | None


def read_landed(client: Client, source: StreamSource, table: Relation) -> Landed:
    rows = client.ddl.name(table.name)
    seconds = source.replay_seconds("landed_at")
    last = client.value(f"SELECT maxOrNull({seconds}) FROM {rows}") if source.arrival_order else None
    if not source.readable:
        return Landed(last)
    has_several = isinstance(source, KafkaSource) and len(source.topics) > 1
    topic = "kafka_topic, ', ', " * has_several
    (rejected,) = client.rows(f"""
        SELECT count() AS rejected, maxOrNull({seconds}) AS last_rejected_at,
            argMaxOrNull(
                concat({topic}'partition ', _replay_partition, ', offset ', _replay_offset),
                (_replay_landed_at, _replay_offset)
            ) AS last_rejection
        FROM {rows} WHERE NOT ({source.readable})""")
    return Landed(last, **rejected)


def read_landed_offsets(client: Client, source: KafkaSource) -> dict[int, LandedOffsets]:
    rows = client.rows(f"""
        SELECT _replay_partition AS partition, max(_replay_offset) AS highest,
            argMax(_replay_offset, (_replay_landed_at, _replay_offset)) AS newest,
            toUnixTimestamp64Milli(max(_replay_landed_at)) AS landed_at
        FROM {client.ddl.name(names.raw(source.name))}
        WHERE kafka_topic = {literal(source.topic)} GROUP BY partition""")
    return {row.pop("partition"): LandedOffsets(**row) for row in rows}


def read_foreign_views_without_target(client: Client) -> list[tuple[str, str, str]]:
    """Other people's materialized views that read our tables, and whose own target table is gone.

    Gives the view, the table that it reads, and the missing target.
    """
    rows = client.rows(f"""
        WITH tables AS (SELECT *, concat(database, '.', name) AS path FROM system.tables)
        SELECT views.path AS view, ours.name AS reads, views.target
        FROM (
            SELECT name, concat(home, '.', dependent) AS view
            FROM tables ARRAY JOIN dependencies_database AS home, dependencies_table AS dependent
            WHERE database = {literal(client.database)} AND {IS_MARKED}
        ) AS ours
        JOIN (
            SELECT path, replaceAll(extract(create_table_query, {literal(_TARGET)}), '`', '') AS target
            FROM tables WHERE engine = 'MaterializedView' AND NOT {IS_MARKED}
        ) AS views ON ours.view = views.path
        WHERE views.target != '' AND views.target NOT IN (SELECT path FROM tables)
        ORDER BY view""")
    return [tuple(row.values()) for row in rows]


def read_consumer_errors(client: Client) -> dict[str, list[ConsumerError]]:
    """The consumer errors of each source, newest first. Errors from before the last commit are left out."""
    errors: dict[str, dict[str, ConsumerError]] = {}
    # The consumer logs each broker address that fails, even if another one works, so those lines are left
    # out. "All brokers are down" is logged only once, so it counts as current until the consumer has joined
    # its group. A failed SASL or TLS handshake is kept, because it says why no broker can be reached.
    rows = client.rows(f"""
        WITH text LIKE '%brokers are down%' AS all_down, match(text, 'SASL|SSL') AS is_handshake
        SELECT table, toUnixTimestamp(if(all_down AND num_rebalance_assignments = 0, now(), time)) AS at, text
        FROM system.kafka_consumers ARRAY JOIN exceptions.text AS text, exceptions.time AS time
        WHERE database = {literal(client.database)} AND time > last_commit_time
            AND if(all_down OR (is_handshake AND text LIKE '%/bootstrap%'),
                empty(assignments.topic), text NOT LIKE '%/bootstrap%')
        ORDER BY time DESC""")
    for row in rows:
        error = ConsumerError(row["at"], summary_of(client, row["text"]), thrower(row["text"]))
        errors.setdefault(row["table"].removeprefix(names.kafka("")), {}).setdefault(error.message, error)
    return {source: list(found.values()) for source, found in errors.items()}


def is_polling(client: Client, source: KafkaSource, within: int) -> bool:
    """Whether the consumer has polled in the last `within` seconds. True if the server will not say."""
    with suppress(ServerError):
        return bool(
            client.value(f"""
                SELECT countIf(is_currently_used OR last_poll_time >= now() - {within})
                FROM system.kafka_consumers
                WHERE database = {literal(client.database)}
                    AND table = {literal(names.kafka(source.name))}""")
        )
    return True
