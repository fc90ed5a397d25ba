"""What removing rows needs besides plain statements."""

from collections.abc import Iterator

from streambuild.catalog import Mark
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, comment


@frozen(kw_only=True)
class Measure:
    """A query for what the removed rows have contributed to one table: an array with a number per unit."""

    model: str
    uuid: str
    units: tuple[str, ...]
    select: str


@frozen(kw_only=True)
class RecordResidue(Operation):
    measures: tuple[Measure, ...]
    # It has the residue of earlier removals.
    mark: Mark
    remark: Deferred

    def script(self) -> Iterator[str]:
        yield comment(f"Count what the models on {self.mark.name} keep of the removed rows, and record that")
        yield self.remark.shown


@frozen
class AwaitRemovals(Operation):
    tables: tuple[str, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Wait for StreamBuild's deletions from {', '.join(self.tables)}")
