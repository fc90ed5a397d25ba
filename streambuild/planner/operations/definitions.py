"""Marking the filled shadow tables with what they were built from."""

from collections.abc import Iterator

from streambuild.catalog import Column, Mark
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, comment


@frozen
class Shadow:
    """A model's next table, with a copy of its view that no live row reaches."""

    table: str
    view: str
    # It lacks the table's row count and seal.
    mark: Mark
    # Takes the whole mark, as a literal.
    record: Deferred
    file: str
    # Set if it has kept rows of an earlier query up to the present. The new one then counts after the latest.
    time_column: Column | None = None


@frozen
class RecordDefinitions(Operation):
    shadows: tuple[Shadow, ...]

    def script(self) -> Iterator[str]:
        yield comment("Record in each new table what it was built from")
        yield from (shadow.record.shown for shadow in self.shadows)
