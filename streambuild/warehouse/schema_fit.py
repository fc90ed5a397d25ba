"""Finds where the latest schema in a source's registry does not fit the source's columns."""

import base64
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from streambuild.catalog import Column
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.sources import KafkaSource, Source
from streambuild.sql.column_types import base_type
from streambuild.sql.ddl import structure
from streambuild.sql.lexer import tokenize
from streambuild.sql.quoting import literal, unquote
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.registry import avro_schema, latest_version, subject_of, talking_to_registry

_PATIENCE = 1.5
_INTEGER = re.compile(r"U?Int(\d+)")


@frozen
class Misfit:
    source: str
    message: str
    cure: str


def find_misfits(client: Client, root: Path, sources: Iterable[Source]) -> tuple[list[Misfit], list[str]]:
    """Also says which sources could not be compared, and why."""
    misfits: list[Misfit] = []
    notes, failed = [], set()
    for source in sources:
        if not (isinstance(source, KafkaSource) and source.registry) or source.registry in failed:
            continue
        try:
            misfits += _compare(client, root, source)
        except StreamBuildError as error:
            notes.append(f"The schema of `{source.name}` is not examined. {error.diagnostics[0].message}")
            failed.add(source.registry)
    return misfits, notes


def _compare(client: Client, root: Path, source: KafkaSource) -> Iterator[Misfit]:
    is_avro = source.format == "AvroConfluent"
    with talking_to_registry(source, _PATIENCE) as registry:
        for topic in source.topics:
            if not (latest := latest_version(registry, topic, None if is_avro else "serialized")):
                continue
            kind = latest.schema.schema_type or "AVRO"
            if kind != ("AVRO" if is_avro else "PROTOBUF"):
                reasons = [f"it is a {kind} schema"]
            elif is_avro:
                reasons = list(_avro_misfits(client, source, avro_schema(registry, latest.schema)))
            else:
                reasons = list(_protobuf_misfits(root, source, latest.schema.schema_str))
            if reasons:
                yield Misfit(
                    source.name,
                    f"Version {latest.version} of {subject_of(topic)}, the latest in the schema registry, "
                    f"does not fit the source `{source.name}`: {'; '.join(reasons)}.",
                    f"Correct the producer, or the source's {'`columns`' if is_avro else '`schema` file'} "
                    f"and run `streambuild source update {source.name}`.",
                )


def _avro_misfits(client: Client, source: KafkaSource, schema: Any) -> Iterator[str]:
    """ClickHouse is the judge: it reads a file that has this schema and no rows."""
    import fastavro

    file = io.BytesIO()
    fastavro.writer(file, schema, [])
    empty = f"unhex('{file.getvalue().hex()}')"
    offered = {}
    # The schema may have a field of a type that ClickHouse cannot name, and that no column reads.
    with suppress(ServerError):
        offered = {row["name"]: row["type"] for row in client.rows(f"DESCRIBE format(Avro, {empty})")}
    for column in source.decoding.columns:
        try:
            client.rows(f"SELECT * FROM format(Avro, {literal(structure([column]))}, {empty})")
        except ServerError as error:
            if error.name == "THERE_IS_NO_COLUMN":
                yield f"it has no field `{column.name}`"
            else:
                yield (
                    f"`{column.name}` is {offered.get(column.name, 'of a type')}, which {column.type} cannot "
                    "read"
                )
        else:
            if column.name in offered and _garbles(column, offered[column.name]):
                yield f"`{column.name}` is {offered[column.name]}, so {column.type} would get wrong values"


def _garbles(column: Column, offered: str) -> bool:
    """ClickHouse copies numbers and the fields of a record as they are, with no error."""
    ours, theirs = base_type(column.type), base_type(offered)
    if theirs == "DateTime64" and ours.startswith("Date"):
        return ours != theirs or re.findall(r"\((\d)", column.type) != re.findall(r"\((\d)", offered)
    if integer := _INTEGER.fullmatch(ours):
        return theirs.startswith("Float") or (theirs == "Int64" and int(integer[1]) < 64)
    if ours == theirs == "Tuple":
        names, words = _field_names(offered), _field_names(column.type)
        return names != words and sorted(names) == sorted(words)
    return False


def _field_names(type_text: str) -> list[str]:
    tokens = tokenize(type_text)
    pairs = pairwise(tokens)
    return [unquote(name.text) for name, type_ in pairs if "symbol" not in (name.kind, type_.kind)]


def _protobuf_misfits(root: Path, source: KafkaSource, registered: str) -> Iterator[str]:
    """ClickHouse reads by the project's file, so each field that it reads must mean the same in both."""
    from streambuild.project import protobuf

    assert source.schema
    ours = protobuf.messages_of(source.schema.content)[source.schema.message]
    file = _protobuf_file(root, source.schema.files[0], registered)
    header = protobuf.header_bytes(file, ours.full_name)
    if header is None:
        yield f"it has no message {ours.full_name}"
        return
    if header != source.decoding.header_bytes:
        yield f"{ours.full_name} has another place in the file, so its header has {header} bytes"
    siblings = file.message_type
    for name in source.schema.message.split("."):
        theirs = next(message for message in siblings if message.name == name)
        siblings = theirs.nested_type
    by_number = {field.number: field for field in theirs.field}
    for column in source.decoding.columns:
        field = protobuf.field_path(ours, column.name)[0]
        if (other := by_number.get(field.number)) is None:
            yield f"it has no field {field.number}, which `{column.name}` reads"
        elif (other.type, other.label == other.LABEL_REPEATED) != (field.type, field.is_repeated):
            kind = "repeated " * (other.label == other.LABEL_REPEATED) + protobuf.type_word(other.type)
            yield f"field {field.number}, which `{column.name}` reads, is now {kind} {other.name}"


def _protobuf_file(root: Path, own: Path, registered: str) -> Any:
    """A registry gives a descriptor in base64 if it can, and otherwise the text of the file."""
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

    from streambuild.project import protobuf

    if "{" not in registered:
        return FileDescriptorProto.FromString(base64.b64decode(registered))
    root = root.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "registered.proto"
        file.write_text(registered, "utf-8")
        compiled = protobuf.compile_proto(root, file, [file.parent, *protobuf.import_folders(root, own)])
    return FileDescriptorSet.FromString(compiled).file[-1]
