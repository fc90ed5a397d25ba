"""Running a model's SQL over its history, and over the rows that have arrived since."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, Statement, comment, hole
from streambuild.planner.operations.snapshots import Input
from streambuild.sql.quoting import Scalar


@frozen(kw_only=True)
class Fill:
    """Inserts into one shadow table. The views on that table carry the rows further down."""

    model: str
    file: str
    # Takes a table or a subquery that stands for the input.
    select: Callable[[str], str]
    # Takes the SELECT.
    into: Callable[[str], str]
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    # A table on the way keeps the last row of each key, so rows must come in order.
    ordered: bool = False

    def insert(self, rows: str) -> str:
        return self.into(self.select(rows))


@frozen(kw_only=True)
class Replay(Operation):
    fill: Fill
    # None for a query that needs no snapshot.
    input: Input | None
    # Leaves out the input's rows from before this many seconds since 1970.
    since: int | None = None
    # The rows are a model's own, and are kept.
    is_copy: bool = False
    # So few of the input's rows count that one chunk can cover it all.
    is_sparse: bool = False

    @property
    def title(self) -> str:
        return f"Keep the rows of {self.fill.model}" if self.is_copy else f"Replay {self.fill.model}"

    def script(self) -> Iterator[str]:
        how = f", chunk by chunk, and check that all of {self.input.table} was read" if self.input else ""
        yield comment(self.title + how)
        yield f"{self.fill.insert(hole('chunk'))};"


@frozen(kw_only=True)
class Spool:
    """The rows that a tap has copied, and the fills that they are for."""

    table: str
    tap: str
    # A hold can stop the tap, so that the spool gets emptied before the switch.
    is_exact: bool
    fills: tuple[Fill, ...] = ()
    # No two fills write one table, and none has a join, which needs its memory however few the rows.
    in_any_order: bool = False
    # While the tap runs, rows are first moved to this table, which is emptied afterwards. None on replicas.
    batch: str | None
    move: Statement
    empty: Statement


@frozen
class CatchUp(Operation):
    spools: tuple[Spool, ...]
    # The last hold comes next. With many models even one row takes long, so it tries to leave none.
    is_last: bool = False

    def script(self) -> Iterator[str]:
        yield comment("Catch up with the rows that have come since, round by round, until few are left")
        for spool in self.spools:
            yield from spool.move.script()
            yield from (f"{fill.insert(hole('batch'))};" for fill in spool.fills)
            yield from spool.empty.script()


@frozen
class Drain(Operation):
    """Inside the last hold: feeds in what is left in the spools, and ends the taps and the shadows' views."""

    spools: tuple[Spool, ...]
    disconnect: Statement

    def script(self) -> Iterator[str]:
        if self.spools:
            yield comment("Add the last rows, and check that none is left in a spool")
        for spool in self.spools:
            yield from (f"{fill.insert(hole('last rows'))};" for fill in spool.fills)
        yield from self.disconnect.script()
