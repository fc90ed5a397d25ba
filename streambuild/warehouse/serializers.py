"""Turns lines of JSON into the messages of a source's format."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeAlias

from streambuild.project.sources import KafkaSource
from streambuild.sql.ddl import structure
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.registry import avro_schema, latest_version, talking_to_registry
from streambuild.warehouse.request_settings import Settings

# Gives one message for each line, or raises Unfit.
Serializer: TypeAlias = Callable[[Sequence[str]], list[bytes]]
# The namespace of an Avro schema that was made from a source's columns.
_DERIVED = "streambuild"
_CONVERTING: Settings = {
    "date_time_input_format": "best_effort",
    "output_format_avro_string_column_pattern": ".*",
    "output_format_avro_codec": "null",
}


class Unfit(Exception):
    """A line does not fit the schema or the columns."""


@contextmanager
def serializer(source: KafkaSource, topic: str, connect: Callable[[], Client]) -> Iterator[Serializer]:
    """`connect` is called only where ClickHouse must convert the lines to the source's columns."""
    if source.registry:
        with talking_to_registry(source) as registry:
            is_avro = source.format == "AvroConfluent"
            yield _avro(source, topic, registry, connect) if is_avro else _protobuf(source, topic, registry)
    elif source.format == "Protobuf":
        yield _protobuf(source, topic, None)
    elif source.format == "CSV":
        as_hex = "hex(formatRowNoNewline('CSV', *))"
        yield lambda lines: [
            bytes.fromhex(row) for row in _convert(connect(), source, lines, as_hex, "TSV").decode().split()
        ]
    else:
        yield lambda lines: [line.encode() for line in lines]


def _convert(client: Client, source: KafkaSource, lines: Sequence[str], outputs: str, format: str) -> bytes:
    columns, data = structure(source.decoding.columns), "\n".join(lines)
    rows = f"format(JSONEachRow, {literal(columns)}, {literal(data)})"
    try:
        return client.raw(f"SELECT {outputs} FROM {rows}", format, _CONVERTING)
    except ServerError as error:
        raise Unfit(error.summary.partition(": (at row")[0]) from None


def _avro(source: KafkaSource, topic: str, registry: Any, connect: Callable[[], Client]) -> Serializer:
    """Writes by the `schema` file, or else by the registry's latest schema, or else by the columns."""
    import fastavro
    from confluent_kafka.schema_registry.avro import AvroSerializer
    from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

    schema: Any
    latest = None if source.schema else latest_version(registry, topic)
    if source.schema:
        text = source.schema.content.decode()
        write, schema = AvroSerializer(registry, text), fastavro.parse_schema(json.loads(text))
    elif latest and (latest.schema.schema_type or "AVRO") != "AVRO":
        raise Unfit(f"the topic's schema in the registry is a {latest.schema.schema_type} schema")
    elif latest and json.loads(latest.schema.schema_str).get("namespace") != _DERIVED:
        write = AvroSerializer(registry, latest.schema, conf={"auto.register.schemas": False})
        schema = avro_schema(registry, latest.schema)
    else:
        header = fastavro.reader(io.BytesIO(_convert(connect(), source, ["{}"], "*", "Avro"))).metadata
        derived = {**json.loads(header["avro.schema"]), "name": "Row", "namespace": _DERIVED}
        write, schema = AvroSerializer(registry, json.dumps(derived)), None
    context = SerializationContext(topic, MessageField.VALUE)

    def records(lines: Sequence[str]) -> Iterator[Any]:
        if schema is None:
            return iter(fastavro.reader(io.BytesIO(_convert(connect(), source, lines, "*", "Avro"))))
        types = schema.get("__named_schemas", {})
        return (_avro_value(json.loads(line, parse_float=Decimal), schema, types) for line in lines)

    def serialize(lines: Sequence[str]) -> list[bytes]:
        try:
            return [write(record, context) or b"" for record in records(lines)]
        except (ValueError, TypeError, ArithmeticError, AttributeError, SerializationError) as error:
            raise Unfit(str(error)) from None

    return serialize


def _avro_value(value: Any, schema: Any, types: dict[str, Any]) -> Any:
    """JSON has no times, decimals or bytes, so these are made from text and numbers."""
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        schema = branches[0] if len(branches) == 1 else {"type": "union"}
    if isinstance(schema, str):
        schema = types.get(schema, {"type": schema})
    match value, schema["type"], schema.get("logicalType", ""):
        case dict(), "record", _:
            fields = {field["name"]: field["type"] for field in schema["fields"]}
            return {
                key: _avro_value(item, fields[key], types) for key, item in value.items() if key in fields
            }
        case dict(), "map", _:
            return {key: _avro_value(item, schema["values"], types) for key, item in value.items()}
        case list(), "array", _:
            return [_avro_value(item, schema["items"], types) for item in value]
        case str() | int() | Decimal(), _, "decimal":
            return Decimal(value)
        case str(), _, logical if "timestamp" in logical:
            moment = datetime.fromisoformat(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        case str(), "bytes" | "fixed", _:
            return value.encode()
        case Decimal(), _, _:
            return float(value)
    return value


def _protobuf(source: KafkaSource, topic: str, registry: Any) -> Serializer:
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from confluent_kafka.serialization import MessageField, SerializationContext
    from google.protobuf import json_format, message_factory

    from streambuild.project.protobuf import messages_of

    assert source.schema
    kind: Any = message_factory.GetMessageClass(messages_of(source.schema.content)[source.schema.message])
    with_header = registry and ProtobufSerializer(kind, registry)
    context = SerializationContext(topic, MessageField.VALUE)

    def serialize(line: str) -> bytes:
        try:
            message = json_format.Parse(line, kind(), descriptor_pool=kind.DESCRIPTOR.file.pool)
        except json_format.ParseError as error:
            raise Unfit(" ".join(str(error).split())) from None
        if not message.IsInitialized():
            raise Unfit(f"it lacks the required {', '.join(message.FindInitializationErrors())}")
        if not message.ByteSize():
            raise Unfit("every field has its default, and ClickHouse skips a message that is empty")
        return bytes(with_header(message, context) if with_header else message.SerializeToString())

    return lambda lines: list(map(serialize, lines))
