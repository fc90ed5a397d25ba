"""Sends each insert through either the old views or the new ones, while both exist.

No statement swaps several views at once. So for a moment every view carries a filter, and all views of one
insert get the same answer from it: a client's insert goes by the time at which it began, and a Kafka batch
or a Buffer's flush, which has no such time, goes by a flag that the server reads once for the whole insert.
"""

from streambuild.catalog import Column, Storage
from streambuild.frozen import frozen
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.sql.query import subquery

# It knows when an insert began.
FIRST_VERSION_WITH_START_TIME = (25, 8)
# The moment lies this far ahead when it is written, so that no insert can have passed it unaware.
_SECONDS_AHEAD = 2


@frozen
class Sides:
    draft: Draft

    def create(self) -> list[Statement]:
        ddl, work = self.draft.ddl, self.draft.work
        storage = Storage(settings={"fsync_after_insert": 1})
        return [
            Statement(ddl.create_table(work("moment"), [Column("at", "UInt32")], storage)),
            Statement(ddl.create_view(work("flag"), "SELECT 0 AS is_new")),
            Statement(ddl.create_view(work("next_flag"), "SELECT 1 AS is_new")),
        ]

    def old(self, select: str) -> str:
        return f"SELECT * FROM {subquery(select)} WHERE {self._is_new} = 0"

    def new(self, select: str) -> str:
        return f"SELECT * FROM {subquery(select)} WHERE {self._is_new}"

    def turn_inserts(self) -> list[Statement]:
        """Once these have run, every insert that a client begins takes the new side."""
        work = self.draft.work
        insert = (
            f"INSERT INTO {self.draft.ddl.name(work('moment'))} SELECT toUInt32(now()) + {_SECONDS_AHEAD}"
        )
        wait = f"SELECT sleep({_SECONDS_AHEAD + 0.5}) FORMAT Null"
        return [Statement(sql, guard=work("flag")) for sql in (insert, wait) if self._knows_start]

    def turn_the_rest(self) -> Statement:
        flag = self.draft.work("flag")
        return Statement(self.draft.ddl.exchange(self.draft.work("next_flag"), flag), guard=flag)

    @property
    def _knows_start(self) -> bool:
        return self.draft.catalog.version >= FIRST_VERSION_WITH_START_TIME

    @property
    def _is_new(self) -> str:
        moment, flag = (self.draft.ddl.name(self.draft.work(purpose)) for purpose in ("moment", "flag"))
        by_flag = f"(SELECT is_new FROM {flag})"
        if not self._knows_start:
            return by_flag
        by_time = (
            f"toUInt32(initialQueryStartTime()) >= (SELECT ifNull(minOrNull(at), 4294967295) FROM {moment})"
        )
        # An insert that a Distributed table forwards has the time at which it began on the other server.
        return f"if(queryID() != '' AND queryID() = initialQueryID(), {by_time}, {by_flag})"
