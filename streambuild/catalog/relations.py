"""Live tables and views, and one reading of the warehouse."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property

from streambuild.catalog.definition import Definition
from streambuild.catalog.marks import D, Mark, Role
from streambuild.catalog.shapes import Column
from streambuild.frozen import frozen

WORK_PREFIX = "_streambuild_work_"


@frozen(kw_only=True)
class Relation:
    """A live table or view, in the server's spelling."""

    name: str
    engine: str
    uuid: str = ""
    engine_full: str = ""
    select: str = ""
    # Its CREATE statement and its comment, if StreamBuild did not make it.
    statement: str = ""
    comment: str = ""
    columns: tuple[Column, ...] = ()
    # Columns that are computed on reading.
    aliases: frozenset[str] = frozenset()
    partition_key: str = ""
    sorting_key: str = ""
    primary_key: str = ""
    storage_policy: str = ""
    rows: int | None = None
    bytes: int = 0
    # Seconds since it was created or altered.
    age: int = 0
    replicas: int = 1
    # Someone ran UPDATE or DELETE on it.
    mutated: bool = False
    # Its first rows are gone, as after TRUNCATE.
    trimmed: bool = False
    has_patches: bool = False
    # Indexes, projections, codecs and the like, in words.
    additions: tuple[str, ...] = ()
    mark: Mark | None = None

    @property
    def is_view(self) -> bool:
        """Whether it only shows or passes on the rows of others, as a dictionary does too."""
        return self.engine in ("View", "MaterializedView", "Dictionary")

    @property
    def identity(self) -> str:
        """Changes when it is rebuilt. The UUID of a scheduled model's table changes with each refresh too."""
        return f"built at {self.built.built_at}" if self.built and self.built.schedule else self.uuid

    @property
    def is_work(self) -> bool:
        return self.name.startswith(WORK_PREFIX)

    @property
    def has_ttl(self) -> bool:
        return " TTL " in self.engine_full

    @property
    def looks_whole(self) -> bool:
        """Of a model's table: nothing shows that rows have been changed, expired or removed."""
        is_smaller = (self.rows or 0) < self.definition.rows
        return not (self.mutated or self.trimmed or is_smaller or self.has_ttl)

    @property
    def marked(self) -> Mark:
        assert self.mark, f"{self.name} has no mark"
        return self.mark

    @property
    def definition(self) -> Definition:
        assert self.marked.definition, f"{self.name} is not a model"
        return self.marked.definition

    @property
    def built(self) -> Definition | None:
        """None for a relation that is no model's."""
        return self.mark.definition if self.mark else None

    def details(self, kind: type[D]) -> D:
        """Blank for a relation that has no mark, or the mark of another role."""
        return self.mark.details_as(kind) if self.mark else kind()


@frozen
class Dependent:
    """A view or dictionary, in any database, that names this database and is not StreamBuild's."""

    database: str
    name: str
    statement: str
    select: str


@frozen
class Arrivals:
    """What has reached a source against what its table still holds, in rows by hour since 1970."""

    tallied: Mapping[int, int] = field(default_factory=dict)
    held: Mapping[int, int] = field(default_factory=dict)
    # Cutoff, in seconds, to the held rows that are older.
    older: Mapping[int, int] = field(default_factory=dict)
    # Of the tallied rows, those that were a second arrival of a row which is held once.
    repeats: Mapping[int, int] = field(default_factory=dict)
    redelivered: bool = False
    # The view whose error keeps the consumer from committing.
    stalled_by: str | None = None
    # The oldest replay time in the batch that stalls it.
    stalled_since: int | None = None

    @property
    def rows(self) -> int:
        return sum(self.held.values())

    @property
    def repeated_rows(self) -> int:
        return sum(self.repeats.values())

    def repeats_since(self, built: Definition) -> int:
        """The rows that a model has counted twice since it was built."""
        return max(0, self.repeated_rows - built.repeats)

    def gone_since(self, built: Definition) -> int:
        """The rows that a model reflects and that its source no longer holds."""
        return self.missing() - built.skipped - self.repeats_since(built)

    def held_before(self, moment: int) -> int:
        """Exact for a cutoff that was measured; otherwise to the last whole hour."""
        whole_hours = (rows for hour, rows in self.held.items() if (hour + 1) * 3600 <= moment)
        return self.older[moment] if moment in self.older else sum(whole_hours)

    def missing(self, since: int | None = None) -> int:
        """Rows that arrived and are gone; with `since`, only in the hours that start later."""
        return sum(
            max(0, rows - self.held.get(hour, 0))
            for hour, rows in self.tallied.items()
            if since is None or hour * 3600 >= since
        )


@frozen(kw_only=True)
class Catalog:
    database: str
    version: tuple[int, int]
    now: int
    # None before the database exists.
    database_engine: str | None = None
    replicas: int = 1
    cloud: bool = False
    # Name to its number of shards.
    clusters: Mapping[str, int] = field(default_factory=dict)
    # 0 is no limit.
    drop_limit: int = 0
    free_bytes: int | None = None
    relations: Mapping[str, Relation] = field(default_factory=dict)
    # Name to UUID.
    detached: Mapping[str, str] = field(default_factory=dict)
    dependents: tuple[Dependent, ...] = ()
    arrivals: Mapping[str, Arrivals] = field(default_factory=dict)
    # A sink's outbox to the rows that wait in it. Read only for the plans that need it.
    backlogs: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def _by_role(self) -> Mapping[Role, list[Relation]]:
        by_role: dict[Role, list[Relation]] = {}
        for relation in self.relations.values():
            if relation.mark and not relation.is_work:
                by_role.setdefault(relation.mark.role, []).append(relation)
        return by_role

    def marked(self, role: Role, project: str | None = None) -> Iterator[Relation]:
        return (found for found in self._by_role.get(role, ()) if project in (None, found.marked.project))

    def arrivals_at(self, source: str | None) -> Arrivals:
        """Empty for a source that was not measured."""
        return self.arrivals.get(source or "", Arrivals())

    def has(self, name: str) -> bool:
        return name in self.relations or name in self.detached

    @property
    def work(self) -> list[Relation]:
        return [relation for relation in self.relations.values() if relation.is_work]
