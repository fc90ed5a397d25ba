"""The ClickHouse client. Every query and statement goes through it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.settings import Connection
from streambuild.sql.ddl import Ddl
from streambuild.sql.quoting import Scalar, literal
from streambuild.sql.secrets import LOGIN, hidden
from streambuild.warehouse import inherited
from streambuild.warehouse.failures import ServerError, Unreachable, server_error
from streambuild.warehouse.request_settings import RequestSettings, Setting, Settings

Row: TypeAlias = dict[str, Any]

OLDEST_VERSION = (24, 8)
# `final` merges the rows of collapsing engines, even behind views. The other two let a join see all shards.
MERGED: Settings = {"final": 1, "distributed_product_mode": "global", "prefer_global_in_and_join": 1}
READ_ONLY: Settings = {"readonly": 2}
# Starting threads to format a short answer is a quarter of what its query costs the server.
_FEW_ROWS = {"output_format_parallel_formatting": "0"}
# One row, so that no `limit` in the user's profile can shorten it.
_INTRODUCTION = """
    SELECT version() AS version, groupArray([name, value, toString(readonly), default]) AS settings
    FROM system.settings"""
_REPLICATED: Settings = {
    "distributed_ddl_output_mode": "throw",
    "alter_sync": 2,
    "select_sequential_consistency": 1,
}


@frozen
class Work:
    """What the server says that a statement did, the views that it set off included."""

    read_rows: int
    written_rows: int


class Client:
    """Safe to share between threads. It keeps no session and never sends a write twice."""

    def __init__(self, connection: Connection, database: str, read_timeout: int = 3600) -> None:
        from streambuild.warehouse.transport import Transport

        self.connection = connection
        self.database = database
        self.ddl = Ddl(database)
        # Where the database has replicas: the name under which the server lists them.
        self.replica_cluster: str | None = None
        # The sources' tables. Its catalog includes those that are in other databases.
        self.source_tables: set[str] = set()
        self._secrets: dict[str, str] = {}
        self._is_in_database = False
        self._transport = Transport(connection, read_timeout)
        self.version, known = self._ask_about_server()
        self.settings = RequestSettings(connection, known)
        self.settings.set_aside_inherited(self._read_profiles())

    def enter_database(self, engine: str) -> None:
        """Makes bare table names in users' SQL refer to the target database, which must exist by now."""
        self._is_in_database = True
        if engine in ("Replicated", "Shared"):
            self.settings.add(_REPLICATED)
            self.replica_cluster = self.database if engine == "Replicated" else "default"
            self.ddl = Ddl(self.database, replicated=engine == "Replicated")

    def leave_database(self) -> None:
        self._is_in_database = False

    def keep_secrets(self, secrets: Mapping[str, str]) -> None:
        """Maps the placeholders in plans to their values."""
        self._secrets |= secrets

    def reveal(self, source: str, key: str) -> str:
        return getattr(self.connection, key) if source == LOGIN else self._secrets[hidden(source, key)]

    def rows(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> list[Row]:
        body = self.raw(
            sql, "JSONEachRow", {**self.settings.changeable(_FEW_ROWS), **(settings or {})}, query_id
        )
        lines = filter(None, body.decode(errors="replace").split("\n"))
        found: list[Row] = json.loads(f"[{','.join(lines)}]")
        return found

    def value(self, sql: str, settings: Settings | None = None) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, settings)
        return next(iter(rows[0].values())) if rows else None

    def raw(
        self, sql: str, format: str | None, settings: Settings | None = None, query_id: str | None = None
    ) -> bytes:
        sent = {**self._parameters(settings, query_id), "wait_end_of_query": 1}
        with self._translated():
            return self._transport.read(f"{sql}\nFORMAT {format}" if format else sql, sent)

    def execute(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> Work | None:
        """Runs a statement that writes.

        Returns its row counts, or None if the server or a proxy sends none.
        """
        return self._write(
            sql, sql.encode(), {**self._parameters(settings, query_id, writes=True), "wait_end_of_query": 1}
        )

    @contextmanager
    def stream(self, sql: str, format: str, settings: Settings | None = None) -> Iterator[Iterator[bytes]]:
        """The result in chunks. An error can follow any chunk, so trust none until all have been read."""

        def chunks(received: Iterator[bytes]) -> Iterator[bytes]:
            # After the headers, the server can only append its error to the data. Newer ones then hang up.
            tail, lost = b"", None
            try:
                for chunk in received:
                    tail = (tail + chunk[-32768:])[-32768:]
                    yield chunk
            except Unreachable as error:
                lost = error
            ending = rb"\(version [^\n]*\)\s*(\d+ \w+\s+__exception__\s*)?\Z"
            starts = [found.start() for found in re.finditer(rb"Code: \d+\. DB::\w*Exception: ", tail)]
            if starts and re.search(ending, tail):
                text = tail[starts[-1] :].decode(errors="replace")
                raise server_error(self.redact(text), self.connection)
            if lost:
                raise lost

        with (
            self._translated(),
            self._transport.stream(f"{sql}\nFORMAT {format}", self._parameters(settings)) as received,
        ):
            yield chunks(received)

    def upload(
        self,
        target: str,
        data: Iterable[bytes],
        format: str,
        settings: Settings | None = None,
        query_id: str | None = None,
    ) -> None:
        """Streams `INSERT INTO <target> FORMAT <format>`; `target` is SQL."""
        sql = f"INSERT INTO {target} FORMAT {format}"
        self._write(sql, data, {**self._parameters(settings, query_id, writes=True), "query": sql})

    def _write(self, sql: str, body: bytes | Iterable[bytes], parameters: Settings) -> Work | None:
        with self._translated():
            answer = self._transport.write(body, parameters)
        # After a progress report has gone out, an error may come only as the text of a successful answer.
        if sql.startswith("INSERT") and b"DB::Exception" in answer.data:
            raise server_error(self.redact(answer.data.decode(errors="replace")), self.connection)
        summaries = answer.headers.getlist("X-ClickHouse-Summary")
        summary = json.loads(summaries[-1]) if summaries else {}
        return (
            Work(int(summary["read_rows"]), int(summary["written_rows"])) if "read_rows" in summary else None
        )

    def redact(self, text: str) -> str:
        for secret in filter(None, [self.connection.password, *self._secrets.values()]):
            for spelling in (literal(secret)[1:-1], secret):
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "[HIDDEN]", text)
        return text

    def _ask_about_server(self) -> tuple[tuple[int, int], dict[str, Setting]]:
        def ask(sql: str) -> Row:
            query = f"{sql} FORMAT JSONEachRow"
            with self._translated():
                answer = self._transport.read(query, {})
                if not answer and self._transport.read(query, {"offset": 0}):
                    raise StreamBuildError(
                        f"The profile of `{self.connection.username}` sets offset, "
                        "with which every query leaves out rows.",
                        "Set it to 0.",
                    )
            try:
                row: Row = json.loads(answer)
                row["version"] = tuple(map(int, row["version"].split(".")[:2]))
            except (ValueError, LookupError, TypeError):
                raise Unreachable(
                    f"What answers at {self.connection.address} is not ClickHouse.",
                    "Check that `connection` names the server's HTTP port.",
                ) from None
            require_supported(row["version"], self.connection.address)
            return row

        try:
            about = ask(_INTRODUCTION)
        except ServerError as error:
            # A server that is too old lacks some of those columns.
            if error.name != "AUTHENTICATION_FAILED":
                ask("SELECT version() AS version")
            raise
        known = {
            name: Setting(value, fixed != "0", built_in) for name, value, fixed, built_in in about["settings"]
        }
        return about["version"], known

    def _read_profiles(self) -> list[Row]:
        try:
            return self.rows(inherited.PROFILE_ELEMENTS, self.settings.changeable(inherited.WHOLE_RESULTS))
        except ServerError:
            return []

    def _parameters(
        self, asked: Settings | None, query_id: str | None = None, *, writes: bool = False
    ) -> dict[str, Scalar]:
        parameters = self.settings.for_request(asked, writes=writes)
        if self._is_in_database and "database" not in (asked or {}):
            parameters["database"] = self.database
        return parameters | ({"query_id": query_id} if query_id else {})

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from streambuild.warehouse.transport import ErrorAnswer

        try:
            yield
        except ErrorAnswer as error:
            raise server_error(self.redact(str(error)), self.connection) from None


def require_supported(version: tuple[int, int], address: str) -> None:
    if version < OLDEST_VERSION:
        found, oldest = ("{}.{}".format(*each) for each in (version, OLDEST_VERSION))
        raise StreamBuildError(
            f"ClickHouse at {address} is version {found}; StreamBuild needs {oldest} or later."
        )
