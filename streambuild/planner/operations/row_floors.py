"""Stopping a build before its switch if a table would shrink too much."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment
from streambuild.planner.operations.replays import CatchUp


@frozen
class Succession:
    """A live table, and the shadow that is to take its place."""

    model: str
    file: str
    # None on a shard that lacks it.
    live: str | None
    shadow: str
    # Otherwise every shard holds all of its rows.
    is_sharded: bool


@frozen
class RowFloor:
    ratio: float
    tables: tuple[Succession, ...]


@frozen
class RequireRows(Operation):
    """Counts the live tables, catches up, and counts the shadows. So traffic cannot lower a ratio."""

    floor: RowFloor
    catch_up: CatchUp

    def script(self) -> Iterator[str]:
        yield from self.catch_up.script() if self.catch_up.spools else ()
        yield comment(f"Stop if a new table has less than {self.floor.ratio:g} of the live table's rows")
