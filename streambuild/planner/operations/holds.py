"""Keeping a source's rows from its models for a moment, and letting them go on."""

from collections.abc import Iterator

from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment, script_of


@frozen
class Hold(Operation):
    """Does nothing to a source that is held already."""

    source: str
    # The rows still flow during these.
    get_ready: tuple[Operation, ...]
    stop: tuple[Operation, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Hold {self.source}")
        yield from script_of((*self.get_ready, *self.stop))


@frozen
class Release(Operation):
    """May run at any point of a hold, any number of times, also in a later run."""

    source: str
    resume: tuple[Operation, ...]
    # A stalled source would only land the same batch again, so it stays held until the switch.
    unless_stalled: bool = False

    def script(self) -> Iterator[str]:
        yield comment(f"Release {self.source}" + ", unless it is stalled" * self.unless_stalled)
        yield from script_of(self.resume)


@frozen
class AwaitInserts(Operation):
    """An insert picks its views as it starts. This waits for those that are starting."""

    def script(self) -> Iterator[str]:
        yield comment("Wait for the inserts that are starting")


@frozen
class AwaitLull(Operation):
    """A hold must wait for the inserts that are running, so it is shorter if it begins between two."""

    table: str

    def script(self) -> Iterator[str]:
        yield comment(f"Give the inserts into {self.table} that are running a moment to end")


@frozen
class AwaitOlderInserts(Operation):
    """Waits for the inserts into a table that began before a view on it was made."""

    table: str
    view: str

    def script(self) -> Iterator[str]:
        yield comment(f"Wait for the inserts into {self.table} that are older than {self.view}")


@frozen
class AwaitRest(Operation):
    """Only saves time. A DETACH waits for the consumer too, but looks just ten times a second."""

    source: str

    def script(self) -> Iterator[str]:
        yield comment(f"Wait until the consumer of {self.source} is at rest")


@frozen
class IfConsuming(Operation):
    """Chooses by whether a source's consumer has run during this command. Each hold asks until it has."""

    source: str
    then: tuple[Operation, ...]
    otherwise: tuple[Operation, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"If the consumer of {self.source} has been at work during this command")
        yield from script_of(self.then)
        yield comment("If it has not: it is resting, or was stopped by hand")
        yield from script_of(self.otherwise)
        yield comment("In either case")
