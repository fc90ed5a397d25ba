"""What the marks of a sink's relations record."""

import hashlib
from typing import Literal, TypeAlias

from streambuild.catalog.details import Details
from streambuild.catalog.shapes import Column
from streambuild.frozen import frozen

# A sink has one of each of the first four, and one of each of the others for every shape of its rows.
Part: TypeAlias = Literal["batches", "queue", "sender", "capture", "outbox", "link", "deliver", "sweep"]
# The columns that a link has beyond the model's.
PERIOD = Column("_period", "DateTime('UTC')")
MESSAGE_KEY = Column("_key", "String")
SHAPE_ID_LENGTH = 8


@frozen
class Shape:
    """The form in which rows leave. Those that wait keep theirs when the model changes."""

    kind: str
    columns: tuple[Column, ...]
    # For Kafka: the columns that make up a message's key.
    message_key: tuple[str, ...] = ()
    # For PostgreSQL: the column that says which of two rows with one key is the newer.
    version: str = ""

    @property
    def id(self) -> str:
        columns = [(column.name, "".join(column.type.split())) for column in self.columns]
        described = repr((columns, self.message_key, self.version))
        return hashlib.sha256(described.encode()).hexdigest()[:SHAPE_ID_LENGTH]

    @property
    def delivered(self) -> tuple[Column, ...]:
        return (*self.columns, *[MESSAGE_KEY] * bool(self.message_key), *[PERIOD] * (self.kind == "s3"))


@frozen(kw_only=True)
class SinkDetails(Details):
    part: Part = "batches"
    # Of `batches`: enough of the sink's keys for a promotion or a rollback to need no file.
    kind: str = ""
    destination: str = ""
    guarantee: str = ""
    # Its model, and then the names which that has had.
    models: tuple[str, ...] = ()
    chosen: tuple[str, ...] = ()
    # Also of an outbox, where it is the key of the messages.
    key: tuple[str, ...] = ()
    # Of the parts that belong to one shape, and of the capture.
    shape: str = ""
    # Of an outbox. Each column is a name and a type.
    columns: tuple[tuple[str, str], ...] = ()
    version: str = ""
    # Ends the names of its files, so that it overwrites none of another sink, shape or shard.
    suffix: str = ""
    # Of the capture: the table that it reads.
    table: str = ""
    # Of a link or the sender: digests of the definition and of the secrets in it.
    fingerprint: str = ""
    secrets: str = ""
