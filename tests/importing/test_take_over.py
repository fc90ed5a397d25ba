"""An imported installation is taken over under traffic, and nobody notices."""

import itertools
import os
import signal

import pytest

from streambuild.executor.run import Session
from tests.harness.kills import Doomed, kill_points
from tests.harness.project import Project
from tests.harness.traffic import traffic
from tests.importing.handwritten import Analytics, Handwritten, Telemetry

TAKE_OVER = ("build", "--take-over", "--auto-approve")
# With 1, the kill tests try every statement.
STEP = int(os.environ.get("STREAMBUILD_KILL_STEP", "12"))


def take_over_under_traffic(handwritten, load):
    project = handwritten.project
    load.write()
    handwritten.assert_counts(load.expected)
    shapes, report = handwritten.shapes(), handwritten.imported()
    with traffic(project, load.READS, load.write):
        refusal = project.build(code=1)
        assert "--take-over" in refusal and not (project.root / "taken_over").exists()
        assert "To go back" in project.build("--take-over")
    load.write()
    handwritten.assert_counts(load.expected)
    assert shapes.items() <= handwritten.shapes().items()
    assert project.json("plan", "--changed")["empty"]
    project.assert_tidy()
    return report, refusal, shapes


@pytest.mark.also_on_kafka
@pytest.mark.also_on_older
def test_a_kafka_installation_is_taken_over(handwritten):
    project, load = handwritten.project, Analytics(handwritten)
    report, plan, shapes = take_over_under_traffic(handwritten, load)
    assert report["left_alone"] == {}
    replaced = {"kafka_events", "events_mv", "events_dead_letter_mv", "sessions_mv"}
    assert all(f"replace  {name} " in plan for name in (*replaced, "events_by_name", "sessions_v"))
    assert replaced.isdisjoint(project.tables())
    assert "hunter2" not in "".join(path.read_text() for path in project.root.rglob("*") if path.is_file())
    assert {model["health"] for model in project.json("status")["models"]} == {"ok"}
    project.run("verify")

    # The models describe the tables so well that a rebuild makes the same ones.
    project.edit("pipelines/pl__events_topic/events.sql", "n::UInt64 AS n", "(n + 0)::UInt64 AS n")
    stamps = project.value("SELECT sum(cityHash64(inserted_at)) FROM events")
    project.build("--changed")
    assert handwritten.shapes()["events"] == shapes["events"]
    assert project.value("SELECT sum(cityHash64(inserted_at)) FROM events") == stamps
    assert "--allow-history-loss" in project.build("--full-refresh", "--select", "events", code=1)
    load.write()
    handwritten.assert_counts(load.expected)


def test_tables_that_applications_write_to_are_taken_over(handwritten):
    project, load = handwritten.project, Telemetry(handwritten)
    report, _, _ = take_over_under_traffic(handwritten, load)
    assert report["left_alone"].keys() == {"checked", "checked_mv", "ingest_buffer"}
    assert "constraint `small`" in (project.root / "LEFT_ALONE.md").read_text()
    assert project.json("plan")["empty"]
    handwritten.go_back()
    load.write()
    handwritten.assert_counts(load.expected)
    assert not [name for name in project.tables() if name.startswith(("mv__", "stream__"))]


@pytest.mark.only_on_kafka
def test_the_saved_script_goes_back_to_the_handwritten_consumer(handwritten):
    project, load = handwritten.project, Analytics(handwritten)
    handwritten.imported()
    with traffic(project, (), load.write, pause=0.2):
        project.build("--take-over")
        handwritten.assert_counts({"SELECT count() > 0 FROM raw__events_topic": 1})
        handwritten.go_back()
    handwritten.assert_counts(load.expected)
    assert project.value(
        "SELECT comment FROM system.tables WHERE database = database() AND name = 'events'"
    ) == ("Every captured event")


@pytest.mark.long
@pytest.mark.parametrize("style", [pytest.param(Analytics, marks=pytest.mark.only_on_kafka), Telemetry])
def test_rows_flow_wherever_the_build_may_die(handwritten, style, monkeypatch):
    """A kill leaves the warehouse as it is between two statements. So the build waits there for a batch."""
    project, load = handwritten.project, style(handwritten)
    handwritten.imported()
    execute, numbers = Session.execute, itertools.count()

    def check_then_execute(session, sql, *arguments, **options):
        if next(numbers) % STEP == 0 or "PARALLEL WITH" in sql:
            load.write()
            handwritten.assert_counts(load.expected)
        return execute(session, sql, *arguments, **options)

    monkeypatch.setattr(Session, "execute", check_then_execute)
    project.build("--take-over")
    assert next(numbers) > 40


@pytest.mark.slow
@pytest.mark.parametrize("style", [pytest.param(Analytics, marks=pytest.mark.only_on_kafka), Telemetry])
def test_the_next_build_finishes_a_take_over_that_was_killed(handwritten, style):
    project, load = handwritten.project, style(handwritten)
    handwritten.imported()
    with traffic(project, load.READS, load.write, pause=0.2):
        # Once before the commit point, once just after it, and then at ever later points of the healing.
        for at in ("__trial__", ["MODIFY QUERY", "MODIFY QUERY"]):
            assert Doomed(project, TAKE_OVER, at).wait() == -signal.SIGKILL
        assert any("journal" in name for name in project.tables())
        assert list(kill_points(project, *TAKE_OVER, step=STEP))
    load.write()
    handwritten.assert_counts(load.expected)
    assert project.json("plan", "--changed")["empty"]
    project.assert_tidy()


@pytest.mark.slow
def test_all_shards_are_taken_over_together(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project, Handwritten(project) as handwritten:
        load = Analytics(handwritten)
        project.wait_for_group()
        load.write()
        handwritten.assert_counts(load.expected)
        handwritten.imported()
        with (project.root / "streambuild_project.toml").open("a") as file:
            file.writelines(
                f"[[targets.live.shards]]\nport = {shard.port}\n" for shard in two_shards.connections
            )
        assert "can redeliver" in project.build("--take-over")
        project.wait_for_group()
        load.write()
        handwritten.assert_counts(load.expected)
        assert project.json("plan", "--changed")["empty"]
        assert len(list((project.root / "taken_over").iterdir())) == 2


def test_an_inner_table_that_several_sources_reach_is_left_alone(handwritten):
    project = handwritten.project
    for sql in (
        "CREATE TABLE web (id UInt64) ENGINE = MergeTree ORDER BY id",
        "CREATE TABLE app (id UInt64) ENGINE = MergeTree ORDER BY id",
        "CREATE TABLE events (id UInt64) ENGINE = MergeTree ORDER BY id",
        "CREATE MATERIALIZED VIEW from_web TO events AS SELECT id FROM web",
        "CREATE MATERIALIZED VIEW from_app TO events AS SELECT id FROM app",
        "CREATE MATERIALIZED VIEW copies ENGINE = MergeTree ORDER BY id AS SELECT id FROM events",
    ):
        project.execute(sql)
    assert "several sources" in handwritten.imported()["left_alone"]["copies"]
    project.write("grants.sql", 'SELECT throwIf(count() != 0) FROM __ref("events")')
    project.write(
        "streambuild_project.toml",
        (project.root / "streambuild_project.toml").read_text() + '\n[hooks]\nafter_build = ["grants.sql"]\n',
    )
    output = project.build("--take-over")
    assert "GRANT SELECT ON" in output
    assert output.index("done   Take over") < output.index("done   Run hooks")
    assert project.json("plan", "--changed")["empty"]
