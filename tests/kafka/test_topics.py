"""What an operator does to a topic while it is read."""

import json

import pytest

from streambuild.warehouse.kafka import read_offsets
from tests.harness.project import Project, event
from tests.harness.reconfigured import QUICK_METADATA, restart
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.kafka.reports import findings, source_status, stop_consumer

pytestmark = pytest.mark.only_on_kafka


def first_partition(project):
    source = project.workspace().graph.sources["events"]
    return read_offsets(source, source.group(project.database), timeout=30)[0]


def test_a_missing_topic_is_named_and_nothing_creates_it(project, kafka):
    project.with_stream().write("one.jsonl", "{}")
    kafka.delete_topic(project.topic)
    project.build()
    refusal = project.run("produce", "events", project.root / "one.jsonl", "--auto-approve", code=1).stderr
    assert f"has no topic {project.topic}" in refusal
    problems = source_status(project)["problems"]
    assert [each["message"] for each in problems] == [f"The broker has no topic {project.topic} yet."]
    assert findings(project) == {}
    assert project.topic not in kafka.admin.list_topics(timeout=30).topics

    kafka.create_topic(project.topic)
    project.send(20)
    project.assert_exact()
    kafka.delete_topic(project.topic)
    assert source_status(project)["health"] == "error"
    assert list(findings(project)) == [("missing_topic", "error")]


def test_added_partitions_are_read_from_their_start(own_sandbox, tmp_path, kafka):
    sandbox = restart(own_sandbox(), f"<kafka>{QUICK_METADATA}</kafka>")
    project = Project(tmp_path / "project", Servers.of(sandbox))
    project.with_stream().build()
    project.send(20)
    project.wait_for_commits()
    kafka.add_partitions(project.topic, 6)
    del project.producer
    project.produce(map(event, range(20, 30)), partition=5)
    project.sent = 30
    assert len(source_status(project)["partitions"]) == 6
    project.assert_exact()
    with traffic(project):
        project.build()
    project.assert_exact()
    project.wait_for_commits()
    assert findings(project) == {}


def test_retention_by_time_is_loss_only_for_what_was_not_read(project, kafka):
    project.with_stream().build()
    project.produce(map(event, range(20)), partition=0)
    project.sent = 20
    project.wait_for_commits()
    kafka.configure_topic(project.topic, {"retention.ms": "1"})
    wait_until(lambda: first_partition(project).first == 20)
    project.build()
    project.assert_exact()
    assert findings(project) == {}

    stop_consumer(project)
    project.produce([b"{}"], partition=0)
    wait_until(lambda: first_partition(project).first == 21)
    assert "has deleted 1 message of" in findings(project)["messages_expired", "error"]


def test_the_gaps_of_a_compacted_topic_are_neither_lag_nor_loss(project, kafka):
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    kafka.configure_topic(project.topic, {"cleanup.policy": "compact", **eager})
    for number in [0, *[1] * 50, 2]:
        project.produce([event(number)], partition=0, key=str(number))
    project.produce([None], partition=0, key="gone")

    def is_compacted():
        # The cleaner leaves the newest segment alone, and only a write starts another.
        project.produce([None], partition=0, key="gone")
        return [json.loads(value)["id"] for value in kafka.values(project.topic) if value] == [0, 1, 2]

    wait_until(is_compacted)
    project.sent = 3
    project.with_stream().build()
    project.assert_exact()
    wait_until(lambda: source_status(project)["lag"] == 0)
    project.build()
    project.assert_exact()
    assert source_status(project)["health"] == "ok" and findings(project) == {}
    project.run("verify")
