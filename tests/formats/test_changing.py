"""New columns, new schemas, and `source retry`."""

import json

import pytest
from confluent_kafka.schema_registry import Schema

from tests.formats.topics import EVENT_COLUMNS, EVENT_FIELDS, ORDER_PROTO, PARSED, PASSWORD, with_protos
from tests.harness.kills import kill_points
from tests.harness.project import Project, event
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

RETRY = ("source", "retry", "events", "--auto-approve")
SET_ASIDE = "SELECT count() FROM raw__events WHERE kafka_error != ''"


def avro_source(project, registry, **more):
    columns = EVENT_COLUMNS | more
    project.kafka_source(format="AvroConfluent", schema_registry=registry.keys, columns=columns)


def with_avro_stream(project, registry, **options):
    """The standard stream, whose `send` writes Avro."""
    project.with_stream(**options).model("parsed", PARSED, 'order_by ["id"]')
    avro_source(project, registry)
    write = registry.writer(project.topic, EVENT_FIELDS)
    project._send = lambda events: project.produce(map(write, events))
    return project


def send_during_outage(project, registry, count):
    """With a new version of the schema, which ClickHouse has not cached."""
    write = registry.writer(project.topic, {**EVENT_FIELDS, f"new_{project.sent}": ["null", "long"]})
    messages = [write(event(project.sent + number)) for number in range(count)]
    before, registry.is_down = project.total(SET_ASIDE), True
    project.sent += count
    project.produce(messages)
    wait_until(lambda: project.total(SET_ASIDE) == before + count)


def warnings(project, *command):
    return "\n".join(project.json(*command)["warnings"])


@pytest.mark.long
@pytest.mark.also_on_kafka
def test_messages_from_an_outage_are_passed_on_once_under_traffic(project, registry):
    with_avro_stream(project, registry).build()
    project.send(20)
    project.assert_exact()
    assert "Nothing to do" in project.run(*RETRY).output
    project.produce([b"\x00\x00\x00\x00\x01\xff"])
    wait_until(lambda: project.value(SET_ASIDE))
    send_during_outage(project, registry, 150)
    # One of them lands set aside a second time, as after a crash.
    project.execute("""INSERT INTO raw__events SELECT * REPLACE (now64(3) AS _replay_landed_at)
        FROM raw__events WHERE kafka_error LIKE '%403%' LIMIT 1""")
    assert "source retry events" in project.run("status", code=None).output
    assert "cannot get a schema from the registry" in project.run(*RETRY, code=1).output
    registry.is_down = False

    project.model("picky", 'SELECT throwIf(id = 30)::UInt8 AS n FROM __ref("parsed")', 'order_by ["n"]')
    project.build("--select", "picky")
    assert "mv__picky would throw" in project.run(*RETRY, code=1).output
    assert project.value("SELECT count() FROM tbl__parsed") == 20
    project.edit("pipelines/pl__main/picky.sql", "id = 30", "0")
    project.build("--select", "picky")

    with traffic(project):
        output = project.run(*RETRY).output
    assert "decode 151 set-aside messages" in output and "Still set aside: 1 message" in output
    project.run(*RETRY)
    project.assert_exact()
    assert project.value(SET_ASIDE) == 1
    project.run("verify")
    with traffic(project):
        project.build("--select", "source:events")
    project.assert_exact()
    project.assert_tidy()
    history = project.rows("SELECT * FROM _streambuild_runs")
    assert "source retry" in str(history) and "p%40ss" not in f"{history}{output}"

    # A message that was set aside and then came again, decoded, is no redelivery for a rebuild.
    project.execute("""INSERT INTO raw__events
        SELECT * REPLACE ('down' AS kafka_error, _replay_landed_at - 60 AS _replay_landed_at)
        FROM raw__events WHERE id = 5""")
    project.build("--select", "source:events")
    project.assert_exact()
    project.run("verify")
    project.execute("ALTER TABLE raw__events DELETE WHERE id = 30 SETTINGS mutations_sync = 2")
    assert "--allow-history-loss" in project.build("--select", "source:events", code=1)


@pytest.mark.long
def test_a_retry_that_is_killed_passes_each_message_on_once(two_shards, tmp_path, registry):
    with Project(tmp_path / "project", two_shards) as project:
        with_avro_stream(project, registry).build()
        project.wait_for_group()

        def outage():
            send_during_outage(project, registry, 12)
            registry.is_down = False

        outage()
        kills = 0
        for _ in kill_points(project, *RETRY, step=4, first=8):
            kills += 1
            project.run(*RETRY)
            project.assert_exact()
            assert project.total(SET_ASIDE) == 0
            outage()
        assert kills > 2
        project.assert_exact()
        project.assert_tidy()
        project.run("verify")


@pytest.mark.long
def test_a_column_is_added_by_an_update_that_keeps_the_table_and_the_group(project, registry, monkeypatch):
    with_avro_stream(project, registry).build()
    project.send(10)
    project.assert_exact()
    table = project.tables()["raw__events"]
    avro_source(project, registry, country="LowCardinality( String )")
    found = warnings(project, "plan", "--changed")
    assert "columns.country: added" in found and "it has no field `country`" in found
    assert "columns.country: added" in project.run("status", code=None).output
    project.build("--select", "source:events")
    project.model("places", 'SELECT country::String AS place FROM __source("events")', 'order_by ["place"]')
    assert "source update events" in project.build("--changed", code=1)
    assert "source update events" in project.run(*RETRY, code=1).output

    write = registry.writer(project.topic, {**EVENT_FIELDS, "country": "string"})
    with traffic(project):
        project.run("source", "update", "events", "--auto-approve")
    project.build("--changed")
    project.produce([write({**event(project.sent), "country": "NO"})])
    project.sent += 1
    project.send(5)
    project.assert_exact()
    assert project.tables()["raw__events"] == table
    wait_until(lambda: project.value("SELECT count() FROM tbl__places") == project.sent)
    assert project.rows("SELECT place FROM tbl__places WHERE place != ''") == [("NO",)]
    assert warnings(project, "plan", "--changed") == ""

    registry.writer(project.topic, {"id": "string", "key": "double", "country": "string"})(
        {"id": "", "key": 0, "country": ""}
    )
    (finding,) = project.json("doctor")["findings"]
    assert (finding["kind"], finding["severity"]) == ("schema_mismatch", "warning")
    for reason in ("Version 3", "`id` is String, which UInt64", "`key` is Float64, so", "no field `amount`"):
        assert reason in finding["message"]
    monkeypatch.setenv("REGISTRY_PASSWORD", "wrong")
    plan = project.json("plan", "--changed")
    assert "schema_registry: rotated" in str(plan["warnings"]) and "refused the login" in str(plan["notes"])
    monkeypatch.setenv("REGISTRY_PASSWORD", PASSWORD)

    avro_source(project, registry, country="Int32")
    assert "columns.country: LowCardinality( String ) -> Int32" in project.build("--changed", code=1)
    avro_source(project, registry)
    (project.root / "pipelines/pl__main/places.sql").unlink()
    plan = project.json("source", "update", "events", "--auto-approve")["plan"]
    assert "a live model that reads country gets the type's default" in str(plan["warnings"])
    assert project.value("SELECT max(country) FROM raw__events") == "NO"


def test_a_plan_judges_columns_by_the_schemas(project, registry):
    keys = {**with_protos(project), "schema_registry": registry.keys}
    project.kafka_source(**keys, columns={"id": "Array(UUID)"})
    project.model("ones", 'SELECT 1::UInt8 AS n FROM __source("events")', 'order_by ["n"]')
    assert "cannot read `events` by its schema" in project.run("plan", "--changed", code=1).output
    project.kafka_source(**keys, columns={"id": "Int46"})
    assert "A column or the TTL of `events` is not valid" in project.run("plan", "--changed", code=1).output

    project.kafka_source(**keys, columns={"id": "Int64", "tags": "Array(String)"})
    changed = ORDER_PROTO.replace("int64 id", "string id").replace("repeated string tags = 4;", "")
    changed = changed.replace("message Unused { string text = 1; }", "")
    registry.client.register_schema(f"{project.topic}-value", Schema(changed, "PROTOBUF"))
    found = warnings(project, "plan", "--changed")
    assert "header has 6 bytes" in found and "is now string id" in found and "no field 4" in found

    pair = [{"name": "a", "type": "long"}, {"name": "b", "type": "long"}]
    fields = [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "pair", "type": {"type": "record", "name": "Pair", "fields": pair}},
        {"name": "big", "type": "long"},
    ]
    columns = {"at": "DateTime", "pair": "Tuple(b Int64, a Int64)", "big": "Int32"}
    project.kafka_source(format="AvroConfluent", schema_registry=registry.keys, columns=columns)
    assert "it is a PROTOBUF schema" in warnings(project, "plan", "--changed")
    schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
    registry.client.register_schema(f"{project.topic}-value", Schema(schema, "AVRO"))
    assert warnings(project, "plan", "--changed").count("would get wrong values") == 3
