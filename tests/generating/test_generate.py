"""`generate source` and `generate model`."""

import json

import pytest

from tests.harness.waiting import wait_until

SAMPLES = [
    {
        "id": 1, "price": 2, "paid": True, "at": "2026-03-01T10:00:00.5+01:00", "day": "2026-03-01",
        "user": {"id": "5f0c1b9e-3f0a-4c59-9d0e-0b8a3c1d2e4f", "tags": ["a"]}, "items": [{"n": 1}],
        "message": "hi", "kafka_value": 3,
        "it's `odd`\\": 1, "from": "x", "2fa": False, "null": 1, "größe": 4,
    },
    {
        "id": 2, "price": 2.5, "paid": False, "at": "2026-03-01 10:00:00", "user": {"tags": []}, "items": [],
        "message": "", "kafka_value": 4, "it's `odd`\\": 2, "from": 5, "2fa": True, "null": 2, "größe": 5,
    },
]  # fmt: skip
ODD_VALUES = [
    None,
    "x",
    "9999-99-99 99:99",
    "9999-12-31 23:59:59",
    -1e308,
    2**70,
    [],
    [[None]],
    {"a": {}},
    True,
]


def test_a_generated_model_reads_its_samples_and_survives_any_message(project):
    project.configure(f'[defaults]\nkafka_broker_list = "{project.servers.broker}"')
    project.create_topic(project.topic)
    project.run("generate", "source", "orders", "--topic", project.topic)
    assert (
        "sample_data/orders.jsonl"
        in project.run("generate", "model", "parsed", "--source", "orders", code=1).output
    )
    lines = "\r\n".join(["\ufeff" + json.dumps(SAMPLES[0]), "not JSON", json.dumps(SAMPLES[1])])
    project.write("sample_data/orders.jsonl", lines)
    (path,) = project.json("generate", "model", "parsed", "--source", "orders")["files"]
    assert project.json("compile")["diagnostics"] == []
    project.build()
    project.produce([*SAMPLES, *(dict.fromkeys(SAMPLES[0], value) for value in ODD_VALUES), {}])
    wait_until(lambda: project.value("SELECT count() FROM tbl__parsed") == len(SAMPLES) + len(ODD_VALUES) + 1)
    (row,) = project.client.rows(
        f"SELECT * EXCEPT _replay_timestamp FROM {project.database}.tbl__parsed WHERE price = 2"
    )
    assert row == {
        "id": 1, "price": 2, "paid": True, "at": "2026-03-01 09:00:00.500", "day": "2026-03-01",
        "user_id": SAMPLES[0]["user"]["id"], "user_tags": ["a"], "items": ['{"n":1}'], "message": "hi",
        "kafka_value_2": 3, "it_s_odd": 1, "from": "x", "t_2fa": False, "null": 1, "größe": 4,
    }  # fmt: skip
    # One call, and one for each key that no tuple can have.
    assert (project.root / path).read_text().count("JSONExtract") == 3
    assert "13 landed messages" in project.run("generate", "model", "again", "--source", "orders").output


def test_nothing_is_overwritten_or_left_half_done(project):
    project.write("sources/orders.yml", "# Mine.\n")
    assert "already holds" in project.run("generate", "source", "orders", "--topic", "t", code=1).output
    assert (project.root / "sources/orders.yml").read_text() == "# Mine.\n"
    assert "names no broker" in project.run("generate", "source", "other", "--topic", "t", code=1).output
    assert "not a valid name" in project.run("generate", "source", "../x", "--topic", "t", code=1).output
    assert [path.name for path in (project.root / "sources").iterdir()] == ["orders.yml"]
    project.run("generate", "source", "other", "--topic", "t", "--broker-list", project.servers.broker)
    assert (
        "has a `other` already"
        in project.run("generate", "model", "other", "--source", "other", code=1).output
    )


AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "note", "type": ["null", "string"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {
            "name": "price",
            "type": {"type": "record", "name": "Price", "fields": [{"name": "cents", "type": "int"}]},
        },
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ],
}
PROTO = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Order { int64 id = 1; string note = 2;
    google.protobuf.Timestamp at = 3; Price price = 4; repeated string tags = 5; }
message Price { int32 cents = 1; }"""


@pytest.mark.parametrize(
    ("kind", "schema", "cents"),
    [("AVRO", json.dumps(AVRO), "price.cents"), ("PROTOBUF", PROTO, "price_cents")],
    ids=["avro", "protobuf"],
)
def test_a_source_and_a_model_come_from_the_registry(project, kind, schema, cents):
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

    if not project.servers.registry:
        pytest.skip("These servers have no schema registry.")
    SchemaRegistryClient({"url": project.servers.registry}).register_schema(
        f"{project.topic}-value", Schema(schema, kind)
    )
    project.create_topic(project.topic)
    servers = ("--broker-list", project.servers.broker, "--schema-registry", project.servers.registry)
    project.run("generate", "source", "orders", "--topic", project.topic, *servers)
    project.run("generate", "model", "parsed", "--source", "orders")
    assert "warning" not in project.build()
    order = {"id": 7, "note": "n", "at": "2026-03-01T10:00:00Z", "price": {"cents": 5}, "tags": ["a"]}
    project.write("one.jsonl", json.dumps(order))
    project.run("produce", "orders", project.root / "one.jsonl", "--auto-approve")
    wait_until(lambda: project.value("SELECT count() FROM tbl__parsed"))
    assert project.rows(f"SELECT id, note, at, {cents}, tags FROM tbl__parsed") == [
        (7, "n", "2026-03-01 10:00:00.000", 5, ["a"])
    ]
