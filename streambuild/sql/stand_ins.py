"""Makes a view's SELECT, as the server has stored it, read something else in place of its tables."""

from collections.abc import Collection, Mapping

from streambuild.sql.lexer import key_at, tokenize
from streambuild.sql.query import Binding
from streambuild.sql.quoting import identifier, literal, unquote
from streambuild.sql.references import parse_query


def with_stand_ins(select: str, database: str, stand_ins: Mapping[str, str]) -> str:
    """`stand_ins` maps a table of the database to a subquery in brackets."""
    query = parse_query(_with_references(select, database, stand_ins))
    return query.render(lambda found: Binding(stand_ins[found.name], found.name, final=False))


def _with_references(select: str, database: str, tables: Collection[str]) -> str:
    tokens = tokenize(select)
    for index in reversed(range(2, len(tokens))):
        first, dot, last = tokens[index - 2 : index + 1]
        if dot.key == "." and unquote(first.text) == database and (name := unquote(last.text)) in tables:
            qualifies_column = key_at(tokens, index + 1) == "."
            text = identifier(name) if qualifies_column else f"__ref({literal(name)})"
            select = select[: first.start] + text + select[last.end :]
    return select
