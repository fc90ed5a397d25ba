"""Giving a shadow table the parts of the table before it, which takes no longer for more rows."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement, comment, hole, script_of
from streambuild.planner.operations.replays import Fill
from streambuild.planner.operations.snapshots import Input


@frozen(kw_only=True)
class Link(Operation):
    # The snapshot of the model's own table.
    input: Input
    shadow: str
    # A condition for the rows that are not kept. From a part that has one, the others are copied.
    recomputed: str | None
    copy: Fill
    # Takes `DROP PART` commands for those parts.
    leave_out: Deferred
    # These give the snapshot the shadow's columns and indexes.
    reshape: tuple[Statement, ...]
    attach: Statement | Deferred
    # These bring the linked parts in line with a new index, projection or TTL.
    finish: tuple[Statement, ...]
    # No merge or TTL changes the number of the shadow's rows.
    is_countable: bool

    @property
    def title(self) -> str:
        return f"Keep the rows of {self.copy.model}"

    def script(self) -> Iterator[str]:
        if self.recomputed:
            yield comment("If parts hold rows that are recomputed: copy their other rows, and leave them out")
            yield f"{self.copy.insert(hole('chunk'))};"
            yield self.leave_out.shown
        yield comment(f"{self.title}, by linking its parts")
        yield from script_of(self.reshape)
        yield from [self.attach.shown] if isinstance(self.attach, Deferred) else self.attach.script()
        yield from script_of(self.finish)
