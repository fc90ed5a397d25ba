"""Tells when a server has more Kafka consumers than threads to run them on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from streambuild.frozen import frozen
from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.sql.engines import engine_settings
from streambuild.sql.quoting import Scalar
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

_POOL = "background_message_broker_schedule_pool_size"


@frozen
class ThreadShortage:
    needed: int
    available: int

    @property
    def message(self) -> str:
        return (
            f"The server's consumers need {self.needed} threads, but `{_POOL}` is {self.available}. "
            "While they are all busy, some sources get no rows."
        )

    @property
    def hint(self) -> str:
        return f"Raise `{_POOL}` to at least {self.needed} in the server's configuration."


def read_thread_shortage(client: Client, planned: Iterable[KafkaSource] = ()) -> ThreadShortage | None:
    """The shortage of threads once `planned` are built, counting the consumers of every database.

    Returns None if there is no shortage, or if the user may not read the figures.
    """
    with suppress(ServerError):
        # A table that feeds no view does not consume.
        tables = client.rows("""
            SELECT database, name, engine_full FROM system.tables
            WHERE engine IN ('Kafka', 'RabbitMQ', 'NATS') AND notEmpty(dependencies_table)""")
        threads = {
            (row["database"], row["name"]): _threads(engine_settings(row["engine_full"])) for row in tables
        }
        threads |= {
            (client.database, names.kafka(source.name)): _threads(source.settings) for source in planned
        }
        needed = sum(threads.values())
        # Reading the server's settings is slow, and every pool has one thread.
        if needed > 1 and 0 < (available := _pool_size(client)) < needed:
            return ThreadShortage(needed, available)
    return None


def thread_warnings(clients: Sequence[Client], planned: Sequence[KafkaSource]) -> Iterator[str]:
    """For a plan, with one client for each shard."""
    for number, client in enumerate(clients, 1):
        if shortage := read_thread_shortage(client, planned):
            yield f"Shard {number}: " * (len(clients) > 1) + f"{shortage.message} {shortage.hint}"


def _pool_size(client: Client) -> int:
    """Until its first consumer starts, a server shows 0. The size is then known only if it is the default."""
    size = "toUInt64(if(value = '0' AND NOT changed, `default`, value))"
    return int(client.value(f"SELECT max({size}) FROM system.server_settings WHERE name = '{_POOL}'"))


def _threads(settings: Mapping[str, Scalar]) -> int:
    consumers = str(settings.get("kafka_num_consumers", 1))
    has_one_each = str(settings.get("kafka_thread_per_consumer")).lower() in ("1", "true")
    return int(consumers) if has_one_each and consumers.isdecimal() else 1
