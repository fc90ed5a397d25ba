"""Finds a model's time column: the output by which its rows are split into kept and recomputed ones."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from streambuild.catalog import Column
from streambuild.compiler.blocks import Block
from streambuild.compiler.driving import Level
from streambuild.compiler.graph import Model
from streambuild.compiler.repeatability import Repeatability
from streambuild.errors import did_you_mean
from streambuild.sql.expressions import column_names, columns_in
from streambuild.sql.lexer import Token, flatten
from streambuild.sql.outputs import call_of, plain_column, read_cast, unbracket
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.times import is_date, is_time

# A later time never gives an earlier result.
_IN_ORDER = re.compile(
    r"toDate(32|Time(64)?)?|toStartOf\w+|toMonday|toLastDayOf\w+|toTime[zZ]one|timeSlot|assumeNotNull"
    r"|(?i:date_?trunc|date)"
)
# Takes SQL for a time of the input, and gives SQL for the time of the output.
Derivation: TypeAlias = Callable[[str], str]


def candidates(model: Model) -> list[Column]:
    """The outputs that could be its time column, or the one that its header names."""
    query = Repeatability(model.query)
    named = [column for column in model.columns if model.time_column in (None, column.name)]
    return [column for column in named if not _objection(model, query, column)]


def time_column_of(model: Model) -> Column | None:
    """Of several candidates, one that is in the table's keys is preferred. None if that leaves a doubt."""
    assert model.storage
    found = candidates(model)
    for keys in (model.storage.partition_by or "", ", ".join(model.storage.order_by)):
        found = [column for column in found if column.name in column_names(keys)] or found
    return found[0] if len(found) == 1 else None


def check_time_column(block: Block, model: Model) -> None:
    columns = {column.name: column for column in model.columns}
    name = model.time_column or ""
    if name not in columns:
        times = [column.name for column in model.columns if is_time(column.type)]
        hint = did_you_mean(name, columns) or (f"Its times are {', '.join(times)}." if times else None)
        block.error(("time_column",), f"`time_column` names `{name}`, which is not an output.", hint)
    elif objection := _objection(model, Repeatability(model.query), columns[name]):
        block.error(("time_column",), f"`{name}` cannot be the time column: {objection[0]}.", objection[1])


def _objection(model: Model, query: Repeatability, column: Column) -> tuple[str, str] | None:
    storage, name = model.storage, column.name
    assert storage
    if not is_time(column.type):
        return f"it is {column.type}", "Name a Date, DateTime or DateTime64 output."
    if name in query.aggregated:
        return "it is an aggregate, which each insert computes anew", "Name an output that it groups by."
    if name in query.unrepeatable:
        return "it gets another value each time", "Name a time that comes from the input."
    adds_up = storage.collapses and storage.family != "ReplacingMergeTree"
    if adds_up and not is_merge_key(model, column):
        return f"{storage.family} merges rows of different times", f"Add `{name}` to `order_by`."
    return None


def is_merge_key(model: Model, column: Column) -> bool:
    """Whether rows with different values in the column never merge."""
    assert model.storage
    return not {column.name, identifier(column.name)}.isdisjoint(
        (*model.storage.order_by, model.storage.partition_by)
    )


def derivation(query: Repeatability, output: str, input: str) -> Derivation | None:
    """How an output follows from one column of the driving input, if it does and keeps the order of times."""

    def of_name(name: str, levels: Sequence[Level], seen: frozenset[str]) -> Derivation | None:
        if not levels:
            return (lambda sql: sql) if name == input else None
        found = next((each for each in levels[0].definitions if each.name == name), None)
        if found is None or name in seen:
            return of_name(name, levels[1:], frozenset())
        return cast(of_tokens(found.expression, levels, seen | {name}), found.type)

    def of_tokens(
        tokens: Sequence[Token], levels: Sequence[Level], seen: frozenset[str]
    ) -> Derivation | None:
        tokens = unbracket(tokens)
        if column := plain_column(tokens):
            if len(tokens) == 1:
                return of_name(unquote(column.text), levels, seen)
            is_input = unquote(tokens[0].text) == levels[0].select.table_alias
            return of_name(unquote(column.text), levels[1:], frozenset()) if is_input else None
        if typed := read_cast(tokens):
            return cast(of_tokens(typed[0], levels, seen), typed[1])
        function, arguments = call_of(tokens) or ("", [])
        varying = [argument for argument in arguments if columns_in(argument)]
        if not (_IN_ORDER.fullmatch(function) and len(varying) == 1):
            return None
        inner = of_tokens(varying[0], levels, seen)
        text = query.query.text
        before, after = text[tokens[0].start : varying[0][0].start], text[varying[0][-1].end : tokens[-1].end]
        return inner and (lambda sql: f"{before}{inner(sql)}{after}")

    def cast(inner: Derivation | None, type_text: str | None) -> Derivation | None:
        if inner is None or type_text is None:
            return inner
        return (lambda sql: f"CAST({inner(sql)} AS {type_text})") if is_time(type_text) else None

    return of_name(output, query.levels, frozenset()) if query.has_one_branch else None


def recipe(query: Repeatability, output: str, renames: Mapping[str, str]) -> list[str]:
    """Equal for two queries that compute this output alike. `renames` gives the input's columns old names."""
    definitions = [each for level in query.levels for each in level.definitions]
    found: list[str] = []
    pending, seen = [output], {output}
    while pending:
        name = pending.pop()
        for each in (each for each in definitions if each.name == name):
            words = (
                renames.get(unquote(token.text), unquote(token.text)) for token in flatten(each.expression)
            )
            found.append(f"{' '.join(words).upper()} {is_date(each.type or '')}")
            pending += sorted(unseen := set(columns_in(each.expression)) - seen)
            seen |= unseen
    return found
