"""The SQL that picks rows for a replay: chunks of a snapshot, without the rows that must not count."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from streambuild.catalog import Column
from streambuild.sql.ddl import column_list
from streambuild.sql.landing import INSERT_ID, MESSAGE, READABLE
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal

_PARTITION = "kafka_topic AS topic, _replay_partition AS partition"
LATER_LANDINGS = (
    Column("kafka_topic", "String"),
    Column("_replay_partition", "Int32"),
    Column("_replay_offset", "Int64"),
    Column("sent", "Int64"),
    Column("landed", "DateTime64(3)"),
)


def filtered(select: str, condition: str) -> str:
    """Filters a SELECT from outside, where none of the author's aliases can hide a column."""
    return f"SELECT * FROM {subquery(select)} WHERE {condition}"


def rows_where(table: str, columns: Iterable[str], conditions: Sequence[str]) -> str:
    return (
        f"(SELECT {column_list(columns)} FROM {table} "
        f"WHERE {' AND '.join(f'({c})' for c in conditions) or '1'})"
    )


def chunks(parts: Sequence[tuple[str, int]], size: int) -> list[tuple[str, int]]:
    """Divides parts, given as (name, rows), into chunks of at most `size` rows.

    Returns each chunk's SQL condition and number of rows, in the order of the parts.
    """
    found: list[tuple[str, int]] = []
    small: list[str] = []
    gathered = 0
    for name, rows in [*parts, ("", size + 1)]:
        if small and gathered + rows > size:
            found.append((f"_part IN ({', '.join(map(literal, small))})", gathered))
            small, gathered = [], 0
        if rows <= size:
            small.append(name)
            gathered += rows
        elif name:
            pieces = -(-rows // size)
            edges = [rows * piece // pieces for piece in range(pieces + 1)]
            for start, end in pairwise(edges):
                found.append(
                    (
                        f"_part = {literal(name)} AND _part_offset >= {start} AND _part_offset < {end}",
                        end - start,
                    )
                )
    return found


def shares_offsets(landing: str) -> str:
    """A cheap query for whether any two rows share an offset. Redeliveries do, and so do JSON arrays."""
    return (
        "SELECT countIf(repeated) > 0 AS found FROM (SELECT count() > groupBitmap(toUInt64(_replay_offset)) "
        f"AS repeated FROM {landing} GROUP BY kafka_topic, _replay_partition)"
    )


def later_landings(landing: str, counted: str = READABLE) -> str:
    """Lists the redeliveries: every landing of a message except its first.

    A landing that was set aside is not `counted`, since the same message may decode when it comes again.
    """
    return f"""SELECT kafka_topic, _replay_partition, _replay_offset, sent,
    arrayJoin(arrayPopFront(landings)) AS landed
FROM (
    SELECT {MESSAGE} AS sent, arraySort(groupUniqArray(_replay_landed_at)) AS landings
    FROM {landing} WHERE {counted}
    GROUP BY _replay_partition, _replay_offset, kafka_topic, sent HAVING length(landings) > 1
)
SETTINGS optimize_aggregation_in_order = 1"""


def is_first_landing(later: str) -> str:
    """`later` is a table or subquery of `later_landings`."""
    return f"({MESSAGE}, _replay_landed_at) NOT IN {later}"


def is_only_landing(later: str) -> str:
    return f"({MESSAGE}) NOT IN (SELECT * EXCEPT landed FROM {later})"


def landed_again(old: str, new: str) -> str:
    """The readable rows of a landing table that was set aside, whose messages the new one holds too."""
    early = f"NOT ifNull(_replay_timestamp > (SELECT max(_replay_timestamp) FROM {old}), 0)"
    message = f"sipHash64({MESSAGE})"
    return (
        f"(SELECT * FROM {old} WHERE {READABLE} AND {message} IN (SELECT {message} FROM {new} WHERE {early}))"
    )


def first_landed_offsets(landing: str) -> str:
    return f"SELECT {_PARTITION}, min(_replay_offset) AS first FROM {landing} GROUP BY topic, partition"


def last_landed_offsets(landing: str) -> str:
    last = "argMax(_replay_offset, (_replay_landed_at, _replay_offset))"
    return f"SELECT {_PARTITION}, {last} AS last FROM {landing} GROUP BY kafka_topic, _replay_partition"


def first_landings_from(landing: str, starts: Iterable[tuple[str, int, int]]) -> str:
    """For each topic, partition and offset: when the first message at or after that offset first landed.

    If a recreated topic has used that offset again, the newer message counts.
    """
    return f"""SELECT {_PARTITION}, argMin(landed, (_replay_offset, -landed)) AS since
FROM (
    SELECT kafka_topic, _replay_partition, _replay_offset,
        toUnixTimestamp64Milli(min(_replay_landed_at)) AS landed
    FROM {landing} WHERE {" OR ".join(from_offset(*start) for start in starts)} GROUP BY {MESSAGE}
)
GROUP BY kafka_topic, _replay_partition"""


def is_committed(batches: Iterable[tuple[str, int, int, int]]) -> str:
    """A condition that leaves out the uncommitted batch of each partition.

    Each is given as its topic, partition, first offset and landing time. Rows with such offsets that landed
    earlier belong to a deleted topic, and are kept.
    """
    conditions = (
        f"({from_offset(topic, partition, start)} AND toUnixTimestamp64Milli(_replay_landed_at) >= {landed})"
        for topic, partition, start, landed in batches
    )
    return f"NOT ({' OR '.join(conditions) or 0})"


def from_offset(topic: str, partition: int, start: int) -> str:
    return f"kafka_topic = {literal(topic)} AND _replay_partition = {partition} AND _replay_offset >= {start}"


def row_hash(columns: Iterable[str]) -> str:
    # The values are hashed as text, because NULL and every type have a text form.
    return f"sipHash128(toString(tuple({column_list(columns)})))"


def unmatched(table: str, columns: Iterable[str], key: str, others: str, other_key: str) -> str:
    """The rows of `table` that are left once each row of `others` has cancelled one with the same key."""
    listed = column_list(columns)
    return f"""SELECT {listed}
FROM (
    SELECT {listed}, {key} AS _streambuild_key,
        row_number() OVER (PARTITION BY _streambuild_key) AS _streambuild_copy
    FROM {table}
) AS rows
LEFT JOIN (
    SELECT {other_key} AS _streambuild_key, count() AS _streambuild_copies
    FROM {others} GROUP BY _streambuild_key
) AS others USING (_streambuild_key)
WHERE _streambuild_copy > ifNull(_streambuild_copies, 0)"""


def in_order_of_arrival(table: str, columns: Iterable[str], number: str) -> str:
    """The rows of a table that has no keys, with a column `number` that rises from row to row, with gaps."""
    place = "bitShiftLeft(toUInt64(splitByChar('_', _part)[2]), 32) + _part_offset"
    return f"(SELECT {column_list(columns)}, {place} AS {number} FROM {table})"


def insert_key(columns: Iterable[str]) -> str:
    """Identifies a row of an adopted table together with the insert that brought it."""
    return row_hash([*columns, INSERT_ID.name])
