"""Mistakes in the keys that say how messages are read."""

import json

import pytest
from click.testing import CliRunner

from streambuild.cli.main import program

COLUMNS = {"columns": {"id": "Int64"}}
PROTOBUF = {"format": "Protobuf", "schema": "a.proto", "message": "Order", **COLUMNS}
AVRO = {"format": "AvroConfluent", "schema_registry": {"url": "http://localhost:8081"}, **COLUMNS}
FILES = {
    "streambuild_project.toml": 'name = "shop"\ndefault_target = "dev"\n[targets.dev]\ndatabase = "shop"',
    "a.proto": 'syntax = "proto3"; import "google/type/date.proto"; message Order { int64 id = 1; }',
    "broken.proto": 'syntax = "proto3";\nimport "gone.proto";',
    "broken.avsc": '{"type": "record", "name": "A", "fields": [{"name": "a", "type": "lnog"}]}',
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"format": "Avro"}, "must be `JSONAsString`"),
        ({"format": "CSV"}, "needs `columns` for the format CSV"),
        (COLUMNS, "does not apply to the format JSONAsString"),
        ({"format": "CSV", "columns": {"kafka_key": "String"}}, "every Kafka source has"),
        ({"format": "CSV", "columns": {"_key": "String"}}, "starts with one underscore"),
        ({**AVRO, "schema_registry": None}, "needs `schema_registry`"),
        ({**AVRO, "schema_registry": {"url": "http://me:hunter2@localhost"}}, "holds credentials"),
        ({**AVRO, "schema_registry": {"url": "http://localhost", "password": "hunter2"}}, "half a login"),
        ({**AVRO, "settings": {"format_avro_schema_registry_url": "x"}}, "own `schema_registry` key"),
        ({**AVRO, "schema": "broken.avsc"}, "is not an Avro schema"),
        ({**PROTOBUF, "schema": "../a.proto"}, "leads outside the project"),
        ({**PROTOBUF, "schema": "b.proto"}, "names no file"),
        ({**PROTOBUF, "schema": "broken.proto"}, "broken.proto:2:1: Import"),
        ({**PROTOBUF, "message": "Ordre"}, "Did you mean `Order`"),
        ({**PROTOBUF, "columns": {"idd": "Int64"}}, "is not a field of Order"),
    ],
)
def test_a_mistake_names_its_file_and_cause(tmp_path, keys, expected):
    source = {"name": "events", "kind": "kafka", "broker_list": "localhost:9092", "topic": "events"}
    source |= {"replay_boundary": {"mode": "offsets"}, **keys}
    (tmp_path / "sources").mkdir()
    for name, text in {**FILES, "sources/events.yml": json.dumps({"sources": [source]}, indent=1)}.items():
        (tmp_path / name).write_text(text)
    result = CliRunner().invoke(program, ["compile", "--project-dir", str(tmp_path)], catch_exceptions=False)
    assert result.exit_code == 1
    assert expected in result.output and "sources/events.yml" in result.output
    assert "hunter2" not in result.output
