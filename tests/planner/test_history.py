"""Rows that cannot be recomputed close the history gate, wherever they came from."""

import pytest

from streambuild.planner.rebuild import history_checks
from tests.deployments.shop import Shop
from tests.harness.interference import before
from tests.harness.project import PARSED_FROM_TABLE
from tests.harness.traffic import traffic

PARSED = "pipelines/pl__main/parsed.sql"
DAILY = """SELECT toDate(_replay_timestamp)::Date AS day, count()::UInt64 AS events
    FROM __source("events") GROUP BY day"""
DAILY_HEADER = 'engine "SummingMergeTree()", order_by ["day"]'
LATEST = 'engine "ReplacingMergeTree()", order_by ["id"]'


def add_days(project, days, table="incoming"):
    project.execute(
        f"INSERT INTO {table} SELECT number, 0, 1, 0, now64(3) - INTERVAL number DAY FROM numbers({days})"
    )


def insert_by_hand(project, rows=1000, table="tbl__parsed"):
    project.execute(f"INSERT INTO {table} SELECT 1000000 + number, 0, 0, now64(3) FROM numbers({rows})")


def history_gates(project, *arguments):
    gates = project.json("plan", *arguments)["gates"]
    return {gate["subject"]: gate["message"] for gate in gates if gate["kind"] == "history_loss"}


@pytest.fixture
def unproved_by_plans(monkeypatch):
    """As for a source that is too large for a plan to recompute."""
    monkeypatch.setattr(history_checks.HistoryChecks, "is_worth_an_early_proof", lambda *_: False)


@pytest.mark.slow
def test_taking_over_a_table_with_more_history_than_its_source(project):
    project.adopted_source()
    add_days(project, 91)
    project.execute("""CREATE TABLE tbl__daily ENGINE = SummingMergeTree ORDER BY day
        AS SELECT today() - number AS day, 1::UInt64 AS events FROM numbers(366)""")
    project.model("daily", DAILY, DAILY_HEADER)
    assert "holds rows of 275 keys" in history_gates(project)["daily"]
    assert "--allow-history-loss" in project.build("--take-over", code=1)
    assert project.value("SELECT count() FROM tbl__daily") == 366

    suggested = project.run("plan").stdout.partition("To apply it:")[2]
    assert "streambuild build" in suggested
    assert "--take-over" not in suggested and "--allow-history-loss" not in suggested
    assert "--take-over" in project.json("plan")["build_command"]

    project.execute("DELETE FROM tbl__daily WHERE day <= today() - 91")
    project.build("--take-over")
    assert project.value("SELECT sum(events) FROM tbl__daily") == 91


def test_promoting_over_a_hand_written_table_with_more_history(project):
    project.with_stream(adopted=True, virtual=True).send(10)
    project.execute("""CREATE TABLE tbl__parsed ENGINE = MergeTree ORDER BY id
        AS SELECT number AS id, now64(3) - INTERVAL 1 YEAR AS _replay_timestamp FROM numbers(5)""")
    shop = Shop(project)
    assert "tbl__parsed holds 5 rows" in shop.promote(shop.stage(), "--take-over", code=1)


def test_rows_inserted_by_hand(built):
    insert_by_hand(built)
    assert "tbl__parsed holds 1,000 rows" in history_gates(built)["parsed"]
    assert "--allow-history-loss" in built.build(code=1)
    assert built.value("SELECT count() FROM tbl__parsed") == 1100
    built.build("--allow-history-loss")
    built.assert_exact()
    built.execute("INSERT INTO tbl__totals VALUES (3, 5, 0)")
    ((model, message),) = history_gates(built).items()
    assert model == "totals" and "holds rows with `events` adding up to 5 that" in message


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["", " ARRAY JOIN range(20) AS copy"], ids=["unchanged", "more rows"])
def test_what_a_plan_cannot_afford_is_proved_before_the_commit(built, unproved_by_plans, edit):
    insert_by_hand(built)
    built.edit(PARSED, '__source("events")', f'__source("events"){edit}')
    assert history_gates(built) == {}
    tables = built.tables()
    assert built.json("build", "--auto-approve", code=1)["status"] == "refused"
    assert built.tables() == tables
    assert "tbl__parsed holds 1,000 rows" in built.build("--allow-history-loss")


def test_one_row_inserted_by_hand_during_a_build_under_traffic(built):
    with traffic(built), before("__catcher__", lambda: insert_by_hand(built, 1), skip=2):
        assert "tbl__parsed holds 1 row" in built.build(code=1)
    assert built.value("SELECT count() FROM tbl__parsed WHERE id >= 1000000") == 1


@pytest.mark.slow
def test_rows_inserted_by_hand_into_the_active_table_keep_a_deployment_from_being_ready(project):
    shop = Shop(project.with_stream(adopted=True, virtual=True))
    first = shop.release()
    project.send(100)
    insert_by_hand(project, 10, f"tbl__parsed__{first}")
    shop.add_column()
    second = shop.stage()
    assert "holds 10 rows that its SQL does not give" in shop.promote(second, code=1)
    shop.promote(second, "--force")


@pytest.mark.parametrize("early", [True, False])
def test_a_new_where_and_a_new_ttl_raise_no_alarm(built, early, request):
    if not early:
        request.getfixturevalue("unproved_by_plans")
    add_days(built, 10)
    ttl = 'order_by ["id"], ttl "toDateTime(_replay_timestamp) + INTERVAL 5 DAY"'
    for sql, header in (
        (f"{PARSED_FROM_TABLE} WHERE id % 2 = 0", 'order_by ["id"]'),
        (PARSED_FROM_TABLE, ttl),
        (PARSED_FROM_TABLE, ttl),
    ):
        built.model("parsed", sql, header)
        assert "warning" not in built.build()


def test_rows_deleted_by_hand_are_said_to_come_back(built):
    built.execute("DELETE FROM tbl__parsed WHERE id < 30")
    assert "tbl__parsed lacks 30 rows" in built.run("plan").stdout


@pytest.mark.parametrize("cause", ["expired", "backfilled"])
def test_a_new_model_gets_the_history_that_its_parent_holds_or_the_plan_warns(project, cause):
    project.adopted_source()
    project.model("latest", PARSED_FROM_TABLE, LATEST)
    project.build()
    add_days(project, 10 if cause == "expired" else 4)
    if cause == "expired":
        project.execute("DELETE FROM incoming WHERE id >= 4")
    else:
        project.execute(
            "INSERT INTO tbl__latest SELECT number, 0, 0, now64(3) - INTERVAL number DAY FROM numbers(4, 6)"
        )
    project.model("child", 'SELECT id::UInt64 AS id FROM __ref("latest")', LATEST)
    project.model("latest", PARSED_FROM_TABLE, f"{LATEST}, replay_anchor never")
    (warning,) = project.json("plan", "--changed")["warnings"]
    assert "child is replayed from events" in warning and "less history than its parent" in warning
    assert " 6 " in warning
    project.model("latest", PARSED_FROM_TABLE, LATEST)
    assert "warning" not in project.build("--changed")
    assert project.value("SELECT count() FROM tbl__child") == 10


def test_additions_by_hand_are_named_and_are_no_drift(built):
    built.execute("ALTER TABLE tbl__parsed ADD INDEX by_key key TYPE minmax")
    built.execute("ALTER TABLE tbl__parsed ADD PROJECTION by_amount (SELECT * ORDER BY amount)")
    built.execute("ALTER TABLE tbl__parsed MODIFY COLUMN amount CODEC(ZSTD(3))")
    named = "the codec of `amount`, the index `by_key`, the projection `by_amount`"
    assert any(named in warning for warning in built.json("plan")["warnings"])
    unchanged = built.json("plan", "--changed")
    assert unchanged["empty"] and named in unchanged["notes"][0]


def test_the_connection_s_drop_size_limit_holds(built):
    built.connect_with(max_table_size_to_drop=10)
    assert "over the drop size limit of 10" in built.build(code=1)
    assert (
        "over the drop size limit of 10"
        in built.run("destroy", "-s", "totals+", "--auto-approve", code=1).output
    )


def test_the_plan_s_file_does_nothing_if_it_is_run(built):
    built.run("plan")
    lines = (built.root / "target/run/plan/plan.sql").read_text().splitlines()
    assert "for reading only" in lines[0] and any("EXCHANGE TABLES" in line for line in lines)
    assert all(line.startswith("--") for line in lines if line)
