"""Mistakes cost nothing: each refusal leaves the warehouse as it was."""

import json
import os
import pty
import shutil
from contextlib import contextmanager

import pytest

from tests.harness.project import PARSED_FROM_TABLE, SUMMING, TOTALS

PARSED, TOTALS_FILE = "pipelines/pl__main/parsed.sql", "pipelines/pl__main/totals.sql"
PROTECTION = '[protection]\nwarning = "Dashboards read this."\nconfirmation = "GO_MAIN"'
IDS = 'SELECT id::UInt64 AS id FROM __ref("parsed")'


@contextmanager
def unchanged(project):
    before = project.tables()
    yield
    assert project.tables() == before
    project.send(10)
    project.assert_exact()


@pytest.mark.slow
def test_protection_needs_every_exact_token(built):
    built.write("pipelines/pl__main/pipeline.toml", PROTECTION)
    built.write("pipelines/pl__other/pipeline.toml", "[protection]")
    built.model("ids", IDS, 'order_by ["id"]', pipeline="pl__other")
    plan = built.run("plan", "--select", "parsed").stdout
    assert "Dashboards read this." in plan and "--confirm GO_MAIN --confirm pl__other" in plan
    with unchanged(built):
        for extra in ([], ["--json"], ["--events"], ["--confirm", "go_main"], ["--confirm", "pl__other"]):
            assert "--confirm GO_MAIN" in built.build("--select", "parsed", *extra, code=1)
        assert built.json("build", "--auto-approve", code=1)["status"] == "refused"
        listed = built.run("build", "--confirm", code=1).stderr
        assert "GO_MAIN" in listed and "pl__other" in listed
    built.build("--confirm", "GO_MAIN", "--confirm", "pl__other")
    assert built.value("SELECT count() FROM tbl__ids") == built.sent


@pytest.mark.parametrize(("typed", "code"), [("GO_MAIN\ny\n", 0), ("wrong\ny\n", 1), ("GO_MAIN\nn\n", 1)])
def test_a_terminal_prompts_for_missing_tokens(built, typed, code):
    built.write("pipelines/pl__main/pipeline.toml", PROTECTION)
    before = built.tables()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    process = built.spawn("build", stdin=terminal)
    output = process.communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == code, output
    assert "Type GO_MAIN to confirm pl__main" in output
    assert (built.tables() == before) == bool(code)


def test_a_build_asks_first(built):
    with unchanged(built):
        assert "--auto-approve" in built.run("build", code=1).stderr
        assert "--auto-approve" in built.run("build", "--json", code=2).stderr
    assert "Done" in built.run("build", input="y\n").stdout


def test_events_are_json_lines(built):
    lines = built.run("build", "--auto-approve", "--events").stdout.splitlines()
    kinds = [json.loads(line)["kind"] for line in lines]
    assert kinds[:2] == ["plan", "run_started"] and kinds[-2:] == ["run_finished", "result"]
    assert {"step_progressed", "source_released"} <= set(kinds)
    assert {json.loads(line).get("shard") for line in lines} == {None}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("sum(amount)", "sum(amuont)", ["totals.sql:3:", "Did you mean `amount`?"]),
        ("sum(amount)", "summ(amount)", ["totals.sql:3:", "summ"]),
        ("SummingMergeTree", "SumingMergeTree", ["totals.sql:1", "SumingMergeTree"]),
    ],
)
def test_the_server_checks_every_model_first(built, old, new, said):
    built.edit(TOTALS_FILE, old, new)
    with unchanged(built):
        for output in (built.run("plan", code=1).stderr, built.build(code=1)):
            assert all(text in output for text in said), output


@pytest.mark.parametrize("file", [PARSED, TOTALS_FILE])
def test_a_model_that_throws_in_replay_is_named(built, file):
    built.edit(file, "FROM __", ", throwIf(key = 3, 'no threes')::UInt8 AS check FROM __")
    with unchanged(built):
        output = built.run("build", "--auto-approve", code=1).stderr
    assert file in output and "no threes" in output
    built.assert_tidy()


def test_a_foreign_relation_needs_take_over(built):
    built.execute("CREATE TABLE tbl__ids ENGINE = MergeTree ORDER BY id AS SELECT 7 AS id")
    built.model("ids", IDS, 'order_by ["id"]')
    with unchanged(built):
        assert "--take-over" in built.build(code=1)
    assert built.rows("SELECT * FROM tbl__ids") == [(7,)]
    built.build("--take-over")
    assert built.value("SELECT count() FROM tbl__ids") == built.sent


def test_another_project_s_tables_need_take_over(built):
    built.edit("streambuild_project.toml", 'name = "shop"', 'name = "rival"')
    with unchanged(built):
        assert "belongs to the project `shop`" in built.build(code=1)
    built.build("--take-over")
    built.send(5)
    built.assert_exact()
    assert built.json("plan", "--changed")["empty"]


def test_someone_else_s_view_is_listed_kept_working_and_never_broken(built):
    built.execute("CREATE TABLE theirs (amount UInt64) ENGINE = MergeTree ORDER BY amount")
    built.execute("CREATE MATERIALIZED VIEW their_view TO theirs AS SELECT amount FROM tbl__parsed")
    assert "their_view, which is not this project's" in built.build()
    built.send(10)
    assert built.value("SELECT count() FROM theirs") == 10
    built.edit(PARSED, "AS amount", "AS price")
    built.edit(TOTALS_FILE, "amount", "price")
    with unchanged(built):
        assert f"would break the view {built.database}.their_view" in built.build(code=1)
        assert "their_view" in built.run("destroy", "-s", "pl__main", "--auto-approve", code=1).stderr


@pytest.mark.parametrize(
    "removal", ["DELETE FROM incoming WHERE id < 40", "ALTER TABLE incoming DELETE WHERE id < 40"]
)
def test_deleted_input_needs_allow_history_loss_aggregates_included(built, removal):
    built.execute(f"{removal} SETTINGS mutations_sync = 1")
    gates = built.json("plan")["gates"]
    assert [(gate["subject"], gate["message"][:7]) for gate in gates] == [
        ("parsed", "40 rows"),
        ("totals", "40 rows"),
    ]
    before = built.tables()
    assert "--allow-history-loss" in built.build(code=1)
    assert built.tables() == before
    # Its parent still holds everything.
    built.build("--select", "totals")
    assert built.value("SELECT events FROM view__report") == 100
    built.build("--allow-history-loss")
    assert built.value("SELECT events FROM view__report") == 60
    assert built.json("plan")["gates"] == []


def test_expired_input_is_a_loss_unless_the_model_s_own_ttl_drops_it_too(project):
    project.with_stream(adopted=True)
    project.model("recent", PARSED_FROM_TABLE, 'ttl "toDateTime(_replay_timestamp) + INTERVAL 2 DAY"')
    project.execute("INSERT INTO incoming (id, at) SELECT number, now() - INTERVAL 10 DAY FROM numbers(30)")
    project.build()
    project.send(5)
    project.execute(
        "ALTER TABLE incoming MODIFY TTL toDateTime(at) + INTERVAL 5 DAY SETTINGS mutations_sync = 1"
    )
    assert {gate["subject"] for gate in project.json("plan")["gates"]} == {"parsed", "totals"}


def test_a_new_filter_is_no_history_loss(built):
    built.edit(PARSED, '__source("events")', '__source("events") WHERE key = 1')
    built.build()
    assert built.value("SELECT events FROM view__report") == 15


@pytest.mark.parametrize("start", ["-24h", "2020-01-02", "2020-01-01T14:00:00+01:00"])
def test_start_time_replays_a_window_and_counts_as_history_loss(built, start):
    built.execute(
        "INSERT INTO incoming (id, at) SELECT 1000 + number, '2020-01-01 12:00:00' FROM numbers(30)"
    )
    assert built.json("plan", "--start-time", start)["replays"][0]["rows"] == 100
    assert "30 rows of events" in built.build("--start-time", start, code=1)
    built.build("--start-time", start, "--allow-history-loss")
    built.assert_exact()
    built.build()
    assert built.value("SELECT events FROM view__report") == 130


@pytest.mark.slow
def test_a_removed_model_keeps_its_table_until_pruned(built):
    built.model("ids", IDS, 'order_by ["id"]')
    built.build()
    (built.root / "pipelines/pl__main/ids.sql").rename(built.root / "pipelines/pl__main/numbers.sql")
    assert "no longer in the project" in built.build("--changed")
    assert {"tbl__ids", "mv__ids", "tbl__numbers"} <= built.tables().keys()
    assert "its view is dropped" in built.build()
    built.send(10)
    assert "mv__ids" not in built.tables() and built.value("SELECT count() FROM tbl__ids") == 100
    built.build("--changed", "--prune")
    assert "tbl__ids" not in built.tables()
    assert built.value("SELECT count() FROM tbl__numbers") == 110


def test_pruning_the_last_copy_of_lost_rows_warns_and_after_a_rename_is_gated(built):
    built.model("ids", IDS, 'order_by ["id"]')
    built.build()
    built.execute("DELETE FROM incoming WHERE id < 40 SETTINGS mutations_sync = 1")
    (built.root / "pipelines/pl__main/ids.sql").unlink()
    plan = built.json("plan", "--changed", "--prune")
    assert plan["gates"] == [] and "ids was fed 40 rows" in plan["warnings"][0]
    built.model("numbers", IDS, 'order_by ["id"]')
    assert "ids was fed 40 rows" in built.build("--changed", "--prune", code=1)
    assert built.value("SELECT count() FROM tbl__ids") == 100
    built.build("--changed", "--prune", "--allow-history-loss")
    assert "tbl__ids" not in built.tables()


@pytest.mark.parametrize("is_gone", [False, True])
def test_destroy_takes_a_name_with_a_space_whole(built, is_gone):
    view = 'SELECT count()::UInt64 AS n FROM __ref("parsed")'
    for model, pipeline in (("named", "pl__big money"), ("other", "pl__big"), ("money", "pl__main")):
        built.model(model, view, "kind view", pipeline)
    built.build("--changed")
    if is_gone:
        shutil.rmtree(built.root / "pipelines/pl__big money")
    before = built.tables()
    built.run("destroy", "--select", "pipeline:pl__big money", "--auto-approve")
    assert before.keys() - built.tables().keys() == {"view__named"}


def test_a_suggested_command_keeps_the_target(built):
    hint = built.run("query", 'SELECT * FROM __ref("parsed")', "--database", "elsewhere", code=1).stderr
    assert f"`streambuild build --project-dir {built.root} --database elsewhere`" in hint


@pytest.mark.slow
def test_recorded_protection_outlives_the_folder(built):
    built.model("ids", IDS, 'order_by ["id"]', pipeline="pl__other")
    built.build()
    built.write("pipelines/pl__other/pipeline.toml", '[protection]\nconfirmation = "GO_OTHER"')
    built.build("--changed")
    shutil.rmtree(built.root / "pipelines/pl__other")
    with unchanged(built):
        assert "GO_OTHER" in built.build(code=1)
        assert "GO_OTHER" in built.build("--changed", "--prune", code=1)
        assert "GO_OTHER" in built.run("destroy", "-s", "pipeline:pl__other", "--auto-approve", code=1).stderr
    built.run("destroy", "-s", "pipeline:pl__other", "--auto-approve", "--confirm", "GO_OTHER")
    assert "tbl__ids" not in built.tables()


@pytest.mark.slow
@pytest.mark.parametrize("adopted", [False, True])
def test_destroy_honours_its_gates_and_leaves_landed_data(project, adopted):
    project.with_stream(adopted)
    project.model("more", TOTALS, SUMMING, pipeline="pl__other")
    project.build()
    project.write("pipelines/pl__main/pipeline.toml", PROTECTION)
    project.configure(target="production = true")
    destroy = ["destroy", "--auto-approve", "--confirm", "GO_MAIN", "-s", "pipeline:pl__main"]
    with unchanged(project):
        assert "would strand more" in project.run(*destroy, "--confirm", "PRODUCTION", code=1).stderr
        assert "--confirm PRODUCTION" in project.run(*destroy, "-s", "pl__other", code=1).stderr
    assert (
        "drop     tbl__parsed" in project.run(*destroy, "-s", "pl__other", "--confirm", "PRODUCTION").stdout
    )
    assert not [name for name in project.tables() if name.startswith(("tbl__", "view__"))]
    project.send(10)
    project.build("--confirm", "GO_MAIN")
    project.assert_exact()


def test_the_drop_size_limit_is_checked_before_anything_changes(built):
    built.configure(target='destruction.max_table_size_to_drop = "100B"')
    with unchanged(built):
        assert "drop size limit" in built.build(code=1)
        assert "drop size limit" in built.run("destroy", "-s", "pl__main", "--auto-approve", code=1).stderr


def test_max_pipelines_limits_the_closure(built):
    built.model("ids", IDS, 'order_by ["id"]', pipeline="pl__other")
    built.configure("build.max_pipelines = 1")
    with unchanged(built):
        assert "build.max_pipelines" in built.build(code=1)
