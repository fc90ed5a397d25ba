"""The header keys and the query of a hand-written dictionary, and the schedule of a refreshable view."""

import re
from typing import Any

from streambuild.catalog import Column, Relation
from streambuild.importing.installation import Inexpressible
from streambuild.project.writing import Word, name_in_sql
from streambuild.sql.lexer import Token, nest, split, tokenize
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.stored import StoredView, clauses, text_of
from streambuild.sql.table_names import tables_named

# The order of refreshes follows from the graph, and the spread of their times is the server's affair.
_SCHEDULE = re.compile(
    r"(?P<kind>EVERY|AFTER) (?P<interval>\d+ [A-Z]+)( RANDOMIZE FOR( \d+ [A-Z]+)+)?( DEPENDS ON \S+(, \S+)*)?"
    r"(?P<append> APPEND)?"
)
_OF_ATTRIBUTES = ("DEFAULT", "EXPRESSION", "HIERARCHICAL", "BIDIRECTIONAL", "INJECTIVE", "IS_OBJECT_ID")
_THIS_SERVER = ("localhost", "127.0.0.1", "::1")


def schedule_keys(view: StoredView) -> dict[str, Any]:
    found = _SCHEDULE.fullmatch(view.refresh or "")
    if not found or (found["append"] and found["kind"] == "AFTER"):
        raise Inexpressible(f"a model cannot have the schedule `{view.refresh}`")
    if found["append"] and not view.target:
        raise Inexpressible("it appends to an inner table, whose rows a scheduled model could not keep")
    return {"refresh": found["interval"], "append": bool(found["append"])}


def read_dictionary(relation: Relation, database: str) -> tuple[dict[str, Any], list[Column], str]:
    """Its header keys, its columns, and the SELECT that it loads."""
    statement, tokens = relation.statement, nest(tokenize(relation.statement))
    body = next(at for at, token in enumerate(tokens) if token.key == "(")
    parts = clauses(
        tokens[body + 1 :], ("PRIMARY", "SOURCE", "LIFETIME", "LAYOUT", "RANGE", "SETTINGS", "COMMENT")
    )
    columns = [_attribute(statement, entry) for entry in split(tokens[body].inner)]
    layout, *options = parts["LAYOUT"][0].inner
    if "RANGE" in parts or "SETTINGS" in parts or any(option.inner for option in options):
        raise Inexpressible("a dictionary model cannot have a range, settings, or options for its layout")
    seconds = [
        int(token.text)
        for part in parts.get("LIFETIME", ())
        for token in part.inner
        if token.kind == "number"
    ]
    keys = {
        "kind": Word("dictionary"),
        "key": [unquote(token.text) for token in parts["PRIMARY"] if token.is_name],
        "layout": layout.text.lower(),
        "lifetime": Word(max(seconds, default=0)),
    }
    return keys, columns, _loaded(parts["SOURCE"][0], columns, database)


def _attribute(statement: str, tokens: list[Token]) -> Column:
    name, parts = unquote(tokens[0].text), clauses(tokens[1:], _OF_ATTRIBUTES)
    column = Column(name, text_of(statement, parts[""]))
    usual = "NULL" if column.type.startswith("Nullable") else "''" if column.type == "String" else "0"
    if text_of(statement, parts.get("DEFAULT", [])) not in ("", usual):
        raise Inexpressible(f"a dictionary model cannot have a default for `{name}`")
    if unsupported := parts.keys() & {"EXPRESSION", "HIERARCHICAL"}:
        raise Inexpressible(f"a dictionary model cannot have {min(unsupported)} on `{name}`")
    return column


def _loaded(source: Token, columns: list[Column], database: str) -> str:
    kind, arguments = source.inner[0].key, source.inner[1].inner
    given = {
        name.key: unquote(value.text) for name, value in zip(arguments[::2], arguments[1::2], strict=False)
    }
    if kind != "CLICKHOUSE" or given.get("HOST", "localhost") not in _THIS_SERVER:
        raise Inexpressible(f"it loads from {'another server' if kind == 'CLICKHOUSE' else kind}")
    if "UPDATE_FIELD" in given:
        raise Inexpressible("it loads only changed rows, and a dictionary model loads all")
    database, names = given.get("DB", database), ", ".join(name_in_sql(column.name) for column in columns)
    if "QUERY" not in given:
        where = f" WHERE {given['WHERE']}" if given.get("WHERE") else ""
        return f"SELECT {names} FROM {identifier(database, given.get('TABLE', ''))}{where}"
    select = given["QUERY"].strip().rstrip(";")
    # The server stores this query as it was written, so its tables may lack their database.
    for table in sorted(tables_named(nest(tokenize(select))), key=lambda table: -table.start):
        is_function = select[table.start + len(table.name) :].lstrip().startswith("(")
        if table.is_certain and not (table.database or is_function):
            select = f"{select[: table.start]}{identifier(database)}.{select[table.start :]}"
    return select
