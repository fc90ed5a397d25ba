"""Gives each output of a hand-written query the cast to its column, without changing what the query gives."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress

from streambuild.catalog import Column
from streambuild.importing.installation import Inexpressible, Installation
from streambuild.project.writing import name_in_sql
from streambuild.sql.lexer import Token, flatten, key_at, nest, split, tokenize
from streambuild.sql.outputs import call_of, plain_column, read_cast, unbracket
from streambuild.sql.quoting import unquote
from streambuild.sql.references import is_star
from streambuild.sql.select import Select, parse_selects
from streambuild.sql.stored import text_of

_INDENT = "    "


def with_casts(installation: Installation, select: str, columns: Sequence[Column]) -> str:
    """`columns` are those of the table that the query gives a value for, in the table's order."""
    select = without_star(installation, select)
    given = installation.outputs(select)
    with suppress(Inexpressible):
        # The server has the last word on whether the new aliases get in the query's way.
        if (flat := _in_place(select, given, columns)) and installation.outputs(flat):
            return flat
    outputs = [_cast(name_in_sql(column.name), column) for column in columns]
    return f"SELECT{_listed(outputs)}\nFROM\n(\n{textwrap.indent(select, _INDENT)}\n)"


def without_star(installation: Installation, select: str) -> str:
    """Spells out a plain `*`, because a source has more columns than the table that it stands for."""
    first, *others = parse_selects(nest(tokenize(select)))
    stars = [at for at, tokens in enumerate(first.outputs) if has_star(tokens)]
    if (
        others
        or len(stars) != 1
        or len(first.outputs[stars[0]]) > 1
        or "JOIN" in (t.key for t in first.tables)
    ):
        return select
    names = [name for name, _ in installation.outputs(select)]
    outputs = [text_of(select, tokens) for tokens in first.outputs]
    outputs[stars[0] : stars[0] + 1] = map(
        name_in_sql, names[stars[0] : stars[0] + len(names) - len(outputs) + 1]
    )
    return _with_outputs(select, first, outputs)


def has_star(tokens: Sequence[Token]) -> bool:
    flat = flatten(tokens)
    return any(is_star(flat, at) for at in range(len(flat)))


def _in_place(select: str, given: Sequence[tuple[str, str]], columns: Sequence[Column]) -> str | None:
    """None where a cast beside the other outputs could change them, since an alias hides its column."""
    nested = nest(tokenize(select))
    first, *others = parse_selects(nested)
    wanted = {column.name: column for column in columns}
    if others or len(first.outputs) != len(given) or any(map(has_star, first.outputs)):
        return None
    by_position = any(_has_position(first.clauses.get(word, ())) for word in ("GROUP", "ORDER", "LIMIT"))
    if by_position and [name for name, _ in given] != list(wanted):
        return None
    outputs = {}
    for tokens, (name, type_) in zip(first.outputs, given, strict=True):
        has_alias = key_at(tokens, len(tokens) - 2) == "AS"
        expression = tokens[:-2] if has_alias else tokens
        own = set(flatten(tokens))
        is_used = any(
            token.is_name and unquote(token.text) == name and token not in own for token in flatten(nested)
        )
        if name not in wanted:
            # The table ignores it. Other outputs may still need it, or the rows may be grouped by it.
            shapes_rows = first.modifier or "GROUP" in first.clauses or "arrayJoin" in text_of(select, tokens)
            if (
                shapes_rows
                or (has_alias and is_used)
                or any(token.key == "AS" for token in flatten(expression))
            ):
                return None
        elif name in outputs or (
            is_used and (type_ != wanted[name].type or not (has_alias or len(tokens) == 1))
        ):
            return None
        else:
            cast = read_cast(expression)
            operand = cast[0] if cast and type_ == wanted[name].type and _is_simple(cast[0]) else expression
            outputs[name] = _cast(text_of(select, operand), wanted[name])
    return _with_outputs(select, first, [outputs[name] for name in wanted])


def _has_position(clause: Sequence[Token]) -> bool:
    keys = [token.key for token in clause]
    listed = split(clause[keys.index("BY") + 1 :]) if "BY" in keys else []
    return any(item and item[0].kind == "number" for item in listed)


def _cast(expression: str, column: Column) -> str:
    tokens, name = unbracket(nest(tokenize(expression))), name_in_sql(column.name)
    if _is_simple(tokens):
        return f"{expression}::{column.type} AS {name}"
    # Before `::`, ClickHouse reads a number or an array as text.
    if any(token.is_name for token in flatten(tokens)) and tokens[0].key not in ("[", "("):
        return f"({expression})::{column.type} AS {name}"
    return f"CAST({expression} AS {column.type}) AS {name}"


def _is_simple(tokens: Sequence[Token]) -> bool:
    is_call = call_of(tokens) and tokens[0].key != "NOT"
    return bool(is_call or plain_column(tokens) or [token.kind for token in tokens] == ["string"])


def _with_outputs(text: str, select: Select, outputs: Sequence[str]) -> str:
    before, after = text[: select.outputs[0][0].start], text[select.outputs[-1][-1].end :]
    return f"{before.rstrip()}{_listed(outputs)}{after}"


def _listed(outputs: Sequence[str]) -> str:
    return ",".join(f"\n{_INDENT}{output}" for output in outputs)
