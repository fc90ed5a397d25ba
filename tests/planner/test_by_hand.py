"""What people do to a warehouse by hand is noticed, and never made worse."""

import pytest

from streambuild.sql import landing
from tests.harness.project import PARSED_FROM_KAFKA, PARSED_FROM_TABLE, SUMMING, TOTALS
from tests.harness.waiting import wait_until

PARSED = "pipelines/pl__main/parsed.sql"
DELETE = "ALTER TABLE incoming DELETE WHERE id < 60 SETTINGS mutations_sync = 1"


def gated(project, *arguments):
    return {gate["subject"]: gate["message"] for gate in project.json("plan", *arguments)["gates"]}


def test_a_take_over_is_refused_while_a_handwritten_view_fills_the_table(project):
    project.with_stream(adopted=True)
    project.execute(
        "CREATE TABLE tbl__totals (key UInt64, events UInt64) ENGINE = SummingMergeTree ORDER BY key"
    )
    project.execute(
        "CREATE MATERIALIZED VIEW old TO tbl__totals AS SELECT key, 1::UInt64 AS events FROM incoming"
    )
    project.send(50)
    assert "old fills tbl__totals too" in project.build("--take-over", code=1)
    project.execute("DROP VIEW old")
    project.build("--take-over")
    project.send(50)
    project.assert_exact()


def test_a_second_view_on_the_kafka_table_is_refused(project):
    project.with_stream().build()
    select = landing.ingest_select("kafka__events")
    project.execute(f"CREATE MATERIALIZED VIEW again TO raw__events AS {select}")
    assert "again also reads kafka__events" in project.build(code=1)


def test_views_that_cannot_be_tried_stop_a_build_only_if_their_columns_go(built):
    built.execute("CREATE VIEW by_key AS SELECT total FROM tbl__totals WHERE key = {key:UInt64}")
    built.execute("CREATE VIEW early AS SELECT id FROM tbl__parsed PREWHERE key = 1")
    built.build()
    built.edit("pipelines/pl__main/totals.sql", "AS total", "AS revenue")
    built.edit("pipelines/pl__main/report.sql", "sum(total)", "sum(revenue)")
    output = built.build(code=1)
    assert (
        f"break the view {built.database}.by_key" in output
        and f"break the view {built.database}.early" not in output
    )


def test_a_copy_of_a_model_s_table_is_not_the_project_s(built):
    built.execute("CREATE TABLE my_backup AS tbl__totals")
    assert built.json("plan", "--changed", "--prune")["empty"]
    built.run("destroy", "--select", "pl__main", "--auto-approve")
    assert "my_backup" in built.tables()


@pytest.mark.parametrize("name", ["mv__totals", "tbl__totals"])
def test_a_detached_relation_is_refused_with_its_cure(built, name):
    built.execute(f"DETACH TABLE {name}")
    built.execute(built.build("--changed", code=1).partition("Run: ")[2].splitlines()[0])
    built.build()
    built.assert_exact()


@pytest.mark.parametrize(
    "removal", ["ALTER TABLE tbl__parsed DROP PARTITION 1", "TRUNCATE TABLE tbl__parsed"]
)
def test_a_parent_that_lost_rows_is_not_replayed_from(project, removal):
    project.with_stream(adopted=True)
    project.model(
        "parsed", PARSED_FROM_TABLE, 'order_by ["id"]' + ', partition_by "key"' * ("DROP" in removal)
    )
    project.build()
    project.send(50)
    project.execute(removal)
    project.send(50)
    project.build("--select", "totals")
    assert project.value("SELECT events FROM view__report") == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "breakage",
    [
        ["DROP VIEW mv__events"],
        ["CREATE TABLE next CLONE AS incoming", "RENAME TABLE incoming TO old, next TO incoming"],
    ],
)
def test_a_broken_gate_marks_its_models_as_changed_until_they_are_rebuilt(built, breakage):
    built.model("other", PARSED_FROM_TABLE, pipeline="pl__other")
    built.build()
    for statement in breakage:
        built.execute(statement)
    built.send(50)
    built.build("--select", "other")
    assert "may have missed rows" in built.build("--changed")
    built.send(10)
    built.assert_exact()
    assert built.json("plan", "--changed")["empty"]


def test_the_gate_follows_a_retyped_or_removed_column(built):
    built.execute("ALTER TABLE incoming MODIFY COLUMN part Int64")
    assert "tbl__parsed" in built.build("--changed")
    assert (
        built.value(
            "SELECT type FROM system.columns WHERE database = currentDatabase() AND table = "
            "'stream__events' AND name = 'part'"
        )
        == "Int64"
    )
    built.execute("CREATE TABLE next ENGINE = MergeTree ORDER BY id AS SELECT * EXCEPT amount FROM incoming")
    built.execute("EXCHANGE TABLES next AND incoming")
    built.edit(PARSED, "amount::UInt64", "(id % 100)::UInt64")
    built.build("--changed")
    built.send(10)
    built.assert_exact()
    built.assert_tidy()


def test_moving_models_to_another_source_is_a_history_loss(built):
    built.edit("sources/events.yml", "name: events", "name: orders")
    built.edit(PARSED, '"events"', '"orders"')
    assert "came from events" in gated(built, "--changed")["parsed"]


def test_turning_the_last_copy_into_a_view_is_a_history_loss(built):
    built.model("copy", PARSED_FROM_TABLE)
    built.build()
    built.execute(DELETE)
    built.model("copy", PARSED_FROM_TABLE, 'kind view, relation_name "tbl__copy"')
    assert gated(built, "--changed")["copy"].startswith("60 rows")


def test_an_earlier_start_time_hides_no_later_loss(project):
    project.with_stream(adopted=True)
    project.execute(
        "INSERT INTO incoming (id, at) SELECT 1000 + number, now() - INTERVAL 30 DAY FROM numbers(200)"
    )
    project.build("--start-time=-1d")
    project.send(100)
    project.execute(DELETE)
    assert gated(project)["totals"].startswith("60 rows")


def test_a_dropped_landing_table_does_not_empty_the_models(project):
    project.with_stream().build()
    project.send(50)
    project.assert_exact()
    project.execute("DROP TABLE raw__events SYNC")
    assert gated(project)["parsed"].startswith("50 rows")
    project.build("--select", "totals")
    project.send(10)
    wait_until(lambda: project.value("SELECT events FROM view__report") == 60)


def test_a_reference_that_lost_rows_is_warned_of(built):
    built.model("keys", TOTALS, SUMMING)
    joined = """SELECT id::UInt64 AS id FROM __ref("parsed")
        WHERE key IN (SELECT key FROM __ref("keys", ref_type="reference"))"""
    built.model("joined", joined, 'order_by ["id"]')
    built.build()
    assert built.json("plan", "--select", "joined")["warnings"] == []
    built.execute("DELETE FROM tbl__keys WHERE key < 4")
    assert "may have lost rows" in built.json("plan", "--select", "joined")["warnings"][0]


def test_a_renamed_source_may_not_share_the_old_one_s_group(project):
    project.kafka_source(consumer_group="mine")
    project.model("parsed", PARSED_FROM_KAFKA)
    project.build()
    project.edit("sources/events.yml", '"events"', '"orders"')
    project.edit(PARSED, '"events"', '"orders"')
    assert "would get only some of its messages" in project.build(code=1)


def test_taking_over_another_project_s_models_needs_their_token(built):
    built.write("pipelines/pl__main/pipeline.toml", '[protection]\nconfirmation = "THEIRS"')
    built.build("--changed")
    built.write("pipelines/pl__main/pipeline.toml", "")
    built.edit("streambuild_project.toml", 'name = "shop"', 'name = "rival"')
    assert "--confirm THEIRS" in built.build("--take-over", code=1)


def test_destroy_warns_of_history_that_no_build_can_bring_back(built):
    built.execute(DELETE)
    assert "fed 60 rows that events no longer holds" in built.run("destroy", "-s", "pl__main", code=1).stdout
