"""The audits that every project has: the arguments that each takes, and the query that it makes."""

from collections.abc import Mapping
from typing import Any

from streambuild.catalog import Column
from streambuild.compiler.model_header import fragment, one_or_more
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.schema import Invalid, Rule
from streambuild.sql.column_types import base_type
from streambuild.sql.quoting import identifier, literal

_FORMATS = {
    "email": r"^[^@\s]+@[^@\s.]+(\.[^@\s.]+)+$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
    "url": r"^[a-zA-Z][a-zA-Z0-9+.-]*://[^\s/?#]+\S*$",
}


def _size(value: Any) -> int:
    return 0 if value in (0, "0") else values.count(value)


def _listed(value: Any) -> tuple[Any, ...]:
    if value == []:
        raise Invalid("is empty", "List at least one.")
    # NULL is always accepted, so listing it changes nothing.
    return tuple(
        values.scalar(item) for item in (value if isinstance(value, list) else [value]) if item is not None
    )


@frozen
class BuiltIn:
    arguments: Mapping[str, Rule]
    # Of each group, at least one argument must be given.
    needs: tuple[tuple[str, ...], ...]


_COLUMN = ("column",)
BUILT_INS = {
    "not_null": BuiltIn({}, (_COLUMN,)),
    "unique": BuiltIn({"columns": one_or_more(values.text)}, (("columns", "column"),)),
    "accepted_values": BuiltIn({"values": _listed}, (_COLUMN, ("values",))),
    "expression_is_true": BuiltIn({"expression": fragment}, (("expression",),)),
    "between": BuiltIn({"min": values.scalar, "max": values.scalar}, (_COLUMN, ("min", "max"))),
    "length": BuiltIn({"min": _size, "max": _size}, (_COLUMN, ("min", "max"))),
    "format": BuiltIn({"is": values.one_of(*_FORMATS)}, (_COLUMN, ("is",))),
    "relationships": BuiltIn({"to": values.text, "field": values.text}, (_COLUMN, ("to",), ("field",))),
}


def built_in_query(audit: str, given: Mapping[str, Any], columns: tuple[Column, ...], to_source: bool) -> str:
    """The SELECT of a built-in audit. Only `not_null` treats a NULL as a violation."""
    model = f"__ref({literal(given['model'])})"
    if audit == "unique":
        keys = [identifier(name) for name in given.get("columns") or [given["column"]]]
        present = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        listed = ", ".join(keys)
        repeated = f"GROUP BY {listed} HAVING _rows > 1"
        return f"SELECT {listed}, count() AS _rows FROM {model} WHERE {present} {repeated}"
    # An aggregate state is binary, and of no use in a sample of failing rows.
    shown = [identifier(column.name) for column in columns if base_type(column.type) != "AggregateFunction"]
    return f"SELECT {', '.join(shown) or 1} FROM {model} WHERE {_violation(audit, given, columns, to_source)}"


def _violation(audit: str, given: Mapping[str, Any], columns: tuple[Column, ...], to_source: bool) -> str:
    if audit == "expression_is_true":
        return f"NOT ({given['expression']})"
    value = identifier(given["column"])
    match audit:
        case "not_null":
            return f"{value} IS NULL"
        case "accepted_values":
            return f"{value} IS NOT NULL AND {value} NOT IN {literal(given['values'])}"
        case "format":
            return f"NOT match(toString({value}), {literal(_FORMATS[given['is']])})"
        case "relationships":
            parent = f"__{'source' if to_source else 'ref'}({literal(given['to'])})"
            return (
                f"{value} IS NOT NULL AND {value} NOT IN (SELECT {identifier(given['field'])} FROM {parent})"
            )
        case "length":
            counted = any(
                c.name == given["column"] and base_type(c.type) in ("Array", "Map") for c in columns
            )
            value = f"length({value})" if counted else f"lengthUTF8(toString({value}))"
    bounds = {"min": "<", "max": ">"}
    return " OR ".join(
        f"{value} {sign} {literal(given[key])}" for key, sign in bounds.items() if key in given
    )
