"""Runs the two kinds of case in a SQL test: rows against expected rows, and a query that must be empty."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.sql.column_types import (
    KEEP_SCALE,
    base_type,
    is_nullable,
    is_number,
    printed,
    without_low_cardinality,
)
from streambuild.sql.query import subquery
from streambuild.sql.quoting import identifier, literal
from streambuild.warehouse.client import READ_ONLY, Client
from streambuild.warehouse.inspect import read_output_types

SHOWN_ROWS = 20
_INTEGER = re.compile(r"U?Int\d+")


@dataclass(frozen=True)
class DifferingRow:
    # The row's values as ClickHouse prints them. None is NULL.
    values: tuple[str | None, ...]
    copies: int


@dataclass(frozen=True)
class RowDiff:
    columns: tuple[str, ...] = ()
    # Expected but not returned, and returned but not expected. At most SHOWN_ROWS of each.
    missing: tuple[DifferingRow, ...] = ()
    unexpected: tuple[DifferingRow, ...] = ()
    # How many rows differ in all, counting copies and rows that are not shown.
    missing_count: int = 0
    unexpected_count: int = 0


def compare_rows(client: Client, actual: str, expected: str) -> RowDiff:
    """Compares two SELECTs in the columns that `expected` has. Order does not matter, but copies do."""
    types, given = read_output_types(client, actual), read_output_types(client, expected)
    for name in given:
        if name not in types:
            hint = did_you_mean(name, types) or f"Name each expected column as one of: {', '.join(types)}."
            raise StreamBuildError(f"The expected column `{name}` is not among those returned.", hint)
    returned = {name: _finished(name, types[name]) for name in given}
    if any(_is_state(types[name]) for name in given):
        outputs = ", ".join(f"{value} AS {identifier(name)}" for name, value in returned.items())
        types = read_output_types(client, f"SELECT {outputs} FROM {subquery(actual)}")
    wanted = {name: _converted(_finished(name, given[name]), given[name], types[name]) for name in given}
    return _diff(
        client,
        tuple(given),
        f"{_texts(returned, types, actual, 1)} UNION ALL {_texts(wanted, types, expected, -1)}",
    )


def returned_rows(client: Client, sql: str) -> RowDiff:
    """Runs an assertion, and reports each row that it returns as unexpected."""
    types = read_output_types(client, sql)
    values = {name: _finished(name, type_) for name, type_ in types.items()}
    return _diff(client, tuple(values), _texts(values, types, sql, 1))


def _is_state(type_text: str) -> bool:
    return base_type(type_text) == "AggregateFunction"


def _finished(name: str, type_text: str) -> str:
    return f"finalizeAggregation({identifier(name)})" if _is_state(type_text) else identifier(name)


def _converted(value: str, given: str, wanted: str) -> str:
    """Casts an expected value to the model's type, unless the cast would change whether it matches."""
    if _INTEGER.fullmatch(base_type(wanted)) and is_number(given):
        # Cast to UInt8, both 256 and 0.5 would equal 0.
        return value
    if base_type(wanted).startswith("Decimal") and base_type(given).startswith("Float"):
        # The float 0.29 is a little less than that, and would be cut to 0.28.
        value = f"toString({value})"
    if is_nullable(given) and not is_nullable(wanted) and base_type(wanted) not in ("Array", "Map", "Tuple"):
        wanted = f"Nullable({without_low_cardinality(wanted)})"
    return f"CAST({value}, {literal(wanted)})"


def _texts(values: Mapping[str, str], types: Mapping[str, str], rows: str, sign: int) -> str:
    texts = ", ".join(
        f"CAST({printed(value, types[name])}, 'Nullable(String)')" for name, value in values.items()
    )
    # `ignore(*)` computes every column, so one that throws fails the test even if it is not expected.
    return (
        f"SELECT [{texts}] AS _streambuild_values, {sign} AS _streambuild_sign "
        f"FROM {subquery(rows)} WHERE NOT ignore(*)"
    )


def _diff(client: Client, columns: tuple[str, ...], signed_rows: str) -> RowDiff:
    rows = client.rows(
        f"""SELECT texts, surplus > 0 AS unexpected, abs(surplus) AS copies,
            sum(copies) OVER (PARTITION BY unexpected) AS total
        FROM (
            SELECT _streambuild_values AS texts, sum(_streambuild_sign) AS surplus
            FROM ({signed_rows}) GROUP BY texts HAVING surplus != 0
        )
        ORDER BY texts LIMIT {SHOWN_ROWS} BY unexpected""",
        {**client.settings.lenient, **READ_ONLY, **KEEP_SCALE},
    )
    missing, unexpected = (
        tuple(DifferingRow(tuple(row["texts"]), row["copies"]) for row in rows if row["unexpected"] == side)
        for side in (0, 1)
    )
    totals = {row["unexpected"]: row["total"] for row in rows}
    return RowDiff(columns, missing, unexpected, totals.get(0, 0), totals.get(1, 0))
