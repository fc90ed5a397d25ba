"""Chooses the one server, among those that watch a project, that runs its audits and sends its notifications.

A *term* is a view with a number in its name, and only one CREATE of a name can succeed. The server that
created the highest term leads for as long as it keeps touching it.
"""

import secrets
import time
from dataclasses import dataclass

from streambuild.catalog import Mark
from streambuild.sql.names import watch_term
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_database_engine

RENEW_SECONDS = 5
# The leader gives up well before the others may take over.
_VALID_SECONDS = 20
_STALE_SECONDS = 30


@dataclass(frozen=True)
class _Term:
    number: int
    # Empty once its server has stepped down.
    holder: str
    silent_seconds: int

    @property
    def is_over(self) -> bool:
        return not self.holder or self.silent_seconds > _STALE_SECONDS


class Lease:
    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._valid_until = 0.0
        # Whether another server led when ClickHouse last answered.
        self.is_standby = False

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._valid_until

    def keep(self, client: Client, project: str) -> None:
        """Renews the lease, or takes it if it is free. It creates no database."""
        asked, engine = time.monotonic(), read_database_engine(client)
        if engine:
            client.enter_database(engine)
        leads = bool(engine) and self._contend(client, project)
        self._valid_until = asked + _VALID_SECONDS if leads else 0
        self.is_standby = bool(engine) and not leads

    def release(self, client: Client, project: str) -> None:
        self._valid_until = 0
        for term in _read_terms(client, project):
            if term.holder == self._id:
                client.execute(
                    client.ddl.remark(watch_term(project, term.number), Mark(project, "history", ""))
                )

    def _contend(self, client: Client, project: str) -> bool:
        """Each side writes and then reads. So of a late leader and its successor, one sees the other."""
        terms, mark = _read_terms(client, project), Mark(project, "history", self._id)
        last = terms[-1] if terms else _Term(0, "", 0)
        is_mine = last.holder == self._id
        if not (is_mine or last.is_over):
            return False
        name = watch_term(project, last.number + (not is_mine))
        try:
            client.execute(
                client.ddl.remark(name, mark)
                if is_mine
                else client.ddl.create_record(name, mark, replace=False)
            )
        except ServerError as error:
            if error.name not in ("TABLE_ALREADY_EXISTS", "UNKNOWN_TABLE"):
                raise
            return False
        terms = _read_terms(client, project)
        if not terms or terms[-1].holder != self._id:
            return False
        if not all(term.is_over or term.holder == self._id for term in terms):
            client.execute(client.ddl.drop(name))
            return False
        if earlier := [watch_term(project, term.number) for term in terms[:-1]]:
            client.execute(client.ddl.drop(*earlier))
        return True


def _read_terms(client: Client, project: str) -> list[_Term]:
    """The oldest first."""
    prefix = literal(watch_term(project, ""))
    rows = client.rows(f"""
        SELECT toUInt32OrZero(substring(name, length({prefix}) + 1)) AS number,
            JSONExtractString(comment, 'name') AS holder,
            dateDiff('second', metadata_modification_time, now()) AS silent_seconds
        FROM system.tables
        WHERE database = {literal(client.database)} AND startsWith(name, {prefix}) ORDER BY number""")
    return [_Term(**row) for row in rows]
