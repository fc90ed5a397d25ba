"""The ClickHouse client. Every query and statement goes through it."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.settings import Connection
from streambuild.sql.ddl import Ddl
from streambuild.sql.quoting import Scalar, literal
from streambuild.sql.secrets import LOGIN, hidden
from streambuild.warehouse import inherited

Row: TypeAlias = dict[str, Any]
Settings: TypeAlias = Mapping[str, Scalar]

OLDEST_VERSION = (24, 8)
_OLD_WORDING = re.compile(r"Code: \d+, e\.displayText\(\) = ")
# `final` merges the rows of collapsing engines, even behind views. The other two let a join see all shards.
MERGED: Settings = {"final": 1, "distributed_product_mode": "global", "prefer_global_in_and_join": 1}
READ_ONLY: Settings = {"readonly": 2, "cancel_http_readonly_queries_on_client_close": 1}
_QUOTED_NUMBERS = "output_format_json_quote_64bit_integers"
# Sent only where the server lists them and lets this user change them.
_ALWAYS: Settings = {
    "max_query_size": 1 << 26,
    "max_ast_elements": 1 << 22,
    "flatten_nested": 0,
    _QUOTED_NUMBERS: 0,
}
# Progress reports keep a long statement's connection busy. The driver would send one in two minutes, by when
# many proxies have hung up. `connection.settings` may override these.
_PROGRESS: Settings = {"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 20_000}
# Starting threads to format a short answer is a quarter of what its query costs the server.
_FEW_ROWS = {"output_format_parallel_formatting": "0"}
# Asks ClickHouse Cloud for the same replica each time: KILL QUERY and the system tables see only one.
_HEADERS = {"X-ClickHouse-Replica-Tag": "streambuild"}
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


class ServerError(StreamBuildError):
    """ClickHouse answered with an error. `name` is the server's name for it, such as UNKNOWN_TABLE."""

    def __init__(self, message: str, name: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.name = name

    @property
    def summary(self) -> str:
        """The message, without the query that the server quotes in it."""
        text = re.sub(r"(?s)[.,]? [Ii]n scope .*?(?=\. Maybe you meant|\. \([A-Z_]+\)$|$)", "", self.message)
        text = re.sub(r"(?s): while (executing|pushing|converting) .*?(?=\. \([A-Z_]+\)$|$)", "", text)
        return text if len(text) < 600 else f"{text[:600]}..."


class Unreachable(StreamBuildError):
    """No answer came. A statement that was sent may or may not have run."""


@frozen
class Work:
    """What the server says that a statement did, the views that it set off included."""

    read_rows: int
    written_rows: int


class Client:
    """Safe to share between threads. It keeps no session and never sends a write twice."""

    def __init__(self, connection: Connection, database: str, read_timeout: int = 3600) -> None:
        import clickhouse_connect

        # Their warnings repeat what the raised error says.
        for library in ("clickhouse_connect", "urllib3"):
            logging.getLogger(library).setLevel(logging.ERROR)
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
        self._has_answered = False
        with self._translated():
            self._driver = clickhouse_connect.get_client(
                host=connection.host,
                port=connection.port,
                username=connection.username,
                password=connection.password,
                interface="https" if connection.secure else "http",
                verify=connection.verify,
                ca_cert=connection.ca_cert,
                settings=dict(connection.settings),
                connect_timeout=3,
                send_receive_timeout=read_timeout,
                autogenerate_session_id=False,
                query_retries=0,
                compress=False,
                client_name="streambuild",
                headers=_HEADERS,
            )
        self._has_answered = True
        major, minor = str(self._driver.server_version).split(".")[:2]
        self.version = (int(major), int(minor))
        require_supported(self.version, connection.address)
        # Every server takes this in the URL, but only from 26.8 is it a setting, which the driver insists on.
        transport = {"default_format", "close_session"}
        self._driver.valid_transport_settings = {*self._driver.valid_transport_settings, *transport}
        self._require_plain_numbers()
        # The user's own values of the settings in which a live view differs. They apply to queries that the
        # user wrote, but not to replays.
        self.personal: dict[str, Scalar] = {}
        self._set_aside_inherited()

    def setting(self, name: str) -> str | None:
        """A setting's value for this connection and user. None if the server does not know the setting."""
        known, asked = self._driver.server_settings.get(name), self.connection.settings.get(name)
        if known is None or asked is None:
            return known and known.value
        return str(int(asked) if isinstance(asked, bool) else asked)

    def enter_database(self, engine: str) -> None:
        """Makes bare table names in users' SQL refer to the target database, which must exist by now."""
        self._driver.database = self.database
        if engine in ("Replicated", "Shared"):
            self._own |= _REPLICATED
            self.replica_cluster = self.database if engine == "Replicated" else "default"
            self.ddl = Ddl(self.database, replicated=engine == "Replicated")

    def leave_database(self) -> None:
        self._driver.database = None

    def keep_secrets(self, secrets: Mapping[str, str]) -> None:
        """Maps the placeholders in plans to their values."""
        self._secrets |= secrets

    def reveal(self, source: str, key: str) -> str:
        return getattr(self.connection, key) if source == LOGIN else self._secrets[hidden(source, key)]

    def rows(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> list[Row]:
        body = self.raw(sql, "JSONEachRow", {**self._changeable(_FEW_ROWS), **(settings or {})}, query_id)
        return [json.loads(line) for line in body.decode(errors="replace").split("\n") if line]

    def value(self, sql: str, settings: Settings | None = None) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, settings)
        return next(iter(rows[0].values())) if rows else None

    def raw(
        self, sql: str, format: str | None, settings: Settings | None = None, query_id: str | None = None
    ) -> bytes:
        with self._translated():
            return self._driver.raw_query(
                f"{sql}\nFORMAT {format}" if format else sql, settings=self._settings({}, settings, query_id)
            )

    def execute(self, sql: str, settings: Settings | None = None, query_id: str | None = None) -> Work | None:
        """Runs a statement that writes.

        Returns its row counts, or None if the server or a proxy sends none.
        """
        sent = {**self._settings(_WRITING, settings, query_id), "wait_end_of_query": 1}
        with self._translated():
            answer = self._driver.command(sql, settings=sent)
        summary = getattr(answer, "summary", {})
        # After a progress report has gone out, an error can come only as the text of a successful answer.
        if sql.startswith("INSERT") and not summary and "DB::Exception" in str(answer):
            raise _server_error(self.redact(str(answer)), self.connection)
        return (
            Work(int(summary["read_rows"]), int(summary["written_rows"])) if "read_rows" in summary else None
        )

    @contextmanager
    def stream(self, sql: str, format: str, settings: Settings | None = None) -> Iterator[Iterator[bytes]]:
        """The result in chunks. An error can follow any chunk, so trust none until all have been read."""
        from urllib3 import HTTPResponse
        from urllib3.exceptions import HTTPError

        def chunks(response: HTTPResponse) -> Iterator[bytes]:
            # After the headers, the server can only append its error to the data. Newer ones then hang up.
            tail, lost = b"", None
            try:
                for chunk in response.stream(1 << 20):
                    tail = (tail + chunk[-32768:])[-32768:]
                    yield chunk
            except HTTPError as error:
                lost = error
            ending = rb"\(version [^\n]*\)\s*(\d+ \w+\s+__exception__\s*)?\Z"
            starts = [found.start() for found in re.finditer(rb"Code: \d+\. DB::\w*Exception: ", tail)]
            if starts and re.search(ending, tail):
                text = tail[starts[-1] :].decode(errors="replace")
                raise _server_error(self.redact(text), self.connection)
            if lost:
                raise lost

        with self._translated():
            sent = f"{sql}\nFORMAT {format}"
            with self._driver.raw_stream(sent, settings=self._settings({}, settings)) as response:
                yield chunks(cast(HTTPResponse, response))

    def upload(
        self,
        target: str,
        data: Iterable[bytes],
        format: str,
        settings: Settings | None = None,
        query_id: str | None = None,
    ) -> None:
        """Streams `INSERT INTO <target> FORMAT <format>`; `target` is SQL."""
        with self._translated():
            self._driver.raw_insert(
                target,
                insert_block=(block for block in data),
                fmt=format,
                settings=self._settings(_WRITING, settings, query_id),
            )

    def redact(self, text: str) -> str:
        for secret in filter(None, [self.connection.password, *self._secrets.values()]):
            for spelling in (literal(secret)[1:-1], secret):
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "[HIDDEN]", text)
        return text

    def _set_aside_inherited(self) -> None:
        known = self._driver.server_settings
        try:
            elements = self.rows(inherited.PROFILE_ELEMENTS, self._changeable(inherited.WHOLE_RESULTS))
        except ServerError:
            elements = []
        users_values = {name: setting.value for name, setting in known.items()}
        live = self._changeable(inherited.live_values(self.connection.settings, users_values, elements))
        self.personal = {name: self.setting(name) or "" for name in live if name not in self._own}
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
        known = self._driver.server_settings
        return {
            name: value
            for name, value in values.items()
            if name in known and not known[name].readonly and self.setting(name) != value
        }

    def _require_plain_numbers(self) -> None:
        """Older servers quote large integers unless told not to, and a count of "0" would be true."""
        quoting = self._driver.server_settings.get(_QUOTED_NUMBERS)
        if quoting and quoting.readonly and quoting.value != "0":
            raise StreamBuildError(
                f"The user `{self.connection.username}` may not change the setting {_QUOTED_NUMBERS}.",
                "Set it to 0 in the user's profile. For a user who only reads, set `readonly = 2`, not 1.",
            )

    def _settings(
        self, own: Settings, asked: Settings | None, query_id: str | None = None
    ) -> dict[str, Scalar]:
        known = self._driver.server_settings
        settings = {
            name: value
            for name, value in {**self._own, **own}.items()
            if name in known and not known[name].readonly
        }
        settings |= asked or {}
        if "readonly" in known and known["readonly"].value != "0":
            # The server refuses to change `readonly` for a user who is already read-only.
            settings.pop("readonly", None)
        return {**settings, **({"query_id": query_id} if query_id else {})}

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (ClickHouseError, HTTPError) as error:
            text = self.redact(str(error))
            if not self._has_answered and _OLD_WORDING.search(text):
                # Such a server fails the driver's first queries, before its version can be read.
                raise _too_old(self.connection.address, "too old") from None
            if "DB::Exception" in text or not isinstance(error, OperationalError | HTTPError):
                raise _server_error(text, self.connection) from None
            raise _unreachable(text, self.connection, self._has_answered) from None


def require_supported(version: tuple[int, int], address: str) -> None:
    if version < OLDEST_VERSION:
        raise _too_old(address, "version {}.{}".format(*version))


def _too_old(address: str, age: str) -> StreamBuildError:
    oldest = "{}.{}".format(*OLDEST_VERSION)
    return StreamBuildError(f"ClickHouse at {address} is {age}; StreamBuild needs {oldest} or later.")


def _unreachable(text: str, connection: Connection, has_answered: bool) -> Unreachable:
    server = f"ClickHouse at {connection.address}"
    if distrust := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", text):
        if "mismatch" in distrust[1]:
            hint = "Set `connection.host` to a name that the certificate lists."
        elif re.search("expired|not yet valid", distrust[1]):
            hint = "Renew the certificate, or correct this machine's clock."
        else:
            hint = "Set `connection.ca_cert` to the PEM file of the authority that signed it."
        return Unreachable(f"The certificate of {server} is not trusted: {distrust[1]}.", hint)
    if connection.ca_cert and re.search(r"\[X509|PermissionError", text):
        return Unreachable(
            f"No certificate can be read from `connection.ca_cert`: {connection.ca_cert}.",
            "It must be a readable PEM file, with a line `-----BEGIN CERTIFICATE-----`.",
        )
    if not has_answered and re.search("WRONG_VERSION_NUMBER|record layer failure", text):
        return Unreachable(
            f"{server} does not speak TLS on that port.",
            "Set `connection.port` to its HTTPS port, usually 8443, or `connection.secure` to false.",
        )
    cause = re.search(r"Connection refused|timed out|Failed to resolve|\[SSL[^\]]*\]", text)
    hint = (
        f"Check that the server is up and that `connection` names its HTTP{'S' * connection.secure} port. "
        "To work without a server, add --sandbox."
    )
    if not (cause or has_answered or connection.secure):
        # A TLS port hangs up on plain HTTP.
        hint = f"If that port expects TLS, set `connection.secure` to true. {hint}"
    return Unreachable(
        f"No answer from {server}: {cause.group() if cause else 'the connection was lost'}.", hint
    )


def _server_error(text: str, connection: Connection) -> ServerError:
    names = re.findall(r"\(([A-Z][A-Z0-9_]+)\)(?= \(version| \(for url|\s*$)", text)
    name = names[-1] if names else ""
    if "Authentication failed" in text:
        return ServerError(
            f"ClickHouse at {connection.address} refused the user `{connection.username}`.",
            "AUTHENTICATION_FAILED",
            "Check `connection.username` and `connection.password`, or STREAMBUILD_CLICKHOUSE_PASSWORD.",
        )
    message = re.sub(r"(?s)^.*?DB::Exception: ", "", text, count=1)
    message = re.sub(r"(?s)\s*\((version \d|for url).*$", "", message)
    hint = "`streambuild doctor` lists the missing grants." if name == "ACCESS_DENIED" else None
    return ServerError(message, name, hint)
