"""The broker takes messages away: by retention while a model stalls the stream, or with their topic."""

import time

import pytest

from streambuild.executor.stalls import Stalls
from streambuild.warehouse.arrivals import read_stalls
from tests.harness.project import event
from tests.harness.waiting import wait_until
from tests.kafka.reports import findings, stop_consumer

pytestmark = pytest.mark.only_on_kafka

PARSED = "pipelines/pl__main/parsed.sql"
POISON = 25


@pytest.fixture
def stream(project):
    """20 events are read and committed. `parsed` will throw on the event numbered POISON."""
    project.with_stream().kafka_source(settings={"kafka_max_block_size": 10})
    bad = f"throwIf(JSONExtractUInt(kafka_value, 'id') = {POISON})::UInt8 AS bad"
    project.edit(PARSED, "SELECT ", f"SELECT {bad}, ")
    project.build()
    send(project, 20)
    project.wait_for_commits()
    return project


def send(project, count, hours_ago=0):
    """All to one partition, so that their offsets are known."""
    events = map(event, range(project.sent, project.sent + count))
    project.produce(events, partition=0, timestamp=int(time.time() - hours_ago * 3600) * 1000)
    project.sent += count


def stall(project, count, hours_ago=0):
    send(project, count, hours_ago)
    wait_until(lambda: read_stalls(project.client))


def correct(project):
    project.edit(PARSED, f"= {POISON}", "= 1e9")


def recreate(project, kafka):
    kafka.recreate(project.topic)
    # One that knew the old topic would not find the new.
    del project.producer


def ids(project):
    return [number for (number,) in project.rows("SELECT id FROM tbl__parsed ORDER BY id")]


def test_a_stall_that_retention_ends_is_reported_and_a_rebuild_has_all_that_landed(stream, kafka):
    # The server tells the age of a view and the time of an error to the second.
    built = stream.value("SELECT now()")
    wait_until(lambda: stream.value("SELECT now()") > built)
    stall(stream, 40, hours_ago=2)
    kafka.expire(stream.topic, before=45)
    stream.wait_for_commits()
    highest = stream.value("SELECT max(_replay_offset) FROM raw__events WHERE _replay_offset < 45")
    found = findings(stream)
    assert f"offsets {highest + 1} to 44 of partition 0" in found["messages_expired", "warning"]
    assert "mv__parsed threw" in found["not_fed", "warning"]
    assert POISON not in ids(stream)

    correct(stream)
    stream.build("--select", "source:events")
    assert ids(stream) == [*range(highest + 1), *range(45, 60)]
    assert list(findings(stream)) == [("messages_expired", "warning")]


def test_only_messages_that_never_landed_count_as_expired(stream, kafka):
    stop_consumer(stream)
    # As a stalled consumer leaves them: landed, and not committed.
    stream.execute("""INSERT INTO raw__events SELECT * REPLACE (
        _replay_offset + 20 AS _replay_offset, now64(3) AS _replay_landed_at
    ) FROM raw__events WHERE kafka_offset < 3""")
    send(stream, 10)
    kafka.expire(stream.topic, before=23)
    assert findings(stream) == {}
    kafka.expire(stream.topic, before=28)
    assert "deleted 5 messages" in findings(stream)["messages_expired", "error"]


def test_the_offsets_of_tombstones_are_not_taken_for_expired_messages(stream, kafka):
    stream.produce([None] * 5, partition=0, key="gone")
    send(stream, 1)
    stream.wait_for_commits()
    kafka.expire(stream.topic, before=26)
    assert findings(stream) == {}


def test_a_recreated_topic_is_found_and_its_cure_keeps_the_rows_of_both(stream, kafka):
    recreate(stream, kafka)
    send(stream, 5, hours_ago=1)
    stream.assert_exact()
    assert "ends at 5, but offset 19 has" in findings(stream)["offsets_went_backwards", "error"]
    assert wait_until(lambda: stream.json("status")["sources"][0]["partitions"])[0]["end"] == 5
    correct(stream)
    # Until it passes its old offsets the consumer may commit nothing, so a hold can repeat the new topic.
    stream.build("--select", "source:events")
    send(stream, 20, hours_ago=1)
    stream.wait_for_commits()
    stream.build("--select", "source:events")
    assert ids(stream) == list(range(45))
    stream.run("verify")


def test_a_stalled_batch_that_expires_during_the_rebuild_is_not_lost(stream, kafka, monkeypatch):
    stall(stream, 10)
    correct(stream)
    with monkeypatch.context() as patch:
        patch.setattr(Stalls, "refuse_new", lambda *_: kafka.expire(stream.topic, POISON + 1))
        assert "the broker expired messages that stall" in stream.build(code=1)
    stream.assert_tidy()
    stream.build()
    stream.wait_for_commits()
    assert ids(stream) == list(range(30))


def test_a_stall_on_a_recreated_topic_costs_no_row_of_the_old_one(stream, kafka):
    # This partition stays empty in the new topic.
    stream.produce([event(99)], partition=1)
    stream.wait_for_commits()
    recreate(stream, kafka)
    stall(stream, 8, hours_ago=1)
    correct(stream)
    stream.build()
    stream.wait_for_commits()
    assert ids(stream) == [*range(28), 99]
