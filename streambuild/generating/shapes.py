"""Infers from sample messages which fields they have, and writes the SELECT that parses them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from streambuild.frozen import frozen
from streambuild.project.writing import name_in_sql, plain_name
from streambuild.sql.landing import LANDING_COLUMNS
from streambuild.sql.quoting import literal

# An object with more keys is taken for a map, and stays JSON text. So does one that lies deeper.
_MOST_KEYS = 50
_DEEPEST = 4
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)?"
# Text of a pattern, to its type and a conversion that cannot throw. `Or` is followed by `Zero` or `Null`.
_TEXTS = {
    _TIME: ("DateTime64(3, 'UTC')", "parseDateTime64BestEffortOr{}({}, 3, 'UTC')"),
    r"\d{4}-\d\d-\d\d": ("Date32", "toDate32Or{}({})"),
    r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}": ("UUID", "toUUIDOr{}({})"),
}


@frozen
class Field:
    key: str
    # What JSONExtract reads it as. Empty for an object, which has `fields`.
    read_as: str = ""
    # Its column's type, and SQL that converts the `{}` that was read.
    type: str = ""
    conversion: str = "{}"
    fields: tuple["Field", ...] = ()


def objects_in(messages: Iterable[str]) -> list[dict[str, Any]]:
    """The messages that are JSON objects. One that is an array lands as its items."""
    found = []
    for message in messages:
        try:
            value = json.loads(message)
        except (ValueError, RecursionError):
            continue
        found += [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]
    return found


def infer_fields(objects: Sequence[dict[str, Any]], depth: int = 0) -> tuple[Field, ...]:
    keys = dict.fromkeys(key for each in objects for key in each)
    return tuple(_field(key, [each.get(key) for each in objects], depth) for key in keys)


def _field(key: str, values: list[Any], depth: int) -> Field:
    given = [value for value in values if value is not None]
    if given and all(isinstance(value, dict) for value in given) and depth < _DEEPEST:
        fields = infer_fields([value or {} for value in values], depth + 1)
        if 0 < len(fields) <= _MOST_KEYS and all(_fits_a_tuple(field.key) for field in fields):
            return Field(key, fields=fields)
    if given and all(isinstance(value, list) for value in given):
        array = f"Array({_scalar([item for value in given for item in value if item is not None])})"
        return Field(key, array, array)
    is_optional = len(given) < len(values)
    for pattern, (type_, convert) in _TEXTS.items():
        if given and all(isinstance(value, str) and re.fullmatch(pattern, value) for value in given):
            type_, fallback = (f"Nullable({type_})", "Null") if is_optional else (type_, "Zero")
            return Field(key, "String", type_, convert.format(fallback, "{}"))
    type_ = f"Nullable({_scalar(given)})" if is_optional else _scalar(given)
    return Field(key, type_, type_)


def _scalar(values: Sequence[Any]) -> str:
    """Read as a String, any other value gives its JSON text."""
    kinds = set(map(type, values))
    if kinds == {int}:
        low, high = min(values), max(values)
        return (
            "Int64"
            if -(2**63) <= low <= high < 2**63
            else "UInt64"
            if low >= 0 and high < 2**64
            else "String"
        )
    return "Bool" if kinds == {bool} else "Float64" if kinds and kinds <= {int, float} else "String"


def _fits_a_tuple(key: str) -> bool:
    return key not in ("", "null") and not key[0].isdigit() and key.isprintable()


def parsing_select(fields: Sequence[Field], source: str, last: str) -> str:
    """`last` is one more output, as SQL."""
    taken = {column.name for column in LANDING_COLUMNS}
    columns = [(_free("_".join(path), taken), path, field) for path, field in _leaves(fields, ())]
    parsed = _free("message", taken)
    outputs = []
    for name, path, field in columns:
        value = parsed
        for key in path:
            is_plain = name_in_sql(key) == key and not key.startswith("kafka_")
            value = f"{value}.{key}" if is_plain else f"tupleElement({value}, {literal(key)})"
        if not _fits_a_tuple(path[0]):
            # No field of a tuple can have such a name.
            value = f"JSONExtract(kafka_value, {_path_literals(path)}, {literal(field.read_as)})"
        outputs.append(f"{field.conversion.format(value)}::{field.type} AS {name_in_sql(name)}")
    listed = ",\n".join(f"  {output}" for output in (*outputs, last))
    select = f'SELECT\n{listed}\nFROM __source("{source}")'
    if not (entries := [_entry(field) for field in fields if _fits_a_tuple(field.key)]):
        return select
    structure = ",\n".join(f"  {literal(entry)[1:-1]}" for entry in entries)
    return (
        "-- One call parses the whole message. A field that is missing or does not fit gives zero or NULL.\n"
        f"WITH JSONExtract(kafka_value, 'Tuple(\n{structure}\n)') AS {parsed}\n{select}"
    )


def _path_literals(path: Sequence[str]) -> str:
    return ", ".join(map(literal, path))


def _entry(field: Field) -> str:
    return f"{name_in_sql(field.key)} {field.read_as or f'Tuple({_entries(field.fields)})'}"


def _entries(fields: Sequence[Field]) -> str:
    return ", ".join(map(_entry, fields))


def _leaves(fields: Sequence[Field], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Field]]:
    for field in fields:
        path = (*above, field.key)
        yield from _leaves(field.fields, path) if field.fields else [(path, field)]


def _free(wish: str, taken: set[str]) -> str:
    name = stem = wish if wish.isidentifier() else plain_name(wish)
    for number in range(2, len(taken) + 3):
        if name not in taken:
            break
        name = f"{stem}_{number}"
    taken.add(name)
    return name
