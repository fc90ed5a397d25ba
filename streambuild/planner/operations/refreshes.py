"""Running and stopping the refreshes of a scheduled model."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, Statement, comment

# The purpose in the work name of the note that tells a heal to start a view's refreshes again.
STOPPED = "stopped_refreshes"


@frozen(kw_only=True)
class Refresh(Operation):
    """Waits for its end. If a refresh is running, this one follows it."""

    model: str
    view: str
    start: Statement
    # Its failure is only a warning.
    may_fail: bool = False

    def script(self) -> Iterator[str]:
        yield comment(f"Refresh {self.model}, and wait for the result")
        yield from self.start.script()


@frozen(kw_only=True)
class StopRefreshes(Operation):
    """Lets a running refresh end first, since one that is cut short may have appended some of its rows."""

    view: str
    note: Statement
    stop: Statement

    def script(self) -> Iterator[str]:
        yield comment(f"Stop {self.view} between two refreshes")
        yield from self.note.script()
        yield from self.stop.script()


@frozen
class IfOverdue(Operation):
    """Makes up for a refresh that fell due while a view was stopped, since its successor knows of none."""

    stopped_view: str
    refresh: Refresh

    def script(self) -> Iterator[str]:
        yield comment(f"Only if a refresh of {self.stopped_view} fell due during the build:")
        yield from self.refresh.script()
