"""The SQL of sources: how messages land, how adopted rows pass the relay, and how models read both."""

from collections.abc import Iterable, Mapping

from streambuild.catalog import Column, Storage
from streambuild.sql.ddl import column_list, settings_clause, structure
from streambuild.sql.decoding import Decoding
from streambuild.sql.quoting import Scalar, identifier, literal

_LANDED = (
    ("kafka_key", "String", "_key"),
    ("kafka_value", "String", "if(_error = '', message, _raw_message)"),
    ("kafka_topic", "String", "_topic"),
    ("kafka_partition", "Int32", "_partition"),
    ("kafka_offset", "Int64", "_offset"),
    ("kafka_timestamp", "Nullable(DateTime64(3))", "_timestamp_ms"),
    ("kafka_header_keys", "Array(String)", "`_headers.name`"),
    ("kafka_header_values", "Array(String)", "`_headers.value`"),
    ("kafka_landed_at", "DateTime64(3)", "now64(3)"),
    # The format only balances braces, and a model would read `{a:1}` as zeros.
    ("kafka_error", "String", "if(_error != '' OR isValidJSON(message), _error, 'Not valid JSON')"),
    ("_replay_partition", "Int32", "_partition"),
    ("_replay_offset", "Int64", "_offset"),
    ("_replay_timestamp", "Nullable(DateTime64(3))", "_timestamp_ms"),
    ("_replay_landed_at", "DateTime64(3)", "kafka_landed_at"),
)
LANDING_COLUMNS = tuple(Column(name, type_) for name, type_, _ in _LANDED)
LANDING_ORDER = ("_replay_partition", "_replay_offset")
_JSON_TEXT = Decoding()
READABLE = "kafka_error = ''"
# The columns that identify one message. A JSON array lands as several rows, which have all of them in common.
MESSAGE = (
    "kafka_topic, _replay_partition, _replay_offset, ifNull(toUnixTimestamp64Milli(_replay_timestamp), 0)"
)

INSERT_ID = Column("_streambuild_insert", "String")
TALLY_COLUMNS = (Column("hour", "Int64"), Column("rows", "UInt64"))
TALLY_STORAGE = Storage("SummingMergeTree()", ("hour",))


def landing_storage(ttl: str | None) -> Storage:
    return Storage(order_by=LANDING_ORDER, ttl=ttl)


def kafka_definition(settings: Mapping[str, Scalar], decoding: Decoding = _JSON_TEXT) -> str:
    # Without this mode, one message that is not JSON stops the consumer for good.
    everything = {**settings, "kafka_handle_error_mode": "stream"}
    return f"({structure(decoding.read_columns)})\nENGINE = Kafka\n{settings_clause(everything)}"


def ingest_select(kafka_table: str, decoding: Decoding = _JSON_TEXT) -> str:
    values = {name: value for name, _, value in _LANDED}
    if decoding.format != _JSON_TEXT.format:
        values["kafka_error"] = "_error"
    if decoding.columns:
        # ClickHouse gives a message's bytes only if it could not decode them.
        values["kafka_value"] = "_raw_message"
    casts = [f"CAST({values[name]} AS {type_}) AS {name}" for name, type_, _ in _LANDED]
    for column in decoding.columns:
        value = decoding.value(column)
        if "Enum" in column.type:
            # A message that is set aside has 0 here, which may not be a value of the type.
            value = f"if(_error = '', {value}, defaultValueOfTypeName({literal(column.type)}))"
        casts.append(f"CAST({value} AS {column.type}) AS {identifier(column.name)}")
    outputs = ",\n".join(f"    {cast}" for cast in casts)
    return f"SELECT\n{outputs}\nFROM {kafka_table}"


def relay_select(table: str, columns: Iterable[str]) -> str:
    return f"SELECT {column_list(columns)}, initialQueryID() AS {INSERT_ID.name} FROM {table}"


def tally_select(rows: str, seconds: str) -> str:
    # In two steps, so that the aliases cannot shadow an adopted table's own columns.
    times = f"(SELECT {seconds} AS _streambuild_seconds FROM {rows})"
    return f"SELECT intDiv(_streambuild_seconds, 3600) AS hour, count() AS rows FROM {times} GROUP BY hour"


def readable_rows(landing: str) -> str:
    return f"(SELECT * FROM {landing} WHERE {READABLE})"


def adopted_rows(table: str, columns: Iterable[str], roles: Mapping[str, str]) -> str:
    outputs = [identifier(name) for name in columns if name not in roles]
    outputs += [f"{identifier(column)} AS {role}" for role, column in roles.items()]
    return f"(SELECT {', '.join(outputs)} FROM {table})"


def landed_seconds(mode: str) -> str:
    """A landed row's replay time in seconds since 1970, which no time zone or odd value can upset."""
    landed = "toInt64(_replay_landed_at)"
    return landed if mode == "landed_at" else f"ifNull(toInt64(_replay_timestamp), {landed})"


def column_seconds(column: str) -> str:
    return f"ifNull(toInt64({identifier(column)}), 0)"


def postgres_arguments(host: str, port: int, database: str, table: str, user: str, password: str) -> str:
    schema, _, name = table.rpartition(".")
    arguments = [f"{host}:{port}", database, name, user, password, *filter(None, [schema])]
    return ", ".join(map(literal, arguments))
