"""Looking at a source's traffic: its messages and its throughput, over all shards."""

from dataclasses import dataclass

from streambuild.browsing.reading import Message as Message
from streambuild.browsing.reading import read_messages, read_throughput
from streambuild.browsing.statements import MessageFilter as MessageFilter
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.warehouse.inspect import read_identities, read_table_engine
from streambuild.workspace import Workspace

PAGE_SIZE = 25
BUCKETS = 60


@dataclass(frozen=True)
class Cursor:
    """Where a page starts. Messages that land meanwhile do not move it."""

    position: tuple[int, ...] = ()
    # How many rows at `position` earlier pages have shown. A JSON array lands as several rows at one
    # position.
    seen: int = 0


@dataclass(frozen=True)
class MessagePage:
    messages: list[Message]
    older: Cursor | None


@dataclass(frozen=True)
class Throughput:
    # When the first bucket starts, in seconds since 1970, and the length of each bucket in seconds.
    since: int
    step: int
    rows: list[int]
    rejected: list[int]


def browse_messages(
    workspace: Workspace, source: KafkaSource, wanted: MessageFilter, cursor: Cursor
) -> MessagePage | None:
    """One page of landed messages, or None if the source is not built. It does not need the broker."""
    table, end = source.relation, cursor.seen + PAGE_SIZE
    shards = [
        read_messages(client, shard, source, wanted, cursor.position, end + 1)
        for shard, client in enumerate(workspace.clients)
        if read_identities(client, table)
    ]
    if not shards:
        return None
    found = sorted((each for shard in shards for each in shard), key=lambda m: m.position, reverse=True)
    if len(found) <= end:
        return MessagePage(found[cursor.seen :], None)
    position = found[end].position
    seen = sum(message.position == position for message in found[:end])
    return MessagePage(found[cursor.seen : end], Cursor(position, seen))


def throughput(workspace: Workspace, source: StreamSource, seconds: int) -> Throughput | None:
    """The rows of the last `seconds`, counted in buckets, or None if the source is not built.

    A Kafka source is counted by landing time, and an adopted table by its own timestamp.
    """
    table, step = source.relation, seconds // BUCKETS
    clients = [client for client in workspace.clients if read_table_engine(client, table)]
    if not (clients and source.arrival_order):
        return None
    now: int = clients[0].value("SELECT toUnixTimestamp(now())")
    chart = Throughput((now // step + 1 - BUCKETS) * step, step, [0] * BUCKETS, [0] * BUCKETS)
    time, rejected = source.arrival_order[0], f"NOT ({source.readable})" if source.readable else "0"
    for client in clients:
        for row in read_throughput(client, table, time, rejected, chart.since, step):
            bucket, rows, unreadable = row.values()
            if bucket < BUCKETS:
                chart.rows[bucket] += rows
                chart.rejected[bucket] += unreadable
    return chart
