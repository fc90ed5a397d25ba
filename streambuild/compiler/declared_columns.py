"""The columns of a table that its model's SELECT does not give, and those with an expression."""

from collections.abc import Mapping, Sequence
from typing import Any

from streambuild.catalog import Column
from streambuild.compiler.blocks import Block, Body, Reader
from streambuild.compiler.file_text import Edit
from streambuild.compiler.model_header import by_column
from streambuild.errors import did_you_mean
from streambuild.sql.quoting import identifier, literal, unquote
from streambuild.sql.select import parse_selects

_EXPRESSIONS = ("default", "materialized", "alias")


def with_declared(block: Block, keys: Mapping[str, Any], outputs: Sequence[Column]) -> list[Column]:
    """All columns of the table, in their order. Reports the entries of `columns` that do not fit."""
    columns, names = list(outputs), [column.name for column in outputs]
    for name, about in keys["columns"].items():
        path, given = ("columns", name), [key for key in _EXPRESSIONS if key in about]
        if len(given) > 1:
            block.error((*path, given[1]), f"`{given[0]}` and `{given[1]}` exclude each other.", "Keep one.")
        if "alias" in about and (stored := about.keys() & {"codec", "ttl", "backfill", "renamed_from"}):
            block.error((*path, min(stored)), f"An alias is not stored, so it takes no `{min(stored)}`.")
        if name in names:
            for key in sorted(about.keys() & {"type", "position", "materialized", "alias"}):
                message = f"`{name}` is an output, so it takes no `{key}`."
                block.error((*path, key), message, "Remove the key, or remove the output from the SELECT.")
        elif "type" in about:
            columns.append(Column(name, about["type"]))
        else:
            hint = 'If the table is to have it all the same, give it a type: `type "String"`.'
            block.error(path, f"`{name}` is not an output.", did_you_mean(name, names) or hint)
    positions = by_column(keys, "position")
    placed = sorted((int(positions[c.name]), at) for at, c in enumerate(columns) if c.name in positions)
    ordered = [column for column in columns if column.name not in positions]
    for position, at in placed:
        ordered.insert(max(position - 1, 0), columns[at])
    return ordered


def select_declared(body: Body, keys: Mapping[str, Any], reader: Reader) -> Body:
    """Adds those columns to the query, so that it gives whole rows to tests, previews and replays."""
    declared = {name: about for name, about in keys.get("columns", {}).items() if "type" in about}
    if not declared:
        return body
    added = "".join(
        added_output(
            Column(name, about["type"]), next((about[key] for key in _EXPRESSIONS if key in about), None)
        )
        for name, about in declared.items()
    )
    if declared.keys().isdisjoint(unquote(token.text) for token in body.flat if token.is_name):
        end = parse_selects(body.nested)[0].outputs[-1][-1].end
        edits = [Edit(end, end, added)]
    else:
        # The query reads a column of the same name, which an alias beside it would hide.
        end = len(body.query.text)
        edits = [Edit(0, 0, f"SELECT *{added} FROM ("), Edit(end, len(body.file_text.text), "\n)")]
    return reader.body(body.file_text.edited(edits)) or body


def added_output(column: Column, expression: str | None) -> str:
    """On one line, so that the author's lines keep their numbers."""
    value = f"({expression})" if expression else f"defaultValueOfTypeName({literal(column.type)})"
    return f", CAST({value} AS {column.type}) AS {identifier(column.name)}".replace("\n", " ")
