"""Finds what a statement reads: its `__ref` and `__source` calls, and the names that it mentions."""

import unicodedata
from collections.abc import Sequence
from typing import Literal

from streambuild.errors import did_you_mean
from streambuild.sql import dictionary_calls
from streambuild.sql.lexer import SqlSyntaxError, Token, indexes_holding, key_at, tokenize, words
from streambuild.sql.query import Query, Reference, RefType
from streambuild.sql.quoting import unquote

_FUNCTIONS: dict[str, Literal["ref", "source"]] = {"__REF": "ref", "__SOURCE": "source"}
_REF_TYPES: dict[str, RefType] = {"reference": "reference", "mutable": "mutable"}

# Keywords that can follow a table. Without AS before it, such a word is not the table's alias.
NOT_AN_ALIAS = words("""
    ALL ANTI ANY ARRAY AS ASOF CROSS EXCEPT FETCH FINAL FORMAT FROM FULL GLOBAL GROUP HAVING INNER INTERSECT
    INTO JOIN LEFT LIMIT LOCAL NATURAL OFFSET ON ONLY ORDER PASTE PREWHERE QUALIFY RIGHT SAMPLE SELECT SEMI
    SETTINGS UNION USING WHERE WINDOW WITH
""")
_BEFORE_A_STAR = frozenset({"SELECT", "DISTINCT", "ALL", "BY", ",", ".", "(", "["})
_AFTER_A_STAR = frozenset({"FROM", "EXCEPT", "APPLY", ",", ")", ""})


def parse_query(text: str) -> Query:
    """Raises SqlSyntaxError for text that cannot be lexed, and for a malformed call."""
    return query_of(text, tokenize(text))


def query_of(text: str, tokens: list[Token]) -> Query:
    """Like `parse_query`, for text that is already lexed. Removes trailing semicolons from `tokens` too."""
    while tokens and tokens[-1].key == ";":
        text = text[: tokens.pop().start]
    references = [
        _reference(text, tokens, index)
        for index in indexes_holding(tokens, text, "__")
        if tokens[index].key in _FUNCTIONS and key_at(tokens, index + 1) == "("
    ]
    return Query(text.rstrip(), tuple(references))


def _reference(text: str, tokens: Sequence[Token], index: int) -> Reference:
    call = tokens[index]
    function = _FUNCTIONS[call.key]
    name, ref_type, with_rejected, last = _arguments(tokens, index)
    if _is_looked_up(tokens, index):
        return Reference(
            function,
            name,
            ref_type or "reference",
            call.start,
            tokens[last].end,
            in_from=False,
            is_looked_up=True,
        )
    in_from = _stands_for_a_table(tokens, index)
    alias, arguments = None, ""
    if in_from and key_at(tokens, last + 1) == "(":
        start, last = tokens[last + 1].start, _closer(tokens, last + 1)
        arguments = text[start : tokens[last].end]
    if in_from:
        explicit = key_at(tokens, last + 1) == "AS"
        at = last + 1 + explicit
        if at < len(tokens) and tokens[at].is_name and (explicit or tokens[at].key not in NOT_AN_ALIAS):
            alias, last = tokens[at].text, at
    final = in_from and key_at(tokens, last + 1) == "FINAL"
    end = tokens[last + final].end
    return Reference(
        function,
        name,
        ref_type,
        call.start,
        end,
        alias,
        final,
        in_from,
        arguments,
        with_rejected=with_rejected,
    )


def _is_looked_up(tokens: Sequence[Token], index: int) -> bool:
    if key_at(tokens, index - 1) != "(" or not key_at(tokens, index - 2).startswith("DICT"):
        return False
    caller = tokens[index - 2]
    if not dictionary_calls.FUNCTION.fullmatch(caller.text):
        hint = 'Use dictGet, dictGetOrDefault, dictGetOrNull or dictHas, or read it with FROM __ref("name").'
        raise SqlSyntaxError(f"`{caller.text}` cannot take a reference.", caller.start, hint)
    return True


def _closer(tokens: Sequence[Token], opener: int) -> int:
    depth = 0
    for at in range(opener, len(tokens)):
        if tokens[at].key in _FUNCTIONS:
            hint = "Give a constant, or a parameter of this view."
            raise SqlSyntaxError("The arguments of a view cannot hold a reference.", tokens[at].start, hint)
        depth += (tokens[at].key == "(") - (tokens[at].key == ")")
        if not depth:
            return at
    raise SqlSyntaxError("This `(` is never closed.", tokens[opener].start)


def _arguments(tokens: Sequence[Token], index: int) -> tuple[str, RefType | None, bool, int]:
    """The name, the `ref_type`, whether it reads all messages, and the index of the closing bracket."""
    call = tokens[index]
    at = index + 2
    if at >= len(tokens) or tokens[at].kind not in ("string", "quoted"):
        raise SqlSyntaxError(f"{call.text} takes a name in quotes.", call.start, _usage(call))
    # Names that come from file names are normalized in the same way.
    name = unicodedata.normalize("NFC", unquote(tokens[at].text))
    ref_type = None
    if _option_after(tokens, at) == "REF_TYPE" and at + 4 < len(tokens):
        at += 4
        written = unquote(tokens[at].text)
        ref_type = _REF_TYPES.get(written)
        if ref_type is None:
            hint = did_you_mean(written, _REF_TYPES) or 'Write "reference" or "mutable".'
            raise SqlSyntaxError(f"Unknown ref_type `{written}`.", tokens[at].start, hint)
    with_rejected = _option_after(tokens, at) == "MESSAGES"
    if with_rejected and unquote(key_at(tokens, at := at + 4)) != "all":
        raise SqlSyntaxError(
            '`messages` can only be "all".', call.start, "Leave it out for the readable ones."
        )
    at += 1 + (key_at(tokens, at + 1) == ",")
    if key_at(tokens, at) != ")":
        raise SqlSyntaxError(f"{call.text} takes a name and an optional ref_type.", call.start, _usage(call))
    return name, ref_type, with_rejected, at


def _usage(call: Token) -> str:
    return f'Write {call.text}("name") or {call.text}("name", ref_type="reference").'


def _option_after(tokens: Sequence[Token], at: int) -> str | None:
    """The key of `name`, if `, name =` follows the token."""
    return tokens[at + 2].key if key_at(tokens, at + 1) == "," and key_at(tokens, at + 3) == "=" else None


def _stands_for_a_table(tokens: Sequence[Token], index: int) -> bool:
    before = key_at(tokens, index - 1)
    if before != ",":
        # `DELETE FROM t` and `SHOW COLUMNS FROM t` take no alias.
        return before in ("FROM", "JOIN") and tokens[0].key not in ("SHOW", "DELETE" if index == 2 else "")
    depth = 0
    for at in range(index - 2, -1, -1):
        key = tokens[at].key
        depth += (key == ")") - (key == "(")
        if depth < 0 or (depth == 0 and key in ("FROM", "JOIN", "SELECT", "WHERE")):
            return key in ("FROM", "JOIN")
    return False


def is_star(tokens: Sequence[Token], index: int) -> bool:
    """Whether the flat token at `index` stands for columns that it does not name."""
    key, before, after = tokens[index].key, key_at(tokens, index - 1), key_at(tokens, index + 1)
    if key == "*":
        counts = (key_at(tokens, index - 2), before, after) == ("COUNT", "(", ")")
        return not counts and (before in _BEFORE_A_STAR or after in _AFTER_A_STAR)
    return after == "(" and key.upper() in ("COLUMNS", ".COLUMNS")


def names_read(query: Query) -> frozenset[str] | None:
    """Every name that the query may read as a column. `a.b` gives `a`, `b` and `a.b`.

    Returns None when a star, COLUMNS() or a NATURAL JOIN reads columns without naming them.
    """
    tokens = tokenize(query.text)
    names: set[str] = set()
    runs: list[str] = []
    for index, token in enumerate(tokens):
        if token.key == "NATURAL" or is_star(tokens, index):
            return None
        if token.is_name:
            name = unquote(token.text)
            runs = [name, *(f"{run}.{name}" for run in runs if key_at(tokens, index - 1) == ".")]
            names.update(runs)
    return frozenset(names)
