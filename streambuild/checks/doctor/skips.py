"""Finds the traces that a consumer leaves when it goes on after a stall, or past expired messages."""

from contextlib import suppress
from dataclasses import dataclass

from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.warehouse.arrivals import thrower
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

_NEWS_DAYS = 7
# After a jump, the consumer lands the broker's oldest message, which is at least this many seconds old.
_SHORTEST_RETENTION = 60


@dataclass(frozen=True)
class Jump:
    """The offsets of a partition from `start` up to `end` did not land, and `end` did."""

    partition: int
    start: int
    end: int


@dataclass(frozen=True)
class PastStall:
    source: str
    # The view that threw, and when it last did.
    view: str
    at: int
    # The relations that already existed during the stall.
    witnesses: frozenset[str]


def read_jumps(client: Client, source: KafkaSource) -> list[Jump]:
    """Recent gaps in the landed offsets that are followed by an old message.

    Tombstones and transactions leave gaps too, but the message after those is not old.
    """
    rows = client.rows(f"""
        SELECT partition, start, lowest AS end FROM (
            SELECT *, 1 + maxOrNull(highest) OVER (
                PARTITION BY partition ORDER BY lowest, landed
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS start
            FROM ({_batches(client, source)})
        )
        WHERE lowest > start + 1 AND landed > now() - INTERVAL {_NEWS_DAYS} DAY
            AND sent < landed - INTERVAL {_SHORTEST_RETENTION} SECOND
        ORDER BY landed DESC, partition LIMIT 100""")
    return [Jump(**row) for row in rows]


def skips_offsets(client: Client, source: KafkaSource) -> bool:
    """Whether the topic has offsets that hold no message, as transactions and compaction leave them."""
    return bool(
        client.value(f"""
            SELECT countIf(rows <= highest - lowest OR lowest = previous + 2) FROM (
                SELECT *, maxOrNull(highest) OVER (
                    PARTITION BY partition ORDER BY lowest ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ) AS previous
                FROM ({_batches(client, source)})
            )""")
    )


def read_positions(client: Client, source: KafkaSource) -> dict[int, int]:
    """The offset that the consumer will read next, by partition.

    Unlike the committed offset, it moves past the markers of transactions.
    """
    with suppress(ServerError):
        rows = client.rows(f"""
            SELECT partition, position FROM system.kafka_consumers
            ARRAY JOIN assignments.partition_id AS partition, assignments.current_offset AS position,
                assignments.topic AS topic
            WHERE database = {literal(client.database)} AND table = {literal(names.kafka(source.name))}
                AND topic = {literal(source.topic)} AND position >= 0""")
        return {row["partition"]: row["position"] for row in rows}
    return {}


def _batches(client: Client, source: KafkaSource) -> str:
    return f"""
        SELECT _replay_partition AS partition, _replay_landed_at AS landed, count() AS rows,
            min(_replay_offset) AS lowest, max(_replay_offset) AS highest,
            argMin(_replay_timestamp, _replay_offset) AS sent
        FROM {client.ddl.name(names.raw(source.name))}
        WHERE kafka_topic = {literal(source.topic)} GROUP BY partition, landed"""


def has_landed_any(client: Client, source: KafkaSource, jump: Jump) -> bool:
    return bool(
        client.rows(f"""
            SELECT 1 FROM {client.ddl.name(names.raw(source.name))}
            WHERE kafka_topic = {literal(source.topic)} AND _replay_partition = {jump.partition}
                AND _replay_offset >= {jump.start} AND _replay_offset < {jump.end} LIMIT 1""")
    )


def read_past_stalls(client: Client) -> list[PastStall]:
    """The latest stall of each source whose consumer has committed again since."""
    database, latest = literal(client.database), {}
    with suppress(ServerError):
        for row in client.rows(f"""
            SELECT table, text, toUnixTimestamp(time) AS at FROM system.kafka_consumers
            ARRAY JOIN exceptions.text AS text, exceptions.time AS time
            WHERE database = {database} AND time < last_commit_time ORDER BY time"""):
            if view := thrower(row["text"]):
                latest[row["table"].removeprefix(names.kafka(""))] = view, row["at"]
    older = (
        f"SELECT groupArray(name) FROM system.tables WHERE database = {database} "
        "AND metadata_modification_time"
    )
    return [
        PastStall(source, view, at, frozenset(client.value(f"{older} < {at}")))
        for source, (view, at) in latest.items()
    ]
