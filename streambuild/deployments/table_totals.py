"""Totals and checksums of a table's merged rows. The figures of several shards can be added up."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import reduce

from streambuild.catalog import Column
from streambuild.sql.column_types import KEEP_SCALE, printed
from streambuild.sql.quoting import identifier
from streambuild.warehouse.client import MERGED, Client

_NUMBER = re.compile(
    r"(?:(?:LowCardinality|Nullable)\(|SimpleAggregateFunction\(\w+, )*(U?Int|Float|Decimal)"
    r"(?!erval)[\d(), ]*$"
)


@dataclass(frozen=True)
class ColumnTotals:
    # The sum of a numeric column. It is text, because JSON numbers cannot hold every sum.
    total: str | None
    checksum: str

    def matches(self, other: "ColumnTotals") -> bool:
        if self.checksum != other.checksum:
            return False
        # The order of adding changes the last digits of a floating-point sum.
        return self.total == other.total or (
            self.total is not None
            and other.total is not None
            and math.isclose(float(self.total), float(other.total), abs_tol=1e-9)
        )


@dataclass(frozen=True)
class TableTotals:
    rows: int
    columns: dict[str, ColumnTotals]
    # A checksum of whole rows, which also changes when values move from one row to another.
    checksum: str


def count_merged(client: Client, table: str) -> int:
    return int(client.value(f"SELECT count() FROM {client.ddl.name(table)}", MERGED))


def read_totals(
    clients: Sequence[Client], table: str, columns: Sequence[Column], in_rows: Sequence[str]
) -> TableTotals:
    """`in_rows` names the columns that the checksum of whole rows covers."""
    hashes = {column.name: _hash(column) for column in columns}
    whole = f"cityHash64({', '.join(hashes[name] for name in in_rows) or 0})"
    figures = ["count()", f"sum({whole})"]
    for column in columns:
        figures += [_total(column), f"sum({hashes[column.name]})"]
    listed = ", ".join(f"ifNull(toString({figure}), '0')" for figure in figures)
    shards = [
        client.value(
            f"SELECT [{listed}] AS _streambuild_figures FROM {client.ddl.name(table)}",
            {**MERGED, **KEEP_SCALE},
        )
        for client in clients
    ]
    rows, checksum, *rest = zip(*shards, strict=True)
    return TableTotals(
        sum(map(int, rows)),
        {
            column.name: ColumnTotals(
                _added(totals) if _NUMBER.match(column.type) else None, _joined(checksums)
            )
            for column, totals, checksums in zip(columns, rest[::2], rest[1::2], strict=True)
        },
        _joined(checksum),
    )


def _total(column: Column) -> str:
    number = _NUMBER.match(column.type)
    if number is None:
        return "0"
    if number.group(1) == "Decimal":
        return printed(f"sum({identifier(column.name)})", column.type)
    # A sum of 64-bit integers would overflow silently.
    return f"sum({'toInt256' if 'Int' in number.group(1) else ''}({identifier(column.name)}))"


def _hash(column: Column) -> str:
    value = identifier(column.name)
    number = _NUMBER.match(column.type)
    if column.type.startswith("AggregateFunction("):
        # Equal states need not have equal bytes.
        value = f"finalizeAggregation({value})"
        value = f"arraySort({value})" if re.match(r"\w+\((\d+, )?group(Uniq)?Array", column.type) else value
        value = f"toFloat32OrDefault(toString({value}))" if _is_inexact_state(column.type) else value
    elif number and number.group(1) == "Float":
        value = f"toFloat32({value})"
    # The value is hashed as text, so that a NULL has a hash and a wider type gives the same one.
    return f"cityHash64(toString(tuple({value})))"


def _is_inexact_state(type_: str) -> bool:
    return bool(re.match(r"\w+\((\d+, )?(sum|avg|stddev\w+|var\w+)(If)?, (Nullable\()?Float", type_))


def _added(totals: Sequence[str]) -> str:
    if len(totals) == 1:
        return totals[0]
    return f"{reduce(Context(prec=100, traps=[]).add, map(Decimal, totals)):f}"


def _joined(checksums: Sequence[str]) -> str:
    return f"{sum(map(int, checksums)) % 2**64:016x}"
