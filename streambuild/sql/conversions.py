"""Converts the values of kept rows to a column's new type, so that one which does not fit throws."""

import re

from streambuild.sql.column_types import base_type, is_nullable
from streambuild.sql.quoting import literal

_INTEGER = re.compile(r"(U?)Int(\d+)")
_WIDER = {("Float32", "Float64"), ("Date", "Date32"), ("DateTime", "DateTime64")}


def converted(value: str, new: str, old: str | None, column: str) -> str:
    """`old` is None for a backfill, whose author has said how to round."""
    new, old = _stored(new), old and _stored(old)
    cast = f"CAST({value}, {literal(new)})"
    if _INTEGER.fullmatch(base_type(new)) or (old and base_type(old) == "String" != base_type(new)):
        return f"accurateCast({value}, {literal(new)})"
    if old is None or is_widening(old, new) or "AggregateFunction" in old:
        return cast
    back = f"CAST({cast}, {literal(old)})"
    # Neither NULL nor NaN equals itself.
    changes = f"ifNull({value} = {value} AND {back} != {value}, 0)"
    return (
        f"if(throwIf({changes}, {literal(f'A kept value of {column} does not fit {new}')}), {cast}, {cast})"
    )


def is_widening(old: str, new: str) -> bool:
    """Whether every value of the old type is sure to fit the new one."""
    old, new = _stored(old), _stored(new)
    if is_nullable(old) and not is_nullable(new):
        return False
    before, after = base_type(old), base_type(new)
    if (first := _INTEGER.fullmatch(before)) and (second := _INTEGER.fullmatch(after)):
        is_alike = first[1] == second[1]
        return (
            int(first[2]) <= int(second[2]) if is_alike else bool(first[1]) and int(first[2]) < int(second[2])
        )
    return after == "String" or (before, after) in _WIDER or new in (old, f"Nullable({old})")


def _stored(type_text: str) -> str:
    return re.sub(r"^(?:LowCardinality\(|SimpleAggregateFunction\(\w+,\s*)(.*)\)$", r"\1", type_text)
