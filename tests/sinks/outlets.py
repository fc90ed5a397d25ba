"""Declares sinks on the standard stream, and reads what they have delivered."""

import json

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.harness.waiting import wait_until


def declare(project, *sinks):
    project.write("sinks/out.yml", json.dumps({"sinks": [{"model": "parsed", **sink} for sink in sinks]}))


def kafka_sink(project, name="feed", *, create=True, **keys):
    topic = f"{project.topic}_{name}"
    if create:
        project.create_topic(topic)
    return {"name": name, "kind": "kafka", "broker_list": project.servers.broker, "topic": topic, **keys}


def messages(project, name="feed"):
    """All that the sink's topic holds, each as its key and its value."""
    settings = {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 10, "log_level": 0}
    found, unfinished = [], 4
    with Consumer({"bootstrap.servers": project.servers.broker, **settings}) as consumer:
        consumer.assign([TopicPartition(f"{project.topic}_{name}", n, OFFSET_BEGINNING) for n in range(4)])
        while unfinished:
            message = consumer.poll(60)
            unfinished -= bool(message.error())
            found += [] if message.error() else [(message.key(), message.value())]
    return found


def sent_rows(project, name="feed"):
    return sorted((json.loads(value) for _, value in messages(project, name)), key=lambda row: row["id"])


def sent_ids(project, name="feed"):
    return [row["id"] for row in sent_rows(project, name)]


def status_of(project, name="feed"):
    return next(sink for sink in project.json("status", code=None)["sinks"] if sink["name"] == name)


def drained(project, name="feed", patience=60):
    """Waits until nothing is left to send, and gives the sink's status."""
    return wait_until(lambda: not (found := status_of(project, name))["backlog"] and found, patience)


def failing(project, name="feed"):
    return wait_until(lambda: (found := status_of(project, name))["error"] and found["backlog"] and found, 90)


def add_column(project, name="doubled", sql="(amount * 2)::UInt64"):
    project.edit("pipelines/pl__main/parsed.sql", " AS amount,", f" AS amount, {sql} AS {name},")
