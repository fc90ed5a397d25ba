"""A paused source reads nothing until it is resumed, and then loses nothing."""

import pytest

from tests.harness.kills import Doomed, kill_points
from tests.harness.project import Project
from tests.harness.reconfigured import restart
from tests.harness.servers import Servers
from tests.harness.traffic import traffic


def steer(project, command):
    return project.json("source", command, "events", "--auto-approve")


def landed(project):
    return project.total("SELECT count() FROM raw__events")


@pytest.mark.long
@pytest.mark.also_on_older
def test_a_pause_outlasts_builds_and_heals(project):
    project.with_stream().build()
    project.send(20)
    project.assert_exact()
    steer(project, "pause")
    project.send(20)
    assert steer(project, "pause")["plan"]["empty"]
    assert Doomed(project, ["build", "--auto-approve"], "EXCHANGE").wait()
    assert "is paused" in project.build()
    (status,) = project.json("status")["sources"]
    assert (status["paused"], status["lag"], status["problems"], landed(project)) == (True, 20, [], 20)
    assert project.json("doctor")["findings"] == []
    steer(project, "resume")
    project.assert_exact()
    project.assert_tidy()
    commands = project.rows("SELECT message FROM _streambuild_runs WHERE kind = 'run_finished'")
    assert {("source pause",), ("source resume",)} <= set(commands)


@pytest.mark.slow
def test_a_consumer_that_was_stopped_by_hand_stays_stopped(project):
    project.with_stream().build()
    project.send(10)
    project.assert_exact()
    project.execute("SYSTEM STOP kafka__events")
    assert Doomed(project, ["build", "--auto-approve"], "EXCHANGE").wait()
    project.send(10)
    project.build()
    assert not steer(project, "resume")["plan"]["empty"]
    assert (
        project.value(
            "SELECT count() FROM raw__events WHERE kafka_landed_at < ("
            "SELECT toDateTime64(min(at), 3) FROM _streambuild_runs WHERE message = 'source resume')"
        )
        == 10
    )
    project.assert_exact()
    assert steer(project, "resume")["plan"]["empty"]


@pytest.mark.long
def test_a_pause_on_shards_outlasts_kills_and_a_restart(own_sandbox, tmp_path):
    sandbox = own_sandbox(2)
    with Project(tmp_path / "project", Servers.of(sandbox)) as project:
        project.with_stream().build()
        project.wait_for_group()
        with traffic(project, check=False):
            for _ in kill_points(project, "source", "pause", "events", "--auto-approve", step=7, first=6):
                pass
        before = landed(project)
        restart(sandbox)
        project.send(10)
        project.build()
        (status,) = project.json("status", code=None)["sources"]
        assert (status["paused"], status["problems"]) == (True, [])
        assert landed(project) == before
        project.assert_tidy()
