import pytest

from tests.harness.interference import before
from tests.harness.kills import Doomed, kill_points
from tests.harness.project import Project
from tests.harness.traffic import STANDARD_READS, traffic
from tests.harness.waiting import wait_until

NEVER = 'refresh "1 YEAR"'


def with_schedules(project):
    """totals -> latest -> a view -> samples, which appends."""
    project.model(
        "latest",
        """SELECT uniqExact(key)::UInt64 AS keys, count()::UInt64 AS events
        FROM __ref("parsed") WHERE NOT throwIf(amount = 999, 'poisoned')""",
        f'{NEVER}, audits [expression_is_true (expression "keys <= 7")]',
    )
    project.model("shown", 'SELECT * FROM __ref("latest")', "kind view")
    project.model("samples", 'SELECT events::UInt64 FROM __ref("shown")', f"{NEVER}, append true")
    return project


def samples(project, shard=0):
    return sorted(row[0] for row in project.rows("SELECT events FROM tbl__samples", shard))


def status_of(project, name):
    return next(model for model in project.json("status", code=None)["models"] if model["name"] == name)


def test_a_build_fills_a_refresh_follows_the_graph_and_a_failure_leaves_the_result(built):
    with_schedules(built).build()
    assert (built.rows("SELECT * FROM view__shown"), samples(built)) == ([(7, 100)], [100])
    built.send(5)
    assert [change["name"] for change in built.json("refresh")["plan"]["changes"]] == ["latest", "samples"]
    assert samples(built) == [100, 105]
    assert built.json("plan", "--changed")["changes"] == []

    built.edit("pipelines/pl__main/latest.sql", "keys <= 7", "keys <= 6")
    built.send(5)
    assert "found 1 failing row" in built.build("--select", "latest", code=1)
    built.edit("pipelines/pl__main/latest.sql", "keys <= 6", "keys <= 7")
    assert built.value("SELECT events FROM tbl__latest") == 105
    assert status_of(built, "samples")["health"] == "ok"

    built.edit("pipelines/pl__main/samples.sql", "events::UInt64", "events::UInt64, keys::UInt64")
    assert "keeps all 2 rows" in built.build("--changed")
    assert built.rows("SELECT * FROM tbl__samples ORDER BY events") == [(100, 0), (105, 0)]
    assert "--allow-history-loss" in built.build("--select", "samples", "--full-refresh", code=1)
    assert "No build can bring them back" in built.run("destroy", "--select", "samples", code=1).output

    built.execute("INSERT INTO incoming (id, amount) VALUES (0, 999)")
    assert "poisoned" in built.run("refresh", code=1).output
    assert (built.value("SELECT events FROM tbl__latest"), samples(built)) == (105, [100, 105])
    assert "poisoned" in status_of(built, "latest")["problems"][0]["message"]
    assert "no scheduled model" in built.run("refresh", "--select", "parsed", code=1).output
    built.assert_tidy()


def test_refreshes_come_on_their_own_and_each_after_its_input(project):
    project.model("first", "SELECT (now64(3) + sleep(0.3))::DateTime64(3) AS at", 'refresh "1 SECOND"')
    project.model("shown", 'SELECT at FROM __ref("first")', "kind view")
    second = 'SELECT at::DateTime64(3), now64(3)::DateTime64(3) AS seen FROM __ref("shown")'
    project.model("second", second, 'refresh "1 SECOND", append true')
    project.build()
    wait_until(lambda: project.value("SELECT count() FROM tbl__second") >= 4)
    rows = project.rows("SELECT at FROM tbl__second ORDER BY seen")
    assert len(set(rows[1:])) == len(rows[1:])
    assert "DEPENDS ON" in project.run("plan", "--verbose").output
    project.build()
    assert set(rows) <= set(project.rows("SELECT at FROM tbl__second"))


def test_a_streaming_model_that_becomes_scheduled_says_what_it_would_lose(built):
    built.execute("ALTER TABLE incoming DELETE WHERE id < 40 SETTINGS mutations_sync = 1")
    built.edit("pipelines/pl__main/totals.sql", "MODEL (", f"MODEL ({NEVER}, ")
    assert "--allow-history-loss" in built.build("--changed", code=1)
    built.edit("pipelines/pl__main/totals.sql", NEVER, f"{NEVER}, append true")
    built.build("--changed")
    assert built.value("SELECT events FROM view__report") == 100


@pytest.mark.slow
def test_staged_schedules_on_shards_read_all_shards_and_keep_their_rows(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        with_schedules(project.with_stream(virtual=True))
        project.model("whole", 'SELECT events::UInt64 FROM __ref("report")', NEVER)
        assert "would see only one shard's rows" in project.build(code=1)
        project.configure(target='cluster = "sandbox"')

        def publish():
            deployment = project.json("build", "--auto-approve")["plan"]["deployment_id"]
            project.run("deployment", "promote", deployment, "--auto-approve")

        publish()
        project.wait_for_group()
        project.send(100)
        project.assert_exact()
        project.run("refresh")
        project.edit("pipelines/pl__main/parsed.sql", "SELECT", "SELECT 1::UInt8 AS one,")
        publish()
        for shard in (0, 1):
            assert samples(project, shard) == [0, 100]
            assert project.rows("SELECT * FROM tbl__whole", shard) == [(100,)]
        project.run("deployment", "rollback", "--previous", "--auto-approve")
        project.run("refresh")
        assert samples(project) == [0, 100, 100]
        assert project.json("status")["health"] == "ok"
        project.run("verify")


@pytest.mark.long
def test_an_appending_model_survives_kills_under_traffic(built):
    with_schedules(built).build()
    Doomed(built, ["build", "--auto-approve"], ["STOP VIEW", "INSERT INTO"]).wait()
    built.run("doctor", "--fix", code=None)
    assert status_of(built, "samples")["refresh"]["stopped"] is False
    with traffic(
        built, (*STANDARD_READS, "SELECT count() FROM tbl__samples", "SELECT events FROM view__shown")
    ):
        for _ in kill_points(built, "build", "--auto-approve", step=17, first=20):
            count = len(samples(built))
            built.run("refresh")
            assert len(samples(built)) == count + 1
    built.assert_exact()
    built.assert_tidy()


def test_a_refresh_that_falls_due_during_a_rebuild_is_made_up_for(project):
    project.model("samples", "SELECT 1::UInt8 AS one", 'refresh "3 SECOND", append true')
    project.build()
    with before("EXCHANGE", lambda: wait_until_due(project)):
        assert "done   Refresh samples" in project.build()


def wait_until_due(project):
    period = "SELECT intDiv(toUInt32(now()), 3)"
    first = project.value(period)
    wait_until(lambda: project.value(period) > first)
