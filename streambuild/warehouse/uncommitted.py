"""Finds the batch that has landed but is not committed, and so will be delivered once more."""

from collections.abc import Mapping, Sequence

from streambuild.project.sources.positions import Partition
from streambuild.sql import names, progress, replay
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_table_engine
from streambuild.warehouse.kafka import PartitionOffsets


def read_batch_ends(client: Client, source: str, offsets: Sequence[PartitionOffsets]) -> dict[Partition, int]:
    """For each partition that has such a batch, the offset after its last."""
    rows = client.rows(replay.last_landed_offsets(_landing(client, source)))
    ends = {Partition(row["topic"], row["partition"]): row["last"] + 1 for row in rows}
    # An offset that the broker has yet to reach is from before the topic was recreated.
    return {at.place: ends[at.place] for at in offsets if at.start < ends.get(at.place, 0) <= at.end}


def read_batch_starts(
    client: Client, source: str, offsets: Sequence[PartitionOffsets]
) -> dict[Partition, int]:
    ends = read_batch_ends(client, source, offsets)
    return {at.place: at.start for at in offsets if at.place in ends}


def read_latest_time(client: Client, source: str) -> int:
    """In milliseconds: the present, or a landed message's timestamp if its producer's clock was ahead."""
    latest = "greatest(now64(3), ifNull(max(_replay_timestamp), now64(3)))"
    moment: int = client.value(
        f"SELECT toUnixTimestamp64Milli({latest}) FROM {client.ddl.name(names.raw(source))}"
    )
    return moment


def read_committed_condition(client: Client, source: str, starts: Mapping[Partition, int]) -> str:
    """The condition for the landed rows that will not come again."""
    listed = [(*place, start) for place, start in starts.items()]
    rows = client.rows(replay.first_landings_from(_landing(client, source), listed))
    since = {Partition(row["topic"], row["partition"]): row["since"] for row in rows}
    return replay.is_committed([(*place, starts[place], landed) for place, landed in since.items()])


def _landing(client: Client, source: str) -> str:
    """Without the rows that a seek has recorded as read: their messages may come again, but will not land."""
    table, record = client.ddl.name(names.raw(source)), names.progress(source)
    if read_table_engine(client, record) is None:
        return table
    return f"(SELECT * FROM {table} WHERE {progress.is_unread(client.ddl.name(record), progress.OF_LANDING)})"
