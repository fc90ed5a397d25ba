"""Reads one item of a SELECT list: its name, its cast and the expression inside the cast."""

from collections.abc import Sequence
from dataclasses import dataclass

from streambuild.sql.lexer import SqlSyntaxError, Token, flatten, key_at, nest, split, tokenize, words
from streambuild.sql.quoting import unquote
from streambuild.sql.select import INFIX_WORDS, is_subquery

# The later words of SQL-standard types such as DOUBLE PRECISION.
_TYPE_TAILS = words("PRECISION SIGNED UNSIGNED VARYING LARGE OBJECT CHARACTER CHAR VARCHAR")
_INSIDE_AN_OPERAND = words("( [ { . ::")


@dataclass(slots=True)
class Output:
    # The expression, without the alias and the outermost cast.
    expression: Sequence[Token]
    type: str | None
    alias: Token | None
    # The output's name: its alias, or the column's name if the expression is a plain column.
    name: str | None


def read_output(tokens: Sequence[Token]) -> Output:
    # By far the most outputs are written `expression::Type AS name`.
    if len(tokens) > 4:
        *operand, cast, type_, keyword, name = tokens
        if cast.key == "::" and keyword.key == "AS" and type_.kind == "word" and name.kind == "word":
            return Output(operand, type_.text, name, name.text)
    alias = None
    if len(tokens) > 2 and tokens[-2].key == "AS" and tokens[-1].is_name:
        alias, tokens = tokens[-1], tokens[:-2]
    elif len(tokens) > 1 and tokens[-1].is_name and _can_precede_alias(tokens):
        alias, tokens = tokens[-1], tokens[:-1]
    tokens = unbracket(tokens)
    expression, type_text = read_cast(tokens) or (tokens, None)
    named = alias or plain_column(expression)
    return Output(expression, type_text, alias, unquote(named.text) if named else None)


def _can_precede_alias(tokens: Sequence[Token]) -> bool:
    before, last = tokens[-2], tokens[-1].key
    if before.kind == "symbol" and before.closer is None:
        return False
    return (
        before.key not in INFIX_WORDS and before.key != "OVER" and last not in _TYPE_TAILS | {"END", "NULLS"}
    )


def unbracket(tokens: Sequence[Token]) -> Sequence[Token]:
    while len(tokens) == 1 and tokens[0].key == "(" and not is_subquery(tokens[0]):
        if any(token.key == "," for token in tokens[0].inner):
            break
        tokens = tokens[0].inner
    return tokens


def read_cast(tokens: Sequence[Token]) -> tuple[Sequence[Token], str] | None:
    """What is cast, and to which type, when the tokens end in `::T` or are one CAST call."""
    if len(tokens) == 2 and tokens[0].key == "CAST" and tokens[1].key == "(":
        inner = tokens[1].inner
        if len(inner) > 2 and inner[-2].key == "," and inner[-1].kind == "string":
            try:
                type_text = spell_type(nest(tokenize(unquote(inner[-1].text))))
            except SqlSyntaxError:
                return None
            return (inner[:-2], type_text) if type_text else None
        tokens, marker = inner, "AS"
    else:
        marker = "::"
    for index in range(len(tokens) - 2, 0, -1):
        if tokens[index].key == marker:
            type_text = spell_type(tokens[index + 1 :])
            return (tokens[:index], type_text) if type_text else None
    return None


def spell_type(tokens: Sequence[Token]) -> str | None:
    """The type with even spacing and no comments; None when the tokens are not a type."""
    if not tokens or tokens[0].kind != "word":
        return None
    if len(tokens) == 1:
        return tokens[0].text
    if any(token.key != "(" and token.key not in _TYPE_TAILS for token in tokens[1:]):
        return None
    pieces = []
    before = ""
    for token in flatten(tokens):
        if token.key == ";":
            return None
        if before not in ("", "(", "[", ".", "-") and token.key not in ("(", ")", "]", ",", "."):
            pieces.append(" ")
        pieces.append(token.text)
        before = token.key
    return "".join(pieces)


def plain_column(tokens: Sequence[Token]) -> Token | None:
    """The token that names the column, if the tokens are just `column` or `table.column`."""
    if len(tokens) == 1 or (len(tokens) == 3 and tokens[0].is_name and tokens[1].key == "."):
        return tokens[-1] if tokens[-1].is_name else None
    return None


def loose_operator(tokens: Sequence[Token]) -> Token | None:
    """Finds an operator that a `::` after the tokens would not cover, such as the `/` of `a / 2`."""
    if len(tokens) == 1 or (len(tokens) == 2 and tokens[0].kind == "word" and tokens[0].key != "NOT"):
        return None
    if len(tokens) == 2 and tokens[0].key == "-" and tokens[1].kind == "number":
        return None
    open_cases = 0
    for index, token in enumerate(tokens):
        key = token.key
        if key == "CASE" or (key == "END" and open_cases):
            open_cases += 1 if key == "CASE" else -1
        elif open_cases:
            continue
        elif token.kind == "symbol":
            # `.:` and `.^` reach into a JSON value.
            if key not in _INSIDE_AN_OPERAND and key_at(tokens, index - 1) != ".":
                return token
        elif key in INFIX_WORDS and (index or key == "NOT"):
            return token
    return None


def call_of(tokens: Sequence[Token]) -> tuple[str, list[list[Token]]] | None:
    """The function and arguments of an expression that is one call."""
    if len(tokens) == 2 and tokens[0].kind == "word" and tokens[1].key == "(":
        return tokens[0].text, split(tokens[1].inner)
    return None
