"""Runs a survey, to find the times at which a table holds more than can be recomputed."""

from collections.abc import Iterable
from contextlib import suppress

from streambuild.catalog.spans import Span
from streambuild.frozen import frozen
from streambuild.planner.history.surveys import Rows, Survey
from streambuild.planner.operations.proofs import Unit
from streambuild.planner.recomputation import CannotJudge
from streambuild.sql.times import HOUR
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.in_flight import await_rows_in_flight

# Looking for each row takes memory for each, so the server is told to go on with its disk.
_SPILL = {"max_bytes_before_external_group_by": 256 << 20}
_MOST_LOOKS = 5
Buckets = dict[int, list[int]]


@frozen
class Surplus:
    # Seconds since 1970. It lies between these two, and the second is not included.
    start: int
    end: int
    # Such as "12 rows".
    amount: str


@frozen
class Findings:
    surplus: Surplus | None = None
    # The first hour for which the SQL gives a row.
    first_given: int | None = None
    # The live SQL could not run, so the new SQL stood in for it.
    used_new_sql: bool = False


class Surveyor:
    def __init__(self, client: Client, survey: Survey, doubt_before: int | None) -> None:
        """The input is known to have lost rows before `doubt_before`."""
        self.doubt_before = doubt_before
        self.client = client
        self.survey = survey
        self._given: tuple[Rows, ...] = ()

    def run(self, span: Span) -> Findings:
        """Measures the table first. Its input, measured later, has at least the rows behind it."""
        held = self._measure(self.survey.held, span, HOUR)
        if not held:
            return Findings()
        self._await_input()
        given = self._first_measurement(span)
        surplus = self._unmatched(span) if self.survey.row_key else self._surplus(held, given, span)
        return Findings(surplus, min(given, default=None), self._given == (self.survey.fallback,))

    def _first_measurement(self, span: Span) -> Buckets:
        """Also settles which of the queries still run."""
        failure = "its query joins a table that this build has yet to fill"
        for queries in (self.survey.given, filter(None, [self.survey.fallback])):
            found = {}
            for rows in queries:
                try:
                    found[rows] = self._measure(rows, span, HOUR)
                except ServerError as error:
                    failure = error.summary
            if found:
                self._given = tuple(found)
                return _most(list(found.values()))
        raise CannotJudge(failure)

    def _surplus(self, held: Buckets, given: Buckets, span: Span) -> Surplus | None:
        sure = _excess(held, given)
        if self._is_erased(
            span, zip(self.survey.numbers, map(sum, zip(*sure.values(), strict=True)), strict=False)
        ):
            return None
        hours = self._possible(given, span, HOUR) | sure
        for last in sorted(hours, reverse=True):
            hour = Span(last, last + HOUR).within(span)
            seconds = self._measure(self.survey.held, hour, 1)
            self._await_input()
            given = _most([self._measure(rows, hour, 1) for rows in self._given])
            found = self._possible(given, hour, 1) | _excess(seconds, given)
            if found or last in sure:
                end = max(found, default=last + HOUR - 1) + 1
                # A round time reads better, and is as good if no row lies in between.
                is_last = all(second < end for second in (*seconds, *given))
                totals = map(sum, zip(*(sure or found).values(), strict=True))
                number, unit = next(pair for pair in zip(totals, self.survey.numbers, strict=True) if pair[0])
                return Surplus(min(hours), last + HOUR if is_last else end, unit.describe(number))
        return None

    def _is_erased(self, span: Span, excess: Iterable[tuple[Unit, int]]) -> bool:
        """Whether erased rows can account for all of it. Never where the input has lost other rows too."""
        allowed = self.survey.residue
        is_whole = self.doubt_before is None or span.starting(self.doubt_before) == span
        return (
            bool(allowed) and is_whole and all(number <= allowed.get(unit.name, 0) for unit, number in excess)
        )

    def _possible(self, given: Buckets, span: Span, width: int) -> Buckets:
        """A late row that came between two measurements could stand in for a lost one. This one counts it."""
        doubted = span.within(Span(min(given, default=None), self.doubt_before))
        if self.doubt_before is None or not given or doubted.is_empty:
            return {}
        return _excess(self._measure(self.survey.held, doubted, width), given)

    def _unmatched(self, span: Span) -> Surplus | None:
        """One query reads both sides, so a row on its way looks like history. Only history looks so twice."""
        found = None
        for _ in range(_MOST_LOOKS):
            (row,) = self.client.rows(
                self.survey.unmatched(self._given, span), {**_SPILL, **self.survey.settings}
            )
            if not row["rows"] or self._is_erased(span, [(Unit("row"), row["rows"])]):
                return None
            before, found = found, Surplus(row["first"], row["last"] + 1, Unit("row").describe(row["rows"]))
            if found == before:
                break
            span = span._replace(end=found.end)
            self._await_input()
        return found

    def _await_input(self) -> None:
        with suppress(CannotJudge):
            await_rows_in_flight(self.client, self.survey.source)

    def _measure(self, rows: Rows, span: Span, width: int) -> Buckets:
        found = self.client.rows(self.survey.measure(rows, span, width), self.survey.settings)
        return dict(map(tuple, map(dict.values, found)))


def _most(measurements: list[Buckets]) -> Buckets:
    most: Buckets = {}
    for found in measurements:
        most |= {start: list(map(max, numbers, most.get(start, numbers))) for start, numbers in found.items()}
    return most


def _excess(held: Buckets, given: Buckets) -> Buckets:
    """The buckets in which a number is higher in `held`, and by how much."""
    differences = {
        start: [
            max(0, mine - other)
            for mine, other in zip(numbers, given.get(start, [0] * len(numbers)), strict=True)
        ]
        for start, numbers in held.items()
    }
    return {start: numbers for start, numbers in differences.items() if any(numbers)}
