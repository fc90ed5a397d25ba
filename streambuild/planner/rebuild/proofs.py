"""Plans the proof that a table holds no history: no row that its live SQL, over today's input, lacks.

The live SQL is used because a new WHERE drops rows on purpose. A table that is taken over has none, so the
new SQL stands in for it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from streambuild.catalog import Column, Definition, Relation, Storage
from streambuild.compiler.repeatability import Repeatability
from streambuild.frozen import frozen
from streambuild.planner.erasure.records import residue
from streambuild.planner.history.sameness import has_same_keys
from streambuild.planner.layout import Layout
from streambuild.planner.operations.proofs import Proof, Unit
from streambuild.planner.recomputation import CannotJudge, Recomputation, recomputations
from streambuild.project.sources import StreamSource
from streambuild.sql.column_types import base_type
from streambuild.sql.engines import expiry_condition
from streambuild.sql.expressions import column_names
from streambuild.sql.merging import shape_of
from streambuild.sql.query import Query
from streambuild.sql.quoting import identifier
from streambuild.sql.references import parse_query

# A row that its TTL removes this soon is no history. It could also expire between two measurements.
_EXPIRY_MARGIN = 6 * 3600
_WHOLE_TABLE = "'all'"
_ROWS = {Unit("row"): "count()"}
_PRESENCE = {Unit("period"): "1"}


@frozen
class Successor:
    """The table that is to take another's place."""

    # As SQL.
    table: str
    definition: Definition


@frozen
class _Measure:
    bucket: str
    # What each number counts, to its SQL.
    numbers: dict[Unit, str]
    conditions: Sequence[str] = ()

    def of(self, rows: str) -> str:
        numbers = ", ".join(f"toInt128({sql})" for sql in self.numbers.values())
        return (
            f"SELECT {self.bucket} AS _streambuild_bucket, [{numbers}] AS _streambuild_numbers FROM {rows} "
            f"WHERE {' AND '.join(self.conditions) or 1} GROUP BY _streambuild_bucket"
        )


def prove_model(
    layout: Layout,
    live: Relation,
    successor: Successor | None,
    may_start_at: Callable[[str], bool],
    reads: Collection[str] = (),
    only: str | None = None,
) -> Proof | None:
    """None where nothing can be shown.

    `may_start_at` tells which models' rows outlast the change, and `reads` are the tables that the successor
    is filled from. `only` is a condition for the rows to prove.
    """
    built = live.definition
    if not (live.rows and built.storage):
        return None
    with suppress(CannotJudge):
        return _prove(recomputations(layout, live, may_start_at, reads), successor, only)
    return None


def prove_kept(layout: Layout, live: Relation, successor: Successor, only: str | None = None) -> Proof | None:
    """Shows that the successor has the rows which it was to keep, and that nobody has added any since."""
    built, wanted = live.definition, successor.definition
    assert built.storage and wanted.storage
    if not has_same_keys(built.storage, wanted.storage) and wanted.storage.collapses:
        return None
    proof = prove_model(layout, live, successor, lambda _: False, only=only)
    return proof and replace(
        proof,
        recomputations=(),
        is_thinned=False,
        residue={},
        lack="its next table lacks",
        doubt=None if wanted.kept and wanted.kept.stays_alike else "the new query gives other rows",
    )


def own_numbers(way: Recomputation) -> dict[Unit, str]:
    storage = way.storage
    # With such doubts an insert at a time gives other numbers than all at once, so only a period counts.
    if _artefacts(way):
        return _PRESENCE
    return _merged_numbers(way.table, storage, way.queries[-1]) if storage.collapses else _ROWS


def foreign_numbers(
    old: Relation, query: Query, columns: Sequence[Column], storage: Storage
) -> tuple[dict[Unit, str], list[str]]:
    """What can be compared between a table and a model that takes it over, and the times that both have."""
    repeatability = Repeatability(query)
    types = {column.name: base_type(column.type) for column in old.columns}
    shared = [
        column for column in columns if column.name in types and column.name not in repeatability.unrepeatable
    ]
    keys = ", ".join((*storage.order_by, storage.partition_by or ""))
    numbers, candidates = _ROWS, shared
    if storage.collapses and column_names(keys) <= {column.name for column in shared}:
        like_old = Relation(
            name=old.name,
            engine=old.engine,
            columns=tuple(shared),
            sorting_key=", ".join(storage.order_by),
            partition_key=storage.partition_by or "",
        )
        numbers = _merged_numbers(like_old, storage, repeatability)
        candidates = [column for column in shared if column.name in column_names(keys)]
    return numbers, [
        column.name
        for column in candidates
        if base_type(column.type).startswith("Date")
        and types[column.name].startswith("Date")
        and column.name not in repeatability.aggregated
    ]


def _is_alike(built: Definition, wanted: Definition) -> bool:
    if wanted.kept:
        return wanted.kept.stays_alike
    return (wanted.fingerprint, wanted.source) == (built.fingerprint, built.source)


def _artefacts(way: Recomputation) -> set[str]:
    return set(way.doubts()) - set(way.changing_inputs())


def _prove(ways: Sequence[Recomputation], successor: Successor | None, only: str | None) -> Proof | None:
    nearest, layout, live = ways[0], ways[0].layout, ways[0].table
    built, wanted = live.definition, successor.definition if successor else None
    # Rows from before these moments were or will be copied, not computed.
    copied = [
        made.since
        for made in (*(table.definition for table in nearest.path), wanted)
        if made and made.since and not made.windowed
    ]
    if copied and not nearest.seconds:
        return None
    conditions = [f"{nearest.seconds} >= {max(copied)}"] if copied else []
    conditions += _unexpired(layout, live, [built.storage, wanted.storage if wanted else None])
    explanations = [reason for way in ways for reason in way.changing_inputs()]
    if layout.catalog.arrivals_at(built.source).repeats_since(built):
        explanations.append(f"{built.source} has taken in rows twice")
    conditions += [only] if only else []
    numbers = own_numbers(nearest)
    measure = _Measure(
        nearest.bucketing.sql if nearest.has_steady_buckets else _WHOLE_TABLE, numbers, conditions
    )
    return Proof(
        model=live.marked.name,
        table=live.name,
        held=measure.of(identifier(layout.catalog.database, live.name)),
        units=tuple(numbers),
        successor=measure.of(successor.table) if successor else None,
        successor_is_alike=wanted is not None and _is_alike(built, wanted),
        recomputations=tuple(measure.of(select) for way in ways for select in way.selects()),
        lack=f"its SQL does not give from what {built.source} holds now",
        doubt=next(iter(explanations), None),
        is_thinned=not (live.looks_whole or live.has_ttl or built.since or built.gap or _artefacts(nearest)),
        residue=residue(layout.catalog, live),
        source=nearest.source,
    )


def prove_taken_over(layout: Layout, old: Relation, successor: Successor, select: str | None) -> Proof | None:
    """`select` is the new SQL over the input as it is now, in brackets, if that can run before the build."""
    wanted = successor.definition
    if not old.rows or wanted.storage is None:
        return None
    numbers, times = foreign_numbers(old, parse_query(wanted.query), wanted.columns, wanted.storage)
    # Whole days since 1970, which two columns agree on whatever their time zones.
    bucket = (
        f"ifNull(toString(intDiv(toInt64(toDateTime64({identifier(times[0])}, 0, 'UTC')), 86400)), '')"
        if times
        else _WHOLE_TABLE
    )
    measure = _Measure(bucket, numbers, list(_unexpired(layout, old, [wanted.storage])))
    source = layout.graph.sources.get(wanted.source or "")
    return Proof(
        model=wanted.relation,
        table=old.name,
        held=measure.of(identifier(layout.catalog.database, old.name)),
        units=tuple(numbers),
        successor=measure.of(successor.table),
        successor_is_alike=True,
        recomputations=(measure.of(select),) if select else (),
        lack=f"the model does not give from what {wanted.source} holds now",
        source=source if isinstance(source, StreamSource) else None,
    )


def _merged_numbers(table: Relation, storage: Storage, query: Repeatability) -> dict[Unit, str]:
    """Those that do not depend on how far merges have got: the keys, and the totals that only grow."""
    shape = shape_of(
        table,
        storage,
        query.unrepeatable,
        lambda column, function: not query.aggregates or query.combining.get(column) == function,
    )
    # An estimate, but the same for the same keys, and with little memory.
    keys = f"uniqCombined64(18)(toString(tuple({', '.join(['0', *shape.keys])})))"
    return {Unit("key"): keys} | {Unit("total", name): sql for name, sql in shape.counts.items()}


def _unexpired(layout: Layout, table: Relation, storages: Sequence[Storage | None]) -> Iterator[str]:
    moment = f"toDateTime({layout.catalog.now + _EXPIRY_MARGIN})"
    for ttl in dict.fromkeys(storage.ttl for storage in storages if storage and storage.ttl):
        condition = expiry_condition(ttl, moment)
        if column_names(condition) <= {column.name for column in table.columns}:
            yield f"NOT ifNull({condition}, 0)"
