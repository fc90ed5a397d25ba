"""Splitting an input in two: a snapshot of the rows that it has, and a tap for those that come later."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from streambuild.catalog import Column
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement, comment, script_of

# A `shadow` is one of the step's own tables, whose snapshot is taken once it is filled.
InputKind: TypeAlias = Literal["landing", "adopted", "model", "shadow"]


@frozen(kw_only=True)
class Input:
    """A table whose rows a step reads."""

    table: str
    source: str
    kind: InputKind
    # None where no hold can make the split exact, and the table itself is read.
    snapshot: str | None
    columns: tuple[Column, ...]
    # SQL for a row's replay time, in seconds.
    seconds: str


@frozen
class AwaitMutations(Operation):
    """A snapshot does not carry an unfinished mutation, and would be read as if it had been applied."""

    tables: tuple[str, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Wait for unfinished mutations of {', '.join(self.tables)}")


@frozen(kw_only=True)
class Tap(Operation):
    """Copies every row that reaches an input from now on into a spool."""

    table: str
    source: str
    # It is made inside a hold.
    is_exact: bool
    spool: str
    create: Statement

    def script(self) -> Iterator[str]:
        risk = "" if self.is_exact else ". Without a hold, a row that arrives now may count twice"
        yield comment(f"Tap {self.table}{risk}")
        yield from self.create.script()


@frozen
class Snapshot(Operation):
    """Gives the snapshot table the parts of its input, as hard links."""

    input: Input
    # Older servers link one partition at a time. The hole takes `ID '...'`.
    attach: Statement | Deferred

    def script(self) -> Iterator[str]:
        yield comment(f"Take a snapshot of {self.input.table}")
        yield from [self.attach.shown] if isinstance(self.attach, Deferred) else self.attach.script()


@frozen
class AwaitUntapped(Operation):
    """Where no hold is possible: waits until the rows that missed the tap can be read in the input."""

    input: Input
    # What the input's engine needs for that.
    flush: Statement | None

    def script(self) -> Iterator[str]:
        yield comment(f"Wait for the rows that are on their way to {self.input.table}")
        yield from self.flush.script() if self.flush else ()


@frozen(kw_only=True)
class LeaveOutRedeliveries(Operation):
    input: Input
    # Lists every landing of a message but its first. The statements make it.
    later: str
    find: tuple[Statement, ...]

    def script(self) -> Iterator[str]:
        yield comment("If messages have landed more than once: find their later landings, to leave them out")
        yield from script_of(self.find)


@frozen
class LeaveOutCaught(Operation):
    """Rows that were caught during the hold reach the spool, and some are in the snapshot too."""

    input: Input
    # The columns by which two rows are the same.
    stored: tuple[str, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Leave the rows that were caught during the hold out of {self.input.snapshot}")


@frozen
class LeaveOutErased(Operation):
    input: Input
    # For the rows that count.
    conditions: tuple[str, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Leave the rows that were erased out of {self.input.table}")
