"""Reads numbers and dates as people and spreadsheets write them. An ambiguous value is never guessed."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeAlias

from streambuild.errors import ProjectError
from streambuild.frozen import frozen

# What a column's unambiguous values show: the decimal marks "." and ",", and the orders "dmy" and "mdy".
Habits: TypeAlias = set[str]

NUMBER_KINDS = ("integer", "decimal", "float")
PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?", re.ASCII)
_TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_SPACERS = " '\u2019\xa0\u202f\u2009"
_GROUPED = {
    mark: re.compile(
        rf"([-+]?)([1-9]\d{{0,2}}(?:([{other}{_SPACERS}])\d{{3}})(?:\3\d{{3}})*|[1-9]\d?(?:,\d\d)+,\d{{3}}|\d*)"
        rf"(?:[{mark}](\d*))?([eE][-+]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, None)}
_EITHER_ORDER = r"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4})"
_DAYS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        _EITHER_ORDER,
        r"(?:[a-z]+, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]+)\.?[- ](?P<year>\d{4})",
        r"(?:[a-z]+, )?(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
_CLOCK = re.compile(
    r"(?:(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*([AP]M)?\s*(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
_WRITE_ISO = "Write dates as 2024-01-31 and times as 2024-01-31 13:45:00."


class BadValue(Exception):
    """`cause` completes a sentence that starts with the value."""

    def __init__(self, cause: str, hint: str | None = None) -> None:
        self.cause = cause
        self.hint = hint


@frozen
class Locale:
    """Reads the values of one column. The file's other values decide how an ambiguous one is read."""

    habits: Callable[[], Sequence[Habits]]
    column: int
    delimiter: str

    def number(self, text: str, whole: bool) -> str:
        """The number with a decimal point and no grouping."""
        text = text.replace("\u2212", "-")
        if _TWO_READINGS.fullmatch(text):
            return self._settle_number(text, whole)
        if PLAIN_NUMBER.fullmatch(text):
            return text
        for mark in ".,":
            if plain := _read_number(text, mark):
                return plain
        raise BadValue("is not a number", "Write digits only, such as 1234.5, with no unit, currency or %.")

    def _settle_number(self, text: str, whole: bool) -> str:
        mark = text[-4]
        fraction, thousands = text.replace(mark, "."), text.replace(mark, "")
        own, anywhere = self._habits_among({".", ","})
        if (own or anywhere) == {mark}:
            return fraction
        # Only this column's own values may turn a possible fraction into a number a thousand times larger.
        if len(own) == 1 or (whole and len(anywhere) == 1):
            return thousands
        # Files with semicolons come from countries where a point groups thousands.
        if not anywhere and mark == "." and self.delimiter != ";" and not whole:
            return fraction
        raise BadValue(
            f"is ambiguous: the `{mark}` may mark decimals or thousands",
            f"Write {thousands} or {fraction}0. Saving the column without thousands separators helps.",
        )

    def moment(self, text: str) -> tuple[datetime, str]:
        """The time to the second, and the digits of its fraction."""
        if epoch := re.fullmatch(r"(\d{9,10})(?:\.(\d+))?", text, re.ASCII):
            return datetime.fromtimestamp(int(epoch[1]), UTC), epoch[2] or ""
        day = next(filter(None, (pattern.match(text) for pattern in _DAYS)), None)
        clock = day and _CLOCK.fullmatch(text, day.end())
        if not day or not clock:
            short_year = re.match(r"\d\d?[-/. ]\w+[-/. ]\d\d\b", text)
            raise BadValue(
                "is ambiguous: its year has two digits" if short_year else "is not a date", _WRITE_ISO
            )
        parts = day.groupdict()
        month, date = self._month_and_day(parts) if "first" in parts else (parts["month"], parts["day"])
        hour, minute, second, fraction, half, zone = clock.groups("")
        if half and 1 <= int(hour) <= 12:
            hour = str(int(hour) % 12 + 12 * (half.upper() == "PM"))
        month = str(_MONTH_NUMBERS.get(month.lower(), month))
        offset = "Z" if zone.isalpha() else zone
        try:
            written = f"{parts['year']}-{month:0>2}-{date:0>2}T{hour:0>2}:{minute:0>2}:{second:0>2}{offset}"
            return datetime.fromisoformat(written), fraction
        except ValueError:
            raise BadValue("is not a date or time that exists", _WRITE_ISO) from None

    def _month_and_day(self, parts: dict[str, str]) -> tuple[str, str]:
        first, second = parts["first"], parts["second"]
        order = _order(first, second)
        if not order and int(first) != int(second):
            own, anywhere = self._habits_among({"dmy", "mdy"})
            if len(own or anywhere) != 1:
                raise BadValue("is ambiguous: the day or the month may come first", _WRITE_ISO)
            (order,) = own or anywhere
        return (second, first) if order == "dmy" else (first, second)

    def _habits_among(self, choices: Habits) -> tuple[Habits, Habits]:
        """Which of `choices` this column shows, and which the whole file shows."""
        habits = self.habits()
        return habits[self.column] & choices, choices & set().union(*habits)


def survey_habits(rows: Iterable[Sequence[Any]], kinds: Sequence[str]) -> list[Habits]:
    habits: list[Habits] = [set() for _ in kinds]
    # A broken row ends this survey silently. The main reading of the file reports it.
    with suppress(ProjectError):
        for cells in rows:
            for cell, kind, found in zip(cells, kinds, habits, strict=True):
                if type(cell) is not str:
                    continue
                if kind in NUMBER_KINDS and not cell.isdigit():
                    marks = [mark for mark in ".," if _read_number(cell.strip().replace("\u2212", "-"), mark)]
                    found.update(marks if len(marks) == 1 else ())
                elif kind in ("date", "time") and (day := re.match(_EITHER_ORDER, cell.strip(), re.ASCII)):
                    found.update(filter(None, [_order(day["first"], day["second"])]))
    return habits


def _read_number(text: str, mark: str) -> str | None:
    found = _GROUPED[mark].fullmatch(text)
    if not found or not (found[2] or found[4]) or mark in found[2]:
        return None
    return f"{found[1]}{re.sub('[^0-9]', '', found[2]) or 0}.{found[4] or 0}{found[5] or ''}"


def _order(first: str, second: str) -> str | None:
    return "dmy" if int(first) > 12 else "mdy" if int(second) > 12 else None
