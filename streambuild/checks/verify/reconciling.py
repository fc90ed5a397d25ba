"""The SQL that compares a table with its recomputation. Both sides are first merged as the engine would."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from streambuild.catalog import Column, Relation, Storage
from streambuild.sql.column_types import base_type, is_number
from streambuild.sql.expressions import columns_in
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
    # Numbers that can only grow as rows arrive.
    counts: list[str] = field(default_factory=list)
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
    return set(columns_in(nest(tokenize(f"{table.sorting_key}, {table.partition_key}"))))


def engine_arguments(storage: Storage) -> list[str]:
    return columns_in(nest(tokenize(storage.engine))[1:])


def shape_of(table: Relation, unrepeatable: Collection[str], combines: Callable[[str, str], bool]) -> Shape:
    """Decides how to compare each column of a table.

    `combines(column, function)` says whether merging the column's per-insert values with that function gives
    the exact result.
    """
    storage = table.definition.storage
    assert storage
    if not storage.collapses:
        kept = [
            c for c in table.columns if c.name not in unrepeatable and not c.type.startswith("AggregateF")
        ]
        left_out = [column.name for column in table.columns if column not in kept]
        return Shape([identifier(c.name) for c in kept], ["count()"], left_out=left_out, is_plain=True)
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
        shape.counts.append(f"toUInt64(ifNull({value}, 0))")
    elif function == "avg" or (function == "sum" and held.startswith("Float")):
        shape.floats.append(f"ifNotFinite(toFloat64(ifNull({value}, 0)), 0)")
        shape.tolerance = max(shape.tolerance, 1e-3 if held == "Float32" else 0)
    else:
        shape.exact.append(value)
    return True


@dataclass(frozen=True)
class Side:
    """One side of a comparison: the live table, or its recomputation."""

    shape: Shape
    # A table or a subquery in brackets.
    rows: str
    # SQL for a row's bucket, which is text.
    bucket: str
    condition: str = "1"
    # An aggregate that changes whenever a key gets another input row.
    activity: str = "count()"

    def checksums(self) -> str:
        if self.shape.is_plain:
            return (
                f"SELECT {self.bucket} AS _sb_bucket, count() AS _sb_rows, "
                f"sum({_hash(self.shape.keys)}) AS _sb_checksum "
                f"FROM {self.rows} WHERE {self.condition} GROUP BY _sb_bucket"
            )
        reading = _hash(["_sb_key", "_sb_counts", "_sb_digests", "CAST(_sb_floats, 'Array(Float32)')"])
        return (
            f"SELECT _sb_bucket, count() AS _sb_rows, sum({reading}) AS _sb_checksum "
            f"FROM ({self.readings('1')}) GROUP BY _sb_bucket"
        )

    def readings(self, only: str) -> str:
        """One row for each key. `only` is a condition on `_sb_bucket` and `_sb_key`."""
        shape = self.shape
        digests = f"[{_hash(shape.exact)}]"
        if shape.replaced:
            # Of rows with the same version, the engine may keep any.
            rows = f"groupUniqArray(({shape.version}, {_hash(shape.replaced)}))"
            newest = f"arrayFilter(_sb_row -> _sb_row.1 = max({shape.version}), {rows})"
            digests = f"arraySort(arrayMap(_sb_row -> _sb_row.2, {newest}))"
        texts = ", ".join(f"leftUTF8(ifNull(toString({key}), 'NULL'), 100)" for key in shape.keys)
        return f"""SELECT {self.bucket} AS _sb_bucket, {_hash(shape.keys)} AS _sb_key,
    toUInt64({self.activity}) AS _sb_activity, any(CAST([{texts}], 'Array(String)')) AS _sb_texts,
    CAST([{", ".join(shape.counts)}], 'Array(UInt64)') AS _sb_counts, {digests} AS _sb_digests,
    CAST([{", ".join(shape.floats)}], 'Array(Float64)') AS _sb_floats
FROM {self.rows} WHERE ({self.condition}) AND ({only})
GROUP BY _sb_bucket, _sb_key HAVING {" OR ".join(shape.nonzero) or 1}"""


def differences(expected: Side, actual: Side, only: str, sample: int) -> str:
    """Counts each bucket's missing, doubled, unexpected and changed rows, and samples their keys."""
    shape = expected.shape
    if shape.is_plain:
        surplus = "toInt64(arraySum(got_counts)) - toInt64(arraySum(counts))"
        faults = (
            f"[greatest(-({surplus}), 0), if(wanted, greatest({surplus}, 0), 0), if(wanted, 0, {surplus}), 0]"
        )
    else:
        # An absent side has no counts.
        pairs = "arrayResize(got_counts, length(counts)), counts"
        close = f"abs(a - b) <= {shape.tolerance} * greatest(abs(a), abs(b), 1)"
        faults = f"""multiIf(
            NOT found OR arrayExists((a, b) -> a < b, {pairs}), [1, 0, 0, 0],
            NOT wanted, [0, 0, 1, 0],
            got_counts != counts, [0, 1, 0, 0],
            hasAll(digests, got_digests)
                AND arrayAll((a, b) -> {close}, arrayResize(got_floats, length(floats)), floats),
                [0, 0, 0, 0],
            [0, 0, 0, 1])"""
    sampled = ("key", "faults", "activity", "counts", "digests", "floats")
    return f"""SELECT bucket, count() AS keys, sumForEach(faults) AS totals,
    {", ".join(f"groupArray({sample})({name}) AS sampled_{name}" for name in sampled)}
FROM (
    SELECT _sb_bucket AS bucket, _sb_key AS key, anyIf(_sb_activity, _sb_wanted) AS activity,
        anyIf(_sb_counts, _sb_wanted) AS counts, anyIf(_sb_counts, NOT _sb_wanted) AS got_counts,
        anyIf(_sb_digests, _sb_wanted) AS digests, anyIf(_sb_digests, NOT _sb_wanted) AS got_digests,
        anyIf(_sb_floats, _sb_wanted) AS floats, anyIf(_sb_floats, NOT _sb_wanted) AS got_floats,
        notEmpty(digests) AS wanted, notEmpty(got_digests) AS found, {faults} AS faults
    FROM (
        SELECT 1 AS _sb_wanted, * FROM ({expected.readings(only)})
        UNION ALL SELECT 0 AS _sb_wanted, * FROM ({actual.readings(only)})
    )
    GROUP BY bucket, key HAVING arraySum(faults) > 0
)
GROUP BY bucket"""


def _hash(values: Iterable[str]) -> str:
    # The values are hashed as text, because NULL and every type have a text form.
    return f"sipHash64(toString(tuple({', '.join(['0', *values])})))"
