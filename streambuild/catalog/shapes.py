"""The shape of a table: its columns, its engine and its keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Column:
    name: str
    type: str


@dataclass(frozen=True)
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


def engine_family(engine: str) -> str:
    """`ReplicatedReplacingMergeTree(v)` gives `ReplacingMergeTree`."""
    return engine.partition("(")[0].strip().removeprefix("Replicated").removeprefix("Shared")


def collapses(engine: str) -> bool:
    """Whether merges combine rows, so that only FINAL shows the true content."""
    family = engine_family(engine)
    return family.endswith("MergeTree") and family != "MergeTree"
