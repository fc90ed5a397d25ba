"""Counts the messages that landed more than once: on one shard, or on several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from streambuild.sql import landing, replay
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client

# Offsets are first compared in blocks. Shards share a block only where a partition changed hands.
_BLOCK = "toInt64(_replay_partition) * 1000000000000 + intDiv(_replay_offset, 4096)"
_BLOCKS_AT_ONCE = 100


@dataclass(frozen=True)
class Redeliveries:
    messages: int = 0
    # How often those messages landed again, not counting the first landing of each.
    landings: int = 0


def count_redeliveries(client: Client, table: str) -> Redeliveries:
    rows = client.ddl.name(table)
    if not client.value(replay.shares_offsets(rows)):
        return Redeliveries()
    counts = (
        "uniqExact(kafka_topic, _replay_partition, _replay_offset, sent) AS messages, count() AS landings"
    )
    return Redeliveries(**client.rows(f"SELECT {counts} FROM ({replay.later_landings(rows)})")[0])


def count_on_several_shards(clients: Sequence[Client], table: str) -> int:
    """Counts the messages that landed on more than one shard.

    That happens when a shard lands a batch but does not commit it, and another shard then gets the partition.
    """

    def repeated(value: str, condition: str) -> list[int]:
        seen: Counter[int] = Counter()
        for client in clients:
            rows = f"{client.ddl.name(table)} WHERE {landing.READABLE} AND {condition}"
            seen.update(client.value(f"SELECT groupUniqArray({value}) FROM {rows}"))
        return sorted(found for found, shards in seen.items() if shards > 1)

    blocks = repeated(_BLOCK, "1") if len(clients) > 1 else []
    return sum(
        len(
            repeated(
                f"sipHash64({landing.MESSAGE})", f"{_BLOCK} IN {literal(blocks[at : at + _BLOCKS_AT_ONCE])}"
            )
        )
        for at in range(0, len(blocks), _BLOCKS_AT_ONCE)
    )
