"""Reads rows for a person to look at. Every query here is bounded in rows and in time."""

import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from streambuild.browsing import statements
from streambuild.catalog import Column
from streambuild.errors import StreamBuildError
from streambuild.project.settings import Connection
from streambuild.project.sources import KafkaSource
from streambuild.sql.column_types import KEEP_SCALE
from streambuild.warehouse.client import Client, Row, Work
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.request_settings import Settings

_LOOKING: Settings = {"readonly": 2, "max_rows_to_read": 2_000_000_000, **KEEP_SCALE}


class Unwanted(Exception):
    """Ends work whose reader has left. It is no StreamBuildError, which callers would report and pass."""


class BoundedClient(Client):
    """A client whose queries the server ends after `seconds`. The client stops waiting soon after that."""

    _left: threading.Event | None = None

    def __init__(self, connection: Connection, database: str, seconds: int) -> None:
        super().__init__(connection, database, read_timeout=seconds + 3)
        self.settings.add({"max_execution_time": seconds})

    def until(self, left: threading.Event) -> "BoundedClient":
        """A client on the same connections, which sends no more queries once `left` is set."""
        own = copy(self)
        own._left = left
        return own

    def raw(
        self, sql: str, format: str | None, settings: Settings | None = None, query_id: str | None = None
    ) -> bytes:
        self._require_reader()
        try:
            return super().raw(sql, format, settings, query_id)
        except ServerError as error:
            if error.name != "UNKNOWN_DATABASE":
                raise
        # The database was dropped while this client was in use. Even `SELECT 1` fails until the client leaves
        # it.
        self.leave_database()
        return super().raw(sql, format, settings, query_id)

    def execute(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> Work | None:
        self._require_reader()
        return super().execute(sql, settings, query_id)

    def _require_reader(self) -> None:
        if self._left and self._left.is_set():
            raise Unwanted


@dataclass(frozen=True)
class Message:
    shard: int
    topic: str
    partition: int
    offset: int
    # Milliseconds since 1970.
    sent: int | None
    landed: int
    key: str
    value: str
    # The size of the whole value in bytes. `value` may hold only its start.
    size: int
    headers: list[list[str]]
    error: str

    @property
    def position(self) -> tuple[int, int, int]:
        return self.landed, self.partition, self.offset

    @property
    def is_cut(self) -> bool:
        return self.size > statements.LONGEST_MESSAGE


def read_cells(client: Client, rows: str, columns: Sequence[Column], limit: int) -> list[list[str | None]]:
    found = _look(
        client, statements.cells(rows, columns, limit), "Use `streambuild query`, which has no limit."
    )
    return [list(row.values()) for row in found]


def read_messages(
    client: Client,
    shard: int,
    source: KafkaSource,
    wanted: statements.MessageFilter,
    start: Sequence[int],
    limit: int,
) -> list[Message]:
    rows = client.ddl.name(source.relation)
    if source.format != "JSONAsString":
        live = {column["name"] for column in client.rows(f"DESCRIBE {rows}")}
        typed = [column.name for column in source.decoding.columns if column.name in live]
        rows = statements.as_text(rows, typed, is_binary=source.format in ("AvroConfluent", "Protobuf"))
    sql = statements.messages(rows, wanted, start, limit)
    return [Message(shard, **row) for row in _look(client, sql, "Narrow it to a partition and some offsets.")]


def read_throughput(client: Client, table: str, time: str, rejected: str, since: int, step: int) -> list[Row]:
    return _look(client, statements.throughput(client.ddl.name(table), time, rejected, since, step), None)


def _look(client: Client, sql: str, hint_if_slow: str | None) -> list[Row]:
    try:
        return client.rows(sql, _LOOKING)
    except ServerError as error:
        if error.name in ("TIMEOUT_EXCEEDED", "TOO_SLOW", "TOO_MANY_ROWS"):
            raise StreamBuildError(
                "This takes longer than a page may wait, or reads too many rows.", hint_if_slow
            ) from None
        raise ServerError(error.summary, error.name, error.diagnostics[0].hint) from None
