"""Serves a release of chdb that cannot listen, with the part of the HTTP interface that StreamBuild uses.

It has no logins, sessions, query ids or progress. Run it with a data folder; it prints its port.
"""

import os
import re
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from streambuild.sandbox.engine import end_with_input, load_chdb
from streambuild.sql.quoting import identifier, literal
from streambuild.waiting import wait_until

_NOT_SETTINGS = (
    "query", "query_id", "wait_end_of_query",
    "session_id", "session_check", "session_timeout", "close_session",
)  # fmt: skip
_CONFIG = """<clickhouse>
  <max_server_memory_usage from_env="STREAMBUILD_SANDBOX_MEMORY" replace="replace">0</max_server_memory_usage>
  <background_schedule_pool_size>16</background_schedule_pool_size>
  <background_message_broker_schedule_pool_size>16</background_message_broker_schedule_pool_size>
  <kafka><consumer>
    <heartbeat_interval_ms>1000</heartbeat_interval_ms>
    <fetch_wait_max_ms>100</fetch_wait_max_ms>
  </consumer></kafka>
  <users_config>users.xml</users_config>
</clickhouse>"""
_USERS = """<clickhouse>
  <profiles><default>
    <stream_flush_interval_ms>200</stream_flush_interval_ms>
    <stream_poll_timeout_ms>100</stream_poll_timeout_ms>
  </default></profiles>
  <users><default><password/><profile>default</profile></default></users>
</clickhouse>"""


class Engine:
    def __init__(self, folder):
        # Only an engine that finds this folder starts the task that `DROP ... SYNC` waits for.
        (folder / "data" / "metadata").mkdir(parents=True)
        (folder / "config.xml").write_text(_CONFIG)
        (folder / "users.xml").write_text(_USERS)
        os.chdir(folder)
        self._chdb = load_chdb()
        self._address = f"{folder}/data?config-file={folder}/config.xml"
        self._first = self._chdb.connect(self._address)
        self._turn = threading.Lock()
        self.version = self._first.query("SELECT version()", "TSV").bytes().decode().strip()

    def run(self, sql, database="default", default_format="TSV", **settings):
        has_one_session = self.version.startswith("24.")
        if has_one_session:
            # This release could not undo `readonly`, and never ends the wait of a DROP.
            settings.pop("readonly", None)
            if drop := re.fullmatch(r"(?s)(DROP .*) SYNC", sql):
                answer = self.run(drop[1], database, default_format, **settings)
                self._await_batches(sql)
                return answer
        with self._shared(settings) if has_one_session else self._own() as session:
            session.query(f"USE {identifier(database)}", "TSV")
            if settings:
                assignments = ", ".join(f"{name} = {literal(value)}" for name, value in settings.items())
                session.query(f"SET {assignments}", "TSV")
            return session.query(sql, default_format).bytes()

    def insert(self, sql, data, **settings):
        """Through a file, since the engine takes statements only as text and the data may be binary."""
        if not data:
            return b""
        target, _, format = sql.rpartition(" FORMAT ")
        with tempfile.NamedTemporaryFile(dir=".") as file:
            Path(file.name).write_bytes(data)
            if " FROM input(" in target:
                return self.run(target.replace(" input(", f" file('{file.name}', {format}, "), **settings)
            return self.run(f"{target} FROM INFILE '{file.name}' FORMAT {format}", **settings)

    def _await_batches(self, drop):
        """A server's `DROP ... SYNC` returns once the Kafka batches that use the table have ended."""

        def batches():
            where = f"is_currently_used AND position({literal(drop)}, database)"
            select = f"SELECT table, consumer_id, last_used FROM system.kafka_consumers WHERE {where}"
            return set(self.run(select).splitlines())

        running = batches()
        wait_until(lambda: not running or running.isdisjoint(batches()), 60)

    def _own(self):
        return closing(self._chdb.connect(self._address))

    @contextmanager
    def _shared(self, settings):
        with self._turn:
            try:
                yield self._first
            finally:
                resets = [f"SET {name} = DEFAULT" for name in settings]
                self._first.query("; ".join([*resets, "DROP TEMPORARY TABLE IF EXISTS checked"]), "TSV")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        engine, asked = self.server.engine, dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        settings = {name: value for name, value in asked.items() if name not in _NOT_SETTINGS}
        body = b"".join(self._chunks())
        try:
            if asked.get("query", "").startswith("INSERT"):
                answer = engine.insert(asked["query"], body, **settings)
            else:
                answer = engine.run(asked.get("query") or body.decode(), **settings)
            self.send_response(200)
        except RuntimeError as error:
            answer = f"{str(error).strip()} (version {engine.version})".encode()
            self.send_response(500)
            self.send_header("X-ClickHouse-Exception-Code", "".join(re.findall(r"^Code: (\d+)", str(error))))
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def _chunks(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:size]
        self.rfile.readline()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    end_with_input()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.engine = Engine(Path(sys.argv[1]))
    print(server.server_port, flush=True)
    server.serve_forever()
