"""Reads a message that is parsed once, as in `JSONExtract(kafka_value, 'Tuple(id UInt64)') AS message`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streambuild.sql.lexer import SqlSyntaxError, Token, flatten, key_at, nest, tokenize
from streambuild.sql.outputs import call_of
from streambuild.sql.quoting import unquote


class Field(NamedTuple):
    # Each has an entry for each Tuple on the way to it.
    path: tuple[str, ...]
    places: tuple[int, ...]
    type: str


def parsed_fields(expression: Sequence[Token]) -> list[Field]:
    """The innermost named fields. Empty for any other expression."""
    function, arguments = call_of(expression) or ("", [])
    if function != "JSONExtract" or not arguments or [token.kind for token in arguments[-1]] != ["string"]:
        return []
    try:
        return list(_fields(nest(tokenize(unquote(arguments[-1][0].text))), (), ()))
    except SqlSyntaxError:
        return []


def path_at(tokens: Sequence[Token], index: int) -> tuple[str, ...]:
    """The names of `message.customer.id`, given the index of the first."""
    end = index + 1
    while key_at(tokens, end) == "." and end + 1 < len(tokens):
        end += 2
    return tuple(unquote(token.text) for token in tokens[index:end:2])


def _fields(type_: Sequence[Token], path: tuple[str, ...], places: tuple[int, ...]) -> Iterator[Field]:
    function, entries = call_of(type_) or ("", [])
    if function == "Tuple" and all(len(entry) > 1 and entry[1].kind == "word" for entry in entries):
        for place, (name, *inner) in enumerate(entries):
            yield from _fields(inner, (*path, unquote(name.text)), (*places, place))
    elif path:
        yield Field(path, places, "".join(token.text for token in flatten(type_)))
