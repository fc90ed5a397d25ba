"""Looks after other people's views on the tables that a plan replaces or drops."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from streambuild.catalog import Column, Dependent, Relation
from streambuild.catalog.details import FeedDetails
from streambuild.planner.draft import Draft
from streambuild.planner.plan import Check
from streambuild.sql import names
from streambuild.sql.ddl import empty_select
from streambuild.sql.lexer import tokenize
from streambuild.sql.query import subquery
from streambuild.sql.quoting import unquote
from streambuild.sql.stand_ins import with_stand_ins


def check_dependents(
    draft: Draft,
    replaced: Mapping[str, Sequence[Column]],
    leaving: Collection[str] = (),
    untyped: Mapping[str, str] | None = None,
) -> None:
    """Lists them, and has the server try each against the new columns.

    `untyped` has a subquery for each view whose columns only the server can tell.
    """
    untyped = untyped or {}
    relations = draft.catalog.relations
    for dependent, read in _dependents(draft, replaced, leaving):
        name = f"{dependent.database}.{dependent.name}"
        draft.notes.append(f"{name}, which is not this project's, uses {', '.join(read)}.")
        for table in read:
            if table in relations and not draft.owns(relations[table]) and _fills(draft, dependent, table):
                draft.refuse(
                    f"{name} fills {table} too, so after a take-over each row would count twice.",
                    "To have the model take that view's place, give it the same input and "
                    "`history forward_only`. Or drop that view first: the build replays the rows that "
                    "arrive in between.",
                )
        old = {table: relations[table].columns if table in relations else () for table in read}
        removed = {column.name for table in read if table not in untyped for column in old[table]}
        removed -= {column.name for table in read for column in replaced[table]}
        if dependent.select:
            names_removed = any(unquote(token.text) in removed for token in tokenize(dependent.select))
            draft.checks.append(
                Check(
                    _describe(draft, dependent, replaced, untyped),
                    f"The new columns of {', '.join(read)} would break the view {name}",
                    hint="Change or drop that view first, or keep the columns that it reads.",
                    # Not every view can be tried on stand-ins: it may take parameters, or use PREWHERE.
                    control=None if names_removed else _describe(draft, dependent, old, {}),
                )
            )


def refuse_other_ingests(draft: Draft, source: str) -> None:
    """A second view would keep messages flowing during a hold, or land each one twice."""
    kafka, raw = names.kafka(source), names.raw(source)
    for dependent, read in _dependents(draft, (kafka, raw), [names.feed(source)]):
        if (kafka in read and "MATERIALIZED VIEW" in dependent.statement) or _fills(draft, dependent, raw):
            draft.refuse(
                f"{dependent.database}.{dependent.name} also reads {kafka} or fills {raw}, "
                "so no build could be exact.",
                f"If it is the view that lands the messages, rename it to {names.feed(source)}, "
                f"which --take-over replaces. Otherwise have it read {raw}.",
            )


def _fills(draft: Draft, dependent: Dependent, table: str) -> bool:
    words = [unquote(token.text) for token in tokenize(dependent.statement)]
    target = ["TO", draft.catalog.database, ".", table]
    return any(words[index : index + len(target)] == target for index in range(len(words)))


def _describe(
    draft: Draft, dependent: Dependent, tables: Mapping[str, Sequence[Column]], untyped: Mapping[str, str]
) -> str:
    stand_ins = {table: untyped.get(table) or empty_select(columns) for table, columns in tables.items()}
    select = with_stand_ins(dependent.select, draft.catalog.database, stand_ins)
    return f"DESCRIBE {subquery(select)}"


def refuse_dependents(draft: Draft, dropped: Collection[str], leaving: Collection[str] = ()) -> None:
    for dependent, read in _dependents(draft, dropped, leaving):
        draft.refuse(
            f"Dropping {', '.join(read)} would strand {dependent.database}.{dependent.name}, "
            "which is not this project's.",
            "Drop that first, or point it elsewhere.",
        )


def _dependents(
    draft: Draft, tables: Collection[str], leaving: Collection[str]
) -> Iterator[tuple[Dependent, list[str]]]:
    catalog = draft.catalog
    other_projects = (
        Dependent(catalog.database, view.name, _outline(draft, view), view.select)
        for view in catalog.relations.values()
        if view.is_view and view.mark and not view.is_work and not draft.owns(view)
    )
    for dependent in (*catalog.dependents, *other_projects):
        if dependent.database == catalog.database and (dependent.name in tables or dependent.name in leaving):
            continue
        words = [unquote(token.text) for token in tokenize(dependent.statement)]
        # The server qualifies every table; a dictionary names its source as TABLE 'name'.
        read = {
            word
            for index, word in enumerate(words)
            if word in tables
            and (
                words[index - 2 : index] == [catalog.database, "."]
                or (words[index - 1] == "TABLE" and not dependent.select)
            )
        }
        # A call such as dictGet may name a dictionary in a string.
        read |= {table for table in tables if f"{catalog.database}.{table}" in words}
        if read:
            yield dependent, sorted(read)


def _outline(draft: Draft, view: Relation) -> str:
    """Enough of a marked view's statement to tell what it reads and fills."""
    target = view.details(FeedDetails).target
    return f"TO {draft.ddl.name(target)} AS {view.select}" if target else view.select
