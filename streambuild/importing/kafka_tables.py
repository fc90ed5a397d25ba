"""Turns a Kafka table into a source, and says how a query on the table reads that source."""

import re
from collections.abc import Mapping
from typing import Any

from streambuild.catalog import Relation
from streambuild.importing.installation import Inexpressible
from streambuild.project.secrecy import is_secret
from streambuild.project.sources import IDENTITY_SETTINGS
from streambuild.project.sources.kafka import split_topics
from streambuild.project.sources.registry import URL_SETTING
from streambuild.project.writing import verbatim
from streambuild.sql.engines import engine_settings
from streambuild.sql.lexer import nest, split, tokenize
from streambuild.sql.stored import read_table

RETENTION = {"duration": "7d", "timestamp": "broker", "fallback": "landed"}
# The engine's arguments, in their order.
_POSITIONAL = (
    *IDENTITY_SETTINGS, "kafka_row_delimiter", "kafka_schema", "kafka_num_consumers", "kafka_max_block_size",
    "kafka_skip_broken_messages", "kafka_commit_every_batch", "kafka_client_id", "kafka_poll_timeout_ms",
    "kafka_poll_max_batch_size", "kafka_flush_interval_ms", "kafka_thread_per_consumer",
    "kafka_handle_error_mode", "kafka_commit_on_select", "kafka_max_rows_per_message",
)  # fmt: skip
# A source sets every bad message aside, and nothing writes through its Kafka table.
_OUTDONE = ("kafka_handle_error_mode", "kafka_skip_broken_messages", "kafka_row_delimiter", "kafka_schema")
_WHOLE = ("JSONAsString", "RawBLOB")
_TYPED = {
    "JSONEachRow": "JSONEachRow",
    "NDJSON": "JSONEachRow",
    "CSV": "CSV",
    "AvroConfluent": "AvroConfluent",
}
# Each virtual column, to SQL over the landing table that gives the same value and type.
_VIRTUAL = {
    "_topic": "toLowCardinality(kafka_topic)",
    "_key": "kafka_key",
    "_offset": "toUInt64(kafka_offset)",
    "_partition": "toUInt64(kafka_partition)",
    "_timestamp": "toDateTime(kafka_timestamp)",
    "_timestamp_ms": "kafka_timestamp",
    "_headers.name": "kafka_header_keys",
    "_headers.value": "kafka_header_values",
    "_error": "kafka_error",
    "_raw_message": "if(kafka_error = '', '', kafka_value)",
}


def kafka_entry(name: str, table: Relation) -> dict[str, Any]:
    """The keys of the source, as its file gives them."""
    settings = _settings(table)
    brokers, topics, group, format = (settings.pop(key) for key in IDENTITY_SETTINGS)
    registry = _registry(name, settings.pop(URL_SETTING, "")) if format == "AvroConfluent" else None
    listed = list(split_topics(topics))
    return {
        "name": name,
        "kind": "kafka",
        "broker_list": brokers,
        "topic": listed if len(listed) > 1 else listed[0],
        "consumer_group_exact": verbatim(group),
        "format": _TYPED.get(format, format),
        "columns": {column.name: verbatim(column.type) for column in table.columns if format in _TYPED},
        "schema_registry": registry,
        "settings": {
            key: _setting(name, key, value) for key, value in settings.items() if key not in _OUTDONE
        },
        "replay_boundary": {"mode": "offsets"},
        "retention": RETENTION,
    }


def landed_values(table: Relation) -> Mapping[str, str]:
    """For each name that a query can read from the Kafka table: SQL for it, over the landing table."""
    is_whole = _settings(table)["kafka_format"] in _WHOLE
    return {**_VIRTUAL, **({table.columns[0].name: "kafka_value"} if is_whole else {})}


def _settings(table: Relation) -> dict[str, str]:
    tokens = nest(tokenize(table.engine_full))
    arguments = split(tokens[1].inner) if tokens[1:] and tokens[1].key == "(" else []
    if arguments and arguments[0][0].is_name:
        raise Inexpressible(f"it takes its settings from the named collection {arguments[0][0].text}")
    settings = engine_settings(table.engine_full, _POSITIONAL)
    format = settings.get("kafka_format", "")
    if missing := [key for key in IDENTITY_SETTINGS if not settings.get(key)]:
        raise Inexpressible(f"its definition does not give {missing[0]}")
    if any("{" in settings[key] for key in IDENTITY_SETTINGS):
        raise Inexpressible("its broker, topic or group is written with a macro of the server")
    if "kafka_keeper_path" in settings:
        raise Inexpressible("it keeps its offsets in Keeper, and not in its consumer group")
    if format.startswith("Protobuf"):
        raise Inexpressible("its Protobuf schema is a file on the server, which an import cannot read")
    if format not in (*_WHOLE, *_TYPED):
        raise Inexpressible(f"a source cannot read the format {format}")
    if computed := table.statement and read_table(table.statement).storage.expressions:
        raise Inexpressible(f"its column `{min(computed)}` has an expression, which a source's cannot have")
    return settings


def _setting(source: str, key: str, value: str) -> str | int:
    if is_secret(key) or "[HIDDEN]" in value:
        return _from_environment(source, key.removeprefix("kafka_"))
    return int(value) if re.fullmatch(r"0|-?[1-9]\d*", value) else verbatim(value)


def _registry(source: str, url: str) -> dict[str, str]:
    _, at, address = url.partition("://")[2].rpartition("@")
    if not address or "[HIDDEN]" in address:
        raise Inexpressible("its definition does not show the address of its schema registry")
    keys = ("username", "password") if at else ()
    return {
        "url": f"{url.partition('://')[0]}://{address}",
        **{key: _from_environment(source, f"registry_{key}") for key in keys},
    }


def _from_environment(source: str, key: str) -> str:
    return f"${{ENV:{source.upper()}_{key.upper()}}}"
