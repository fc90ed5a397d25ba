"""The end of a step: the commit point, the switch and the clean-up."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Deferred, Operation, Statement, comment, script_of


@frozen
class Meet(Operation):
    """No shard goes on until all are here. Every shard's step has the same number of these."""

    def script(self) -> Iterator[str]:
        yield comment("Wait for the other shards")


@frozen(kw_only=True)
class Commit(Operation):
    """Writes the switch into a journal, from which a later run can finish it."""

    switch: tuple[Statement, ...]
    # Takes the journal's text, as a literal.
    insert: Deferred
    # Only the last shard's does: the step is committed if and only if that journal exists.
    decides: bool

    def script(self) -> Iterator[str]:
        yield comment(
            "The commit point. A run that dies before it is undone; one that dies after it is finished."
            if self.decides
            else "Write this shard's journal"
        )
        yield self.insert.shown


@frozen
class Switch(Operation):
    """From here to the end of the step, only losing the lock stops the run."""

    statements: tuple[Statement, ...]

    def script(self) -> Iterator[str]:
        if self.statements:
            yield comment("Switch")
        yield from script_of(self.statements)


@frozen
class Sweep(Operation):
    """Drops everything that has a work name, and the views that no dictionary loads from any more."""

    # These share their files with a live table, so little is gained by waiting until they are deleted.
    linked: tuple[str, ...] = ()
    # Whether any may be a dictionary. It only decides what the plan shows.
    has_dictionaries: bool = False

    drop = Deferred("what has a work name", lambda names: f"DROP TABLE IF EXISTS {names} SYNC")
    drop_dictionaries = Deferred(
        "those that are dictionaries", lambda names: f"DROP DICTIONARY IF EXISTS {names} SYNC"
    )
    drop_linked = Deferred("what shares its files", lambda names: f"DROP TABLE IF EXISTS {names}")

    def script(self) -> Iterator[str]:
        yield comment("Drop the scaffolding and what was replaced, views first")
        yield self.drop.shown
        yield from [self.drop_dictionaries.shown] * self.has_dictionaries
        yield from [self.drop_linked.shown] * bool(self.linked)
