"""Writes down what a take-over replaces, as a script that puts it back."""

from collections.abc import Iterator, Mapping

from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import comment
from streambuild.planner.take_over.matching import Handover
from streambuild.project.secrecy import is_secret
from streambuild.sql import names
from streambuild.sql.lexer import key_at, tokenize
from streambuild.sql.quoting import literal
from streambuild.sql.stored import handwritten_refreshes

DIRECTORY = "taken_over"
_FIRST_VERSION_TO_NEED_A_TARGET = (24, 10)
_INTRODUCTION = """What the take-over replaced in {database}. To go back, run these statements in their order.

The tables keep their rows. Kafka messages wait on the broker meanwhile, but the views miss the rows
that applications insert while this runs, so pause those first. Put the secret in for each [HIDDEN].
It fits the tables as they were taken over: undo any later change to their columns first."""


def way_back(draft: Draft, handover: Handover, others: Mapping[str, Model]) -> str:
    statements = [*_remove_ours(draft, handover), *_restore(draft, handover), *_restore_others(draft, others)]
    introduction = comment(_INTRODUCTION.format(database=draft.catalog.database))
    return "\n\n".join([introduction, *(f"{_without_secrets(sql)};" for sql in statements)]) + "\n"


def _remove_ours(draft: Draft, handover: Handover) -> Iterator[str]:
    """The landing tables stay, since they hold rows."""
    ddl, models = draft.ddl, handover.models.values()
    for source in handover.consumers:
        yield from map(ddl.drop, (names.kafka(source), names.feed(source)))
    unread = (name for name in draft.streams if not any(draft.layout.readers_of([names.stream(name)])))
    adopted = [name for name in unread if any(model.driving == name for model in models)]
    yield from (ddl.drop(names.feed(source)) for source in adopted)
    yield from (ddl.drop(names.feed(model.name)) for model in models)
    yield from (ddl.drop(names.pipe(model.name), model.relation) for model in models if model.into)
    yield from (ddl.drop(names.tally_feed(name), names.tally(name), names.stream(name)) for name in adopted)


def _restore_others(draft: Draft, others: Mapping[str, Model]) -> Iterator[str]:
    ddl, relations = draft.ddl, draft.catalog.relations
    for model in others.values():
        old = relations.get(model.relation)
        if not (old and old.statement):
            continue
        refreshes = handwritten_refreshes(draft.catalog, old.name)
        if old.engine == {"view": "View", "dictionary": "Dictionary"}.get(model.kind):
            yield old.statement.replace("CREATE", "CREATE OR REPLACE", 1)
        elif refreshes and model.schedule:
            yield ddl.drop(names.feed(model.name))
            yield ddl.drop(old.name) if old.is_view else _old_comment(draft, old.name)
            yield from (view.statement for view in refreshes)
        else:
            yield comment(
                f"This was rebuilt, and no script can bring it back:\n{_without_secrets(old.statement)}"
            )


def _restore(draft: Draft, handover: Handover) -> Iterator[str]:
    ddl = draft.ddl
    yield from (_old_comment(draft, handover.models[name].relation) for name in handover.tables)
    gates = {source: f"_streambuild_waiting__{source}" for source in handover.consumers}
    for source, table in handover.consumers.items():
        yield table.statement
        lenient = draft.catalog.version >= _FIRST_VERSION_TO_NEED_A_TARGET
        yield (
            "-- While this view has no target the consumer waits, so no view misses a message.\n"
            f"CREATE MATERIALIZED VIEW {ddl.name(gates[source])} TO {ddl.name('_streambuild_nowhere')} "
            f"(one UInt8) AS SELECT 1 AS one FROM {ddl.name(table.name)}"
            + " SETTINGS allow_materialized_view_with_bad_select = 1"
            * lenient
        )
    for view in handover.views.values():
        if view.target:
            yield view.statement
        else:
            name = view.place.name
            yield (
                f"{comment('Its rows are now in a plain table, so the view gets another name. It was:')}\n"
                f"{comment(view.statement)}\n{ddl.create_feed(f'{name}_mv', name, view.select)}"
            )
    yield from map(ddl.drop, gates.values())


def _old_comment(draft: Draft, name: str) -> str:
    return draft.ddl.alter(name, f"MODIFY COMMENT {literal(draft.catalog.relations[name].comment)}")


def _without_secrets(sql: str) -> str:
    """The server hides most secrets by itself, but not from every user."""
    tokens = tokenize(sql)
    for index in reversed(range(1, len(tokens))):
        value, name = tokens[index], tokens[index - 2 if key_at(tokens, index - 1) == "=" else index - 1]
        is_setting = name.text.startswith(("kafka_", "format_")) or name.text == "PASSWORD"
        if (
            value.kind == "string"
            and is_setting
            and (is_secret(name.text) or "@" in value.text.partition("://")[2])
        ):
            sql = f"{sql[: value.start]}'[HIDDEN]'{sql[value.end :]}"
    return sql
