"""A rebuild under traffic counts every row once, and no reader or writer notices."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from streambuild.executor import chunks
from streambuild.executor.operations import replays
from streambuild.planner.rebuild import inputs
from streambuild.planner.sources import holds
from tests.harness.interference import before
from tests.harness.project import PARSED_FROM_KAFKA, PARSED_FROM_TABLE, SUMMING, TOTALS, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

MODES = [pytest.param(False, "offsets", marks=pytest.mark.also_on_kafka)]
MODES += [(False, mode) for mode in ("timestamp", "landed_at")]
MODES += [(True, mode) for mode in ("offsets", "timestamp", "cursor")]


@pytest.mark.parametrize(("adopted", "mode"), MODES)
def test_full_and_partial_rebuilds_are_exact(project, adopted, mode):
    project.with_stream(adopted, mode).build()
    project.send(500)
    with traffic(project) as seen:
        project.build()
        project.build("--select", "totals")
    assert seen.reads and project.sent > 520
    project.assert_exact()
    project.assert_tidy()


@pytest.mark.slow
def test_the_first_build_on_a_busy_adopted_table_is_exact(project):
    project.with_stream(adopted=True)
    with traffic(project, reads=(), pause=0):
        project.build()
    project.assert_exact()


@pytest.mark.slow
def test_asynchronous_inserts_into_an_adopted_table_count_once(project):
    project.with_stream(adopted=True).asynchronous = True
    with traffic(project, reads=(), pause=0):
        project.build()
    project.assert_exact()
    with traffic(project, pause=0):
        project.build()
    project.assert_exact()


@pytest.mark.parametrize("first_build", [True, False])
def test_an_insert_of_many_blocks_that_spans_the_cut_counts_once(project, first_build):
    project.with_stream(adopted=True)
    if not first_build:
        project.build()
    insert = """INSERT INTO incoming (id, key, amount)
        SELECT number, number % 7, number % 100 FROM numbers(300) WHERE NOT sleep(0.1)
        SETTINGS max_block_size = 10, min_insert_block_size_rows = 10, min_insert_block_size_bytes = 0"""
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(project.execute, insert)
        wait_until(lambda: project.value("SELECT count() FROM incoming"))
        project.build()
        writing.result()
    project.sent = 300
    project.assert_exact()


@pytest.mark.long
@pytest.mark.also_on_kafka
def test_the_hold_for_older_servers_is_exact(project, monkeypatch):
    monkeypatch.setattr(holds, "FIRST_VERSION_WITH_STOP", (99, 0))
    monkeypatch.setattr(inputs, "FIRST_VERSION_WITH_ATTACH_ALL", (99, 0))
    project.with_stream().build()
    with traffic(project):
        wait_until(lambda: project.value("SELECT count() FROM tbl__parsed"))
        project.build()
        project.build()
    project.assert_exact()
    project.assert_tidy()


@pytest.mark.slow
def test_a_replay_in_many_chunks_is_exact(project, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 170)
    project.with_stream(adopted=True).build()
    for count in (1000, 30, 30, 171):
        project.send(count)
    with traffic(project):
        project.build()
    project.assert_exact()


@pytest.mark.long
def test_another_pipeline_on_the_source_stays_exact_and_keeps_its_tables(project):
    project.with_stream()
    project.model("copy", PARSED_FROM_KAFKA, pipeline="pl__other")
    project.model("copy_totals", TOTALS.replace("parsed", "copy"), SUMMING, pipeline="pl__other")
    project.build()
    before = project.tables()
    with traffic(project, reads=["SELECT count() FROM tbl__copy"]):
        wait_until(lambda: project.value("SELECT count() FROM tbl__copy"))
        project.build("--select", "pipeline:pl__main")
    project.assert_exact()
    project.assert_exact("tbl__copy", "tbl__copy_totals")
    changed = {name for name, uuid in project.tables().items() if before[name] != uuid}
    assert changed == {"tbl__parsed", "tbl__totals", "view__report"}


@pytest.mark.long
def test_one_build_covers_several_sources_and_a_side_join(project):
    project.with_stream()
    project.adopted_source("keys", "cursor", table="known_keys")
    project.execute(
        "INSERT INTO known_keys (id, key, amount) SELECT number, number, number * 10 FROM numbers(7)"
    )
    replacing = 'engine "ReplacingMergeTree()", order_by ["key"]'
    project.model("factors", PARSED_FROM_TABLE.replace("events", "keys"), replacing, pipeline="pl__keys")
    project.model(
        "weighted",
        """SELECT p.id::UInt64 AS id, f.amount::UInt64 AS factor FROM __ref("parsed") AS p
        INNER JOIN __ref("factors", ref_type="reference") AS f ON p.key = f.key""",
        'order_by ["id"]',
    )
    project.build()
    with traffic(project):
        wait_until(lambda: project.value("SELECT count() FROM tbl__weighted"))
        project.build()
        # The closure follows the side reference.
        assert "tbl__weighted" in project.build("--select", "factors")
    project.assert_exact()
    wait_until(lambda: project.value("SELECT uniqExact(id) FROM tbl__weighted") == project.sent)
    factors = sum(event(number)["key"] * 10 for number in range(project.sent))
    assert project.rows("SELECT count(), sum(factor) FROM tbl__weighted") == [(project.sent, factors)]


@pytest.mark.long
def test_identical_rows_in_an_adopted_table_each_count(project):
    project.with_stream(adopted=True, mode="offsets").build()
    insert = "INSERT INTO incoming SELECT 1, 1, 1, 0, toDateTime64('2026-01-01', 3) FROM numbers(3)"
    project.execute(insert)
    project.build()
    assert project.rows("SELECT * FROM view__report") == [(3, 3)]


@pytest.mark.long
def test_an_edit_may_read_a_new_column_of_an_adopted_table(project):
    project.with_stream(adopted=True).build()
    project.execute("ALTER TABLE incoming ADD COLUMN note String DEFAULT concat('n', toString(id))")
    project.edit("pipelines/pl__main/parsed.sql", "SELECT ", "SELECT note::String AS note, ")
    with traffic(project):
        project.build("--changed")
    project.assert_exact()
    assert project.value("SELECT countIf(note != concat('n', toString(id))) FROM tbl__parsed") == 0
    # Once no model reads it, the gate does not stand in the way of dropping it.
    project.edit("pipelines/pl__main/parsed.sql", "note::String AS note, ", "")
    project.build("--changed")
    project.execute("ALTER TABLE incoming DROP COLUMN note")
    project.send(5)
    project.assert_exact()


@pytest.mark.long
@pytest.mark.also_on_kafka
def test_an_adopted_table_fed_by_its_own_kafka_consumer_is_exact(project):
    project.with_stream(adopted=True)
    project.execute(f"""CREATE TABLE queue (id UInt64, key UInt64, amount UInt64)
        ENGINE = Kafka('{project.servers.broker}', '{project.topic}', '{project.topic}', 'JSONEachRow')""")
    project.execute("CREATE MATERIALIZED VIEW pump TO incoming AS SELECT id, key, amount FROM queue")
    project.adopted = False
    with traffic(project, reads=()):
        wait_until(lambda: project.value("SELECT count() FROM incoming"))
        project.build()
        project.build()
    project.adopted = True
    project.assert_exact()


def test_a_build_that_cannot_catch_up_says_so_before_its_last_hold(built, monkeypatch):
    monkeypatch.setattr(replays, "_CAUGHT_UP", 10)
    feed = replays._feed

    def feed_as_more_arrive(run, tables):
        if not run.held_since:
            built.send(20)
        return feed(run, tables)

    monkeypatch.setattr(replays, "_feed", feed_as_more_arrive)
    with before("INSERT INTO", lambda: built.send(20), skip=1):
        events = [
            json.loads(line) for line in built.run("build", "--auto-approve", "--events").stdout.splitlines()
        ]
    told = [
        e["kind"]
        for e in events
        if e["kind"] == "source_released" or "cannot catch up" in e.get("message", "")
    ]
    assert told == ["source_released", "warning", "source_released"]
    built.assert_exact()
