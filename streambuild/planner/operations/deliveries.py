"""Passing the rows that an adopted table got during a hold on to its models."""

from collections.abc import Callable, Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement, comment, hole, script_of

# The column that gives caught rows their order.
MISSED_NUMBER = "_streambuild_number"


@frozen(kw_only=True)
class Deliver(Operation):
    source: str
    # The table that the models' views are attached to.
    stream: str
    # Gives the caught rows that have not been passed on.
    undelivered: str
    # They are numbered into this table, by these statements.
    missed: str
    number: tuple[Statement, ...]
    # Both take a batch, as `<first number> AND <last number>`.
    batch: Callable[[str], str]
    insert: Deferred

    def script(self) -> Iterator[str]:
        yield comment("If rows were caught: try the models on them and pass them on, batch by batch")
        yield from script_of(self.number)
        yield self.insert.shown
        yield comment("For each model that fails on them: record that it lacks rows")
        yield f"ALTER TABLE {hole('its table')} MODIFY COMMENT {hole('its mark')};"
