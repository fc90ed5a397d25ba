"""Sink files, without a server."""

import json

import pytest

from streambuild.compiler.compile import compile_project
from streambuild.errors import ProjectError
from streambuild.project.settings import Overrides
from streambuild.project.sinks import SINK_KINDS
from tests.harness.manual import DOCS
from tests.sinks.outlets import declare

KAFKA = {"name": "feed", "kind": "kafka", "broker_list": "broker:9092", "topic": "out"}
S3 = {"name": "feed", "kind": "s3", "url": "s3://bucket/a", "every": "1h"}
LOGIN = {"access_key_id": "id", "secret_access_key": "hunter2"}
POSTGRES = {
    "name": "feed",
    "kind": "postgres",
    "host": "db",
    "database": "d",
    "table": "t",
    "user": "u",
    "key": "key",
}


@pytest.fixture
def files(project):
    project.with_stream()
    project.model(
        "states",
        "SELECT key::UInt64 AS key, uniqState(id)::AggregateFunction(uniq, UInt64) AS ids "
        'FROM __ref("parsed") GROUP BY key',
        'engine "AggregatingMergeTree()", order_by ["key"]',
    )
    project.model(
        "latest",
        'SELECT key::UInt64 AS key, id::UInt64 AS id FROM __ref("parsed")',
        'engine "ReplacingMergeTree(id)", order_by ["key"]',
    )
    counted = 'SELECT count()::UInt64 AS events FROM __ref("parsed")'
    project.model("replacing", counted, 'refresh "1 HOUR"')
    project.model("staged", "SELECT 1::UInt8 AS one", 'refresh "1 HOUR", append true', "pl__virtual")
    project.write("pipelines/pl__virtual/pipeline.toml", 'mode = "virtual"')
    project.model("names", "SELECT 1::UInt64 AS id, 'a'::String AS name", 'kind dictionary, key ["id"]')
    project.model("off", "SELECT 1", "enabled false")
    return project


@pytest.mark.parametrize(
    ("sink", "expected"),
    [
        (KAFKA | {"kind": "kafak"}, "Did you mean `kafka`?"),
        (KAFKA | {"model": "parsd"}, "Did you mean `parsed`?"),
        (KAFKA | {"model": "events"}, "names the source `events`"),
        (KAFKA | {"model": "off"}, "which is disabled"),
        (KAFKA | {"model": "report"}, "reads a view"),
        (KAFKA | {"model": "names"}, "or a dictionary"),
        (KAFKA | {"model": "replacing"}, "Set `append true`"),
        (KAFKA | {"model": "staged"}, "Move the model to a direct pipeline"),
        (KAFKA | {"model": "states"}, "cannot send `ids`"),
        (KAFKA | {"name": "totals"}, "has the name of a model"),
        (KAFKA | {"key": "amont"}, "Did you mean `amount`?"),
        (KAFKA | {"key": "id", "columns": ["key"]}, "is not among its `columns`"),
        (KAFKA | {"columns": []}, "must name one column or more"),
        (KAFKA | {"topic": ["a", "b"]}, "must be text"),
        (KAFKA | {"format": "Parquet"}, "must be `JSONEachRow`"),
        (KAFKA | {"every": "1h"}, "it is only for `s3` sinks"),
        (KAFKA | {"settings": {"kafka_broker_list": "x"}}, "Use the sink's own `broker_list`"),
        (KAFKA | {"broker_list": None}, "names no broker"),
        (S3, "needs `access_key_id` and `secret_access_key`"),
        (S3 | LOGIN | {"access_key_id": ""}, "is empty"),
        (S3 | LOGIN | {"every": "1s"}, "must be at least 5s"),
        (S3 | LOGIN | {"url": "https://id:hunter2@host/bucket"}, "must be the address of a folder"),
        (S3 | LOGIN | {"url": "s3://bucket/*.csv"}, "StreamBuild names the files"),
        (POSTGRES | {"key": None}, "needs `key`"),
        (POSTGRES | {"model": "totals"}, "only a part of its key's total"),
        (POSTGRES | {"model": "latest", "columns": "key"}, "needs `id` to tell the newer"),
    ],
)
def test_a_mistake_is_named_with_its_file(files, sink, expected):
    declare(files, sink)
    output = " ".join(files.run("compile", code=1).output.split())
    assert expected in output and "sinks/out.yml:1" in output and "hunter2" not in output


def test_a_sink_may_not_feed_its_own_model_and_names_are_unique(files):
    declare(files, KAFKA | {"broker_list": files.servers.broker, "topic": files.topic}, KAFKA)
    with pytest.raises(ProjectError) as caught:
        compile_project(files.root, Overrides())
    assert "would circle for ever" in str(caught.value) and "Two sinks are named" in str(caught.value)


def test_sinks_are_in_the_manifest_and_the_graph_unless_disabled(files):
    text = """\
sinks:
  - {name: feed, kind: kafka, model: parsed, topic: out, broker_list: "broker:9092"}
  - {name: later, kind: kafka, model: "off", topic: out, broker_list: "broker:9092", enabled: false}
"""
    (files.root / "sinks").mkdir()
    (files.root / "sinks/out.yml").write_text(text, "utf-8-sig", newline="\r\n")
    assert files.json("compile")["sinks"] == 1
    assert files.json("discover")["sinks"] == {
        "feed": {"kind": "kafka", "file": "sinks/out.yml", "model": "parsed", "writes": "the topic out"}
    }
    dag = json.loads((files.root / "target/streambuild_dag.json").read_text())
    assert {"upstream": "parsed", "downstream": "feed", "kind": "sink"} in dag["edges"]
    assert "Did you mean `feed`?" in files.run("sink", "backfill", "fed", code=1).output


@pytest.mark.parametrize("kind", SINK_KINDS)
def test_every_key_is_documented(kind):
    page = (DOCS / "reference/sinks.md").read_text("utf-8")
    assert [key for key in kind.keys.keys if f"`{key}`" not in page] == []
