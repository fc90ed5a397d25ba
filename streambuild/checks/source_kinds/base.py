"""The questions that the checks ask of every kind of source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

from streambuild.checks.compile_check.empty_build import EmptyBuild
from streambuild.checks.shards import Shard
from streambuild.errors import Diagnostic
from streambuild.planner.layout import Layout
from streambuild.project.sources import Source
from streambuild.warehouse.client import Client

Kind = TypeVar("Kind", bound=Source)

BUILD = "Run `streambuild build`."


@dataclass(frozen=True)
class Grant:
    # What follows GRANT, such as `SELECT ON system.parts`.
    privilege: str
    purpose: str


class Difference(NamedTuple):
    """One way in which a built source differs from the project."""

    what: str
    hint: str


class SourceChecks(ABC, Generic[Kind]):
    # The table engines that a build creates for this kind.
    engines: ClassVar[tuple[str, ...]] = ()
    # The system tables that are read for this kind, each with the purpose.
    system_tables: ClassVar[Mapping[str, str]] = {}

    def __init__(self, source: Kind) -> None:
        self.source = source

    def relations(self, layout: Layout) -> list[str]:
        """The relations that must exist once the source is built."""
        return [self.source.relation]

    def differences(self, shard: Shard) -> Iterator[Difference]:
        """Called only if all of the source's relations exist."""
        yield from ()

    def notes(self, shard: Shard) -> Iterator[str]:
        """What is worth knowing about the built source, although nothing is wrong with it."""
        yield from ()

    def grants(self, client: Client) -> Iterator[Grant]:
        """The privileges that a build needs for this source in particular."""
        yield from ()

    @abstractmethod
    def create_empty(self, build: EmptyBuild, broker: str) -> list[Diagnostic]:
        """Creates the source's table for `compile --check`, and returns the mistakes that this shows.

        Raises NeedsTarget if only the real server knows the columns, and StreamBuildError if a mistake
        prevents the table.
        """

    @property
    def reset_hint(self) -> str:
        return f"Undo the change, or start over with `streambuild source reset {self.source.name}`."
