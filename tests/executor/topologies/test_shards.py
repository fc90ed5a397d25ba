"""Two servers and one broker."""

import json
import re
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from streambuild.sandbox.engine import CLUSTER
from tests.harness.project import KEYS, PARSED_FROM_TABLE, event
from tests.harness.traffic import STANDARD_READS, traffic
from tests.harness.waiting import wait_until

SHARDS = (0, 1)
DEPLOYMENT = "20260101T000001Z_a"
# The second shard's switch waits for the first's to end, and the process dies there.
KILLED_BETWEEN_SWAPS = """
import os, signal, threading
from streambuild.cli.main import main
from streambuild.executor.operations import perform
from streambuild.planner.operations.switches import Switch

switch, first_done = perform.dispatch(Switch), threading.Event()

def switch_or_die(operation, run):
    if run.session.shard and run.step.files:
        first_done.wait()
        os.kill(os.getpid(), signal.SIGKILL)
    switch(operation, run)
    if run.step.files:
        first_done.set()

perform.register(Switch, switch_or_die)
main()
"""


def send(project, count=10):
    """To an adopted table, half to each shard."""
    for shard in SHARDS:
        project.client = project.clients[shard]
        project.send(count // 2)
    project.client = project.clients[0]


def totals(project):
    return [project.sent, sum(event(number)["amount"] for number in range(project.sent))]


def columns(project, shard, table="tbl__parsed"):
    return [row[0] for row in project.rows(f"DESCRIBE {table}", shard)]


def add_column(project):
    project.edit("pipelines/pl__main/parsed.sql", "SELECT ", "SELECT (id * 2)::UInt64 AS twice, ")


@pytest.fixture
def built(sharded):
    send(sharded.with_stream(adopted=True), 100)
    sharded.build()
    return sharded


@pytest.mark.slow
def test_one_consumer_group_splits_the_topic_and_rebuilds_under_traffic_are_exact(sharded):
    sharded.producer.list_topics(sharded.topic)
    sharded.with_stream().build()
    here = "WHERE database = currentDatabase()"
    assert sharded.tables(0).keys() == sharded.tables(1).keys()
    engine = f"SELECT engine_full FROM system.tables {here} AND name = 'kafka__events'"
    assert sharded.value(engine, 0) == sharded.value(engine, 1)
    # Kafka itself may deliver twice while the group forms.
    assigned = f"SELECT sum(length(assignments.topic)) FROM system.kafka_consumers {here}"
    wait_until(lambda: [sharded.value(assigned, shard) for shard in SHARDS] == [2, 2])
    sharded.send(400)
    sharded.assert_exact()
    (replay,) = sharded.json("plan")["replays"]
    assert (replay["rows"], replay["guarantee"]) == (400, "exactly_once")
    with traffic(sharded, reads=[*STANDARD_READS, "SELECT count() FROM dist__parsed"], pause=0.05):
        add_column(sharded)
        sharded.build()
        sharded.build("--select", "totals")
    sharded.assert_exact()
    sharded.assert_tidy()
    assert all(sharded.value("SELECT count() FROM raw__events", shard) for shard in SHARDS)
    assert sharded.rows("SELECT uniqExact(twice), count() FROM dist__parsed") == [(sharded.sent,) * 2]
    sharded.run("verify")
    assert sharded.json("status")["models"][0]["rows"] == sharded.sent


def test_readers_and_query_see_all_shards_and_a_view_sums_them_once(built):
    for shard in SHARDS:
        assert built.value("SELECT count() FROM tbl__parsed", shard) == 50
        assert built.value("SELECT count() FROM dist__parsed", shard) == 100
        assert built.rows("SELECT * FROM dist__report", shard) == [tuple(totals(built))]
    answers = {
        'SELECT * FROM __ref("report")': totals(built),
        'SELECT count() FROM __source("events")': [100],
        'SELECT sum(events) FROM __ref("totals") FINAL': [100],
        'SELECT count() FROM __ref("parsed") a JOIN __ref("parsed") b ON a.id + 50 = b.id': [50],
        'SELECT count() FROM __ref("parsed") WHERE id + 50 IN (SELECT id FROM __ref("parsed"))': [50],
    }
    for sql, row in answers.items():
        assert built.json("query", sql)["rows"] == [row], sql
    built.run("query", 'SELECT id FROM __ref("parsed")', "--output", built.root / "ids.csv")
    assert len((built.root / "ids.csv").read_text().splitlines()) == 101


@pytest.mark.slow
def test_a_view_joins_rows_of_different_shards(sharded):
    send(sharded.with_stream(adopted=True), 100)
    pairs = 'SELECT count()::UInt64 AS n FROM __ref("parsed") a JOIN __ref("parsed") b ON a.id + 50 = b.id'
    sharded.model("pairs", pairs, "kind view")
    sharded.build()
    assert sharded.rows("SELECT n FROM dist__pairs", 1) == [(50,)]


@pytest.mark.slow
def test_the_ui_shows_all_shards(built):
    with built.spawn("dev", "--ui-port", "0") as dev:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", dev.stdout.readline())[0]

            def panel(path):
                with urllib.request.urlopen(f"{address}/panels/{path}") as page:
                    return re.sub(r"<[^>]*>", " ", page.read().decode()).split()

            assert "2 shards" in " ".join(panel("connection"))
            assert "100" in panel("models")
            assert str(totals(built)[1]) in " ".join(panel("rows/report")).replace(",", "")
        finally:
            dev.terminate()


@pytest.mark.long
def test_distributed_tables_follow_the_cluster_setting_and_the_models(built):
    def fronts():
        return [{name for name in built.tables(shard) if name.startswith("dist__")} for shard in SHARDS]

    everything = fronts()
    built.configure()
    assert "first shard only" in built.run("query", 'SELECT * FROM __ref("report")').output
    built.build("--changed")
    assert fronts() == [set(), set()]
    built.configure(target=f'cluster = "{CLUSTER}"')
    assert "tbl__" not in built.build("--changed")
    assert fronts() == everything == [{"dist__parsed", "dist__totals", "dist__report"}] * 2
    assert built.json("plan", "--changed")["empty"]
    (built.root / "pipelines/pl__main/report.sql").unlink()
    built.build("--changed", "--prune")
    assert fronts() == [{"dist__parsed", "dist__totals"}] * 2
    built.run("destroy", "--select", "pipeline:pl__main", "--auto-approve")
    assert fronts() == [set(), set()]


def test_the_cluster_must_be_known_and_match_the_shards(sharded):
    sharded.with_stream(adopted=True).configure(target='cluster = "sandbx"')
    assert "Did you mean `sandbox`?" in sharded.build(code=1)
    sharded.edit("streambuild_project.toml", "sandbx", CLUSTER)
    sharded.edit(
        "streambuild_project.toml",
        f"[[targets.test.shards]]\nport = {sharded.clients[1].connection.port}",
        "",
    )
    assert "has 2 shards, but the target has 1" in sharded.build(code=1)


@pytest.mark.long
def test_the_plan_shows_where_shards_differ_and_a_build_evens_them(built):
    built.clients[1].execute(f"DROP VIEW {built.database}.mv__totals SYNC")
    built.clients[1].execute(f"DROP VIEW {built.database}.view__report SYNC")
    send(built)
    changes = built.json("plan", "--changed")["changes"]
    assert {(c["action"], *c["shards"]) for c in changes if c["name"] == "report"} == {
        ("replace", 1),
        ("create", 2),
    }
    assert "missing on shard 2" in built.run("plan", "--changed").output
    for command in ("status", "verify", "doctor"):
        assert "shard 2" in built.run(command, code=None).output.lower(), command
    built.build("--changed")
    built.assert_exact()
    built.run("doctor")


@pytest.mark.long
def test_no_shard_swaps_when_one_fails_to_fill_or_fails_an_audit(built):
    # Without a cluster, each shard audits its own rows.
    built.configure()
    before = [built.tables(shard) for shard in SHARDS]
    # Only the second shard has this row.
    built.write("audits/no_99.sql", 'AUDIT (); SELECT id FROM __ref("parsed") WHERE id = 99')
    assert "no_99 found 1 failing row" in built.build(code=1)
    (built.root / "audits/no_99.sql").unlink()
    built.edit("pipelines/pl__main/parsed.sql", "SELECT ", "SELECT throwIf(id = 99, 'row 99')::UInt8 AS t, ")
    assert "row 99" in built.build(code=1)
    assert [built.tables(shard) for shard in SHARDS] == before
    send(built)
    built.assert_exact()


@pytest.mark.long
def test_audits_see_the_shards_together(built):
    built.write("audits/whole.sql", 'AUDIT (); SELECT * FROM __ref("report") WHERE events != 100')
    built.edit("pipelines/pl__main/parsed.sql", "MODEL (", "MODEL (columns (id (audits [unique])), ")
    built.build()
    built.run("audit")
    built.clients[1].execute(f"INSERT INTO {built.database}.incoming (id) VALUES (0)")
    for output in (built.build(code=1), built.run("audit", code=1).output):
        assert "whole" in output and "unique" in output


def test_events_number_the_shards_from_one(built):
    lines = built.run("build", "--auto-approve", "--events").stdout.splitlines()
    shards = {(event["kind"], event.get("shard")) for event in map(json.loads, lines)}
    assert {("run_started", None), ("source_released", 1), ("source_released", 2)} <= shards


def test_an_unreachable_shard_stops_the_build_before_any_change(built):
    before = built.tables()
    add_column(built)
    # Bound, so that nothing else can be there, but not listening.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        built.edit("streambuild_project.toml", f"port = {built.clients[1].connection.port}", f"port = {port}")
        assert f"127.0.0.1:{port}" in built.build(code=1)
        assert f"127.0.0.1:{port}" in built.run("status", code=None).output
    assert built.tables() == before


@pytest.mark.long
def test_a_kill_between_two_shards_swaps_is_finished_by_the_next_run(built):
    add_column(built)
    with traffic(built, write=lambda: send(built), pause=0.05):
        command = [sys.executable, "-c", KILLED_BETWEEN_SWAPS, "build", "--auto-approve"]
        assert subprocess.run(command, cwd=built.root, capture_output=True).returncode == -signal.SIGKILL
        assert ["twice" in columns(built, shard) for shard in SHARDS] == [True, False]
        assert "Nothing to do" in built.build("--changed")
    assert all("twice" in columns(built, shard, "dist__parsed") for shard in SHARDS)
    built.assert_exact()
    built.assert_tidy()


def test_a_file_goes_to_every_shard_and_only_a_streamed_join_is_warned_of(sharded):
    sharded.with_stream(adopted=True)
    source = "{name: names, kind: file, path: names.csv, columns: {key: UInt64, amount: UInt64}}"
    sharded.write("sources/names.yml", f"sources: [{source}]")
    sharded.write("names.csv", "key,amount\n" + "".join(f"{key},1\n" for key in range(KEYS)))
    join = """SELECT p.id::UInt64 AS id, r.amount::UInt64 AS amount FROM __ref("parsed") AS p
        JOIN {} AS r ON p.key = r.key"""
    sharded.model("named", join.format('__source("names", ref_type="reference")'), 'order_by ["id"]')
    send(sharded, 20)
    assert "warning" not in sharded.build()
    assert sharded.rows("SELECT count(), sum(amount) FROM dist__named") == [(20, 20)]
    assert sharded.json("query", 'SELECT count() FROM __source("names")')["rows"] == [[KEYS]]

    sharded.adopted_source("keys", table="known_keys")
    sharded.model("keyed", PARSED_FROM_TABLE.replace("events", "keys"), pipeline="pl__keys")
    sharded.model("named", join.format('__ref("keyed", ref_type="reference")'), 'order_by ["id"]')
    (warning,) = sharded.json("plan")["warnings"]
    assert "named joins keyed" in warning and "only that shard's rows" in warning


def test_a_distributed_table_cannot_be_adopted_on_each_shard(sharded):
    sharded.with_stream(adopted=True)
    engine = f"Distributed({CLUSTER}, {sharded.database}, incoming, id)"
    sharded.adopted_source(table="everywhere", engine=engine)
    sharded.configure('delivery.require = "at_least_once"')
    assert "Adopt the local table" in sharded.build(code=1)


@pytest.mark.long
def test_a_published_view_sums_the_shards_once(sharded):
    send(sharded.with_stream(adopted=True, virtual=True), 100)
    sharded.write("audits/whole.sql", 'AUDIT (); SELECT * FROM __ref("report") WHERE events != 100')
    sharded.build("--deployment-id", DEPLOYMENT)
    sharded.run("deployment", "promote", DEPLOYMENT, "--auto-approve")
    assert sharded.json("plan", "--changed")["empty"]
    assert sharded.rows("SELECT * FROM dist__report", 1) == [tuple(totals(sharded))]
    assert sharded.json("query", 'SELECT * FROM __ref("report")')["rows"] == [totals(sharded)]
