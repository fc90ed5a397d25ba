"""Tells which values of a table do not depend on how far its engine has merged its rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from streambuild.catalog import Column, Relation, Storage
from streambuild.sql.column_types import base_type, is_number
from streambuild.sql.expressions import column_names, columns_in
from streambuild.sql.lexer import nest, split, tokenize
from streambuild.sql.quoting import identifier

_AGGREGATE = re.compile(r"(Simple)?AggregateFunction\((?:\d+, )?(\w+)(?:, (.*))?\)")
# Aggregate functions whose result does not depend on the order of their rows.
_SIMPLE = ("sum", "sumWithOverflow", "min", "max", "groupBitAnd", "groupBitOr", "groupBitXor")
_STATES = re.compile(r"(count|sum|min|max|avg|uniq|uniqExact|groupBitmap)(?:If)?")


@dataclass
class Shape:
    """Which values of a table are compared, as SQL over its columns. Rows with equal keys are merged."""

    keys: list[str] = field(default_factory=list)
    # Numbers that can only grow as rows arrive, by the name of their column.
    counts: dict[str, str] = field(default_factory=dict)
    exact: list[str] = field(default_factory=list)
    # Sums of floats depend on their order, so they need only be close.
    floats: list[str] = field(default_factory=list)
    tolerance: float = 1e-9
    # A key is left out unless one of these conditions holds, because SummingMergeTree drops a row of zeros.
    nonzero: list[str] = field(default_factory=list)
    # For ReplacingMergeTree: the columns that a newer row replaces, and the version that says which is newer.
    replaced: list[str] = field(default_factory=list)
    version: str = "0"
    left_out: list[str] = field(default_factory=list)
    is_plain: bool = False


def expressions_of(text: str) -> list[str]:
    """The expressions of a sorting key or partition key, given as `system.tables` lists it."""
    tokens = nest(tokenize(text))
    parts = split(tokens[0].inner if [token.key for token in tokens] == ["("] else tokens)
    return [text[part[0].start : part[-1 - (part[-1].key == "DESC")].end] for part in parts]


def key_columns(table: Relation) -> set[str]:
    return column_names(f"{table.sorting_key}, {table.partition_key}")


def merge_key(table: Relation) -> str:
    """SQL for a hash that is equal for rows which merge."""
    keys = ["0", *expressions_of(table.sorting_key), *expressions_of(table.partition_key)]
    return f"sipHash128(toString(tuple({', '.join(keys)})))"


def engine_arguments(storage: Storage) -> list[str]:
    return columns_in(nest(tokenize(storage.engine))[1:])


def shape_of(
    table: Relation, storage: Storage, unrepeatable: Collection[str], combines: Callable[[str, str], bool]
) -> Shape:
    """Decides how to compare each column of a table.

    `combines(column, function)` says whether merging the column's per-insert values with that function gives
    the exact result.
    """
    if not storage.collapses:
        kept = [
            c for c in table.columns if c.name not in unrepeatable and not c.type.startswith("AggregateF")
        ]
        left_out = [column.name for column in table.columns if column not in kept]
        return Shape([identifier(c.name) for c in kept], {"": "count()"}, left_out=left_out, is_plain=True)
    keys = [*expressions_of(table.sorting_key), *expressions_of(table.partition_key)]
    shape, arguments, in_key = Shape(list(dict.fromkeys(keys))), engine_arguments(storage), key_columns(table)
    for column in table.columns:
        name = identifier(column.name)
        if column.name in shape.keys or name in shape.keys:
            continue
        if column.name in unrepeatable:
            compared = False
        elif storage.family == "ReplacingMergeTree":
            compared = combines(column.name, "replacing") and not column.type.startswith("AggregateF")
            shape.replaced += [name] * compared
        elif storage.family in ("SummingMergeTree", "AggregatingMergeTree") and column.name not in in_key:
            sums = storage.family == "SummingMergeTree" and column.name in (arguments or [column.name])
            compared = _add_merged(shape, column, sums, combines)
        else:
            compared = False
        shape.left_out += [column.name] * (not compared)
    if arguments and identifier(arguments[0]) in shape.replaced:
        shape.version = identifier(arguments[0])
    return shape


def _add_merged(shape: Shape, column: Column, sums: bool, combines: Callable[[str, str], bool]) -> bool:
    name, aggregate = identifier(column.name), _AGGREGATE.fullmatch(column.type)
    held = base_type(aggregate[3] or "" if aggregate else column.type).partition(",")[0]
    if aggregate and not aggregate[1]:
        if not (state := _STATES.fullmatch(aggregate[2])):
            return False
        function, value = state[1], f"{aggregate[2]}Merge({name})"
    else:
        function = aggregate[2] if aggregate else "sum" if sums and is_number(column.type) else ""
        if function not in _SIMPLE or not combines(
            column.name, function := function.removesuffix("WithOverflow")
        ):
            return False
        value = f"ifNull(sumWithOverflow({name}), 0)" if function == "sum" else f"{function}({name})"
        if function == "sum" and not aggregate:
            shape.nonzero.append(f"abs(toFloat64({value})) > 1e-9")
    if function in ("count", "uniqExact") or (function == "sum" and held in ("UInt32", "UInt64")):
        shape.counts[column.name] = f"toUInt64(ifNull({value}, 0))"
    elif function == "avg" or (function == "sum" and held.startswith("Float")):
        shape.floats.append(f"ifNotFinite(toFloat64(ifNull({value}, 0)), 0)")
        shape.tolerance = max(shape.tolerance, 1e-3 if held == "Float32" else 0)
    else:
        shape.exact.append(value)
    return True
