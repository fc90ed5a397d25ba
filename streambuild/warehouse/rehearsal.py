"""Runs the materialized views below a table on some rows without writing, to see whether they would fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from streambuild.catalog import Mark
from streambuild.catalog.details import FeedDetails
from streambuild.concurrency import AT_ONCE, concurrently
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.sql.stand_ins import with_stand_ins
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import IS_MARKED
from streambuild.warehouse.request_settings import Settings

# Computes every column of every row. Without the limit, the server may apply a later view's filter first.
_IN_FULL = f"(SELECT * FROM {{}} WHERE NOT ignore(*) LIMIT {10**15})"


def lacks_resources(error: ServerError) -> bool:
    """Whether fewer rows, or a quieter moment, might go through."""
    return error.name.startswith(
        ("MEMORY_", "TIMEOUT_", "TOO_MANY_", "TOO_SLOW", "CANNOT_ALLOCATE_", "CANNOT_SCHEDULE_", "QUOTA_")
    )


@dataclass(eq=False)
class _Trial:
    """A view's SELECT, with those of the views above it nested inside."""

    view: str
    select: str
    parent: "_Trial | None"
    is_last: bool


class Rehearsal:
    def __init__(self, client: Client, table: str) -> None:
        self.client = client
        self.table = table
        # For each table, the models' views that read it, each with its SELECT and its target.
        self._feeds: dict[str, list[tuple[str, str, str]]] = {}
        found = client.rows(f"""
            SELECT name, as_select, comment, dependencies_table AS views FROM system.tables
            WHERE database = {literal(client.database)} AND {IS_MARKED}""")
        feeds = {
            row["name"]: (row["name"], row["as_select"], mark.details_as(FeedDetails).target)
            for row in found
            if row["as_select"] and (mark := Mark.parse(row["comment"], row["name"])) and mark.role == "feed"
        }
        for row in found:
            self._feeds[row["name"]] = [feeds[view] for view in row["views"] if view in feeds]

    @property
    def views(self) -> list[str]:
        return [trial.view for trial in self._trials(self.table, "(SELECT 1)")]

    def failures(self, rows: str, *, with_margin: bool) -> dict[str, ServerError]:
        """The views that throw on `rows`, a subquery. Raises instead if the server only lacks resources."""
        limit = int(self.client.settings.value("max_memory_usage") or 0)
        # The real insert also holds what it writes.
        settings: Settings = {"max_memory_usage": limit // 2} if limit and with_margin else {}
        trials = list(self._trials(self.table, rows))
        # A memory limit is for all views together.
        if self._all_pass(trials, settings, queries=AT_ONCE if with_margin and not limit else 1):
            return {}
        # Some views cannot run on a subquery at all. A view that also fails without rows is not counted.
        controls = self._trials(self.table, f"(SELECT * FROM {rows} WHERE 0)")
        return {
            trial.view: error
            for trial, control in zip(trials, controls, strict=True)
            if (error := self._error_of(trial, settings)) and not self._error_of(control, settings)
        }

    def _trials(self, table: str, rows: str, parent: _Trial | None = None) -> Iterator[_Trial]:
        for view, stored, target in self._feeds.get(table, ()):
            select = subquery(with_stand_ins(stored, self.client.database, {table: rows}))
            yield (trial := _Trial(view, select, parent, not self._feeds.get(target)))
            yield from self._trials(target, _IN_FULL.format(select), trial)

    def _all_pass(self, trials: Sequence[_Trial], settings: Settings, queries: int) -> bool:
        """Runs the last view of each chain, which runs those above it."""
        pending, tried = [trial for trial in trials if trial.is_last], set[_Trial]()
        while pending:
            tried.update(pending)
            groups = filter(None, (pending[start::queries] for start in range(queries)))
            try:
                emptied = concurrently(partial(self._without_rows, settings=settings), groups)
            except ServerError as error:
                if lacks_resources(error):
                    raise
                return False
            # A view that gives no row may not have read its input at all.
            parents = dict.fromkeys(trial.parent for group in emptied for trial in group)
            pending = [parent for parent in parents if parent and parent not in tried]
        return True

    def _error_of(self, trial: _Trial, settings: Settings) -> ServerError | None:
        try:
            self._without_rows([trial], settings)
        except ServerError as error:
            if lacks_resources(error):
                raise
            return error
        return None

    def _without_rows(self, trials: Sequence[_Trial], settings: Settings) -> list[_Trial]:
        """Runs them, and gives those that have no result."""
        # `ignore(*)` makes the server compute every column.
        counts = (
            f"SELECT [{number}, countIf(NOT ignore(*))] AS _streambuild_count FROM {trial.select}"
            for number, trial in enumerate(trials)
        )
        rows = self.client.rows(" UNION ALL ".join(counts), settings)
        with_rows = {number for number, count in (row["_streambuild_count"] for row in rows) if count}
        return [trial for number, trial in enumerate(trials) if number not in with_rows]
