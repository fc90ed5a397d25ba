"""Settles the range that a model recomputes, from what was asked and what a survey found."""

from collections.abc import Iterable, Mapping

from streambuild.catalog import Column, Relation
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.repeatability import Repeatability
from streambuild.compiler.time_columns import candidates, derivation, time_column_of
from streambuild.errors import Diagnostic, Refused
from streambuild.frozen import frozen
from streambuild.planner.history.division import why_not_split
from streambuild.planner.history.surveys import Survey
from streambuild.planner.layout import Layout
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin
from streambuild.planner.rebuild.windows import clear_of_ttl
from streambuild.sql.engines import engine_ttl, expiries, retention_seconds
from streambuild.sql.times import HOUR, first_value, last_value, seconds_of


@frozen
class Wanted:
    span: Span
    # The user named its start, so the build is refused if that cannot be had. Any other start gives way.
    is_firm: bool = False
    # It is what the parent's range comes to in this model.
    follows_input: bool = False


def column_to_split_by(
    graph: Graph, model: Model, tables: Iterable[Relation], is_needed: bool, is_first: bool
) -> Column | None:
    """`is_first`: this build keeps no rows of its driving input, from which it could be refilled whole."""
    column, found = time_column_of(model), candidates(model)
    if column is None and (is_needed or (found and is_first)):
        listed = ", ".join(f"`{each.name}`" for each in found)
        message = (
            f"has several times to split its rows by: {listed}"
            if found
            else "has no time to split its rows by"
        )
        hint = (
            f"Name one in its header, such as `time_column {found[0].name}`."
            if found
            else "Give it a Date or DateTime output that comes from its input, or use --forward-only."
        )
        raise Refused([Diagnostic(f"`{model.name}` {message}.", model.file, hint=hint)])
    for table in tables:
        if column and (obstacle := why_not_split(graph, model, table, column)):
            if not is_first:
                return None
            hint = (
                f'Say what it is for the kept rows, as in `columns ({column.name} (backfill "..."))`. '
                "Or name another `time_column`, or use --forward-only."
            )
            raise Refused(
                [Diagnostic(f"`{model.name}` cannot be split by time: {obstacle}.", model.file, hint=hint)]
            )
    return column


def derived_span(model: Model, column: Column, parent: Column, span: Span) -> str | None:
    """A query for the span of a child's rows that come from this span of its parent, if that is known."""
    if (derive := derivation(Repeatability(model.query), column.name, parent.name)) is None:
        return None

    def seconds(value: str) -> str:
        return seconds_of(derive(f"CAST({value} AS {parent.type})"))

    start = "NULL" if span.start is None else seconds(first_value(parent, span.start))
    end = "NULL" if span.end is None else f"{seconds(last_value(parent, span.end))} + 1"
    return f"SELECT {start} AS start, {end} AS end"


def last_thinned(layout: Layout, survey: Survey) -> int | None:
    """The end of the last hour of which the table that is recomputed from is known to have lost rows."""
    if survey.origin and not survey.reads_source:
        span = retention_seconds(engine_ttl(survey.origin.engine_full))
        return layout.catalog.now - span if span else None
    arrivals = layout.catalog.arrivals_at(survey.source.name)
    thinned = (
        hour
        for hour, rows in arrivals.tallied.items()
        if arrivals.held.get(hour, 0) + arrivals.repeats.get(hour, 0) < rows
    )
    return max(((hour + 1) * HOUR for hour in thinned), default=None)


def last_expired_above(closure: Closure, model: Model, origins: Mapping[str, Origin]) -> int | None:
    """Up to when the TTL of a new table, through which the model is fed, removes rows that a survey sees."""
    now, name, limits = closure.draft.catalog.now, origins[model.name].name, []
    while parent := closure.models.get(name):
        ttl = parent.storage.ttl if parent.storage else None
        if closure.expires_more(name) if name in closure.keeping else expiries(ttl or ""):
            limits.append(clear_of_ttl(now, ttl) or now)
        name = "" if name in closure.keeping else origins[name].name
    return max(limits, default=None)


def may_miss_a_loss(survey: Survey, span: Span) -> bool:
    """Whether a bucket of the span could have lost part of its input, and show no surplus."""
    kept = survey.table.built.kept if survey.table.built else None
    # One query's rows could make up for what another's lack.
    is_mixed = kept and kept.earlier_queries and all(span.within(each) != span for each in kept.current or ())
    return bool(is_mixed) or not (survey.counts_rows or survey.row_key)
