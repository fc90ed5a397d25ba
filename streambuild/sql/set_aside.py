"""The SQL of `source retry`.

A message is waiting while it has landed only as a set-aside row. So the insert of its decoded rows is the one
step that ends the wait, and a retry that is killed at any point can simply be run again.
"""

from collections.abc import Sequence

from streambuild.catalog import Column
from streambuild.sql.ddl import column_list
from streambuild.sql.decoding import Decoding
from streambuild.sql.landing import LANDING_COLUMNS, MESSAGE, READABLE
from streambuild.sql.quoting import identifier

NUMBER = Column("_streambuild_number", "UInt64")
_PLACE = "_replay_partition, _replay_offset"


def _has_landed_decoded(landing: str) -> str:
    places = f"SELECT {_PLACE} FROM {landing} WHERE NOT ({READABLE})"
    return f"({MESSAGE}) IN (SELECT {MESSAGE} FROM {landing} WHERE {READABLE} AND ({_PLACE}) IN ({places}))"


def is_superseded(landing: str) -> str:
    """A condition for the set-aside rows whose message has also landed decoded."""
    return f"NOT ({READABLE}) AND {_has_landed_decoded(landing)}"


def counts(landing: str) -> str:
    return (
        f"SELECT uniqExactIf(({MESSAGE}), NOT {_has_landed_decoded(landing)}) AS waiting, count() AS "
        "set_aside "
        f"FROM {landing} WHERE NOT ({READABLE})"
    )


def waiting_messages(landing: str) -> str:
    """The first landing of each waiting message, numbered from 1."""
    listed = column_list(column.name for column in LANDING_COLUMNS)
    return f"""SELECT {listed}, row_number() OVER (ORDER BY {_PLACE}) AS {NUMBER.name}
FROM (
    SELECT {listed} FROM {landing} WHERE NOT ({READABLE}) AND NOT {_has_landed_decoded(landing)}
    ORDER BY _replay_landed_at LIMIT 1 BY {MESSAGE}
)"""


def decode(decoding: Decoding, messages: Sequence[tuple[int, bytes]]) -> str:
    rows = (f"SELECT {number:d} AS {NUMBER.name}, * FROM {decoding.rows(body)}" for number, body in messages)
    values = ", ".join(
        f"CAST({decoding.value(column)} AS {column.type}) AS {identifier(column.name)}"
        for column in decoding.columns
    )
    # Sorting reads every message before it gives a row, so a batch that fails writes nothing.
    return f"SELECT {NUMBER.name}, {values} FROM ({' UNION ALL '.join(rows)}) ORDER BY {NUMBER.name}"


def decoded_rows(landing: str, waiting: str, decoded: str, columns: Sequence[Column]) -> str:
    """They keep the time at which they first landed, so that a replay puts them where they belong."""
    emptied = ("kafka_value", "kafka_error")
    kept = column_list(column.name for column in LANDING_COLUMNS if column.name not in emptied)
    # The consumer may have landed one of them again meanwhile.
    still_waiting = f"SELECT {kept}, {NUMBER.name} FROM {waiting} WHERE NOT {_has_landed_decoded(landing)}"
    return f"""SELECT {kept}, '' AS kafka_value, '' AS kafka_error, {column_list(c.name for c in columns)}
FROM {decoded} AS _streambuild_decoded
ALL INNER JOIN ({still_waiting}) AS _streambuild_waiting USING ({NUMBER.name})"""
