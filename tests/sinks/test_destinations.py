"""Real destinations, also while they are down."""

import csv
import io
import json
import os
import signal
from types import SimpleNamespace

import pytest

from streambuild.sandbox import control
from streambuild.sandbox.ports import reserved_port
from streambuild.warehouse.failures import Unreachable
from tests.harness import s3
from tests.harness.postgres import PASSWORD, running_postgres
from tests.harness.project import PARSED_FROM_TABLE, Project
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.sinks.outlets import (
    add_column,
    declare,
    drained,
    failing,
    kafka_sink,
    sent_ids,
    status_of,
)

APPROVE = "--auto-approve"


def s3_sink(url, name="files", **keys):
    login = {"access_key_id": s3.ACCESS_KEY, "secret_access_key": "${ENV:S3_SECRET}"}
    return {"name": name, "kind": "s3", "url": f"{url}/{name}", "every": "5s", **login, **keys}


def postgres_sink(port, **keys):
    table = {"host": "127.0.0.1", "port": port, "database": "postgres", "table": "Latest", "user": "writer"}
    return {"name": "latest", "kind": "postgres", **table, "password_env": "PG_SECRET", "key": "key", **keys}


def test_postgres_gets_the_newest_row_of_each_key_once_it_can_be_reached(project, monkeypatch):
    project.with_stream(adopted=True)
    project.model("parsed", PARSED_FROM_TABLE, 'engine "ReplacingMergeTree(id)", order_by ["key"]')
    project.model("totals", 'SELECT id::UInt64 AS id FROM __ref("parsed")', 'order_by ["id"]')
    (project.root / "pipelines/pl__main/report.sql").unlink()
    project.edit("sources/events.yml", "table_name:", "identifiers: {key: key}, table_name:")
    with running_postgres() as server, reserved_port() as closed:
        server.execute(
            'CREATE TABLE "Latest" (key bigint PRIMARY KEY, id bigint, amount bigint, doubled bigint)'
        )
        server.execute('CREATE USER writer; GRANT ALL ON "Latest" TO writer')
        server.set_password("writer", PASSWORD)
        declare(project, postgres_sink(closed))
        assert "PG_SECRET, which is not set" in project.build(code=1)
        monkeypatch.setenv("PG_SECRET", PASSWORD)
        output = project.build("--verbose")
        assert "The rows of latest will wait" in output and "as upserts by key" in output
        project.send(70)
        status = failing(project, "latest")
        assert status["backlog"] == 70 and "Connection refused" in status["error"]
        assert "Zq8vK2xw" not in output + json.dumps(status)

        erased = project.run("erase", "key=3", "--confirm", "ERASE", APPROVE).output
        assert "The sink latest sends rows to postgres.Latest" in erased
        assert status_of(project, "latest")["backlog"] == 60

        # A newer row in a newer shape, and then one that comes late.
        add_column(project)
        project.build("--changed", "--forward-only")
        project.execute("INSERT INTO incoming (id, key, amount) VALUES (70, 0, 50), (1, 1, 99)")
        declare(project, postgres_sink(server.port))
        assert status_of(project, "latest")["state"] == "drifted"
        project.build("--changed")
        assert drained(project, "latest")["delivered"] == 62
        expected = [(0, 70, 100), *((key, 63 + key, None) for key in (1, 2, 4, 5, 6))]
        read = 'SELECT key, id, doubled FROM "Latest" ORDER BY key'
        assert [tuple(row.values()) for row in server.rows(read)] == expected

        server.execute('TRUNCATE "Latest"')
        project.run("sink", "backfill", "latest", "--confirm", "latest", APPROVE)
        drained(project, "latest")
        assert [(row["key"], row["id"]) for row in server.rows(read)] == [row[:2] for row in expected]


@pytest.mark.slow
def test_s3_has_each_row_in_one_file_after_an_outage_and_a_crash(own_sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("S3_SECRET", s3.SECRET_KEY)
    sandbox = own_sandbox()
    with s3.s3_server() as server, Project(tmp_path / "project", Servers.of(sandbox)) as project:
        project.with_stream(adopted=True)
        declare(project, s3_sink(server.url, format="CSVWithNames"))
        output = project.build("--verbose")
        project.send(50)
        status = failing(project, "files")
        assert status["backlog"] == 50 and s3.SECRET_KEY not in output + json.dumps(status)
        server.start()
        with traffic(project, reads=()):
            project.build()
            wait_until(lambda: len(server.files("files")) > 1)
        # A restart forgets that the last file has arrived, so that is written again.
        project.execute("SYSTEM STOP VIEW _streambuild_sender__files")
        project.send(10)
        wait_until(lambda: take_a_turn(project))
        before = project.value("SELECT max(number) FROM _streambuild_batches__files")
        os.kill(int((tmp_path / "own/sandbox/shard0/pid").read_text()), signal.SIGKILL)
        wait_until(lambda: has_sent_since(project, before))
        assert drained(project, "files")["delivered"] == project.sent
        files = {
            name: list(csv.DictReader(io.StringIO(body.decode())))
            for name, body in server.files("files").items()
        }
    assert sorted(int(row["id"]) for rows in files.values() for row in rows) == list(range(project.sent))
    for name, rows in files.items():
        (period,) = {row["_period"] for row in rows}
        assert name.startswith(period.replace("-", "").replace(":", "").replace(" ", "T") + "Z_")
    assert len({name.partition("_")[0] for name in files}) == len(files)


def take_a_turn(project):
    """Runs a stopped sender once. True if it wrote a file."""
    for command in ("REFRESH", "WAIT"):
        project.execute(f"SYSTEM {command} VIEW _streambuild_sender__files")
    return project.value("SELECT argMax(sending_rows, number) FROM _streambuild_batches__files")


def has_sent_since(project, number):
    try:
        return project.value("SELECT max(number) FROM _streambuild_batches__files") > number
    except Unreachable:
        return False


@pytest.mark.slow
def test_no_sink_leaves_the_sandbox(project, monkeypatch, servers):
    """The closed port stands for every real destination, and no secret is set."""
    sandbox = SimpleNamespace(connections=servers.connections, broker=servers.broker, registry="")
    # The tests' own sandbox serves as the project's.
    monkeypatch.setattr(control, "find", lambda _: sandbox)
    project.with_stream(adopted=True).configure(target="sandbox = true")
    with reserved_port() as closed:
        login = {"kafka_security_protocol": "sasl_ssl", "kafka_sasl_password": "${ENV:UNSET}"}
        kafka = kafka_sink(project, broker_list=f"127.0.0.1:{closed}", settings=login)
        declare(project, kafka, s3_sink(f"http://127.0.0.1:{closed}/bucket"), postgres_sink(closed))
        assert "a table in the sandbox, in place of postgres.Latest" in project.build()
        project.send(20)
        assert [drained(project, name)["delivered"] for name in ("feed", "files", "latest")] == [20] * 3
    assert sent_ids(project) == list(range(20))
    made = "SELECT name, engine FROM system.tables WHERE database = currentDatabase() AND name LIKE 'sink%'"
    links = dict(sorted(project.rows(made)))
    assert list(links.values()) == ["Kafka", "MergeTree", "ReplacingMergeTree"]
    assert project.value(f"SELECT count() FROM {list(links)[-1]} FINAL") == 7


@pytest.mark.only_on_kafka
def test_kafka_rows_wait_for_a_missing_topic_and_one_that_would_refuse_them_is_reported(
    built, kafka, monkeypatch
):
    """The producer gives up on a missing topic after 30 s, and ClickHouse takes that for a success."""
    project, sink = built, kafka_sink(built, create=False)
    declare(project, sink)
    assert "does not exist" in project.build("--changed")
    project.send(20)
    failed = "SELECT max(exception) FROM system.view_refreshes WHERE database = currentDatabase()"
    assert "TIMEOUT_EXCEEDED" in wait_until(lambda: project.value(failed), 90)
    project.send(20)
    project.assert_exact()
    status = failing(project)
    assert status["backlog"] == 40 and "has not taken a batch" in status["error"]
    project.create_topic(sink["topic"])
    drained(project, patience=90)
    assert set(sent_ids(project)) == set(range(100, 140))

    kafka.configure_topic(sink["topic"], {"cleanup.policy": "compact"})
    wait_until(lambda: "is compacted" in (status_of(project)["error"] or ""))
    kafka.configure_topic(sink["topic"], {"cleanup.policy": "delete", "max.message.bytes": "20"})
    wait_until(lambda: "would lose rows. The topic" in project.run("sink", "backfill", "feed", code=1).output)
    kafka.configure_topic(sink["topic"], {"max.message.bytes": "1000000"})

    kafka.set_password(project.database, "s3cret")
    login = {
        "kafka_security_protocol": "sasl_ssl",
        "kafka_sasl_mechanism": "SCRAM-SHA-256",
        "kafka_sasl_username": project.database,
        "kafka_sasl_password": "s3cret",
        "kafka_ssl_ca_location": str(kafka.authority),
    }
    declare(project, sink | {"broker_list": kafka.secured_address, "settings": login})
    assert "may not write to the topic" in project.run("plan", "--changed", code=1).output
    kafka.allow(project.database, "topic", sink["topic"])
    assert "s3cret" not in project.run("plan", "--changed", "--verbose").output
