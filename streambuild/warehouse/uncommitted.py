"""Finds the batch that has landed but is not committed, and so will be delivered once more."""

from collections.abc import Mapping, Sequence

from streambuild.project.sources.positions import Partition
from streambuild.sql import names, replay
from streambuild.warehouse.client import Client
from streambuild.warehouse.kafka import PartitionOffsets


def read_batch_starts(
    client: Client, source: str, offsets: Sequence[PartitionOffsets]
) -> dict[Partition, int]:
    """For each partition that has such a batch, its first offset."""
    rows = client.rows(replay.last_landed_offsets(_landing(client, source)))
    last = {Partition(row["topic"], row["partition"]): row["last"] for row in rows}
    # An offset that the broker has yet to reach is from before the topic was recreated.
    return {at.place: at.start for at in offsets if at.start <= last.get(at.place, -1) < at.end}


def read_committed_condition(client: Client, source: str, starts: Mapping[Partition, int]) -> str:
    """The condition for the landed rows that will not come again."""
    listed = [(*place, start) for place, start in starts.items()]
    rows = client.rows(replay.first_landings_from(_landing(client, source), listed))
    since = {Partition(row["topic"], row["partition"]): row["since"] for row in rows}
    return replay.is_committed([(*place, starts[place], landed) for place, landed in since.items()])


def _landing(client: Client, source: str) -> str:
    return client.ddl.name(names.raw(source))
