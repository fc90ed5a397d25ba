"""Finds the tables that a query names directly, without `__ref` or `__source`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streambuild.sql.lexer import Token, flatten, index_at, key_at, split, words
from streambuild.sql.quoting import unquote
from streambuild.sql.select import is_subquery

_OWN_ROWS = words("__REF __SOURCE VALUES NUMBERS")
_ENDS_THE_TABLES = words("SELECT ARRAY PREWHERE WHERE GROUP HAVING WINDOW QUALIFY ORDER LIMIT SETTINGS USING")
# For each function that reads a table: the position of the argument that names the table or its database.
_TAKE_A_TABLE = {"JOINGET": 0, "JOINGETORNULL": 0, "MERGE": 0, "LOOP": 0}
_TAKE_A_TABLE |= dict.fromkeys(["REMOTE", "REMOTESECURE", "CLUSTER", "CLUSTERALLREPLICAS"], 1)
# Before the first of these, nothing names a table or hides one.
_LEADS = words("FROM JOIN IN WITH").union(_TAKE_A_TABLE)
_QUALIFIED = re.compile(r"(?:(\w+)\.)?(\w+)")


class TableName(NamedTuple):
    # None for the query's own database.
    database: str | None
    # The table's name or, for a table function, the function's name.
    name: str
    start: int
    # False for `x IN name`, where the name may as well be that of an array column.
    is_certain: bool = True

    @property
    def spelling(self) -> str:
        return f"{self.database}.{self.name}" if self.database else self.name


def tables_named(tokens: Sequence[Token]) -> list[TableName]:
    """The tables after FROM, JOIN and IN, and those handed to functions such as `joinGet`."""
    # Most of a query is its list of outputs, and that seldom leads to a table.
    if (lead := _first_lead(tokens)) is None:
        return []
    return list(_tables(tokens[max(0, index_at(tokens, lead.start) - 1) :], frozenset(), in_select=True))


def _first_lead(tokens: Sequence[Token]) -> Token | None:
    """The first token that is a lead, or that is a bracket with one inside."""
    for token in tokens:
        if token.key in _LEADS or (token.closer and _first_lead(token.inner)):
            return token
    return None


def _tables(tokens: Sequence[Token], hidden: frozenset[str], in_select: bool) -> Iterator[TableName]:
    """`hidden` are the names of CTEs and of expressions in a WITH, which hide tables of the same name."""
    lists_tables = in_with = False
    before = ""
    for index, token in enumerate(tokens):
        key = token.key
        if token.inner:
            if key == "(" and before in _TAKE_A_TABLE:
                yield from _in_arguments(tokens[index - 1], split(token.inner))
            yield from _tables(token.inner, hidden, is_subquery(token))
            # A CTE hides a table only after its own body. Inside the body, the name still means the table.
            if in_with and before in ("AS", "MATERIALIZED"):
                hidden |= {unquote(tokens[index - 2 - (before != "AS")].text)}
        elif in_select and key in ("FROM", "JOIN"):
            lists_tables = before not in ("ARRAY", "DISTINCT", "FILL")
        elif key == "WITH":
            in_with = True
        elif key in _ENDS_THE_TABLES:
            lists_tables = False
            in_with = in_with and key != "SELECT"
        elif in_with and before in ("AS", "RECURSIVE") and token.is_name:
            hidden |= {unquote(token.text)}
        elif (before == "IN" or (lists_tables and before in ("FROM", "JOIN", ","))) and token.is_name:
            yield from _table_at(tokens, index, hidden, before != "IN")
        if before == "IN" and key == "(" and len(token.inner) in (1, 3) and token.inner[0].is_name:
            yield from _table_at(token.inner, 0, hidden, False)
        before = key


def _table_at(
    tokens: Sequence[Token], index: int, hidden: frozenset[str], is_certain: bool
) -> Iterator[TableName]:
    token, name = tokens[index], unquote(tokens[index].text)
    if key_at(tokens, index + 1) == "." and index + 2 < len(tokens):
        yield TableName(name, unquote(tokens[index + 2].text), token.start, is_certain)
    elif name not in hidden and token.key not in _OWN_ROWS:
        yield TableName(None, name, token.start, is_certain)


def _in_arguments(function: Token, arguments: list[list[Token]]) -> Iterator[TableName]:
    """Finds a table in a function's arguments. It is written `table`, `db.table` or `db, table`."""
    named = arguments[_TAKE_A_TABLE[function.key] :][: 1 if "GET" in function.key else 2]
    texts = ["".join(unquote(token.text) for token in flatten(argument)) for argument in named]
    if texts and "." not in texts[0] and len(texts) == 2:
        database = "" if texts[0].endswith("()") else texts[0]
        texts = [f"{database}.{texts[1]}".removeprefix(".")]
    if found := texts and _QUALIFIED.fullmatch(texts[0].strip("^$")):
        yield TableName(found[1], found[2], named[0][0].start if named[0] else function.start)
