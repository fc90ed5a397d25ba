"""Checks SQL fragments that are spliced into DDL, and spells SQL without its formatting."""

import re
from collections.abc import Sequence
from functools import lru_cache

from streambuild.sql.lexer import SqlSyntaxError, Token, key_at, nest, tokenize, words
from streambuild.sql.quoting import unquote
from streambuild.sql.references import NOT_AN_ALIAS
from streambuild.sql.select import INFIX_WORDS

_UNITS = words("NANOSECOND MICROSECOND MILLISECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR")
_UNITS |= {f"{unit}S" for unit in _UNITS}
# Their first argument may be a bare unit.
_TAKES_A_UNIT = re.compile(r"EXTRACT|(DATE|TIMESTAMP)_?(ADD|SUB|DIFF|TRUNC)")
_EXPRESSION_WORDS = INFIX_WORDS | words("""
    AS ASC DESC ASCENDING DESCENDING CASE WHEN THEN ELSE END INTERVAL NULL TRUE FALSE INF NAN DISTINCT FROM
    FOR BOTH LEADING TRAILING DELETE WHERE TO DISK VOLUME IF EXISTS RECOMPRESS GROUP BY SET
""")
# Words whose letter case means nothing, unlike that of most names and functions.
_ANY_CASE = _EXPRESSION_WORDS | _UNITS | NOT_AN_ALIAS
_ANY_CASE |= words("""
    OUTER OVER PARTITION ROWS RANGE PRECEDING FOLLOWING UNBOUNDED CURRENT ROW NULLS FIRST LAST FILTER FILL
    STEP ROLLUP CUBE TOTALS GROUPING SETS TIES TOP REPLACE APPLY RECURSIVE RESPECT IGNORE COLLATE INTERPOLATE
    CAST EXTRACT TRIM SUBSTRING COUNT SUM MIN MAX AVG COALESCE IFNULL NULLIF LOWER UPPER ROUND CONCAT NOW
""")
_OTHER_CLAUSES = {("ORDER", "BY"), ("PARTITION", "BY"), ("SAMPLE", "BY"), ("PRIMARY", "KEY")}
_BEFORE_A_VALUE = INFIX_WORDS | words("WHERE BY SET INTERVAL")
_OTHER_CLAUSE_WORDS = words("SETTINGS TTL COMMENT ENGINE AS SELECT")


# Models repeat the same few engines and keys.
@lru_cache(maxsize=1024)
def parse_fragment(text: str, commas: bool = False) -> Sequence[Token]:
    """The nested tokens of one expression. Refuses text that could change the statement around it."""
    flat = tokenize(text)
    if not flat:
        raise SqlSyntaxError("It is empty.", 0)
    position = 0
    for token in flat:
        if text[position : token.start].strip():
            break
        if token.key == ";" or token.kind == "macro":
            raise SqlSyntaxError("It cannot hold `;` or a macro call.", token.start)
        position = token.end
    if text[position:].strip():
        raise SqlSyntaxError("It cannot hold a comment.", position)
    tokens = nest(flat)
    for index, token in enumerate(tokens):
        after_value = _follows_a_value(tokens, index)
        if (
            (token.key == "," and not commas)
            or (token.key, key_at(tokens, index + 1)) in _OTHER_CLAUSES
            or (token.key in _OTHER_CLAUSE_WORDS and after_value)
        ):
            raise SqlSyntaxError(f"It must be one expression, but goes on with `{token.text}`.", token.start)
    return tokens


def _follows_a_value(tokens: Sequence[Token], index: int) -> bool:
    before = tokens[index - 1]
    is_value = before.kind != "symbol" or before.closer is not None
    return index > 0 and is_value and before.key not in _BEFORE_A_VALUE


def columns_in(tokens: Sequence[Token], bound: frozenset[str] = frozenset()) -> list[str]:
    """Names in an expression that can only be columns. `a.b` is given whole."""
    found = []
    is_type = False
    for index, token in enumerate(tokens):
        before, after = key_at(tokens, index - 1), key_at(tokens, index + 1)
        is_type = before in ("::", "AS") or (is_type and token.key == "(")
        if after == "->":
            bound |= {unquote(name.text) for name in token.inner or [token]}
        elif is_type or before in (".", "CODEC"):
            continue
        elif token.closer:
            has_unit = _TAKES_A_UNIT.fullmatch(before) and key_at(token.inner, 0) in _UNITS
            found += columns_in(token.inner[1:] if has_unit else token.inner, bound)
        elif token.key in _UNITS and _follows_a_value(tokens, index):
            # `INTERVAL 1 DAY`. Anywhere else, `day` is a column.
            continue
        elif token.is_name and after != "(" and token.key not in _EXPRESSION_WORDS and after[:1] != "'":
            parts = [unquote(token.text)]
            while key_at(tokens, index + 1) == "." and index + 2 < len(tokens):
                index += 2
                parts.append(unquote(tokens[index].text))
            if parts[0] not in bound:
                found.append(".".join(parts))
    return found


def column_names(expression: str) -> set[str]:
    return set(columns_in(nest(tokenize(expression))))


def unformatted(tokens: Sequence[Token]) -> str:
    """Joins flat tokens into text that does not depend on spacing, comments or the case of keywords."""
    return " ".join([token.key if token.key in _ANY_CASE else token.text for token in tokens])
