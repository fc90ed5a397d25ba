"""Calls such as `dictGet`, and SQL that gives the same values from a subquery.

That lets a check, a test or a preview use a dictionary that has not been built.
"""

import re
from collections.abc import Sequence

from streambuild.sql.lexer import Token, flatten, nest, split, tokenize
from streambuild.sql.quoting import identifier, unquote

FUNCTION = re.compile(
    r"dictHas|dictGet(?:U?Int\d+|Float\d+|String|Date|DateTime|UUID|IPv[46])?(?P<missing>OrDefault|OrNull)?"
)


def inline_call(sql: str, placeholder: str, rows: str, key: Sequence[str]) -> str:
    """Rewrites the call whose dictionary is `placeholder`. `rows` is a subquery in brackets."""
    flat = flatten(nest(tokenize(sql)))
    at = next(index for index, token in enumerate(flat) if token.text == placeholder)
    function, brackets = flat[at - 2], flat[at - 1]
    arguments = split(brackets.inner)[1:]
    call = FUNCTION.fullmatch(function.text)
    has_attributes, missing = function.text != "dictHas", call and call["missing"]
    if len(arguments) != 1 + has_attributes + (missing == "OrDefault"):
        # The server has the best words for it.
        return sql.replace(placeholder, "''")

    def text(tokens: Sequence[Token]) -> str:
        return sql[tokens[0].start : tokens[-1].end]

    wanted = arguments[has_attributes]
    if len(key) == 1 and len(wanted) == 2 and wanted[0].key == "TUPLE":
        wanted = list(wanted[1].inner)
    stored = f"({', '.join(map(identifier, key))})"
    attributes = _attributes(arguments[0]) if has_attributes else "1"
    entries = f"(SELECT groupArray(tuple(toString({stored}), {attributes})) FROM {rows})"
    # Keys are compared as text, because a dictionary converts the one that it is given.
    place = f"indexOf(tupleElement({entries}, 1), toString({text(wanted)}))"
    value = f"arrayElement(tupleElement({entries}, 2), {place})" if has_attributes else f"({place} != 0)"
    if missing:
        value = f"if({place} = 0, {text(arguments[2]) if missing == 'OrDefault' else 'NULL'}, {value})"
    return sql[: function.start] + value + sql[brackets.end :]


def _attributes(tokens: Sequence[Token]) -> str:
    names = ", ".join(identifier(unquote(each.text)) for each in flatten(tokens) if each.kind == "string")
    return names if tokens[-1].key != "(" else f"tuple({names})"
