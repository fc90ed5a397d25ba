"""One project with a source of each format, from `produce` to the message browser."""

import json

import pytest

from streambuild.browsing import previews, traffic
from streambuild.project.settings import Overrides
from streambuild.workspace import Workspace
from tests.formats.topics import PASSWORD, with_protos
from tests.harness.waiting import wait_until

COLUMNS = {
    "id": "Int64",
    "state": "Enum8('NEW' = 1, 'PAID' = 2)",
    "at": "DateTime64(3,'UTC')",
    "tags": "Array(String)",
    "note": "Nullable(String)",
}
ORDERS = [
    {"id": 1, "state": "PAID", "at": "2026-03-01T09:00:00.250Z", "tags": ["a", "it's"], "note": 'é, "x"\n'},
    {"id": 2, "state": "NEW", "at": "1969-12-31T23:59:58.500Z", "tags": []},
]
LANDED = [
    (1, "PAID", "2026-03-01 09:00:00.250", ["a", "it's"], 'é, "x"\n'),
    (2, "NEW", "1969-12-31 23:59:58.500", [], None),
]
AVRO_FIELDS = {
    "id": "long",
    "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "tags": {"type": "array", "items": "string"},
    "note": ["null", "string"],
}
PROTOBUF_ONLY = {
    "price_cents": "Int64",
    "price_currency": "String",
    "counts": "Map(String, Int32)",
    "iban": "String",
    "shipped": "Nullable(DateTime('UTC'))",
}
BAD = b"\xff" * 12


@pytest.mark.long
@pytest.mark.also_on_kafka
def test_each_format_is_produced_landed_tested_previewed_and_browsed(project, registry):
    protobuf = with_protos(project)
    fields = [{"name": name, "type": type_} for name, type_ in AVRO_FIELDS.items()]
    project.write("order.avsc", json.dumps({"type": "record", "name": "Order", "fields": fields}))
    avro = {"format": "AvroConfluent", "schema_registry": registry.keys}
    typed = {
        "json": {"format": "JSONEachRow"},
        "csv": {"format": "CSV"},
        "derived": avro,
        "avro": {**avro, "schema": "order.avsc"},
        "plain": {**protobuf, "columns": COLUMNS | PROTOBUF_ONLY},
        "framed": {**protobuf, "message": "shop.Order", "schema_registry": registry.keys},
    }
    for name, keys in typed.items():
        project.kafka_source(name, topic=f"{project.topic}_{name}", **{"columns": COLUMNS, **keys})
        project.model(
            f"{name}_ids", f'SELECT id::Int64 AS id FROM __source("{name}")', 'order_by ["id"]', f"pl__{name}"
        )
    project.kafka_source("blob", format="RawBLOB")
    project.model("sizes", 'SELECT length(kafka_value)::UInt64 AS n FROM __source("blob")', 'order_by ["n"]')
    project.write(
        "tests/ids.sql",
        """TEST (name "typed mock");
        WITH __source__framed AS (SELECT 7 AS id), __expected__framed_ids AS (SELECT 7 AS id) SELECT 1""",
    )
    output = project.build() + project.run("test").output

    project.write("orders.jsonl", "\n".join([*map(json.dumps, ORDERS), "null"]))
    for name in typed:
        project.produce([BAD], f"{project.topic}_{name}")
        assert project.json("produce", name, project.root / "orders.jsonl", "--auto-approve")["messages"] == 3
    (project.root / "lines.txt").write_text(" not json \n")
    project.run("produce", "blob", project.root / "lines.txt", "--auto-approve")
    project.produce([BAD])
    workspace = Workspace(project.root, Overrides())

    def browse(name, **wanted):
        source, wanted = workspace.graph.sources[name], traffic.MessageFilter(**wanted)
        return [
            each.value
            for each in traffic.browse_messages(workspace, source, wanted, traffic.Cursor()).messages
        ]

    for name in typed:
        wait_until(lambda name=name: project.value(f"SELECT count() FROM raw__{name}") == 3)
        wait_until(lambda name=name: project.value(f"SELECT sum(id) FROM tbl__{name}_ids") == 3)
        rows = f"SELECT {', '.join(COLUMNS)} FROM raw__{name}"
        assert project.rows(f"{rows} WHERE kafka_error = '' ORDER BY id") == LANDED, name
        assert len(project.rows(rows)) == 3
        assert browse(name, rejected=True) == [f"0x{BAD.hex().upper()}"]
        assert [json.loads(text)["id"] for text in browse(name, field=("state",), value="PAID")] == [1]
        assert sorted(previews.preview(workspace, workspace.graph.models[f"{name}_ids"]).rows) == [
            ["1"],
            ["2"],
        ]
    wait_until(lambda: project.value("SELECT sum(n) FROM tbl__sizes") == 22)
    assert sorted(browse("blob")) == [" not json ", f"0x{BAD.hex().upper()}"]

    order = {
        "id": 3,
        "price": {"cents": 5},
        "counts": {"a": 2},
        "iban": "X",
        "shipped": "2026-03-02T00:00:00Z",
    }
    project.write("more.jsonl", json.dumps(order))
    project.run("produce", "plain", project.root / "more.jsonl", "--auto-approve")
    project.write("rows.csv", f"{','.join(COLUMNS)}\r\n3,NEW,2026-03-01,[],\r\n")
    assert project.json("produce", "csv", project.root / "rows.csv", "--auto-approve")["messages"] == 1
    found = wait_until(
        lambda: project.rows(f"SELECT {', '.join(PROTOBUF_ONLY)} FROM raw__plain WHERE id = 3")
    )
    assert found == [(5, '€"', {"a": 2}, "X", "2026-03-02 00:00:00")]
    assert project.rows("SELECT shipped FROM raw__plain WHERE id = 1") == [(None,)]
    wait_until(lambda: project.value("SELECT sum(id) FROM tbl__csv_ids") == 6)

    plan = project.json("plan", "--changed")
    assert (plan["changes"], plan["warnings"]) == ([], [])
    project.write("bad.jsonl", f'{json.dumps(ORDERS[0])}\n\n{{"id": "x"}}\n')
    for name in ("csv", "derived", "avro", "framed"):
        refusal = project.run("produce", name, project.root / "bad.jsonl", "--auto-approve", code=1).output
        assert "bad.jsonl:3" in refusal and "Nothing was sent" in refusal, name
    for name in ("json", "framed"):
        assert "Still set aside: 1 message" in project.run("source", "retry", name, "--auto-approve").output
    assert "would read its messages no better" in project.run("source", "retry", "blob", code=1).output

    stored = project.rows(
        f"SELECT create_table_query FROM system.tables WHERE database = '{project.database}'"
    )
    errors = project.rows("SELECT kafka_error FROM raw__avro")
    listed = [file.read_text() for file in (project.root / "target").rglob("*") if file.is_file()]
    assert not any(part in f"{output}{stored}{errors}{listed}" for part in (PASSWORD[:6], "p%40ss"))
