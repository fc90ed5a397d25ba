"""Writes the queries that measure what removed rows have contributed to the tables that keep it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from streambuild.catalog import Relation
from streambuild.planner.layout import Layout
from streambuild.planner.operations.proofs import Unit
from streambuild.planner.operations.removals import Measure
from streambuild.planner.recomputation import CannotJudge, Recomputation, recomputations
from streambuild.sql.merging import shape_of
from streambuild.sql.stand_ins import with_stand_ins


def ways_to(layout: Layout, table: Relation) -> list[Recomputation]:
    """A recomputation from the source, and then one from each table between the two."""
    with suppress(CannotJudge):
        whole = recomputations(layout, table)[-1]
        above = enumerate(whole.path[:-1], 1)
        return [whole, *(Recomputation(layout, whole.source, at, whole.path[depth:]) for depth, at in above)]
    return []


def recomputed_from(way: Recomputation, rows: str) -> str:
    """What the model gives if its origin holds only `rows`, a subquery."""
    select = way.select(way.queries[-1].query, first_landings=False)
    return with_stand_ins(f"SELECT * FROM {select}", way.layout.catalog.database, {way.origin.name: rows})


def measures(
    layout: Layout, table: Relation, removed: Mapping[str, str], deleted: str | None
) -> Iterator[Measure]:
    """`removed` has a subquery for each table that loses rows. `deleted` picks those that `table` loses."""
    for way in ways_to(layout, table):
        if way.origin.name not in removed:
            continue
        numbers = {Unit("row"): "count()", Unit("period"): "1"} | _merged_numbers(way)
        by_bucket = (
            f"SELECT [{', '.join(f'toInt128({sql})' for sql in numbers.values())}] AS _streambuild_numbers "
            f"FROM ({recomputed_from(way, removed[way.origin.name])}) "
            f"WHERE NOT ({deleted or 0}) GROUP BY {way.bucketing.sql}"
        )
        yield Measure(
            model=table.marked.name,
            uuid=table.uuid,
            units=tuple(unit.name for unit in numbers),
            select=f"SELECT sumForEach(_streambuild_numbers) FROM ({by_bucket})",
        )


def _merged_numbers(way: Recomputation) -> dict[Unit, str]:
    if not way.storage.collapses:
        return {}
    counts = shape_of(way.table, way.storage, way.queries[-1].unrepeatable, lambda *_: True).counts
    return {Unit("key"): "count()"} | {Unit("total", name): sql for name, sql in counts.items()}
