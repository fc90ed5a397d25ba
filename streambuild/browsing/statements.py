"""The SQL behind previews, the message browser and throughput charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from streambuild.catalog import Column
from streambuild.sql.column_types import printed
from streambuild.sql.ddl import column_list
from streambuild.sql.landing import LANDING_COLUMNS, READABLE
from streambuild.sql.quoting import identifier, literal

LONGEST_CELL = 300
LONGEST_MESSAGE = 20_000
_LANDED = "toUnixTimestamp64Milli(_replay_landed_at)"
_SENT = "toUnixTimestamp64Milli(_replay_timestamp)"


@dataclass(frozen=True, kw_only=True)
class MessageFilter:
    """Which messages to show. Bounds are inclusive, and times are the broker's, in seconds since 1970."""

    since: int | None = None
    until: int | None = None
    topic: str | None = None
    partition: int | None = None
    first_offset: int | None = None
    last_offset: int | None = None
    key: str | None = None
    # A path into the message's JSON: object keys, and array positions from 1. Without `value`, a message
    # matches if it has the field.
    field: tuple[str | int, ...] = ()
    value: str | None = None
    rejected: bool = False


def cells(rows: str, columns: Sequence[Column], limit: int) -> str:
    """Selects each column as text, so that values look as ClickHouse prints them and lose no digit."""
    outputs = []
    for number, column in enumerate(columns):
        value = identifier(column.name)
        if column.type.startswith("AggregateFunction"):
            value = f"finalizeAggregation({value})"
        text = printed(value, column.type)
        cut = f"concat(substringUTF8({text}, 1, {LONGEST_CELL}), '…')"
        outputs.append(f"if(lengthUTF8({text}) > {LONGEST_CELL}, {cut}, {text}) AS _streambuild_{number}")
    return f"SELECT {', '.join(outputs)} FROM {rows} LIMIT {limit:d}"


def latest(table: str, order: Sequence[str], limit: int, columns: str = "*") -> str:
    keys = ", ".join(f"{identifier(name)} DESC" for name in order)
    return f"(SELECT {columns} FROM {table}{f' ORDER BY {keys}' if keys else ''} LIMIT {limit:d})"


def as_text(table: str, typed: Sequence[str], *, is_binary: bool) -> str:
    """A landing table whose `kafka_value` can be shown: typed columns as JSON, and other bytes in hex."""
    in_hex = "1" if is_binary else "NOT isValidUTF8(kafka_value)"
    text = f"if({in_hex}, concat('0x', hex(kafka_value)), kafka_value)"
    if typed:
        text = f"if({READABLE}, formatRowNoNewline('JSONEachRow', {column_list(typed)}), {text})"
    others = column_list(column.name for column in LANDING_COLUMNS if column.name != "kafka_value")
    return f"(SELECT {others}, _part_offset, {text} AS kafka_value FROM {table})"


def messages(table: str, wanted: MessageFilter, start: Sequence[int], limit: int) -> str:
    """Selects messages from the newest to the oldest, beginning at `start`.

    `start` is a landing time, a partition and an offset. The rows of one JSON array have all three in common,
    so `_part_offset` orders them: they are in one part, and merges keep their order.
    """
    conditions = _conditions(wanted)
    if start:
        position = ", ".join(map(literal, start))
        conditions.append(f"({_LANDED}, _replay_partition, _replay_offset) <= ({position})")
    return f"""SELECT kafka_topic AS topic, _replay_partition AS partition, _replay_offset AS `offset`,
    {_SENT} AS sent, {_LANDED} AS landed, substring(kafka_key, 1, {LONGEST_CELL}) AS key,
    substring(kafka_value, 1, {LONGEST_MESSAGE}) AS value, length(kafka_value) AS size,
    arraySlice(arrayMap((k, v) -> [k, substring(v, 1, {LONGEST_CELL})], kafka_header_keys,
        kafka_header_values), 1, 50) AS headers,
    substring(kafka_error, 1, 1000) AS error
FROM {table} WHERE {" AND ".join(conditions) or "1"}
ORDER BY _replay_landed_at DESC, _replay_partition DESC, _replay_offset DESC, kafka_topic, _part_offset DESC
LIMIT {limit:d}"""


def throughput(table: str, time: str, rejected: str, since: int, step: int) -> str:
    """Counts rows for each `step` seconds. `time` names a column, and `rejected` is an SQL condition."""
    column = identifier(time)
    return f"""SELECT intDiv(toInt64({column}) - {since:d}, {step:d}) AS _streambuild_bucket,
    count() AS _streambuild_rows, countIf({rejected}) AS _streambuild_rejected
FROM {table} WHERE {column} >= toDateTime({since:d})
GROUP BY _streambuild_bucket ORDER BY _streambuild_bucket LIMIT 1000"""


def _conditions(wanted: MessageFilter) -> list[str]:
    seconds = f"intDiv(ifNull({_SENT}, {_LANDED}), 1000)"
    comparisons = {
        f"{seconds} >=": wanted.since,
        f"{seconds} <=": wanted.until,
        "kafka_topic =": wanted.topic,
        "_replay_partition =": wanted.partition,
        "_replay_offset >=": wanted.first_offset,
        "_replay_offset <=": wanted.last_offset,
    }
    conditions = [f"{test} {literal(value)}" for test, value in comparisons.items() if value is not None]
    if wanted.key is not None:
        conditions.append(_matches("kafka_key", wanted.key))
    if wanted.rejected:
        conditions.append(f"NOT ({READABLE})")
    if wanted.field:
        path = ", ".join(["kafka_value", *map(literal, wanted.field)])
        conditions.append(f"JSONHas({path})")
        if wanted.value is not None:
            text = f"if(JSONType({path}) = 'String', JSONExtractString({path}), JSONExtractRaw({path}))"
            conditions.append(_matches(text, wanted.value))
    return conditions


def _matches(sql: str, typed: str) -> str:
    """A space at the end of what was pasted is seldom meant."""
    return f"{sql} IN ({literal(typed)}, {literal(typed.strip())})"
