"""Looking at a source's traffic: its messages and its throughput, over all shards."""

from dataclasses import dataclass

from streambuild.browsing.reading import Message as Message
from streambuild.browsing.reading import read_messages, read_throughput
from streambuild.browsing.statements import MessageFilter as MessageFilter
from streambuild.project.source_tables import source_table
from streambuild.project.sources import AdoptedSource, KafkaSource, StreamSource
from streambuild.sql.landing import READABLE
from streambuild.warehouse.inspect import read_identities
from streambuild.workspace import Workspace

PAGE_SIZE = 25
BUCKETS = 60


@dataclass(frozen=True)
class Cursor:
    """Where a page starts. Messages that land meanwhile do not move it."""

    position: tuple[int, ...] = ()
    # An array lands as several rows at one position; this many are on earlier pages.
    seen: int = 0


@dataclass(frozen=True)
class MessagePage:
    messages: list[Message]
    older: Cursor | None


@dataclass(frozen=True)
class Throughput:
    # Seconds since 1970, and the length of each bucket.
    since: int
    step: int
    rows: list[int]
    rejected: list[int]


def browse_messages(
    workspace: Workspace, source: KafkaSource, wanted: MessageFilter, cursor: Cursor
) -> MessagePage | None:
    """None before the source is built. It reads what has landed, so the broker may be down."""
    table, end = source_table(source), cursor.seen + PAGE_SIZE
    shards = [
        read_messages(client, shard, table, wanted, cursor.position, end + 1)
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
    """By landing time, or an adopted table's own timestamp. None before the source is built."""
    table, step = source_table(source), seconds // BUCKETS
    clients = [client for client in workspace.clients if read_identities(client, table)]
    if not clients:
        return None
    now: int = clients[0].value("SELECT toUnixTimestamp(now())")
    chart = Throughput((now // step + 1 - BUCKETS) * step, step, [0] * BUCKETS, [0] * BUCKETS)
    time, rejected = "_replay_landed_at", f"NOT ({READABLE})"
    if isinstance(source, AdoptedSource):
        time, rejected = source.roles["_replay_timestamp"], "0"
    for client in clients:
        for row in read_throughput(client, table, time, rejected, chart.since, step):
            bucket, rows, unreadable = row.values()
            if bucket < BUCKETS:
                chart.rows[bucket] += rows
                chart.rejected[bucket] += unreadable
    return chart
