"""The keys of a Kafka source that say how its messages are read: `format`, `columns` and the schema."""

import json
import os
from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from streambuild.catalog import Column
from streambuild.errors import ProjectError, did_you_mean
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.schema import Each, Invalid, Rule, listing
from streambuild.project.sources.entry import Entry
from streambuild.project.sources.registry import REGISTRY, URL_SETTING, SchemaRegistry, read_registry
from streambuild.sql.column_types import base_type
from streambuild.sql.decoding import Decoding
from streambuild.sql.landing import LANDING_COLUMNS
from streambuild.sql.quoting import Scalar


@frozen
class _Rules:
    """The keys that a format needs and those that it may have, and its settings in ClickHouse."""

    needs: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    settings: Mapping[str, Scalar] = field(default_factory=dict)


_ANY_TIME = {"date_time_input_format": "best_effort"}
_FORMATS = {
    "JSONAsString": _Rules(),
    "JSONEachRow": _Rules(("columns",), settings=_ANY_TIME),
    # Messages that were written before a field was added must still be read.
    "AvroConfluent": _Rules(
        ("columns", "schema_registry"), ("schema",), {"input_format_avro_allow_missing_fields": 1}
    ),
    "Protobuf": _Rules(
        ("columns", "schema", "message"),
        ("schema_registry",),
        {"input_format_protobuf_flatten_google_wrappers": 1},
    ),
    # A message is a row, even if its values happen to be the names of the columns.
    "CSV": _Rules(("columns",), settings={**_ANY_TIME, "input_format_csv_detect_header": 0}),
    "RawBLOB": _Rules(),
}
# Settings that come from a key of the source.
_OWNED_SETTINGS = {
    URL_SETTING: "schema_registry",
    "kafka_schema_registry_skip_bytes": "schema_registry",
    "kafka_schema": "schema",
    "format_schema": "schema",
    "format_schema_source": "schema",
    "format_schema_message_name": "message",
}


def _column_name(value: Any) -> str:
    name = values.text(value)
    if name in (column.name for column in LANDING_COLUMNS):
        raise Invalid("is a column that every Kafka source has", "Leave it out.")
    if name.startswith("_") and not name.startswith("__"):
        hint = "Such names belong to ClickHouse and StreamBuild. Two underscores, as in `__op`, are fine."
        raise Invalid("starts with one underscore", hint)
    if "." in name:
        raise Invalid("has a dot in its name", "Read a nested record as one column of the type Tuple.")
    return name


def _column_type(value: Any) -> str:
    written = values.column_type(value)
    if base_type(written) == "Nested":
        raise Invalid("may not be Nested", "Write Array(Tuple(...)).")
    return written


FORMAT_KEYS: dict[str, Rule] = {
    "format": values.one_of(*_FORMATS),
    "columns": Each(_column_type, key=_column_name),
    "schema_registry": REGISTRY,
    "schema": values.text,
    "message": values.text,
}


@frozen
class Schema:
    """A schema file of the project."""

    # The file, and then those of the project that it imports.
    files: tuple[Path, ...]
    # The text of an Avro schema, or the compiled descriptors of a Protobuf one.
    content: bytes = field(repr=False)
    # The Protobuf message, without its package.
    message: str = ""


def read_format(entry: Entry, found: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a KafkaSource that these keys give. Any mistake is reported on the entry."""
    if "format" not in found and entry.written.get("format") is not None:
        return {}
    name = found.get("format", "JSONAsString")
    rules, before = _FORMATS[name], entry.failures
    _check_keys(entry, name)
    if entry.failures > before or not found.keys() >= set(rules.needs):
        return {}
    columns = tuple(Column(*column) for column in found.get("columns", {}).items())
    decoding = Decoding(name, columns, settings=rules.settings)
    registry = read_registry(entry, found["schema_registry"]) if "schema_registry" in found else None
    schema = None
    if "schema" in found and (path := _schema_path(entry, found["schema"], name)):
        if name == "Protobuf":
            schema, decoding = _read_protobuf(entry, path, found["message"], decoding, registry)
        else:
            schema = _read_avro(entry, path)
    return {"format": name, "decoding": decoding, "registry": registry, "schema": schema}


def _check_keys(entry: Entry, name: str) -> None:
    rules = _FORMATS[name]
    if missing := [key for key in rules.needs if not entry.written.get(key)]:
        needed = listing(missing, "and")
        entry.refuse((), f"needs {needed} for the format {name}", f"Add {needed}.")
    for key in FORMAT_KEYS:
        if entry.written.get(key) is not None and key not in ("format", *rules.needs, *rules.takes):
            suited = [other for other, its in _FORMATS.items() if key in (*its.needs, *its.takes)]
            hint = f"Remove it, or set `format` to {listing(suited, 'or')}."
            entry.refuse((key,), f"does not apply to the format {name}", hint)
    settings = entry.written.get("settings")
    for key in settings if rules.needs and isinstance(settings, Mapping) else ():
        if owner := _OWNED_SETTINGS.get(str(key).lower()):
            entry.refuse(("settings", key), "may not be set here", f"Use the source's own `{owner}` key.")


def _schema_path(entry: Entry, written: str, format: str) -> Path | None:
    root = Path(os.path.realpath(entry.configuration.settings.root))
    path = Path(os.path.realpath(root / written.replace("\\", "/").replace("\0", "?")))
    suffix = ".proto" if format == "Protobuf" else ".avsc"
    if not path.is_relative_to(root):
        hint = "Copy the file into the project; no link will do."
        entry.refuse(("schema",), "leads outside the project", hint)
    elif path.suffix != suffix:
        entry.refuse(("schema",), f"must name a {suffix} file for the format {format}", None)
    elif not (os.path.isfile(path) and os.access(path, os.R_OK)):
        entry.refuse(
            ("schema",), "names no file that can be read", "The path starts at the project's folder."
        )
    else:
        return path
    return None


def _read_avro(entry: Entry, path: Path) -> Schema | None:
    from fastavro import parse_schema
    from fastavro.schema import SchemaParseException

    try:
        written = json.loads(path.read_bytes())
        parse_schema(written)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, SchemaParseException) as error:
        entry.refuse(("schema",), f"is not an Avro schema ({type(error).__name__}: {error})", None)
        return None
    return Schema((path,), json.dumps(written).encode())


def _read_protobuf(
    entry: Entry, path: Path, name: str, decoding: Decoding, registry: SchemaRegistry | None
) -> tuple[Schema | None, Decoding]:
    from streambuild.project import protobuf

    root = Path(os.path.realpath(entry.configuration.settings.root))
    folders = protobuf.import_folders(root, path)
    try:
        descriptors = protobuf.compile_proto(root, path, folders)
    except ProjectError as error:
        hint = "An import is looked for beside the schema, and in each folder above it in the project."
        for cause in error.diagnostics:
            reason = f"does not compile: {cause.location}: {cause.message.rstrip('.')}"
            entry.refuse(("schema",), reason, hint if "Import" in cause.message else None)
        return None, decoding
    messages = protobuf.messages_of(descriptors)
    name = next((short for short, message in messages.items() if message.full_name == name), name)
    if (message := messages.get(name)) is None:
        hint = did_you_mean(name, messages) or f"It has {listing(messages, 'and') if messages else 'none'}."
        entry.refuse(("message",), f"is not a message of {path.name}", hint)
        return None, decoding
    fields, timestamps = [], set()
    for column in decoding.columns:
        if not (steps := protobuf.field_path(message, column.name)):
            hint = did_you_mean(column.name, message.fields_by_name) or "Name each column as its field."
            entry.refuse(("columns", column.name), f"is not a field of {message.full_name}", hint)
            continue
        fields.append(steps[0])
        is_timestamp = getattr(steps[-1].message_type, "full_name", "") == "google.protobuf.Timestamp"
        if is_timestamp and base_type(column.type).startswith("Date"):
            timestamps.add(column.name)
    header = protobuf.header_bytes(protobuf.file_proto(message), message.full_name) if registry else None
    schema_settings = {
        "format_schema_source": "string",
        "format_schema": protobuf.standalone_schema(fields),
        "format_schema_message_name": protobuf.ROOT,
    }
    imported = (folder / file for file in protobuf.file_paths(descriptors) for folder in folders)
    files = dict.fromkeys([path, *filter(Path.is_file, imported)])
    return Schema(tuple(files), descriptors, name), replace(
        decoding,
        # ClickHouse's `Protobuf` expects a length before each message.
        format="ProtobufSingle",
        timestamps=frozenset(timestamps),
        settings={**decoding.settings, **schema_settings},
        header_bytes=header or 0,
    )
