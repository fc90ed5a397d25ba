"""Where no hold is possible: waits until the rows that missed a tap can be read on this server."""

from streambuild.errors import StreamBuildError
from streambuild.executor.run import Session
from streambuild.planner.operations.base import Statement
from streambuild.sql.quoting import literal
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.in_flight import IS_INSERT
from streambuild.warehouse.inspect import read_table_engine

_NO_LOGIN = (
    "they refused this server's login, which is `default` with no password unless the database's "
    "`collection_name` setting names a collection with a `cluster_secret`"
)


def await_rows_on_their_way(session: Session, table: str, flush: Statement | None) -> None:
    """Call once the tap exists. Such a row would be in neither the spool nor the replay."""
    client = session.client
    engine = read_table_engine(client, table)
    if engine is None:
        raise StreamBuildError(f"{table} was dropped during this build.", "Create it again, then build.")
    is_replicated = engine.startswith(("Replicated", "Shared"))
    if is_replicated and client.replica_cluster:
        await_inserts_on_replicas(session, client.replica_cluster)
    if flush and (is_replicated or engine == "Distributed"):
        session.execute(flush.sql, slow=True)


def await_inserts_on_replicas(session: Session, cluster: str) -> None:
    """Those now running in this database, on any server. They chose their views before the tap was there."""
    database = literal(session.client.database)
    inserts = f"""
        SELECT groupArray(query_id) FROM clusterAllReplicas({literal(cluster)}, system.processes)
        WHERE {IS_INSERT} AND NOT startsWith(query_id, 'streambuild:')
            AND (current_database = {database} OR position(query, {database}) > 0)"""
    try:
        first = set(session.client.value(inserts))
        session.wait_until(lambda: not first or first.isdisjoint(session.client.value(inserts)))
    except ServerError as error:
        # This user has logged in already, so a refusal is that of the login between the replicas.
        cause = _NO_LOGIN if error.name == "AUTHENTICATION_FAILED" else error.summary
        session.warn(
            f"The inserts that run on other replicas cannot be seen ({cause}). One that began "
            "before this build and is still running may be missed; `streambuild verify` would show it."
        )
