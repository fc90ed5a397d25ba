"""Reads the latest schema of a topic from its registry, as the keys of a source."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from streambuild.errors import StreamBuildError
from streambuild.project import protobuf
from streambuild.project.scaffold import write_new_files
from streambuild.project.sources import KafkaSource
from streambuild.project.writing import name_in_sql
from streambuild.warehouse.registry import avro_schema, latest_version, subject_of, talking_to_registry

_AVRO = {
    "boolean": "Bool", "int": "Int32", "long": "Int64", "float": "Float32", "double": "Float64",
    "string": "String", "bytes": "String", "fixed": "String", "enum": "String",
    "date": "Date32", "uuid": "UUID",
    "timestamp-millis": "DateTime64(3, 'UTC')", "timestamp-micros": "DateTime64(6, 'UTC')",
}  # fmt: skip
_PROTOBUF = {
    "bool": "Bool", "float": "Float32", "double": "Float64", "string": "String", "bytes": "String",
    "enum": "String", "int32": "Int32", "sint32": "Int32", "sfixed32": "Int32", "uint32": "UInt32",
    "fixed32": "UInt32", "int64": "Int64", "sint64": "Int64", "sfixed64": "Int64", "uint64": "UInt64",
    "fixed64": "UInt64",
}  # fmt: skip
_COMPOUND = ("Array", "Map", "Tuple")


class _NoType(Exception):
    """No column can read the field."""


def registered_keys(source: KafkaSource) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """The keys that say how to read the topic, the schema files that they need, and the fields left out."""
    with talking_to_registry(source) as registry:
        if not (latest := latest_version(registry, source.topic)):
            message = f"The schema registry has no subject {subject_of(source.topic)}."
            raise StreamBuildError(message, "Check the topic. For plain JSON, leave out --schema-registry.")
        kind = latest.schema.schema_type or "AVRO"
        if kind == "AVRO":
            keys, files, fields = (
                {"format": "AvroConfluent"},
                {},
                _avro_fields(avro_schema(registry, latest.schema)),
            )
        elif kind == "PROTOBUF":
            path = f"schemas/{source.name}/{source.name}.proto"
            files = {path: latest.schema.schema_str, **dict(_imports(registry, latest.schema, source.name))}
            message, fields = _protobuf_fields(files, path)
            keys = {"format": "Protobuf", "schema": path, "message": message}
        else:
            raise StreamBuildError(
                f"{subject_of(source.topic)} is a {kind} schema; a source reads Avro and Protobuf."
            )
    # Names with one underscore in front belong to ClickHouse.
    columns = {
        name: type_ for name, type_ in fields.items() if type_ and (name[:1] != "_" or name[:2] == "__")
    }
    return {**keys, "columns": columns}, files, [name for name in fields if name not in columns]


def _avro_fields(schema: Any) -> dict[str, str | None]:
    if not (isinstance(schema, Mapping) and "fields" in schema):
        raise StreamBuildError("The topic's Avro schema is not a record, so it has no fields to read.")
    found: dict[str, str | None] = {}
    for field in schema["fields"]:
        try:
            found[field["name"]] = _avro_type(field["type"], schema["__named_schemas"], (schema["name"],))
        except _NoType:
            found[field["name"]] = None
    return found


def _avro_type(schema: Any, named: Mapping[str, Any], within: tuple[str, ...]) -> str:
    if isinstance(schema, list):
        if len(choices := [each for each in schema if each != "null"]) != 1:
            raise _NoType
        inner = _avro_type(choices[0], named, within)
        return inner if len(schema) == 1 or inner.startswith(_COMPOUND) else f"Nullable({inner})"
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    kind, logical = schema["type"], schema.get("logicalType")
    if logical == "decimal":
        return f"Decimal({schema['precision']}, {schema.get('scale', 0)})"
    if kind == "array":
        return f"Array({_avro_type(schema['items'], named, within)})"
    if kind == "map":
        return f"Map(String, {_avro_type(schema['values'], named, within)})"
    if kind == "record" and schema["fields"] and schema["name"] not in within:
        within = (*within, schema["name"])
        fields = (
            f"{name_in_sql(it['name'])} {_avro_type(it['type'], named, within)}" for it in schema["fields"]
        )
        return f"Tuple({', '.join(fields)})"
    if type_ := _AVRO.get(logical or "") or _AVRO.get(kind):
        return type_
    raise _NoType


def _imports(registry: Any, schema: Any, source: str) -> Iterator[tuple[str, str]]:
    for reference in schema.references or ():
        if Path(reference.name).is_absolute() or ".." in Path(reference.name).parts:
            raise StreamBuildError(
                f"The registry's schema imports {reference.name}, which lies outside the project."
            )
        imported = registry.get_version(reference.subject, reference.version).schema
        yield f"schemas/{source}/{reference.name}", imported.schema_str
        yield from _imports(registry, imported, source)


def _protobuf_fields(files: Mapping[str, str], path: str) -> tuple[str, dict[str, str | None]]:
    """The name and the fields of the file's first message, which producers send by default."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        write_new_files(root, files)
        descriptors = protobuf.compile_proto(root, root / path, protobuf.import_folders(root, root / path))
    for name, message in protobuf.messages_of(descriptors).items():
        return name, dict(_protobuf_columns(message, "", ()))
    raise StreamBuildError("The topic's Protobuf schema has no message.")


def _protobuf_columns(message: Any, prefix: str, within: tuple[Any, ...]) -> Iterator[tuple[str, str | None]]:
    """The column `price_cents` reads the field `cents` of the field `price`."""
    for field in message.fields:
        name, inner = prefix + field.name, field.message_type
        if inner is None:
            type_ = _scalar(field)
            yield name, f"Array({type_})" if field.is_repeated else type_
        elif inner.GetOptions().map_entry and not inner.fields[1].message_type:
            yield name, f"Map({_scalar(inner.fields[0])}, {_scalar(inner.fields[1])})"
        elif field.is_repeated:
            is_flat = inner.fields and not any(each.message_type or each.is_repeated for each in inner.fields)
            listed = ", ".join(
                f"{name_in_sql(each.name)} {_scalar(each)}" for each in inner.fields if is_flat
            )
            yield name, f"Array(Tuple({listed}))" if is_flat else None
        elif inner.full_name == "google.protobuf.Timestamp":
            yield name, "DateTime64(3, 'UTC')"
        elif inner.file.name == "google/protobuf/wrappers.proto":
            yield name, f"Nullable({_scalar(inner.fields[0])})"
        elif inner in (*within, message):
            yield name, None
        else:
            yield from _protobuf_columns(inner, f"{name}_", (*within, message))


def _scalar(field: Any) -> str:
    return _PROTOBUF[protobuf.type_word(field.type)]
