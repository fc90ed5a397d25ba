"""Runs the materialized views below a table on some rows without writing, to see whether they would fail."""

from collections.abc import Iterable, Iterator

from streambuild.catalog import Mark
from streambuild.catalog.details import FeedDetails
from streambuild.concurrency import concurrently
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.sql.stand_ins import with_stand_ins
from streambuild.warehouse.client import Client, ServerError, Settings
from streambuild.warehouse.inspect import IS_MARKED

# Computes every column of every row. Without the limit, the server may apply a later view's filter first.
_IN_FULL = f"(SELECT * FROM {{}} WHERE NOT ignore(*) LIMIT {10**15})"
_GROUPS = 4


def lacks_resources(error: ServerError) -> bool:
    """Whether fewer rows, or a quieter moment, might go through."""
    return error.name.startswith(
        ("MEMORY_", "TIMEOUT_", "TOO_MANY_", "TOO_SLOW", "CANNOT_ALLOCATE_", "CANNOT_SCHEDULE_", "QUOTA_")
    )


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
        return list(self._views_below(self.table))

    def failures(self, rows: str, *, with_margin: bool) -> dict[str, ServerError]:
        """The views that throw on `rows`, a subquery. Raises instead if the server only lacks resources."""
        limit = int(self.client.setting("max_memory_usage") or 0)
        # The real insert also holds what it writes.
        settings: Settings = {"max_memory_usage": limit // 2} if limit and with_margin else {}
        # A chain of views is run once, and not once for each of them. A memory limit is for all together.
        chains = list(self._chains(self.table, rows))
        groups = [chains] if limit else [chains[start::_GROUPS] for start in range(_GROUPS)]
        if not any(concurrently(lambda group: self._attempt(group, settings), filter(None, groups))):
            return {}
        selects = dict(self._selects(self.table, rows))
        # Some views cannot run on a subquery at all. A view that also fails without rows is not counted.
        controls = dict(self._selects(self.table, f"(SELECT * FROM {rows} WHERE 0)"))
        errors = ((view, self._attempt([select], settings)) for view, select in selects.items())
        return {
            view: error for view, error in errors if error and not self._attempt([controls[view]], settings)
        }

    def _chains(self, table: str, rows: str) -> Iterator[str]:
        for _, stored, target in self._feeds.get(table, ()):
            select = subquery(with_stand_ins(stored, self.client.database, {table: rows}))
            if self._feeds.get(target):
                yield from self._chains(target, _IN_FULL.format(select))
            else:
                yield select

    def _views_below(self, table: str) -> Iterator[str]:
        for view, _, target in self._feeds.get(table, ()):
            yield view
            yield from self._views_below(target)

    def _selects(self, table: str, rows: str) -> Iterator[tuple[str, str]]:
        for view, stored, target in self._feeds.get(table, ()):
            select = subquery(with_stand_ins(stored, self.client.database, {table: rows}))
            yield view, select
            yield from self._selects(target, select)

    def _attempt(self, selects: Iterable[str], settings: Settings) -> ServerError | None:
        # `ignore(*)` makes the server compute every column.
        counts = (f"SELECT countIf(NOT ignore(*)) FROM {select}" for select in selects)
        try:
            self.client.rows(" UNION ALL ".join(counts), settings)
        except ServerError as error:
            if lacks_resources(error):
                raise
            return error
        return None
