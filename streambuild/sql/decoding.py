"""How ClickHouse turns the bytes of a Kafka message into typed columns."""

from collections.abc import Mapping
from dataclasses import field

from streambuild.catalog import Column
from streambuild.frozen import frozen
from streambuild.sql.column_types import is_nullable
from streambuild.sql.ddl import settings_clause, structure
from streambuild.sql.quoting import Scalar, identifier, literal

_WHOLE_MESSAGE = Column("message", "String")
_TIMESTAMP = "Tuple(seconds Nullable(Int64), nanos Int32)"


@frozen
class Decoding:
    # ClickHouse's name for the format.
    format: str = "JSONAsString"
    # Empty if the message lands whole, in `kafka_value`.
    columns: tuple[Column, ...] = ()
    # The time columns that read a google.protobuf.Timestamp, which ClickHouse sees as a pair of numbers.
    timestamps: frozenset[str] = frozenset()
    # The format's settings.
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    # The length of a header that the format itself does not read.
    header_bytes: int = 0

    @property
    def engine_settings(self) -> dict[str, Scalar]:
        header = {"kafka_schema_registry_skip_bytes": self.header_bytes} if self.header_bytes else {}
        return {**self.settings, **header}

    @property
    def read_columns(self) -> list[Column]:
        """What the format is asked for, and so the columns of the Kafka table."""
        return [
            Column(column.name, _TIMESTAMP) if column.name in self.timestamps else column
            for column in self.columns
        ] or [_WHOLE_MESSAGE]

    def value(self, column: Column) -> str:
        """SQL for a column's value, from `read_columns`."""
        name = identifier(column.name)
        if column.name not in self.timestamps:
            return name
        seconds, nanos = f"tupleElement({name}, 1)", f"tupleElement({name}, 2)"
        exact = f"toDecimal128(ifNull({seconds}, 0), 9) + toDecimal128({nanos}, 9) / 1000000000"
        time = f"toDateTime64({exact}, 9)"
        return f"if({seconds} IS NULL AND {nanos} = 0, NULL, {time})" if is_nullable(column.type) else time

    def rows(self, message: bytes) -> str:
        """A table function that reads one message as the consumer does, given the same settings."""
        body = literal(message[self.header_bytes :].hex())
        return f"format({self.format}, {literal(structure(self.read_columns))}, unhex({body}))"

    def protobuf_trial(self) -> str:
        """A query that fails if a column's type cannot hold its field."""
        # The message has one field, with the highest number that there is.
        message = bytes(self.header_bytes) + bytes.fromhex("f8ffffff0f00")
        return f"SELECT * FROM {self.rows(message)} {settings_clause(self.settings)}"
