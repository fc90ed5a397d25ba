"""The parameters of a view, such as `{day:Date}`, and the arguments that a reader gives for them."""

from collections.abc import Iterator, Mapping, Sequence

from streambuild.frozen import frozen
from streambuild.sql.lexer import Token, flatten, key_at, nest, split, tokenize
from streambuild.sql.quoting import identifier, literal, unquote

_NUMBERS = ("Int", "UInt", "Float", "Decimal")
# With made-up arguments, any other error may be due to the values.
CERTAIN_ERRORS = frozenset(
    {
        "SYNTAX_ERROR",
        "UNKNOWN_IDENTIFIER",
        "UNKNOWN_FUNCTION",
        "UNKNOWN_TYPE",
        "UNKNOWN_TABLE",
        "NOT_AN_AGGREGATE",
    }
)


@frozen
class Parameter:
    name: str
    type: str
    start: int
    end: int


def find_parameters(text: str) -> list[Parameter]:
    """Each use of one, in order."""
    return list(_parameters(text, flatten(nest(tokenize(text))))) if "{" in text else []


def _parameters(text: str, flat: Sequence[Token]) -> Iterator[Parameter]:
    for token in flat:
        inner = token.inner
        if token.key == "{" and len(inner) > 2 and inner[0].is_name and inner[1].key == ":":
            type_ = text[inner[2].start : inner[-1].end]
            yield Parameter(unquote(inner[0].text), type_, token.start, token.end)


def read_arguments(text: str) -> dict[str, str]:
    """From `(day = today())`. Anything but `name = value` is left out."""
    pairs = split(nest(tokenize(text))[0].inner) if text else []
    return {
        unquote(pair[0].text): text[pair[2].start : pair[-1].end]
        for pair in pairs
        if len(pair) > 2 and key_at(pair, 1) == "="
    }


def with_arguments(text: str, arguments: Mapping[str, str]) -> str:
    for parameter in reversed(find_parameters(text)):
        if parameter.name in arguments:
            value = f"CAST({arguments[parameter.name]}, {literal(parameter.type)})"
            text = text[: parameter.start] + value + text[parameter.end :]
    return text


def with_made_up_arguments(text: str) -> str:
    """So that the server can check a view that takes parameters."""
    values = {
        each.name: "1" if each.type.startswith(_NUMBERS) else f"defaultValueOfTypeName({literal(each.type)})"
        for each in find_parameters(text)
    }
    return with_arguments(text, values)


def passed_on(text: str) -> str:
    """The arguments with which another view hands its own parameters to this one. Empty if it takes none."""
    pairs = {identifier(each.name): text[each.start : each.end] for each in find_parameters(text)}
    return f"({', '.join(f'{name} = {use}' for name, use in pairs.items())})" if pairs else ""
