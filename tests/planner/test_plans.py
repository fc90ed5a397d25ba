"""A plan reads the live catalog, changes nothing, and says what a build would do and why."""

import json
import socket
from pathlib import Path

import pytest

from streambuild.catalog import FORMAT_VERSION
from tests.harness.waiting import wait_until

CORPUS = json.loads((Path(__file__).parents[1] / "data/sql-corpus.json").read_text("utf-8"))
PARSED, TOTALS = "pipelines/pl__main/parsed.sql", "pipelines/pl__main/totals.sql"


def reasons(project, *arguments):
    return {change["name"]: change["reason"] for change in project.json("plan", *arguments)["changes"]}


def test_a_plan_works_before_the_database_exists_and_creates_nothing(project):
    project.with_stream()
    output = project.run("plan", "--verbose").stdout
    assert "create   raw__events" in output and "ENGINE = Kafka" in output and "streambuild build" in output
    assert "CREATE MATERIALIZED VIEW" in (project.root / "target/run/plan/plan.sql").read_text()
    assert (
        project.client.value(f"SELECT count() FROM system.databases WHERE name = '{project.database}'") == 0
    )


@pytest.mark.parametrize("adopted", [False, True])
def test_changed_is_empty_after_a_build_and_blind_to_formatting(project, adopted):
    project.with_stream(adopted)
    project.edit(PARSED, "MODEL (", 'MODEL (ttl "toDateTime(_replay_timestamp) + INTERVAL 30 DAY", ')
    project.build()
    assert project.json("plan", "--changed")["empty"]
    project.edit(TOTALS, "SELECT key", "-- By key.\nselect\n\n   key")
    assert project.json("plan", "--changed")["empty"]
    assert set(reasons(project)) == {"parsed", "totals", "report"}


def test_a_plan_shows_diffs_and_where_rows_are_replayed_from(project):
    project.with_stream(adopted=True).build()
    project.send(20)
    project.edit(TOTALS, "sum(amount)::UInt64", "sum(amount * 2)::Int64")
    plan = project.json("plan", "--changed")
    totals, report = plan["changes"]
    assert (totals["action"], totals["column_diff"]) == ("replace", ["~ total UInt64 -> Int64"])
    assert any(line.startswith("+") and "amount * 2" in line for line in totals["sql_diff"])
    assert report["reason"] == "an input is rebuilt"
    assert [(replay["input"], replay["rows"]) for replay in plan["replays"]] == [("tbl__parsed", 20)]


@pytest.mark.parametrize(
    ("by_hand", "reason"),
    [
        ("DROP TABLE mv__totals", "its materialized view is missing"),
        ("DROP TABLE tbl__totals", "new"),
        ("ALTER TABLE tbl__totals ADD COLUMN extra Int8", "altered outside StreamBuild"),
        (
            "ALTER TABLE mv__totals MODIFY QUERY SELECT key, 0::UInt64 AS events FROM tbl__parsed",
            "altered outside StreamBuild",
        ),
    ],
)
def test_changed_finds_and_repairs_what_was_done_by_hand(project, by_hand, reason):
    project.with_stream(adopted=True).build()
    project.send(20)
    project.execute(by_hand)
    assert reasons(project, "--changed")["totals"] == reason
    project.build("--changed")
    project.send(20)
    project.assert_exact()


def test_a_selection_says_which_inputs_are_missing(project):
    project.with_stream(adopted=True).send(20)
    assert "--include-missing-upstream" in project.build("--select", "totals", code=1)
    project.build("--select", "totals", "--include-missing-upstream")
    project.assert_exact()


def test_a_model_may_change_kind_and_relation(project):
    project.with_stream(adopted=True)
    project.model(
        "ids", 'SELECT id::UInt64 AS id FROM __ref("parsed")', 'order_by ["id"], relation_name "my ids"'
    )
    project.build()
    project.send(20)
    project.edit("pipelines/pl__main/ids.sql", 'order_by ["id"]', "kind view")
    project.build("--changed")
    project.send(5)
    assert project.value("SELECT count() FROM `my ids`") == 25
    project.edit("pipelines/pl__main/ids.sql", 'kind view, relation_name "my ids"', 'order_by ["id"]')
    project.build("--changed", "--prune")
    assert project.value("SELECT count() FROM tbl__ids") == 25 and "my ids" not in project.tables()


def test_a_server_that_is_down_or_refuses_gives_a_message(project):
    project.with_stream()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        output = project.run("plan", "--port", unused.getsockname()[1], code=1).stderr
    assert "No answer from ClickHouse" in output and "--sandbox" in output
    output = project.run("plan", "--password", "not-this-one", code=1).stderr
    assert "refused the user" in output and "not-this-one" not in output


def test_state_from_a_newer_release_is_refused(project):
    project.with_stream(adopted=True).build()
    mark = json.dumps({"streambuild": FORMAT_VERSION + 1, "shape": "unknown"}, separators=(",", ":"))
    project.execute(f"ALTER TABLE tbl__totals MODIFY COMMENT '{mark}'")
    before = project.tables()
    assert "newer StreamBuild" in project.build(code=1)
    assert project.tables() == before


@pytest.mark.slow
def test_the_corpus_builds_streams_and_replays(project):
    server = project.client.connection
    login = f"USER '{server.username}' PASSWORD '{server.password}'"
    for statement in CORPUS["setup"]:
        if "geo" in statement:
            project.execute(statement.replace("TABLE 'geo'", f"{login} DB '{project.database}' TABLE 'geo'"))
    project.kafka_source()
    project.adopted_source("accounts")
    project.execute("INSERT INTO incoming (id, at) VALUES (0, '2026-01-01'), (1, '2026-01-01')")
    users = (
        "SELECT concat('u', toString(id))::String AS user_id, 'free'::String AS "
        "tier, at::DateTime64(3) AS valid_from"
    )
    header = 'engine "ReplacingMergeTree(valid_from)", order_by ["user_id"]'
    project.model("users", f'{users} FROM __source("accounts")', header, pipeline="pl__users")
    bodies = {name: body for name, body in CORPUS["queries"].items() if name != "prewhere"}
    for name, body in bodies.items():
        project.model(name, body, "order_by []")
    project.build()
    for row in CORPUS["rows"]:
        project.produce([row["kafka_value"]], key=row["kafka_key"])
    counts = " UNION ALL ".join(f"SELECT '{name}', count() FROM tbl__{name}" for name in bodies)
    wait_until(lambda: project.value("SELECT count() FROM raw__events") >= len(CORPUS["rows"]))
    wait_until(lambda: all(rows for _, rows in project.rows(counts)), 15)
    project.build()
    assert [name for name, rows in project.rows(counts) if not rows] == []
    assert project.json("plan", "--changed")["empty"]
