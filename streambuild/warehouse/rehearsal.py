"""Runs the materialized views below a table on some rows without writing, to see whether they would fail."""

from collections.abc import Iterable, Iterator

from streambuild.catalog import Mark
from streambuild.catalog.details import FeedDetails
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.sql.stand_ins import with_stand_ins
from streambuild.warehouse.client import Client, ServerError, Settings
from streambuild.warehouse.inspect import IS_MARKED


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
        return [view for view, _ in self._selects(self.table, "(SELECT 1)")]

    def failures(self, rows: str, *, with_margin: bool) -> dict[str, ServerError]:
        """The views that throw on `rows`, a subquery. Raises instead if the server only lacks resources."""
        limit = int(self.client.setting("max_memory_usage") or 0)
        # The real insert also holds what it writes.
        settings: Settings = {"max_memory_usage": limit // 2} if limit and with_margin else {}
        selects = dict(self._selects(self.table, rows))
        if not selects or not self._attempt(selects.values(), settings):
            return {}
        # Some views cannot run on a subquery at all. A view that also fails without rows is not counted.
        controls = dict(self._selects(self.table, f"(SELECT * FROM {rows} WHERE 0)"))
        errors = ((view, self._attempt([select], settings)) for view, select in selects.items())
        return {
            view: error for view, error in errors if error and not self._attempt([controls[view]], settings)
        }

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
