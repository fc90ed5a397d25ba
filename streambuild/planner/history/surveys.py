"""Plans a survey: a comparison, by time, of what a table holds with what its live SQL gives today.

Where the table holds more, it holds history, which must be kept and not recomputed.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field, replace

from streambuild.catalog import Column, Relation
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Model
from streambuild.compiler.time_columns import is_merge_key
from streambuild.frozen import frozen
from streambuild.planner.erasure.records import residue
from streambuild.planner.history.division import old_values
from streambuild.planner.operations.proofs import Unit
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin, new_rows
from streambuild.planner.rebuild.proofs import foreign_numbers, own_numbers
from streambuild.planner.recomputation import CannotJudge, Recomputation, recomputations
from streambuild.project.sources import StreamSource
from streambuild.sql.merging import merge_key
from streambuild.sql.quoting import Scalar, identifier
from streambuild.sql.times import seconds_of, within


@frozen
class Rows:
    # A table, or a subquery in brackets.
    sql: str
    # SQL for a row's time.
    time: str


@frozen(kw_only=True)
class Survey:
    table: Relation
    column: Column
    held: Rows
    # One for each query that has written the table. Any of them may account for a row.
    given: tuple[Rows, ...]
    # The new SQL, for when the live SQL throws on its input.
    fallback: Rows | None
    numbers: Mapping[Unit, str]
    # Set where a key's latest row may lie at any time, so that only looking for each row shows a surplus.
    row_key: str | None = None
    # The table that the rows are recomputed from.
    origin: Relation | None
    source: StreamSource
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    # As in a proof.
    residue: Mapping[str, int] = field(default_factory=dict)

    @property
    def reads_source(self) -> bool:
        return self.origin is not None and self.origin.name == self.source.relation

    @property
    def counts_rows(self) -> bool:
        """Whether it would notice that only some of a bucket's input is gone."""
        replaces = self.table.engine.endswith("ReplacingMergeTree")
        return any(
            unit.kind in ("row", "total") or (replaces and unit.kind == "key") for unit in self.numbers
        )

    def measure(self, rows: Rows, span: Span, width: int) -> str:
        """Gives the start of each bucket of `width` seconds, and its numbers."""
        numbers = ", ".join(f"toInt128({sql})" for sql in self.numbers.values())
        return (
            f"SELECT toInt64(floor({seconds_of(rows.time)} / {width})) * {width} AS _streambuild_bucket, "
            f"[{numbers}] AS _streambuild_numbers FROM {self._within(rows, span)} GROUP BY "
            "_streambuild_bucket"
        )

    def unmatched(self, given: tuple[Rows, ...], span: Span) -> str:
        """Gives the first and last time, and the number, of the held rows that are not among the given."""
        sides = (
            f"SELECT {seconds_of(rows.time)} AS _streambuild_second, {self.row_key} AS _streambuild_key, "
            f"{int(rows is not self.held)} AS _streambuild_is_given FROM {self._within(rows, span)}"
            for rows in (self.held, *given)
        )
        return (
            "SELECT min(_streambuild_second) AS first, max(_streambuild_second) AS last, count() AS rows "
            f"FROM (SELECT _streambuild_second FROM ({' UNION ALL '.join(sides)}) "
            "GROUP BY _streambuild_second, _streambuild_key HAVING NOT max(_streambuild_is_given))"
        )

    def _within(self, rows: Rows, span: Span) -> str:
        return f"{rows.sql} WHERE {within(self.column, span, rows.time)}"


def plan_survey(
    closure: Closure, model: Model, old: Relation, column: Column, origins: Mapping[str, Origin]
) -> Survey:
    layout, old_time = closure.draft.layout, f"({old_values(model, old)[column.name]})"
    source = layout.graph.sources[model.source or ""]
    assert isinstance(source, StreamSource) and model.storage
    select = new_rows(closure, model, origins)
    survey = Survey(
        table=old,
        column=column,
        held=Rows(closure.draft.ddl.name(old.name), old_time),
        given=(),
        fallback=Rows(select, identifier(column.name)) if select else None,
        numbers=foreign_numbers(old, model.query, model.columns, model.storage)[0],
        origin=layout.catalog.relations.get(source.relation),
        source=source,
        settings=model.replay_settings,
    )
    if old.built:
        survey = replace(survey, residue=residue(layout.catalog, old))
        with suppress(CannotJudge):
            way = _way_from_origin(closure, model, old, origins)
            given = tuple(Rows(select, old_time) for select in way.selects())
            survey = replace(survey, given=given, numbers=own_numbers(way), origin=way.origin)
    if old.engine.endswith("ReplacingMergeTree") and not is_merge_key(model, column):
        return replace(survey, row_key=merge_key(old))
    return survey


def _way_from_origin(
    closure: Closure, model: Model, old: Relation, origins: Mapping[str, Origin]
) -> Recomputation:
    """From the table whose rows will feed the model: the nearest that this build keeps or leaves alone."""
    layout, name = closure.draft.layout, origins[model.name].name
    while name in closure.models and name not in closure.keeping:
        name = origins[name].name
    table = closure.present_table(name)
    return recomputations(layout, old, lambda _: False, reads={table.name} if table else ())[0]
