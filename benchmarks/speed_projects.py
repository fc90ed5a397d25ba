"""The projects and the rows that the speed benchmark works on."""

from pathlib import Path

PIPELINE_MODELS = 10
CASCADE = ("p0_m0", "p0_m1", "p0_m2")

# Field of a message to its value. With the three replay columns, a model has 15 columns.
_NUMBERS = {
    "order_id": "number",
    "customer_id": "cityHash64(number, 1) % 1000000",
    "product_id": "cityHash64(number, 2) % 50000",
    "store_id": "cityHash64(number, 3) % 200",
    "quantity": "1 + cityHash64(number, 4) % 9",
    "cents": "cityHash64(number, 5) % 100000",
    "discount": "cityHash64(number, 6) % 30",
}
_TEXTS = {
    "country": "['DE', 'FR', 'GB', 'JP', 'US'][1 + cityHash64(number, 7) % 5]",
    "currency": "['EUR', 'GBP', 'JPY', 'USD'][1 + cityHash64(number, 8) % 4]",
    "status": "['Placed', 'Paid', 'Shipped'][1 + cityHash64(number, 9) % 3]",
    "channel": "['web', 'app', 'store'][1 + cityHash64(number, 10) % 3]",
    "coupon": "hex(cityHash64(number, 11) % 65536)",
}
_FIELDS = _NUMBERS | _TEXTS
_TYPES = dict.fromkeys(_NUMBERS, "UInt64") | dict.fromkeys(_TEXTS, "String")
_REPLAY = {"_replay_partition": "Int32", "_replay_offset": "Int64", "_replay_timestamp": "DateTime64(3)"}
_TOTALS = """MODEL (engine "SummingMergeTree()", order_by ["day", "country"]);

SELECT
    toDate(_replay_timestamp)::Date AS day,
    country::String AS country,
    count()::UInt64 AS orders,
    sum(cents)::UInt64 AS revenue
FROM __ref("p0_m1")
GROUP BY day, country
"""


def write_chains(
    root: Path, models: int, length: int = PIPELINE_MODELS, broker: str = "127.0.0.1:9092"
) -> Path:
    """Pipelines on one Kafka source. In each, a model parses the JSON and the others follow in a chain."""
    _write(
        root / "streambuild_project.toml",
        'name = "speed"\ndefault_target = "dev"\n\n[targets.dev]\ndatabase = "speed"\n',
    )
    _write(
        root / "sources" / "orders.yml",
        "sources:\n  - name: orders\n    kind: kafka\n    topic: orders\n"
        f'    broker_list: "{broker}"\n    replay_boundary:\n      mode: offsets\n',
    )
    for number in range(models):
        pipeline, place = divmod(number, length)
        text = _following(f"p{pipeline}_m{place - 1}", number) if place else _parsing()
        _write(root / "pipelines" / f"pl__p{pipeline}" / f"p{pipeline}_m{place}.sql", text)
    return root


def write_cascade(root: Path, broker: str) -> Path:
    """Three models: parsed JSON, a filtered copy, and daily totals."""
    write_chains(root, 2, broker=broker)
    _write(root / "pipelines" / "pl__p0" / "p0_m2.sql", _TOTALS)
    return root


def adopt_source(root: Path, table: str) -> str:
    """Makes the source an adopted table, and gives the definition that the table needs."""
    roles = "{_replay_partition: part, _replay_offset: place, _replay_timestamp: at}"
    _write(
        root / "sources" / "orders.yml",
        f"sources:\n  - name: orders\n    kind: stream_table\n    table_name: {table}\n"
        f"    replay_boundary: {{mode: offsets, columns: {roles}}}\n",
    )
    columns = "kafka_value String, part Int32, place Int64 DEFAULT rand(), at DateTime64(3) DEFAULT now64(3)"
    return f"({columns}) ENGINE = MergeTree ORDER BY at"


def landing_insert(table: str, start: int, end: int, apart_ms: float = 50) -> str:
    """Lands the messages `start` to `end` - 1, the same ones each time, on 4 partitions from 2025 on."""
    message = ", ',', ".join(
        f"""'"{name}":"', {value}, '"'""" if _TYPES[name] == "String" else f"""'"{name}":', {value}"""
        for name, value in _FIELDS.items()
    )
    sent = f"fromUnixTimestamp64Milli(toInt64(1735689600000 + number * {apart_ms}))"
    values = {"kafka_key": "toString(number)", "kafka_value": f"concat('{{', {message}, '}}')"}
    values |= {"kafka_topic": "'orders'", "kafka_landed_at": sent, "_replay_landed_at": sent}
    for prefix in ("kafka", "_replay"):
        values |= {f"{prefix}_partition": "number % 4", f"{prefix}_offset": "intDiv(number, 4)"}
        values[f"{prefix}_timestamp"] = sent
    return (
        f"INSERT INTO {table} ({', '.join(values)}) "
        f"SELECT {', '.join(values.values())} FROM numbers_mt({start}, {end - start})"
    )


def _parsing() -> str:
    outputs = [
        f"JSONExtract{'String' if type_ == 'String' else 'UInt'}(kafka_value, '{name}')::{type_} AS {name}"
        for name, type_ in _TYPES.items()
    ]
    return _model(outputs, '__source("orders")')


def _following(upstream: str, number: int) -> str:
    # The number makes each model's text its own, so that no cache can stand in for the work.
    values = {"cents": f"(cents + {number})", "status": "lower(status)"}
    outputs = [f"{values.get(name, name)}::{type_} AS {name}" for name, type_ in _TYPES.items()]
    return _model(outputs, f'__ref("{upstream}")\nWHERE store_id != {number}')


def _model(outputs: list[str], tail: str) -> str:
    listed = ",\n    ".join([*outputs, *(f"{name}::{type_} AS {name}" for name, type_ in _REPLAY.items())])
    return f'MODEL (engine "MergeTree()", order_by ["order_id"]);\n\nSELECT\n    {listed}\nFROM {tail}\n'


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
