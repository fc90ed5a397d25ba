"""The ClickHouse client. Every query and statement goes through it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.settings import Connection
from streambuild.sql.ddl import Ddl
from streambuild.sql.quoting import Scalar, literal
from streambuild.sql.secrets import LOGIN, hidden
from streambuild.warehouse import inherited
from streambuild.warehouse.failures import ServerError, Unreachable, server_error

Row: TypeAlias = dict[str, Any]
Settings: TypeAlias = Mapping[str, Scalar]

OLDEST_VERSION = (24, 8)
# `final` merges the rows of collapsing engines, even behind views. The other two let a join see all shards.
MERGED: Settings = {"final": 1, "distributed_product_mode": "global", "prefer_global_in_and_join": 1}
READ_ONLY: Settings = {"readonly": 2}
_QUOTED_NUMBERS = "output_format_json_quote_64bit_integers"
# Sent only where the server lists them and lets this user change them.
_ALWAYS: Settings = {
    "max_query_size": 1 << 26,
    "max_ast_elements": 1 << 22,
    "flatten_nested": 0,
    "cancel_http_readonly_queries_on_client_close": 1,
    _QUOTED_NUMBERS: 0,
}
# Progress reports keep a long statement's connection busy. `connection.settings` may override these.
_PROGRESS: Settings = {"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 20_000}
# Starting threads to format a short answer is a quarter of what its query costs the server.
_FEW_ROWS = {"output_format_parallel_formatting": "0"}
# For a person's own queries, unless the connection says otherwise. A replay must not have them.
_LENIENT = {"date_time_input_format": "best_effort", "cast_string_to_dynamic_use_inference": "1"}
# One row, so that no `limit` in the user's profile can shorten it.
_INTRODUCTION = """
    SELECT version() AS version, groupArray([name, value, toString(readonly), default]) AS settings
    FROM system.settings"""
_WRITING: Settings = {
    "async_insert": 0,
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "insert_null_as_default": 0,
    # A kept row keeps its value in a MATERIALIZED column, which may have come from `now()`.
    "insert_allow_materialized_columns": 1,
    "max_partitions_per_insert_block": 0,
    # A plan checks dependents and sizes beforehand, so the server must not refuse halfway through a run.
    "check_table_dependencies": 0,
    "check_referential_table_dependencies": 0,
    "max_table_size_to_drop": 0,
    "max_partition_size_to_drop": 0,
}
_REPLICATED: Settings = {
    "distributed_ddl_output_mode": "throw",
    "alter_sync": 2,
    "select_sequential_consistency": 1,
}


class Setting(NamedTuple):
    """As the user's profile has it."""

    value: str
    is_fixed: bool
    built_in: str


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
        progress = {name: connection.settings.get(name, usual) for name, usual in _PROGRESS.items()}
        self._own = {**_ALWAYS, **progress}
        self._is_in_database = False
        self._transport = Transport(connection, read_timeout)
        self.version, self._known = self._ask_about_server()
        self._require_plain_numbers()
        # The user's own values of the settings in which a live view differs. They apply to queries that the
        # user wrote, but not to replays.
        self.personal: dict[str, Scalar] = {}
        self._set_aside_inherited()

    def setting(self, name: str) -> str | None:
        """A setting's value for this connection and user. None if the server does not know the setting."""
        known, asked = self._known.get(name), self.connection.settings.get(name)
        if known is None or asked is None:
            return known and known.value
        return str(int(asked) if isinstance(asked, bool) else asked)

    def enter_database(self, engine: str) -> None:
        """Makes bare table names in users' SQL refer to the target database, which must exist by now."""
        self._is_in_database = True
        if engine in ("Replicated", "Shared"):
            self._own |= _REPLICATED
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
        body = self.raw(sql, "JSONEachRow", {**self._changeable(_FEW_ROWS), **(settings or {})}, query_id)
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
        sent = {**self._settings({}, settings, query_id), "wait_end_of_query": 1}
        with self._translated():
            return self._transport.read(f"{sql}\nFORMAT {format}" if format else sql, sent)

    def execute(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> Work | None:
        """Runs a statement that writes.

        Returns its row counts, or None if the server or a proxy sends none.
        """
        return self._write(
            sql, sql.encode(), {**self._settings(_WRITING, settings, query_id), "wait_end_of_query": 1}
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
            self._transport.stream(f"{sql}\nFORMAT {format}", self._settings({}, settings)) as received,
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
        self._write(sql, data, {**self._settings(_WRITING, settings, query_id), "query": sql})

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
            with self._translated():
                answer = self._transport.read(f"{sql} FORMAT JSONEachRow", {})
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

    def _set_aside_inherited(self) -> None:
        try:
            elements = self.rows(inherited.PROFILE_ELEMENTS, self._changeable(inherited.WHOLE_RESULTS))
        except ServerError:
            elements = []
        users_values = {name: setting.value for name, setting in self._known.items()}
        built_in = {name: setting.built_in for name, setting in self._known.items()}
        live = self._changeable(
            inherited.live_values(self.connection.settings, users_values, built_in, elements)
        )
        self.personal = {name: self.setting(name) or "" for name in live if name not in self._own}
        lenient = {name: value for name, value in _LENIENT.items() if name not in self.connection.settings}
        self.personal |= self._changeable(lenient)
        self._own = {**live, **self._own}

    def require_whole_results(self) -> None:
        """Refuses a user whose profile fixes a setting with which a replay could leave out rows."""
        for name, value in inherited.WHOLE_RESULTS.items():
            if name not in self._own and (fixed := self.setting(name)) not in (None, value):
                raise StreamBuildError(
                    f"The profile of `{self.connection.username}` fixes {name} at {fixed}, "
                    "with which a replay could leave out rows.",
                    f"Set it to {value or 'nothing'}, or let this user change it.",
                )

    def _changeable(self, values: Mapping[str, str]) -> dict[str, str]:
        """The settings in `values` that differ from this connection's, and that the user may change."""
        known = self._known
        return {
            name: value
            for name, value in values.items()
            if name in known and not known[name].is_fixed and self.setting(name) != value
        }

    def _require_plain_numbers(self) -> None:
        """Older servers quote large integers unless told not to, and a count of "0" would be true."""
        quoting = self._known.get(_QUOTED_NUMBERS)
        if quoting and quoting.is_fixed and quoting.value != "0":
            raise StreamBuildError(
                f"The user `{self.connection.username}` may not change the setting {_QUOTED_NUMBERS}.",
                "Set it to 0 in the user's profile. For a user who only reads, set `readonly = 2`, not 1.",
            )

    def _settings(
        self, own: Settings, asked: Settings | None, query_id: str | None = None
    ) -> dict[str, Scalar]:
        known = self._known
        settings = {name: value for name, value in self.connection.settings.items() if name not in _PROGRESS}
        settings |= {"database": self.database} if self._is_in_database else {}
        settings |= {
            name: value
            for name, value in {**self._own, **own}.items()
            if name in known and not known[name].is_fixed
        }
        settings |= asked or {}
        if "readonly" in known and known["readonly"].value != "0":
            # The server refuses to change `readonly` for a user who is already read-only.
            settings.pop("readonly", None)
        return {**settings, **({"query_id": query_id} if query_id else {})}

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from streambuild.warehouse.transport import ErrorAnswer

        try:
            yield
        except ErrorAnswer as error:
            raise server_error(self.redact(str(error)), self.connection) from None


def require_supported(version: tuple[int, int], address: str) -> None:
    if version < OLDEST_VERSION:
        raise StreamBuildError(
            "ClickHouse at {} is version {}.{}; StreamBuild needs {}.{} or later.".format(
                address, *version, *OLDEST_VERSION
            )
        )
