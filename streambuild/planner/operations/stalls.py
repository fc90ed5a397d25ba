"""Looking out for a batch that has landed but is not committed, and so will be delivered once more."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment


@frozen
class LeaveOutStalledBatch(Operation):
    source: str
    # A model's table may hold each retry, so a stall makes it useless as an input.
    replays_a_model: bool
    replays_the_landing_table: bool

    def script(self) -> Iterator[str]:
        yield comment(f"If {self.source} is stalled, leave the batch that will come again out of the replay")


@frozen
class RefuseNewStalls(Operation):
    sources: tuple[str, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Stop if {', '.join(self.sources)} began to stall during the replay")
