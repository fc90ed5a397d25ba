"""Works out how to recompute a live model: from which table, over which range, and with what doubts."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache

from streambuild.catalog import Relation, Storage
from streambuild.catalog.details import FileDetails
from streambuild.compiler.repeatability import Repeatability
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.planner.erasure.records import not_erased
from streambuild.planner.layout import Layout
from streambuild.project.sources import AdoptedSource, FileSource, StreamSource
from streambuild.sql import landing, merging, names, replay
from streambuild.sql.column_types import as_stored, base_type
from streambuild.sql.ddl import Ddl
from streambuild.sql.engines import Expiry, expiries, expiry_condition
from streambuild.sql.expressions import column_names
from streambuild.sql.query import Binding, Query, Reference, subquery
from streambuild.sql.quoting import identifier
from streambuild.sql.references import parse_query
from streambuild.sql.times import negated, within_any
from streambuild.wording import format_time

# Matches an aggregate that cannot make a rolled-up row newer than the rows that it replaces.
_KEEPS_AGE = re.compile(r"(?i)((min|max|any|anyLast|toDate\w*|toStartOf\w+)\()+`?\w+`?\)+")


class CannotJudge(StreamBuildError):
    """The message completes "It cannot be judged, because"."""


@frozen
class Bucketing:
    # `hour`, `partition`, a Date column, `day of <column>` or `whole table`.
    name: str
    sql: str


@frozen
class Recomputation:
    layout: Layout
    source: StreamSource
    # The source's table, or the table of a model that keeps every row that it produced.
    origin: Relation
    # The models after the origin, down to the one that is recomputed. Their live SQL is used.
    path: tuple[Relation, ...]

    @property
    def table(self) -> Relation:
        return self.path[-1]

    @property
    def storage(self) -> Storage:
        assert self.table.definition.storage
        return self.table.definition.storage

    @property
    def starts_at_source(self) -> bool:
        return self.origin.name == self.source.relation

    @cached_property
    def queries(self) -> list[Repeatability]:
        found: list[Repeatability] = []
        for table in self.path:
            inherited = found[-1].unrepeatable if found else frozenset()
            found.append(_repeatability(table.definition.query, inherited))
        return found

    def select(self, last: Query, *, first_landings: bool) -> str:
        """A subquery that recomputes the model from the origin.

        `last` is the model's query, or a variant of it.
        """
        ddl = Ddl(self.layout.catalog.database)
        rows = ddl.name(self.origin.name)
        if first_landings and self.starts_at_source:
            condition = replay.is_first_landing(subquery(replay.later_landings(rows)))
            rows = replay.rows_where(rows, (column.name for column in self.origin.columns), [condition])
        if self.starts_at_source and (
            counted := not_erased(self.layout.catalog, self.source.name, self.origin)
        ):
            rows = replay.rows_where(rows, (column.name for column in self.origin.columns), counted)
        for table, query in zip(self.path, [*(each.query for each in self.queries[:-1]), last], strict=True):
            rows = subquery(as_stored(self._render(table, query, rows, ddl), table.definition.columns))
        return rows

    def selects(self) -> Iterator[str]:
        """The recomputation, then one with each earlier query for the times that it may have written."""
        kept = self.table.definition.kept
        yield self.select(self.queries[-1].query, first_landings=False)
        for text in kept.earlier_queries if kept else ():
            rows = self.select(parse_query(text), first_landings=False)
            yield f"(SELECT * FROM {rows} WHERE {negated(self._is_current or '0')})"

    @cached_property
    def _is_current(self) -> str | None:
        """SQL that is true for the rows which the present query has written. None if it wrote them all."""
        kept = self.table.definition.kept
        if kept is None or kept.current is None:
            return None
        column = next((each for each in self.table.columns if each.name == kept.time_column), None)
        return within_any(column, kept.current) if column else "0"

    def _render(self, table: Relation, query: Query, driving: str, ddl: Ddl) -> str:
        def bind(reference: Reference) -> Binding:
            read = table.definition.reads[reference.name]
            rows = ddl.name(read) if reference.ref_type else driving
            if source := self.layout.graph.sources.get(reference.name):
                return self.layout.bind_source(source, rows, query)
            mark = self.layout.catalog.relations[read].mark
            return Binding(rows, mark.definition.relation if mark and mark.definition else read)

        return query.render(bind)

    @cached_property
    def seconds(self) -> str | None:
        """SQL for a row's replay time. None unless each row of the model keeps the time of its source row."""
        column, storage = self.source.time_column, self.table.definition.storage
        carried = all(column in table.definition.passed_times for table in _chain(self.layout, self.table))
        if not carried or (storage and storage.collapses) or any(query.aggregates for query in self.queries):
            return None
        return landing.column_seconds(column)

    @cached_property
    def since(self) -> int | None:
        """The start of the latest replay window on the path.

        Older rows were left out, or made by older SQL.
        """
        return max(filter(None, (table.definition.since for table in self.path)), default=None)

    @cached_property
    def bucketing(self) -> Bucketing:
        table, storage = self.table, self.table.definition.storage
        unrepeatable = self.queries[-1].unrepeatable
        if self.seconds:
            return Bucketing("hour", f"toString(intDiv({self.seconds}, 3600))")
        if table.partition_key and unrepeatable.isdisjoint(column_names(table.partition_key)):
            return Bucketing(
                "partition", f"CAST(ifNull(toString(({table.partition_key})), 'NULL'), 'String')"
            )
        keys = merging.expressions_of(table.sorting_key)
        for column in sorted(table.columns, key=lambda column: column.name not in keys):
            is_usable = column.name not in unrepeatable and (
                column.name in keys or not (storage and storage.collapses)
            )
            if is_usable and base_type(column.type).startswith("Date"):
                name = f"day of {column.name}" if "Time" in column.type else column.name
                day = f"ifNull(toString(toDate32({identifier(column.name)})), 'NULL')"
                return Bucketing(name, f"CAST({day}, 'String')")
        return Bucketing("whole table", "materialize('all')")

    def conditions(self, emptied_hours: list[int]) -> str:
        """A condition for the rows that both the table and its input should still hold.

        `emptied_hours` are the hours of which the source has no row left.
        """
        storage, conditions = self.table.definition.storage, []
        if storage and storage.ttl:
            conditions.append(f"NOT ifNull({expiry_condition(storage.ttl)}, 0)")
        if self.seconds and self.since:
            conditions.append(f"{self.seconds} >= {self.since}")
        if self.seconds and emptied_hours:
            conditions.append(f"intDiv({self.seconds}, 3600) NOT IN {emptied_hours}")
        return " AND ".join(filter(None, [*conditions, self._is_current])) or "1"

    def doubts(self) -> Iterator[str]:
        """Reasons why a correct table may still differ from its recomputation."""
        storage = self.storage
        replacing = storage.family == "ReplacingMergeTree"
        yield from self.changing_inputs()
        for table, query in zip(self.path, self.queries, strict=True):
            if obstacle := query.obstacle(keeps_one_row_per_key=replacing):
                yield self._place(table) + obstacle
            if query.aggregates and table is not self.table:
                yield f"it was fed the partial rows of {table.marked.name}, an aggregate"
        if self.queries[-1].aggregates and not storage.collapses:
            yield f"{storage.family} keeps one partial aggregate per insert"
        if self.queries[-1].aggregates and not self.origin.rows and not self.table.rows:
            yield "an aggregate gives a row even for an input that has none"
        if self.since and not self.seconds:
            yield f"it was replayed only from {format_time(self.since)}, and its rows do not carry that time"
        if storage.collapses:
            yield from self._merge_doubts()
        if any(map(_may_renew_rows, expiries(storage.ttl or ""))):
            yield "its TTL rolls rows up and gives them a new time"
        if self.starts_at_source and isinstance(self.source, AdoptedSource) and self.origin.mutated:
            yield f"rows of {self.origin.name} have been updated or deleted"

    def kept_rows(self) -> Iterator[str]:
        """More reasons, which come from rows that were kept when the table or one above it was changed."""
        for table in self.path[:-1]:
            if (kept := table.definition.kept) and kept.current is not None:
                yield f"{table.marked.name}, which feeds it, holds rows of an earlier query"
        if any(table.definition.from_merged_rows for table in self.path):
            yield "it was filled from a table that merges or expires its rows"
        kept, keys = self.table.definition.kept, merging.key_columns(self.table)
        if kept and self._is_current and self.storage.collapses and kept.time_column not in keys:
            yield "a kept row may have replaced a recomputed one"

    def changing_inputs(self) -> Iterator[str]:
        """Of the doubts, those about joined tables that may have changed since a row was computed."""
        for table, query in zip(self.path, self.queries, strict=True):
            yield from (self._place(table) + reason for reason in self._changing_inputs(table, query.query))

    def _place(self, table: Relation) -> str:
        return "" if table is self.table else f"in {table.marked.name}, "

    @property
    def has_steady_buckets(self) -> bool:
        """Whether a row falls in the same bucket however its input was divided into inserts."""
        *above, last = self.queries
        names = {column.name for column in self.table.columns}
        varying = {name for query in above for name in query.aggregated if name in names} | last.aggregated
        return varying.isdisjoint(column_names(self.bucketing.sql))

    @property
    def aggregated_key(self) -> str | None:
        """A column of the merge key that each insert computes on its own, such as the day of `min(t)`."""
        storage, keys = self.table.definition.storage, merging.key_columns(self.table)
        return (
            min(keys & self.queries[-1].aggregated, default=None) if storage and storage.collapses else None
        )

    def _merge_doubts(self) -> Iterator[str]:
        storage, keys = self.storage, merging.key_columns(self.table)
        arguments = merging.engine_arguments(storage)
        replacing = storage.family == "ReplacingMergeTree"
        if varying := keys & self.queries[-1].unrepeatable:
            yield f"its key `{min(varying)}` gets another value each time"
        expires_by = {name for rule in expiries(storage.ttl or "") for name in _deciding_columns(rule)}
        if not expires_by <= keys | set(arguments[:replacing]):
            yield "its TTL may have removed a part of a key's rows"
        if replacing and len(arguments) > 1:
            yield "merges may have removed its deleted rows"

    def _changing_inputs(self, table: Relation, query: Query) -> Iterator[str]:
        for name in {reference.name for reference in query.references if reference.ref_type}:
            lookup = self.layout.catalog.relations[table.definition.reads[name]]
            if not isinstance(self.layout.graph.sources.get(name), FileSource):
                yield f"each row was joined to {name} as that stood at the time"
            # The file may also have changed and changed back.
            elif (
                table.definition.lookups.get(name) != lookup.details(FileDetails).digest
                or lookup.age + 2 < table.age
            ):
                yield f"older rows were joined to older content of {name}"


def recomputations(
    layout: Layout,
    table: Relation,
    may_start_at: Callable[[str], bool] = lambda _: True,
    reads: Collection[str] = (),
) -> list[Recomputation]:
    """One from the nearest model that has kept all rows, if there is one, and then one from the source.

    The tables in `reads` count as such models, because a build is about to read them.
    """
    built = table.definition
    source = layout.graph.sources.get(built.source or "")
    if built.storage is None:
        raise CannotJudge(f"a {built.kind} holds no rows" + " of its own" * bool(built.dictionary))
    if built.schedule and built.source is None:
        raise CannotJudge("it is scheduled, so it shows its inputs as they were at a refresh")
    if source is None:
        raise CannotJudge(f"its source {built.source} is no longer in the project")
    if not isinstance(source, StreamSource):
        raise CannotJudge("PostgreSQL keeps no history to recompute it from")
    chain = list(_chain(layout, table))[::-1]
    if shared := next((each for each in chain if layout.pipes_into(each.name)), None):
        raise CannotJudge(f"several models fill {shared.name}")
    origin = layout.catalog.relations.get(source.relation)
    if origin is None:
        raise CannotJudge(f"{source.relation} is gone")
    if isinstance(source, AdoptedSource) and not origin.engine.endswith("MergeTree"):
        raise CannotJudge(
            f"{origin.name} is a {origin.engine} table, which need not hold what passed through it"
        )
    anchors = [
        index
        for index, parent in enumerate(chain[:-1])
        if parent.name in reads or (_holds_all(parent) and may_start_at(parent.marked.name))
    ]
    nearest = [Recomputation(layout, source, chain[at], tuple(chain[at + 1 :])) for at in anchors[-1:]]
    return [*nearest, Recomputation(layout, source, origin, tuple(chain))]


# A query is on the path of every model below it.
@lru_cache(maxsize=256)
def _repeatability(query: str, inherited: frozenset[str]) -> Repeatability:
    return Repeatability(parse_query(query), inherited)


def _chain(layout: Layout, table: Relation) -> Iterator[Relation]:
    """The table, then the tables that drive it, up to the source's first model."""
    while True:
        built = table.definition
        for read in built.reads.values():
            if read not in layout.catalog.relations and read != names.stream(built.source or ""):
                raise CannotJudge(f"{read}, which {table.marked.name} reads, is gone")
        yield table
        if built.driving == built.source:
            return
        table = layout.catalog.relations[built.reads[built.driving or ""]]
        if not (table.mark and table.mark.definition):
            raise CannotJudge(f"{table.name} was replaced by hand")


def _holds_all(table: Relation) -> bool:
    return table.definition.anchor and not table.definition.windowed and table.looks_whole


def _deciding_columns(rule: Expiry) -> set[str]:
    return column_names(f"{rule.time}, {rule.only}")


def _may_renew_rows(rule: Expiry) -> bool:
    """Whether a row that this rule has rolled up could pass for one that has not expired."""
    values = (rule.assigned[name] for name in _deciding_columns(rule) if name in rule.assigned)
    return not all(_KEEPS_AGE.fullmatch(value.replace(" ", "")) for value in values)
