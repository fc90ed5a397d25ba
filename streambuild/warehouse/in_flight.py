"""Waits, without writing anything, until the rows that are on their way from a source have arrived."""

from collections.abc import Callable

from streambuild.planner.recomputation import CannotJudge
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.sql import names
from streambuild.sql.quoting import literal
from streambuild.waiting import wait_until
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import IS_MARKED

IS_INSERT = "query_kind IN ('Insert', 'AsyncInsertFlush')"
PATIENCE_SECONDS = 60
# How long to wait for an insert that does not name the table. It could reach it only through someone's view.
_STRANGER_SECONDS = 5


def await_rows_in_flight(client: Client, source: StreamSource) -> None:
    """Waits until every row that is in one of the source's tables now has reached all the others."""
    names_it = f"position(query, {literal(source.alias)}) > 0"
    if isinstance(source, KafkaSource):
        consumers = f"database = {literal(client.database)} AND table = {literal(names.kafka(source.name))}"
        inserts = [(names_it, PATIENCE_SECONDS)]
    else:
        ours = f"SELECT database, name FROM system.tables WHERE {IS_MARKED}"
        consumers = f"(database, table) NOT IN ({ours})"
        inserts = [(names_it, PATIENCE_SECONDS), ("1", _STRANGER_SECONDS)]
    cycles_ended = _cycles(client, consumers)
    for condition, patience in inserts:
        if not wait_until(_inserts(client, condition), patience) and patience == PATIENCE_SECONDS:
            raise CannotJudge(f"a long INSERT into {source.relation} is still running")
    if not wait_until(cycles_ended, PATIENCE_SECONDS):
        raise CannotJudge(f"a consumer that feeds {source.name} has not finished its batch")


def _inserts(client: Client, condition: str) -> Callable[[], bool]:
    def running() -> set[str]:
        where = f"{IS_INSERT} AND {condition}"
        return set(client.value(f"SELECT groupArray(query_id) FROM system.processes WHERE {where}"))

    first = running()
    return lambda: not first or first.isdisjoint(running())


def _cycles(client: Client, condition: str) -> Callable[[], bool]:
    """Returns a test of whether the consumers have finished the batches that they are working on now.

    Such batches do not show in `system.processes`. A consumer has finished one when it commits, polls again
    or becomes idle.
    """
    select = f"""
        SELECT database, table, consumer_id, num_commits, toUnixTimestamp(last_poll_time) AS polled,
            toUnixTimestamp(now()) AS now
        FROM system.kafka_consumers WHERE is_currently_used AND {condition}"""
    first = {(row["database"], row["table"], row["consumer_id"]): row for row in client.rows(select)}

    def have_ended() -> bool:
        pairs = (
            (row, first.get((row["database"], row["table"], row["consumer_id"])))
            for row in (client.rows(select) if first else ())
        )
        return all(
            then is None or row["num_commits"] > then["num_commits"] or row["polled"] > then["now"]
            for row, then in pairs
        )

    return have_ended
