"""Sets up the installations beside this file, imports them, and knows what their tables should hold."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from streambuild.cli.main import program
from tests.harness.waiting import wait_until

_FILES = Path(__file__).with_name("installations")


def statements(script):
    return [sql for sql in script.split(";\n") if re.sub(r"(?m)^--.*", "", sql).strip()]


class Handwritten:
    def __init__(self, project):
        self.project = project
        self.other = f"{project.database}_other"
        self._environment = mock.patch.dict(os.environ)

    def __enter__(self):
        self._environment.start()
        os.environ["STREAMBUILD_CLICKHOUSE_PASSWORD"] = self.project.servers.connections[0].password
        (self.project.root / "streambuild_project.toml").unlink()
        self.project.execute(f"CREATE DATABASE {self.other}")
        return self

    def __exit__(self, *_):
        self._environment.stop()
        self.project.execute(f"DROP DATABASE {self.other}")

    def create(self, name):
        script = (_FILES / f"{name}.sql").read_text("utf-8")
        if self.project.client.version < (25, 8):
            script = script.replace(", kafka_sasl_password = 'hunter2'", "")
        for suffix in set(re.findall(r"'\{topic\}(\w*)'", script)):
            self.project.create_topic(self.project.topic + suffix)
        return self.run_script(script)

    def run_script(self, script):
        project = self.project
        values = {"broker": project.servers.broker, "topic": project.topic, "other": self.other}
        values |= {
            "database": project.database,
            "registry_with_login": project.servers.registry.replace("//", "//me:hunter2@"),
        }
        connection = project.servers.connections[0]
        values["login"] = f"USER '{connection.username}' PASSWORD '{connection.password}'"
        for sql in statements(script):
            sql = re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), sql)
            for client in project.clients:
                client.execute(sql, {"database": project.database, "flatten_nested": 1})
        return self

    def imported(self, directory=None):
        """Sets the variables that it asks for, too."""
        project, connection = self.project, self.project.servers.connections[0]
        login = ["--host", connection.host, "--port", str(connection.port), "--username", connection.username]
        words = ["import", str(directory or project.root), *login, "--database", project.database, "--json"]
        result = CliRunner().invoke(program, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        report = json.loads(result.stdout)
        os.environ.update({name: "hunter2" for name in report["environment"] if name not in os.environ})
        return report

    def go_back(self):
        script = max((self.project.root / "taken_over").iterdir(), key=os.path.getmtime).read_text("utf-8")
        assert "hunter2" not in script
        self.run_script(
            re.sub(r"USER '\w+' PASSWORD '.HIDDEN.'", "{login}", script).replace("[HIDDEN]", "hunter2")
        )

    def shapes(self):
        """Each table's definition, less its name and comment. An inner table has its view's name."""
        rows = self.project.rows("""
            SELECT if(view.name = '', t.name, view.name), t.create_table_query FROM system.tables AS t
            LEFT JOIN system.tables AS view ON t.name = concat('.inner_id.', toString(view.uuid))
            WHERE t.database = currentDatabase() AND t.engine NOT IN ('View', 'MaterializedView', 'Kafka')""")
        return {name: re.sub(r"^[^(]*| COMMENT '(?:[^'\\]|\\.)*'$", "", text) for name, text in rows}

    def assert_counts(self, expected):
        """Waits until each query gives its number. One that overshoots never does."""

        def found():
            return {sql: self.project.total(sql) for sql in expected}

        with suppress(AssertionError):
            wait_until(lambda: all(number >= expected[sql] for sql, number in found().items()))
        assert found() == expected


class Analytics:
    """Traffic for product_analytics.sql. One message of each batch cannot be read."""

    READS = (
        "SELECT count() FROM events",
        "SELECT sum(events) FROM sessions",
        "SELECT sum(events) FROM events_by_name",
        "SELECT sum(events) FROM sessions_v",
    )

    def __init__(self, handwritten):
        self.project = handwritten.create("product_analytics").project
        self.batches = 0

    def write(self):
        properties = json.dumps({"$browser": "Firefox", "$session_id": "s"})
        about = {"event": "click", "properties": properties, "timestamp": "2026-03-01 10:00:00", "team_id": 1}
        numbers = range(10 * self.batches, 10 * self.batches + 10)
        self.project.produce([*({**about, "n": n, "distinct_id": str(n % 7)} for n in numbers), "not JSON"])
        self.batches += 1

    @property
    def expected(self):
        good = (
            "SELECT uniqExact(n) FROM events WHERE browser = 'Firefox' AND inserted_at > 0 AND _timestamp > 0"
        )
        bad = "SELECT count() FROM events_dead_letter WHERE raw = 'not JSON' AND error != ''"
        return {**dict.fromkeys((*self.READS, good), 10 * self.batches), bad: self.batches}


class Telemetry:
    """Traffic for telemetry.sql, in each way that rows can reach a table."""

    READS = (
        "SELECT count() FROM logs",
        "SELECT sum(times) FROM outcomes",
        "SELECT sum(spans) FROM span_counts",
    )

    def __init__(self, handwritten):
        self.project, self.other = handwritten.create("telemetry").project, handwritten.other
        self.batches = 0

    def write(self):
        client, first = self.project.client, 10 * self.batches
        table = "ingest_buffer" if self.batches % 3 == 2 else "ingest"
        settings = {"database": self.project.database, "parallel_view_processing": self.batches % 2}
        rows = ", ".join(f"({n}, 'api', {{'host': 'a'}}, 1)" for n in range(first, first + 10))
        later = {"async_insert": self.batches % 3 == 1, "async_insert_busy_timeout_max_ms": 20}
        client.execute(f"INSERT INTO {table} VALUES {rows}", settings | later)
        client.execute(
            f"INSERT INTO {self.other}.spans (n, service) SELECT number, 'api' FROM numbers(10)", settings
        )
        self.batches += 1

    @property
    def expected(self):
        counts = (
            "SELECT count() FROM logs",
            "SELECT uniqExact(n) FROM logs WHERE team = 'core' AND host = 'a' AND seen > 0",
            "SELECT count() FROM checked",
            "SELECT sum(spans) FROM span_counts",
            *(f"SELECT sum(times) FROM outcomes WHERE kind = '{kind}'" for kind in ("raw", "log", "span")),
        )
        return dict.fromkeys(counts, 10 * self.batches)
