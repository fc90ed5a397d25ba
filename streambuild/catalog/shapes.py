"""The shape of a table or dictionary: its columns, its engine, its keys and its schedule."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import lru_cache
from typing import Literal, TypeAlias

from streambuild.frozen import frozen

ModelKind: TypeAlias = Literal["table", "view", "dictionary"]


@frozen
class Column:
    name: str
    # Empty for a view's output that has no cast. The name may then be `*`.
    type: str


@frozen
class Schedule:
    """When a scheduled model runs its whole query."""

    # Such as `5 MINUTE`.
    interval: str
    appends: bool = False

    @property
    def in_words(self) -> str:
        number, unit = self.interval.lower().split()
        return f"every {unit}" if number == "1" else f"every {number} {unit}s"

    def __str__(self) -> str:
        return f"EVERY {self.interval}{' APPEND' * self.appends}"


@frozen
class Dictionary:
    key: tuple[str, ...]
    layout: str
    # Seconds between reloads. 0 is never.
    lifetime: int


@frozen
class Storage:
    """A table's engine and keys, as SQL text."""

    engine: str = "MergeTree()"
    order_by: tuple[str, ...] = ()
    partition_by: str | None = None
    ttl: str | None = None
    settings: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    primary_key: tuple[str, ...] = ()
    sample_by: str | None = None
    # Each by its name.
    indexes: Mapping[str, str] = field(default_factory=dict)
    projections: Mapping[str, str] = field(default_factory=dict)
    # Each by its column.
    codecs: Mapping[str, str] = field(default_factory=dict)
    column_ttls: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    materialized: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def expressions(self) -> dict[str, str]:
        """Each column that has one, to its clause, such as `DEFAULT now()`."""
        kinds = {"DEFAULT": self.defaults, "MATERIALIZED": self.materialized, "ALIAS": self.aliases}
        return {name: f"{kind} {sql}" for kind, given in kinds.items() for name, sql in given.items()}

    def takes(self, column: str) -> bool:
        """Whether an insert gives this column its value."""
        return column not in self.materialized and column not in self.aliases

    @property
    def family(self) -> str:
        return engine_family(self.engine)

    @property
    def collapses(self) -> bool:
        return collapses(self.engine)

    @property
    def keeps_last_row(self) -> bool:
        """Whether the order in which rows were inserted decides what a merge leaves."""
        has_arguments = self.engine.partition("(")[2].strip(" )")
        versionless = self.family == "ReplacingMergeTree" and not has_arguments
        return versionless or self.family in ("CollapsingMergeTree", "CoalescingMergeTree")


def are_typed(columns: Iterable[Column]) -> bool:
    return all(column.type for column in columns)


@lru_cache(maxsize=256)
def engine_family(engine: str) -> str:
    """`ReplicatedReplacingMergeTree(v)` gives `ReplacingMergeTree`."""
    return engine.partition("(")[0].strip().removeprefix("Replicated").removeprefix("Shared")


def collapses(engine: str) -> bool:
    """Whether merges combine rows, so that only FINAL shows the true content."""
    family = engine_family(engine)
    return family.endswith("MergeTree") and family != "MergeTree"
