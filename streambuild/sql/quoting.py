"""The one way to put a name or a value into SQL."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool
Value: TypeAlias = "Scalar | Sequence[Value] | None"

_CONTROLS = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0"}
_NAME_ESCAPES = str.maketrans({**_CONTROLS, "`": "\\`"})
_TEXT_ESCAPES = str.maketrans({**_CONTROLS, "'": "\\'"})
_UNESCAPED = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_UNESCAPED |= {"0": "\0", "N": ""} | {character: character for character in "\\'\"`/="}


@lru_cache(maxsize=4096)
def identifier(*parts: str) -> str:
    """`identifier("db", "t")` gives `` `db`.`t` ``."""
    return ".".join([f"`{part if part.isidentifier() else part.translate(_NAME_ESCAPES)}`" for part in parts])


def literal(value: Value) -> str:
    """A Python value as an SQL literal. A sequence becomes an array."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str):
        return f"'{value.translate(_TEXT_ESCAPES)}'"
    return f"[{', '.join(literal(item) for item in value)}]"


def unquote(text: str) -> str:
    """The value of a quoted string or name, read as ClickHouse reads it. Bare words pass through."""
    if text.isidentifier():
        return text
    quote = text[:1]
    if quote == "$" and text.count("$") >= 4:
        fence = text.index("$", 1) + 1
        return text[fence:-fence]
    if quote in ("\u2018", "\u201c"):
        return text[1:-1]
    if quote not in ("'", '"', "`"):
        return text
    inner = text[1:-1]
    if "\\" not in inner:
        return inner.replace(quote * 2, quote)
    return re.sub(rf"(?s)(?:\\x[0-9a-fA-F]{{2}})+|\\.|{quote}{quote}", _unescape, inner)


def _unescape(match: re.Match[str]) -> str:
    escape = match.group()
    if escape[0] != "\\":
        return escape[0]
    if len(escape) > 2:
        return bytes.fromhex(escape.replace("\\x", "")).decode(errors="replace")
    # ClickHouse keeps the backslash of an unknown escape, so that '\d' works in a pattern.
    return _UNESCAPED.get(escape[1], escape)
