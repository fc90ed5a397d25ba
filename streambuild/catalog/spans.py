"""Ranges of time."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from streambuild.wording import format_time


class Span(NamedTuple):
    """From `start` up to but not including `end`, in seconds since 1970. None is no bound."""

    start: int | None = None
    end: int | None = None

    @property
    def is_empty(self) -> bool:
        return _first(self) >= _last(self)

    def starting(self, start: int | None) -> "Span":
        """Without what lies before `start`."""
        return self._replace(start=max(self, Span(start), key=_first).start)

    def within(self, other: "Span") -> "Span":
        return Span(self.starting(other.start).start, min(self, other, key=_last).end)

    def __str__(self) -> str:
        start, end = (None if bound is None else format_time(bound) for bound in self)
        if start and end:
            return f"from {start} up to {end}"
        return f"from {start} on" if start else f"before {end}" if end else "at any time"


def joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The same times, as few spans as possible, in order."""
    found: list[Span] = []
    for span in sorted((span for span in spans if not span.is_empty), key=_first):
        if found and _first(span) <= _last(found[-1]):
            found[-1] = found[-1]._replace(end=max(found[-1], span, key=_last).end)
        else:
            found.append(span)
    return tuple(found)


def _first(span: Span) -> float:
    return -inf if span.start is None else span.start


def _last(span: Span) -> float:
    return inf if span.end is None else span.end
