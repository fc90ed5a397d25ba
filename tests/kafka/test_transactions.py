"""Transactions leave offsets that hold no message: their markers, and whatever was aborted."""

import json

import pytest
from confluent_kafka import Producer

from tests.harness.project import event
from tests.harness.servers import USE_CONTAINERS
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.kafka.reports import findings, source_status, stop_consumer


class Writer:
    """A transactional producer of the standard stream."""

    def __init__(self, project):
        self.project = project
        settings = {"bootstrap.servers": project.servers.broker, "transactional.id": project.topic}
        self.producer = Producer({**settings, "log_level": 0, "linger.ms": 0})
        self.producer.init_transactions(60)

    def begin(self, count, partitions=4):
        self.producer.begin_transaction()
        for number in range(self.project.sent, self.project.sent + count):
            self.producer.produce(
                self.project.topic, json.dumps(event(number)), partition=number % partitions
            )
        assert self.producer.flush(60) == 0

    def commit(self, count, partitions=4):
        self.begin(count, partitions)
        self.producer.commit_transaction(60)
        self.project.sent += count

    def abort(self, count, partitions=4):
        """The next commit sends the same events, so one that got through would count twice."""
        self.begin(count, partitions)
        self.producer.abort_transaction(60)


@pytest.fixture
def writer(project):
    project.with_stream().build()
    return Writer(project)


def settled(project, ends):
    """The source's status, once the broker has written the markers and all messages are committed."""

    def status():
        found = source_status(project)
        return found["lag"] == 0 and [each["end"] for each in found["partitions"]] == ends and found

    return wait_until(status)


@pytest.mark.also_on_kafka
@pytest.mark.skipif(USE_CONTAINERS, reason="The exact offsets of markers are those of Apache Kafka.")
def test_a_commit_marker_is_not_lag(project, writer):
    writer.commit(20)
    project.assert_exact()
    status = settled(project, [6] * 4)
    assert [each["committed"] for each in status["partitions"]] == [5] * 4 and status["health"] == "ok"
    stop_consumer(project)
    writer.commit(8)
    writer.commit(4)
    wait_until(lambda: [each["lag"] for each in source_status(project)["partitions"]] == [3] * 4)


@pytest.mark.only_on_kafka
def test_expired_markers_and_aborted_messages_are_not_loss(project, writer, kafka):
    writer.commit(5, partitions=1)
    writer.commit(5, partitions=1)
    settled(project, [12, 0, 0, 0])
    kafka.expire(project.topic, before=12)
    assert findings(project) == {}
    stop_consumer(project)
    # A new consumer knows only what was committed.
    project.kafka_source(settings={"kafka_max_block_size": 1000})
    project.run("source", "update", "events", "--auto-approve")
    assert findings(project) == {}

    writer.commit(1, partitions=1)
    writer.abort(500, partitions=1)
    settled(project, [515, 0, 0, 0])
    position = "SELECT arrayMax(assignments.current_offset) FROM system.kafka_consumers WHERE database = "
    wait_until(lambda: project.value(f"{position} currentDatabase()") == 515)
    kafka.expire(project.topic, before=515)
    assert findings(project) == {}

    stop_consumer(project)
    writer.commit(5, partitions=1)
    wait_until(lambda: source_status(project)["partitions"][0]["end"] == 521)
    kafka.expire(project.topic, before=521)
    assert "The broker has deleted up to" in findings(project)["messages_expired", "error"]


@pytest.mark.only_on_kafka
def test_a_rebuild_counts_no_aborted_or_unfinished_transaction(project, writer):
    with traffic(project, write=lambda: (writer.abort(7), writer.commit(10))):
        wait_until(lambda: project.value("SELECT count() FROM tbl__parsed"))
        project.build()
    writer.begin(12)
    project.wait_for_commits()
    project.build()
    project.assert_exact()
    assert source_status(project)["health"] == "ok" and findings(project) == {}
    writer.producer.commit_transaction(60)
    project.sent += 12
    project.assert_exact()
    project.run("verify")
