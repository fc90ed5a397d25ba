"""Whatever a command does to a model, its sink sends each new row once and no old one."""

import pytest

from tests.harness.kills import Doomed
from tests.harness.project import Project
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.sinks.outlets import (
    add_column,
    declare,
    drained,
    kafka_sink,
    messages,
    sent_ids,
    sent_rows,
    status_of,
)

APPROVE = "--auto-approve"


@pytest.mark.also_on_older(since="25.8")
def test_a_sink_starts_from_now_and_follows_rebuilds_under_traffic(built):
    project = built
    declare(project, kafka_sink(project))
    assert status_of(project)["state"] == "not_built"
    (change,) = project.json("plan", "--changed")["changes"]
    assert (change["action"], change["kind"]) == ("create", "sink")
    assert change["delivery"].startswith("at least once")
    assert "delivery at least once" in project.build("--changed")
    assert project.json("plan", "--changed")["empty"]
    with traffic(project, reads=()):
        project.build()
        add_column(project)
        project.build("--changed", "--keep-history", "--start-time", "-1h")
    project.send(10)
    project.assert_exact()
    status = drained(project)
    rows = sent_rows(project)
    assert [row["id"] for row in rows] == list(range(100, project.sent))
    assert rows[0] == {"id": 100, "key": 2, "amount": 0} and "doubled" in rows[-1]
    assert (status["state"], status["delivered"], status["error"]) == ("current", len(rows), None)
    assert project.json("verify", "--select", "parsed")["sinks"][0]["delivered"] == len(rows)
    assert "drops the outbox of its earlier columns" in project.build("--changed")

    assert "--confirm feed" in project.run("sink", "backfill", "feed", APPROVE, code=1).output
    assert "has no rows" in project.run("sink", "backfill", "feed", "--end-time", "-1d", APPROVE).output
    project.run("sink", "backfill", "feed", "--start-time", "-1d", "--confirm", "feed", APPROVE)
    drained(project)
    assert sent_ids(project) == sorted([*range(project.sent), *range(100, project.sent)])

    declare(project)
    assert "still sending" in project.run("plan", "--changed").output
    project.build("--changed", "--prune")
    assert [name for name in project.tables() if "feed" in name] == []
    project.assert_tidy()


@pytest.mark.also_on_kafka
def test_only_the_published_deployment_sends(project):
    def stage():
        return project.json("build", APPROVE)["plan"]["deployment_id"]

    project.with_stream(virtual=True)
    declare(project, kafka_sink(project, key="key"))
    first = stage()
    project.send(20)
    project.assert_exact(f"tbl__parsed__{first}", f"tbl__totals__{first}")
    assert status_of(project)["state"] == "waiting"
    project.run("deployment", "promote", first, APPROVE)
    with traffic(project, reads=()):
        add_column(project, sql="7::UInt8")
        second = stage()
        project.run("deployment", "promote", second, "--force", APPROVE)
        project.send(10)
        project.run("deployment", "rollback", "--previous", APPROVE)
    project.send(10)
    project.assert_exact()
    drained(project)
    rows = sent_rows(project)
    assert [row["id"] for row in rows] == list(range(20, project.sent))
    assert "doubled" not in rows[0] | rows[-1]
    assert {key for key, _ in messages(project)} == {str(key).encode() for key in range(7)}


@pytest.mark.parametrize("virtual", [False, True])
def test_a_new_sink_gets_the_rows_of_a_batch_that_began_before_it(project, virtual):
    """A consumer picks its views as it starts a batch. The traffic keeps that batch open."""
    project.with_stream(virtual=virtual).kafka_source(settings={"kafka_flush_interval_ms": 4000})
    declare(project, *[kafka_sink(project)] * virtual)
    staged = project.json("build", APPROVE)["plan"]["deployment_id"]
    declare(project, kafka_sink(project))
    connect = ["deployment", "promote", staged, "--force"] if virtual else ["build", "--changed"]
    with traffic(project, reads=()):
        wait_until(lambda: project.value("SELECT count() FROM raw__events"))
        project.run(*connect, APPROVE)
        project.send(10)
        since = project.sent - 10
    project.assert_exact()
    drained(project)
    sent = sent_ids(project)
    assert sent[since - project.sent :] == list(range(since, project.sent))


def test_a_new_sink_gets_the_rows_of_a_refresh_that_began_before_it(project):
    project.execute("CREATE TABLE slow (id UInt64) ENGINE = MergeTree ORDER BY id")
    slowly = f"SELECT (id + sleepEachRow(2))::UInt64 AS id FROM {project.database}.slow"
    project.model("copies", slowly, 'refresh "1 YEAR", append true')
    project.build()
    project.execute("INSERT INTO slow VALUES (7)")
    project.execute("SYSTEM REFRESH VIEW mv__copies")
    declare(project, kafka_sink(project, model="copies"))
    project.build("--changed")
    before_it = project.value("SELECT count() FROM tbl__copies")
    project.run("refresh")
    drained(project)
    assert sent_ids(project) == [7] * (project.value("SELECT count() FROM tbl__copies") - before_it) != []


@pytest.mark.long
def test_a_sink_follows_a_rename_and_a_move_and_outlives_destroy(built):
    project = built
    declare(project, kafka_sink(project))
    project.build("--changed")
    with traffic(project, reads=()):
        (project.root / "pipelines/pl__main/parsed.sql").rename(project.root / "pipelines/pl__main/clean.sql")
        project.edit("pipelines/pl__main/clean.sql", "MODEL (", 'MODEL (renamed_from "parsed", ')
        project.edit("pipelines/pl__main/totals.sql", '"parsed"', '"clean"')
        declare(project, kafka_sink(project, model="clean"))
        project.build("--changed")
        project.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
        staged = project.json("build", APPROVE)["plan"]["deployment_id"]
        project.run("deployment", "promote", staged, "--force", APPROVE)
        project.write("pipelines/pl__main/pipeline.toml", 'mode = "direct"')
        project.build("--changed", "--forward-only")
    expected = list(range(100, project.sent))
    assert (
        "only delivers the rows that still wait"
        in project.run("destroy", "--select", "clean+", APPROVE).output
    )
    assert drained(project)["state"] == "waiting"
    project.send(10)
    project.build()
    project.send(5)
    drained(project)
    assert sent_ids(project) == [*expected, *range(project.sent - 5, project.sent)]

    project.execute("DROP VIEW _streambuild_capture__feed")
    assert "does not get the new rows of tbl__clean" in status_of(project)["error"]
    assert project.json("doctor", code=1)["findings"][0]["kind"] == "broken_sink"
    assert not project.json("verify", code=1)["passed"]
    project.build("--changed")
    (deliver,) = (name for name in project.tables() if name.startswith("_streambuild_deliver"))
    project.execute(f"DROP VIEW {deliver}")
    project.send(5)
    for _ in range(2):
        project.execute("SYSTEM REFRESH VIEW _streambuild_sender__feed")
        project.execute("SYSTEM WAIT VIEW _streambuild_sender__feed")
    assert status_of(project)["backlog"] == 5 and deliver in status_of(project)["error"]
    project.build("--changed")
    drained(project)
    assert sent_ids(project)[-10:] == list(range(project.sent - 10, project.sent))

    project.execute("SYSTEM STOP VIEW _streambuild_sender__feed")
    project.send(5)
    declare(project)
    assert "the next --prune removes it" in project.build("--changed", "--prune")
    project.send(5)
    assert "5 rows of this sink never reached" in project.build("--changed", "--prune", code=1)
    project.build("--changed", "--prune", "--allow-history-loss")
    assert project.json("status")["sinks"] == []


@pytest.mark.slow
def test_a_killed_build_or_backfill_skips_and_repeats_nothing(built):
    project = built
    declare(project, kafka_sink(project))
    Doomed(project, ["build", "--changed", APPROVE], "_streambuild_deliver__feed__").wait()
    project.build("--changed")
    add_column(project)
    arguments = ["build", "--select", "parsed", APPROVE]
    for statement in (
        ["INSERT INTO", "EXCHANGE TABLES"],
        ["EXCHANGE TABLES", "_streambuild_capture", "CREATE MATERIALIZED"],
    ):
        assert Doomed(project, arguments, statement).wait() < 0
        project.send(10)
    project.run("doctor", "--fix")
    project.assert_exact()
    drained(project)
    assert sent_ids(project) == list(range(100, project.sent))
    backfill = ["sink", "backfill", "feed", "--confirm", "feed", APPROVE]
    assert Doomed(project, backfill, "__journal__` VALUES").wait() < 0
    assert Doomed(project, backfill, ["__journal__` VALUES", "MOVE PARTITION"]).wait() < 0
    project.run("doctor", "--fix")
    drained(project)
    assert sent_ids(project) == sorted([*range(project.sent), *range(100, project.sent)])
    project.assert_tidy()


@pytest.mark.slow
def test_each_shard_sends_its_own_rows_and_only_one_sends_a_refresh(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.with_stream().configure(target='cluster = "sandbox"')
        count = 'SELECT count()::UInt64 AS id FROM __ref("parsed")'
        project.model("counts", count, 'refresh "1 YEAR", append true')
        declare(project, kafka_sink(project), kafka_sink(project, "sizes", model="counts"))
        project.build()
        project.wait_for_group()
        project.run("refresh")
        with traffic(project, reads=()):
            project.build()
        project.assert_exact()
        project.run("refresh")
        assert [drained(project, name)["delivered"] for name in ("feed", "sizes")] == [project.sent, 2]
        assert sent_ids(project) == list(range(project.sent))
        assert sent_ids(project, "sizes") == [0, project.sent]
        assert all(project.value("SELECT count() FROM tbl__parsed", shard) for shard in (0, 1))
        assert project.json("status")["health"] == "ok"


@pytest.mark.slow
def test_a_new_model_with_a_former_name_does_not_get_the_sink(built):
    declare(built, kafka_sink(built))
    built.build("--changed")
    folder = built.root / "pipelines/pl__main"
    (folder / "parsed.sql").rename(folder / "all_rows.sql")
    built.edit("pipelines/pl__main/all_rows.sql", "MODEL (", "MODEL (renamed_from parsed, ")
    built.edit("pipelines/pl__main/totals.sql", '"parsed"', '"all_rows"')
    declare(built, kafka_sink(built, model="all_rows"))
    built.build("--changed")
    built.edit("pipelines/pl__main/all_rows.sql", "renamed_from parsed, ", "")
    built.model("parsed", 'SELECT id::UInt64 FROM __source("events") WHERE id % 2', 'order_by ["id"]')
    built.build("--changed")
    built.send(10)
    drained(built)
    assert sent_ids(built) == list(range(100, 110))


@pytest.mark.slow
def test_a_sink_takes_a_staged_column_once_that_is_promoted(project):
    def stage():
        return project.json("build", APPROVE)["plan"]["deployment_id"]

    project.with_stream(adopted=True, virtual=True)
    declare(project, kafka_sink(project, columns=["id"]))
    project.run("deployment", "promote", stage(), APPROVE)
    add_column(project)
    declare(project, kafka_sink(project, columns=["id", "doubled"]))
    staged = stage()
    project.send(1)
    project.run("deployment", "promote", staged, APPROVE)
    project.send(1)
    drained(project)
    assert sent_rows(project) == [{"id": 0}, {"id": 1, "doubled": 2}]
