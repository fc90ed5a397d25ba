"""SQL for a time column. Times are whole seconds since 1970, and a date counts as its midnight in UTC."""

from collections.abc import Iterable
from datetime import UTC, datetime

from streambuild.catalog import Column
from streambuild.catalog.spans import Span
from streambuild.sql.column_types import base_type
from streambuild.sql.quoting import identifier

HOUR, DAY = 3600, 86400


def is_date(type_text: str) -> bool:
    return base_type(type_text).upper() in ("DATE", "DATE32")


def is_time(type_text: str) -> bool:
    moments = ("DATETIME", "DATETIME32", "DATETIME64", "TIMESTAMP")
    return is_date(type_text) or base_type(type_text).upper() in moments


def seconds_of(sql: str) -> str:
    return f"toInt64(toDateTime64({sql}, 0, 'UTC'))"


def first_moment(column: Column, seconds: int) -> int:
    """The first moment from this one on that the column can hold."""
    return -(-seconds // DAY) * DAY if is_date(column.type) else seconds


def first_value(column: Column, seconds: int) -> str:
    """The least value of the column that is not before this moment, in a type that its indexes can use."""
    if is_date(column.type):
        day = datetime.fromtimestamp(first_moment(column, seconds), UTC).date()
        return f"toDate{'' if 1970 < day.year < 2149 else '32'}('{day}')"
    fits = base_type(column.type).upper() != "DATETIME64" and 0 <= seconds < 1 << 32
    return f"toDateTime({seconds})" if fits else f"toDateTime64({seconds}, 0)"


def last_value(column: Column, seconds: int) -> str:
    """The last day or second of the column before this moment."""
    return first_value(column, seconds - (DAY if is_date(column.type) else 1))


def within(column: Column, span: Span, sql: str | None = None) -> str:
    """True for the rows in the span. `sql` stands for the column, if that has another name here."""
    value = sql or identifier(column.name)
    tests = [
        f"{value} {operator} {first_value(column, bound)}"
        for operator, bound in zip((">=", "<"), span, strict=True)
        if bound is not None
    ]
    return f"({' AND '.join(tests)})" if tests else f"isNotNull({value})"


def within_any(column: Column, spans: Iterable[Span]) -> str:
    return f"({' OR '.join(within(column, span) for span in spans) or 0})"


def negated(condition: str) -> str:
    """True for every other row, those with a NULL time included."""
    return f"NOT ifNull({condition}, 0)"
