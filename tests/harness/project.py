"""A project on disk, driven through the command line."""

import json
import subprocess
import sys
import textwrap
import threading
import uuid
from contextlib import suppress
from functools import cached_property

from click.testing import CliRunner
from confluent_kafka import Producer

from streambuild.api import Workspace
from streambuild.cli.main import program
from streambuild.project.settings import Overrides
from streambuild.warehouse.broker import BrokerUnreachable
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_detached
from streambuild.warehouse.kafka import read_offsets
from tests.harness.waiting import wait_until

KEYS = 7
PARSED_FROM_KAFKA = """
    SELECT JSONExtractUInt(kafka_value, 'id')::UInt64 AS id,
        JSONExtractUInt(kafka_value, 'key')::UInt64 AS key,
        JSONExtractUInt(kafka_value, 'amount')::UInt64 AS amount,
        ifNull(_replay_timestamp, _replay_landed_at)::DateTime64(3) AS _replay_timestamp
    FROM __source("events")"""
PARSED_FROM_TABLE = """
    SELECT id::UInt64 AS id, key::UInt64 AS key, amount::UInt64 AS amount,
        _replay_timestamp::DateTime64(3) AS _replay_timestamp
    FROM __source("events")"""
TOTALS = """
    SELECT key::UInt64 AS key, count()::UInt64 AS events, sum(amount)::UInt64 AS total
    FROM __ref("parsed") GROUP BY key"""
SUMMING = 'engine "SummingMergeTree()", order_by ["key"]'
REPORT = 'SELECT sum(events)::UInt64 AS events, sum(total)::UInt64 AS total FROM __ref("totals")'
_ROLES = {
    "offsets": "_replay_partition: part, _replay_offset: id, _replay_timestamp: at",
    "timestamp": "_replay_timestamp: at",
    "cursor": "_replay_cursor: id, _replay_timestamp: at",
}


def event(number):
    return {"id": number, "key": number % KEYS, "amount": number % 100}


class Project:
    def __init__(self, root, servers):
        self.root = root
        self.servers = servers
        self.database = self.topic = f"test_{uuid.uuid4().hex[:10]}"
        self.clients = [Client(connection, self.database) for connection in servers.connections]
        self.client = self.clients[0]
        self.adopted = False
        # Whether `send` uses asynchronous inserts on an adopted table.
        self.asynchronous = False
        # `send` has sent the events 0 to `sent` - 1.
        self.sent = 0
        self._sending = threading.Lock()
        self.configure()
        if servers.kafka:
            self.create_topic(self.topic)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.leave_database()
            client.execute(f"DROP DATABASE IF EXISTS {self.database}")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(textwrap.dedent(text), "utf-8")

    def edit(self, path, old, new):
        text = (self.root / path).read_text("utf-8")
        assert old in text
        self.write(path, text.replace(old, new))

    def configure(self, top="", target=""):
        """`top` and `target` are TOML lines, for the file's top level and for its target."""
        first, *others = self.servers.connections
        shards = [f"[[targets.test.shards]]\nport = {shard.port}" for shard in (first, *others) if others]
        lines = ['name = "shop"', 'default_target = "test"', top, "[connection]"]
        lines += [
            f"{key} = {json.dumps(getattr(first, key))}" for key in ("host", "port", "username", "password")
        ]
        lines += ["[targets.test]", f'database = "{self.database}"', target, *shards]
        self.write("streambuild_project.toml", "\n".join(lines))

    def connect_with(self, **settings):
        """Gives the project's connection these settings, and no others."""
        self.configure()
        listed = ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
        self.edit("streambuild_project.toml", "[connection]", f"[connection]\nsettings = {{{listed}}}")

    def model(self, name, sql, header="", pipeline="pl__main"):
        self.write(f"pipelines/{pipeline}/{name}.sql", f"MODEL ({header});\n{textwrap.dedent(sql)}\n")

    def kafka_source(self, name="events", mode="offsets", topic=None, **keys):
        declared = {
            "name": name,
            "kind": "kafka",
            "broker_list": self.servers.broker,
            "topic": topic or self.topic,
        }
        # Without its topic, a consumer would wait many seconds for partitions.
        self.create_topic(declared["topic"])
        declared |= {"replay_boundary": {"mode": mode}, **keys}
        self.write(f"sources/{name}.yml", json.dumps({"sources": [declared]}))

    def create_topic(self, name):
        if self.servers.kafka:
            self.servers.kafka.create_topic(name)
        else:
            # The other brokers create a topic when a producer asks about it.
            self.producer.list_topics(name, timeout=10)

    def adopted_source(self, name="events", mode="offsets", table="incoming", engine="MergeTree ORDER BY id"):
        self.execute(f"""CREATE TABLE IF NOT EXISTS {table}
            (id UInt64, key UInt64, amount UInt64, part Int32, at DateTime64(3) DEFAULT now64(3))
            ENGINE = {engine}""")
        boundary = f"{{mode: {mode}, columns: {{{_ROLES[mode]}}}}}"
        declared = f"{{name: {name}, kind: stream_table, table_name: {table}, replay_boundary: {boundary}}}"
        self.write(f"sources/{name}.yml", f"sources: [{declared}]")

    def with_stream(self, adopted=False, mode="offsets", virtual=False):
        """events -> parsed -> totals (summed by key) -> report (a view), in pl__main."""
        self.adopted = adopted
        (self.adopted_source if adopted else self.kafka_source)(mode=mode)
        self.model("parsed", PARSED_FROM_TABLE if adopted else PARSED_FROM_KAFKA, 'order_by ["id"]')
        self.model("totals", TOTALS, SUMMING)
        self.model("report", REPORT, "kind view")
        if virtual:
            self.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
        return self

    def run(self, *arguments, input=None, code=0):
        """In this process; gives click's Result. With `code=None`, any exit code will do."""
        words = [*map(str, arguments), "--project-dir", str(self.root)]
        result = CliRunner().invoke(program, words, input=input, catch_exceptions=False)
        assert code in (None, result.exit_code), result.output[-3000:]
        return result

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    def build(self, *arguments, code=0):
        return self.run("build", "--auto-approve", *arguments, code=code).output

    def spawn(self, *arguments, **options):
        """In a process of its own, with both outputs in `stdout`."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            **options,
        }
        return subprocess.Popen(
            [sys.executable, "-m", "streambuild", *arguments], cwd=self.root, text=True, **options
        )

    def outdate_view(self):
        """Has the next rebuild drop and create mv__parsed, which it would otherwise leave in place."""
        self.execute("ALTER TABLE mv__parsed MODIFY SQL SECURITY NONE")

    def wait_for_commits(self):
        source = self.workspace().graph.sources["events"]

        def has_no_lag():
            # On a busy machine, the broker may answer too late.
            with suppress(BrokerUnreachable):
                return not any(found.lag for found in read_offsets(source, source.group(self.database)))

        wait_until(has_no_lag)

    def wait_for_group(self):
        """Until every shard has its partitions. Kafka itself may deliver twice while the group forms."""
        assigned = f"""SELECT sum(length(assignments.topic)) FROM system.kafka_consumers
            WHERE database = '{self.database}'"""
        shards = range(len(self.clients))
        wait_until(lambda: all(self.value(assigned, shard) == 4 // len(shards) for shard in shards))

    def workspace(self):
        return Workspace(self.root, Overrides())

    def execute(self, sql):
        """On every shard, creating the database if need be."""
        for client in self.clients:
            client.execute(f"CREATE DATABASE IF NOT EXISTS {self.database}")
            client.execute(sql, {"database": self.database})

    def rows(self, sql, shard=0):
        return [tuple(row.values()) for row in self.clients[shard].rows(sql, {"database": self.database})]

    def value(self, sql, shard=0):
        return self.rows(sql, shard)[0][0]

    def total(self, sql):
        return sum(self.value(sql, shard) for shard in range(len(self.clients)))

    def tables(self, shard=0):
        """Name to UUID, less run history."""
        rows = self.clients[shard].rows(
            f"SELECT name, uuid FROM system.tables WHERE database = '{self.database}'"
        )
        return {row["name"]: row["uuid"] for row in rows if row["name"] != "_streambuild_runs"}

    @cached_property
    def producer(self):
        return Producer(
            {
                "bootstrap.servers": self.servers.broker,
                "linger.ms": 0,
                "log_level": 0,
                "sticky.partitioning.linger.ms": 0,
            }
        )

    def produce(self, messages, topic=None, **options):
        """A dict is sent as JSON; bytes, text and None as they are."""
        for message in messages:
            self.producer.produce(
                topic or self.topic, json.dumps(message) if isinstance(message, dict) else message, **options
            )
        assert self.producer.flush(30) == 0

    def send(self, count):
        """The next events of the standard stream."""
        with self._sending:
            self._send([event(number) for number in range(self.sent, self.sent + count)])
            self.sent += count

    def _send(self, events):
        if self.adopted:
            rows = "\n".join(map(json.dumps, events))
            settings = {"async_insert": int(self.asynchronous), "async_insert_busy_timeout_max_ms": 50}
            self.client.execute(f"INSERT INTO {self.database}.incoming FORMAT JSONEachRow\n{rows}", settings)
        else:
            self.produce(events)

    def assert_exact(self, parsed="tbl__parsed", totals="tbl__totals"):
        """Waits for what was sent, and checks that the standard models count each event once."""
        landed = "incoming" if self.adopted else "raw__events WHERE kafka_error = ''"
        wait_until(lambda: self.total(f"SELECT count() FROM {landed}") >= self.sent)
        counts = [f"SELECT uniqExact(id) FROM {parsed}", f"SELECT sum(events) FROM {totals}"]
        wait_until(lambda: min(map(self.total, counts)) >= self.sent, patience=15)
        amount = sum(event(number)["amount"] for number in range(self.sent))
        sums = [f"SELECT count() FROM {parsed}", *counts, f"SELECT sum(total) FROM {totals}"]
        assert [self.total(sql) for sql in sums] == [self.sent, self.sent, self.sent, amount]

    def assert_tidy(self):
        """No scaffolding, lock or held source is left."""
        for shard in range(len(self.clients)):
            left = [
                name
                for name in self.tables(shard)
                if name.startswith(("_streambuild_work", "_streambuild_lock"))
            ]
            assert left == []
            assert read_detached(self.clients[shard]) == {}
