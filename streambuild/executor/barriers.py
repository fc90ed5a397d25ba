"""Waits for other people's queries. An insert picks its views as it starts, and misses any made later."""

import time
from collections.abc import Collection

from streambuild.executor.run import Session
from streambuild.sql.engines import engine_settings
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Row
from streambuild.warehouse.in_flight import IS_INSERT

_NOT_OURS = "NOT startsWith(query_id, 'streambuild:') AND query_id != queryID()"
# No query takes this long to look up its tables.
_STARTUP_SECONDS = 1
_LULL_SECONDS = 2


def await_starting_inserts(session: Session) -> None:
    """Lets each insert that has listed a table's views get hold of them, before one is taken away."""
    _await(session, f"{IS_INSERT} AND written_rows = 0 AND elapsed < {_STARTUP_SECONDS}")


def await_running_inserts(session: Session, table: str) -> None:
    """Only for a moment, and only for those that name the table."""
    name = literal(session.ddl.locate(table)[1])
    _await(session, f"{IS_INSERT} AND position(query, {name}) > 0", _LULL_SECONDS)


def await_starting_reads(session: Session) -> None:
    """Lets each reader that has found an old table get hold of it, before that is dropped."""
    _await(session, f"query_kind = 'Select' AND read_rows = 0 AND elapsed < {_STARTUP_SECONDS}")


def await_older_inserts(session: Session, table: str, seconds_ago: int = 0) -> None:
    """Until nothing that began writing to the table before a view was made on it is still running."""
    writers = _writers(session, table)
    names = literal(sorted({session.ddl.locate(table)[1], *(writer["name"] for writer in writers)}))
    # The server gives a view's age in whole seconds.
    older = (
        f"{IS_INSERT} AND elapsed >= {seconds_ago - 1} "
        f"AND arrayExists(name -> position(query, name) > 0, {names})"
    )
    if not _await(session, older, patience=5):
        session.warn(
            f"Waiting for a long INSERT into {table} that began before StreamBuild could see its rows."
        )
        _await(session, f"{older} AND elapsed >= {seconds_ago + 4}")
    for writer in writers:
        if writer["engine"] == "Kafka":
            _await_cycle(session, writer, seconds_ago)


def _await(session: Session, condition: str, patience: float | None = None) -> bool:
    def running(among: Collection[str] | None = None) -> list[str]:
        known = "1" if among is None else f"has({literal(list(among))}, query_id)"
        found: list[str] = session.client.value(
            f"SELECT groupArray(query_id) FROM system.processes WHERE {_NOT_OURS} AND {condition} AND {known}"
        )
        return found

    first = running()
    return not first or session.wait_until(lambda: not running(first), patience)


def _writers(session: Session, table: str) -> list[Row]:
    """The tables whose rows reach this one through materialized views."""
    tables = session.client.rows(r"""
        SELECT database, name, engine, engine_full, concat(database, '.', name) AS path,
            arrayMap((d, t) -> concat(d, '.', t), dependencies_database, dependencies_table) AS views,
            replaceAll(extract(create_table_query, ' TO ((?:`[^`]*`|[^ `])+) '), '`', '') AS target
        FROM system.tables WHERE engine = 'MaterializedView' OR notEmpty(dependencies_table)""")
    targets = {row["path"]: row["target"] for row in tables if row["engine"] == "MaterializedView"}
    reached = {".".join(session.ddl.locate(table))}
    writers: list[Row] = []
    while found := [
        row
        for row in tables
        if row["path"] not in reached and any(targets.get(view) in reached for view in row["views"])
    ]:
        writers += found
        reached |= {row["path"] for row in found}
    return writers


def _await_cycle(session: Session, kafka: Row, seconds_ago: int) -> None:
    """Kafka cycles do not show among the processes. One has ended once it commits, or has had its time."""
    client = session.client
    own = engine_settings(kafka["engine_full"]).get("kafka_flush_interval_ms")
    interval = int(
        own or client.value("SELECT value FROM system.settings WHERE name = 'stream_flush_interval_ms'")
    )
    deadline = time.monotonic() + 2 * interval / 1000 + _STARTUP_SECONDS - seconds_ago

    def commits() -> dict[str, int]:
        rows = client.rows(
            "SELECT consumer_id, num_commits FROM system.kafka_consumers "
            f"WHERE database = {literal(kafka['database'])} AND table = {literal(kafka['name'])}"
        )
        return {row["consumer_id"]: row["num_commits"] for row in rows}

    if time.monotonic() < deadline:
        # Other replicas' consumers cannot be seen from here.
        before = {} if client.replica_cluster else commits()

        def has_ended() -> bool:
            now = commits()
            return bool(before) and all(now.get(consumer, 0) > count for consumer, count in before.items())

        session.wait_until(has_ended, deadline - time.monotonic())
