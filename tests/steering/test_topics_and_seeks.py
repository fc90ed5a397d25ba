"""Several topics, where a group begins, and `source seek`."""

import json
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer

from tests.harness.kills import kill_points
from tests.harness.project import PARSED_FROM_KAFKA, Project, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

APPROVED = ("--confirm", "events", "--auto-approve")


def seek(project, *places, code=0):
    words = [word for place in places for word in ("--to", place)]
    return project.run("source", "seek", "events", *words, *APPROVED, code=code).output


def steer(project, command):
    return project.run("source", command, "events", "--auto-approve").output


def status(project):
    return project.json("status", code=None)["sources"][0]


def send(project, count, topic=None, **options):
    project.produce(map(event, range(project.sent, project.sent + count)), topic, partition=0, **options)
    project.sent += count


def wait_for(project, rows):
    wait_until(lambda: project.total("SELECT count() FROM tbl__parsed") == rows)
    project.wait_for_commits()


@pytest.mark.long
@pytest.mark.also_on_kafka
def test_two_topics_are_read_from_a_time_and_a_seek_back_counts_each_message_once(project):
    first, second, group = project.topic, f"{project.topic}_b", f"exact-{project.topic}"
    project.create_topic(second)
    project.with_stream()
    hour_ago = int(time.time()) - 3600
    for topic in (first, second):
        send(project, 4, topic, timestamp=(hour_ago - 60) * 1000)
        send(project, 6, topic, timestamp=hour_ago * 1000)
    start = datetime.fromtimestamp(hour_ago, UTC).isoformat()
    project.kafka_source(consumer_group_exact=group, start_from=start)
    project.edit("sources/events.yml", f'"topic": "{first}"', f'"topic": ["{second}", "{first}"]')
    assert f"The new group {group} starts at {start}" in project.build()
    wait_for(project, 12)
    # The two topics have the same offsets and timestamps.
    assert project.json("verify")["sources"][0]["redelivered"] == 0

    steer(project, "pause")
    project.write("one.jsonl", json.dumps(event(project.sent)))
    produce = ("produce", "events", project.root / "one.jsonl", "--auto-approve")
    assert "Give --topic" in project.run(*produce, code=1).output
    project.run(*produce, "--topic", second)
    project.sent += 1
    assert [(at["topic"], at["lag"]) for at in status(project)["partitions"] if at["lag"]] == [(second, 1)]
    for place, refusal in {
        "soon": "is not a place",
        "0:1": "must name a topic",
        f"{first}:9:1": "has no partition 9",
        f"{first}:0:11": "from 0 to 10",
    }.items():
        assert refusal in seek(project, place, code=1)
    assert "--confirm events" in project.run("source", "seek", "events", "--to", "latest", code=1).output

    plan = seek(project, "earliest")
    assert "0 messages skipped, 20 read again" in plan and "8 have never been read" in plan
    # The group now stands behind what has landed, which a rebuild must not take for a stalled batch.
    project.build("--select", "source:events")
    assert status(project)["paused"] and project.value("SELECT count() FROM tbl__parsed") == 12
    steer(project, "resume")
    project.wait_for_commits()
    project.assert_exact()
    assert project.json("doctor")["findings"] == [] and project.json("plan", "--changed")["empty"]
    project.assert_tidy()


@pytest.mark.only_on_kafka
def test_a_seek_on_shards_is_exact_after_kills_under_traffic_and_once_rows_have_expired(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.with_stream(virtual=True).kafka_source(start_from="latest")
        send(project, 10)
        project.run(
            "deployment",
            "promote",
            project.json("build", "--auto-approve")["plan"]["deployment_id"],
            "--auto-approve",
        )
        project.wait_for_group()
        send(project, 10)
        wait_for(project, 10)
        steer(project, "pause")
        send(project, 10)
        assert "5 messages skipped, 0 read again" in seek(project, "0:25")
        assert "Nothing to do" in seek(project, "0:25")
        steer(project, "resume")
        wait_for(project, 15)
        project.execute("TRUNCATE TABLE raw__events")

        command = ("source", "seek", "events", "--to", "earliest", *APPROVED)
        notes = set()
        with traffic(project, check=False):
            for number in kill_points(project, *command, step=19, first=30):
                project.run("doctor", "--fix", code=None)
                notes.update(status(project)["notes"])
                if number % 2:
                    steer(project, "resume")
        assert any("A seek was interrupted" in note for note in notes) and not status(project)["paused"]
        wait_for(project, project.sent)
        assert project.total("SELECT sum(events) FROM tbl__totals") == project.sent
        project.assert_tidy()


@pytest.mark.only_on_kafka
def test_a_stalled_batch_of_one_topic_is_skipped_and_a_foreign_member_stops_a_seek(project, monkeypatch):
    first, second = project.topic, f"{project.topic}_b"
    project.create_topic(second)
    project.with_stream()
    project.model("parsed", f"{PARSED_FROM_KAFKA} WHERE NOT throwIf(id = 999)", 'order_by ["id"]')
    project.model(
        "sizes", 'SELECT length(kafka_value)::UInt64 AS n FROM __source("events")', 'order_by ["n"]'
    )
    project.build()
    project.edit("sources/events.yml", f'"topic": "{first}"', f'"topic": ["{first}", "{second}"]')
    assert f"The group reads {second} from" in steer(project, "update")
    send(project, 10, second)
    send(project, 3)
    wait_for(project, 13)
    project.produce([event(999)], partition=0)
    send(project, 3)
    wait_until(
        lambda: project.value(
            "SELECT countIf(kafka_offset = 3 AND kafka_value LIKE '%999%') > 1 FROM raw__events"
        )
    )
    plan = seek(project, f"{first}:0:4")
    assert "1 message skipped" in plan and "A batch stalls the source" in plan
    wait_for(project, 16)
    project.build("--select", "source:events")
    project.assert_exact()
    assert project.value("SELECT count() FROM tbl__sizes") == 16 and project.json("verify")["passed"]

    steer(project, "pause")
    monkeypatch.setattr("streambuild.warehouse.groups._LEAVING_SECONDS", 1)
    group = project.workspace().graph.sources["events"].group(project.database)
    settings = {"bootstrap.servers": project.servers.broker, "group.id": group, "session.timeout.ms": 6000}
    with Consumer(settings) as stranger:
        stranger.subscribe([first])
        stranger.poll(1)
        assert "another consumer is in it" in seek(project, "earliest", code=1)
    # As when a pause outlasts the broker's memory of the group.
    admin = project.servers.kafka.admin
    wait_until(lambda: not admin.delete_consumer_groups([group])[group].exception())
    # The failed seek has recorded what was read, so this one skips only the message that throws.
    assert "1 message skipped, 0 read again" in seek(project, f"{first}:0:4", f"{second}:0:0")
    steer(project, "resume")
    send(project, 2)
    project.assert_exact()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"topic": []}, "must list one topic or more"),
        ({"topic": ["a", "a"]}, "each once"),
        ({"start_from": "yesterday"}, "must be `earliest`, `latest` or a time"),
        ({"consumer_group": "a", "consumer_group_exact": "b"}, "exclude each other"),
        ({"identifiers": {"user_id": "f(x; DROP"}}, "must be one SQL expression"),
    ],
)
def test_a_mistake_names_its_file_and_cause(project, keys, message):
    source = {"name": "events", "kind": "kafka", "broker_list": "b:1", "replay_boundary": {"mode": "offsets"}}
    project.write("sources/events.yml", json.dumps({"sources": [source | {"topic": "a"} | keys]}))
    output = project.run("compile", code=1).output
    assert message in output and "sources/events.yml" in output
