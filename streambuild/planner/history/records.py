"""Writes into a table's mark what it must remember of the rows that it keeps."""

from dataclasses import replace

from streambuild.catalog import Arrivals, Definition, Relation
from streambuild.catalog.definition import Kept
from streambuild.catalog.spans import Span, joined
from streambuild.compiler.graph import Model
from streambuild.planner.history.choices import Choice
from streambuild.planner.history.division import Division
from streambuild.planner.history.sameness import has_same_keys
from streambuild.sql.column_types import is_nullable
from streambuild.sql.references import parse_query

_QUERIES_REMEMBERED = 3


def with_kept_rows(
    wanted: Definition, model: Model, old: Relation, division: Division, choice: Choice, arrivals: Arrivals
) -> Definition:
    """`wanted` is the definition that a replay would record."""
    built, kept = old.built, _kept(model, old, division, choice)
    if built is None:
        return replace(wanted, kept=kept, anchor=False, beyond_source=True)
    is_up_to_now = division.span is not None and division.span.end is None
    cured = arrivals.repeats_since(built) * is_up_to_now
    return replace(
        wanted,
        kept=kept,
        anchor=wanted.anchor and built.anchor and old.looks_whole,
        beyond_source=built.beyond_source or kept.current is not None or wanted.beyond_source,
        from_merged_rows=built.from_merged_rows or wanted.from_merged_rows,
        lookups=built.lookups if choice.history == "as_is" else wanted.lookups,
        windowed=built.windowed,
        since=built.since,
        skipped=built.skipped + cured,
        skipped_since=built.skipped_since,
        repeats=built.repeats + cured,
        gap=None if is_up_to_now else built.gap,
    )


def _kept(model: Model, old: Relation, division: Division, choice: Choice) -> Kept:
    built, name = old.built, division.column.name if division.column else None
    before = (built.kept if built else None) or Kept()
    current = before.current
    if current is not None and before.time_column not in (name, model.column_renames.get(name or "")):
        current = ()
    if choice.is_edited or (choice.has_new_input and not division.follows_input) or _merges_anew(model, old):
        current = ()
    elif division.input_start is not None:
        current = joined(
            span.starting(division.input_start) for span in ([Span()] if current is None else current)
        )
    if current is not None and division.span:
        current = joined([*current, division.span])
    if current == (Span(),) and division.column and not is_nullable(division.column.type):
        current = None
    queries = [built.query] * choice.is_edited + list(before.earlier_queries) if built else []
    # Only those that read nothing but the present inputs can be run again.
    usable = (
        text for text in queries if {read.name for read in parse_query(text).references} <= set(model.inputs)
    )
    return Kept(
        time_column=name,
        current=current,
        computed=division.span,
        stays_alike=choice.stays_alike,
        earlier_queries=tuple(dict.fromkeys(usable))[:_QUERIES_REMEMBERED],
    )


def _merges_anew(model: Model, old: Relation) -> bool:
    """Rows that one key has merged do not come apart under another."""
    before = old.built.storage if old.built else None
    return bool(before and before.collapses and model.storage and not has_same_keys(before, model.storage))
