"""A broker or a shard goes away and comes back."""

import signal

import pytest

from tests.harness.apache_kafka.node import running_kafka
from tests.harness.kills import Doomed
from tests.harness.project import Project
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.kafka.reports import findings, source_status

pytestmark = pytest.mark.only_on_kafka

BUILD = ["build", "--auto-approve"]


def hold(project):
    """A build that stands still in its switch, while 50 more events wait at the broker."""
    with traffic(project):
        wait_until(lambda: project.value("SELECT count() FROM tbl__parsed"))
        holding = Doomed(project, BUILD, "EXCHANGE", signal.SIGSTOP).wait_until_stopped()
    project.send(50)
    assert source_status(project)["held"]
    return holding


def assert_recovers(project):
    """A batch that landed without a commit comes again. `verify` then fails, and a build cures it."""
    project.assert_tidy()
    project.send(50)
    wait_until(
        lambda: (found := source_status(project))["lag"] == 0 and found["health"] == "ok", patience=120
    )
    ((landed, distinct),) = project.rows("SELECT count(), uniqExact(kafka_value) FROM raw__events")
    assert distinct == project.sent
    assert project.rows("SELECT count(), uniqExact(id) FROM tbl__parsed") == [(landed, distinct)]
    project.run("verify", code=int(landed > distinct))
    project.build()
    project.assert_exact()
    assert findings(project) == {}


@pytest.mark.parametrize("is_back_in_time", [True, False])
def test_a_broker_that_dies_during_a_hold_costs_no_row(servers, tmp_path, is_back_in_time):
    with running_kafka() as kafka, Project(tmp_path / "project", servers.on(kafka)) as project:
        project.with_stream().build()
        holding = hold(project)
        kafka.kill()
        assert "Its lag is unknown" in project.run("status", code=None).stdout
        if is_back_in_time:
            kafka.start()
        assert holding.resume() == 0, holding.output
        if not is_back_in_time:
            kafka.start()
        assert_recovers(project)


def assignments(project):
    count = (
        "SELECT sum(length(assignments.topic)) FROM system.kafka_consumers WHERE database = currentDatabase()"
    )
    return [project.value(count, shard) for shard in (0, 1)]


def test_partitions_move_between_two_shards_and_back(own_sandbox, tmp_path):
    project = Project(tmp_path / "project", Servers.of(own_sandbox(2))).with_stream()
    project.build()
    wait_until(lambda: assignments(project) == [2, 2])
    with traffic(project):
        wait_until(lambda: all(project.value("SELECT count() FROM tbl__parsed", shard) for shard in (0, 1)))
        project.build()
    project.wait_for_commits()
    project.assert_exact()

    project.clients[1].execute(f"DETACH TABLE {project.database}.kafka__events SYNC")
    project.send(100)
    project.wait_for_commits()
    assert assignments(project) == [4, 0]
    project.clients[1].execute(f"ATTACH TABLE {project.database}.kafka__events")
    with traffic(project):
        project.build()
        wait_until(lambda: assignments(project) == [2, 2])
    project.wait_for_commits()
    project.assert_exact()
    assert findings(project) == {}
    project.run("verify")
