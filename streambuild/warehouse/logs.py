"""Tables on the first shard that say what has happened. They never affect a plan."""

import json
from collections.abc import Iterable, Mapping

from streambuild.catalog import Column, Mark, Storage
from streambuild.frozen import frozen
from streambuild.warehouse.client import Client, Row
from streambuild.warehouse.failures import ServerError

RETENTION_DAYS = 90


@frozen
class Log:
    name: str
    # Names to types. `at` is the time of a row, in seconds since 1970.
    columns: Mapping[str, str]
    order_by: tuple[str, ...]

    def create(self, client: Client) -> None:
        columns = [Column(name, type_) for name, type_ in self.columns.items()]
        storage = Storage(order_by=self.order_by, ttl=f"toDateTime(at) + INTERVAL {RETENTION_DAYS} DAY")
        try:
            client.execute(
                client.ddl.create_table(self.name, columns, storage, Mark("", "history", self.name))
            )
        except ServerError as error:
            if error.name != "TABLE_ALREADY_EXISTS":
                raise

    def append(self, client: Client, rows: Iterable[Row]) -> None:
        """Creates the table if it is missing."""
        lines = "\n".join(map(json.dumps, rows))
        insert = f"INSERT INTO {client.ddl.name(self.name)} FORMAT JSONEachRow\n{lines}"
        try:
            client.execute(insert)
        except ServerError as error:
            if error.name != "UNKNOWN_TABLE":
                raise
            self.create(client)
            client.execute(insert)


def read_log(client: Client, sql: str) -> list[Row]:
    """A log that nothing has been written to has no table, and no rows."""
    try:
        return client.rows(sql)
    except ServerError as error:
        if error.name not in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE"):
            raise
        return []


def server_time(client: Client) -> float:
    """Several machines write one log, so its times come from ClickHouse."""
    return float(client.value("SELECT toFloat64(now64(6))"))
