"""Completing a source's tally with the rows that it held before the tally was made."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement, comment
from streambuild.planner.operations.snapshots import Input


@frozen
class ReadTally(Operation):
    """Inside the hold, where it agrees with the snapshot."""

    source: str

    def script(self) -> Iterator[str]:
        yield comment(f"Read the tally of {self.source}")


@frozen(kw_only=True)
class CompleteTally(Operation):
    input: Input
    # SQL for a row's time, as the tally counts it.
    seconds: str
    # Takes the tuples for VALUES.
    insert: Deferred
    mark_complete: Statement

    def script(self) -> Iterator[str]:
        yield comment(f"Add the older rows of {self.input.table} to its tally")
        yield self.insert.shown
        yield from self.mark_complete.script()
