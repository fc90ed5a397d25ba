"""Reads the text of a column's type, and gives a query's rows the types that they have once stored."""

import re
from collections.abc import Iterable
from functools import lru_cache

from streambuild.catalog import Column
from streambuild.sql.lexer import flatten, key_at, nest, tokenize
from streambuild.sql.query import subquery
from streambuild.sql.quoting import identifier, literal

KEEP_SCALE = {"output_format_decimal_trailing_zeros": 1}
_NUMBER = re.compile(r"U?Int\d+|Float\d+|Decimal\d*")
_ZONE = "<server zone>"


def base_type(type_text: str) -> str:
    """`LowCardinality(Nullable(FixedString(2)))` gives `FixedString`."""
    return type_text.removeprefix("LowCardinality(").removeprefix("Nullable(").partition("(")[0].rstrip(")")


def is_nullable(type_text: str) -> bool:
    return type_text.removeprefix("LowCardinality(").startswith("Nullable(")


def without_low_cardinality(type_text: str) -> str:
    inner = type_text.removeprefix("LowCardinality(")
    return type_text if inner == type_text else inner[:-1]


def is_number(type_text: str) -> bool:
    return _NUMBER.fullmatch(base_type(type_text)) is not None


def as_stored(select: str, columns: Iterable[Column]) -> str:
    """Wraps a SELECT so that its times are in the zone that they would have in a table.

    A cast to a bare DateTime keeps the value's own time zone, but a table column of that type has the
    server's zone.
    """
    casts = [
        f"CAST({name}, replaceAll({literal(zoned)}, '{_ZONE}', timezone())) AS {name}"
        for column in columns
        if (zoned := _zoned(column.type)) != column.type and (name := identifier(column.name))
    ]
    return f"SELECT * REPLACE ({', '.join(casts)}) FROM {subquery(select)}" if casts else select


@lru_cache(maxsize=1024)
def _zoned(type_text: str) -> str:
    if "AggregateFunction" in type_text or "JSON" in type_text:
        return type_text
    tokens = flatten(nest(tokenize(type_text)))
    for index, token in reversed(list(enumerate(tokens))):
        if token.key == "DATETIME" and key_at(tokens, index + 1) in ("", ",", ")"):
            type_text = f"{type_text[: token.end]}('{_ZONE}'){type_text[token.end :]}"
        elif (
            token.key == "DATETIME64"
            and key_at(tokens, index + 1) == "("
            and key_at(tokens, index + 3) == ")"
        ):
            end = tokens[index + 2].end
            type_text = f"{type_text[:end]}, '{_ZONE}'{type_text[end:]}"
    return type_text


def printed(value: str, type_text: str) -> str:
    """SQL for a value as text. With `KEEP_SCALE`, a Decimal keeps the zeros that toString drops."""
    if "Decimal" not in type_text:
        return f"toString({value})"
    return f"if(isNull({value}), NULL, formatRowNoNewline('TSVRaw', {value}))"
