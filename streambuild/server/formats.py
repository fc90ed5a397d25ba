"""Formats values for a page. Every function that returns markup escapes its input first."""

import html
import json
import re
import shlex
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from markupsafe import Markup, escape

from streambuild.server.field_names import naming_fields
from streambuild.server.screening import screened
from streambuild.sql.retention import describe_ttl
from streambuild.wording import Digits, counted, format_size

_KEYWORDS = (
    "ALL AND ANTI ANY ARRAY AS ASC ASOF AUDIT BETWEEN BY CASE CAST CREATE CROSS DESC DISTINCT DROP ELSE END "
    "ENGINE EXCHANGE EXISTS FINAL FROM FULL GLOBAL GROUP HAVING IN INNER INSERT INTERVAL INTO IS JOIN LEFT "
    "LIKE LIMIT MATERIALIZED MODEL NOT NULL ON OR ORDER OVER PARTITION RENAME REPLACE RIGHT SELECT SETTINGS "
    "TABLE TEST THEN TO TTL UNION USING VIEW WHEN WHERE WITH"
)
# This only picks colours. Unlike the compiler's lexer it accepts any text, such as a diff or invalid SQL.
_SQL = re.compile(
    rf"""(?P<comment>--[^\n]*|/\*.*?\*/)
    |(?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")
    |`[^`\n]*`
    |(?P<reference>\b__(?:ref|source)\b|@\w+)
    |(?P<type>(?<=::)\w+)
    |(?P<keyword>(?<!\.)\b(?:{"|".join(_KEYWORDS.split())})\b|\bIF(?=\ NOT|\ EXISTS))
    |(?P<number>\b\d+(?:\.\d+)?\b)""",
    re.VERBOSE | re.DOTALL,
)
_JSON_PIECE = re.compile(r'"(?:[^"\\]|\\.)*+"|\{\s*\}|\[\s*\]|[^\s"{}\[\],:]+|\S')
_NUMERIC_TYPE = re.compile(r"(Nullable\(|LowCardinality\()*(U?Int\d|Float|Decimal)")


def sql_lines(text: str) -> list[Markup]:
    def coloured(match: re.Match[str]) -> str:
        if not match.lastgroup:
            return match.group()
        # A comment or a string may span lines, and each line is an element of its own.
        opening = f'<span class="{match.lastgroup}">'
        return opening + match.group().replace("\n", f"</span>\n{opening}") + "</span>"

    # Quotes mean nothing between tags, and the pattern needs to see them.
    escaped = html.escape(text.replace("\r", "").rstrip(), quote=False)
    return [Markup(line) for line in _SQL.sub(coloured, escaped).split("\n")]


def prose(text: object) -> Markup:
    """A message as HTML, with whatever it puts in backticks set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(naming_fields(screened(text))))))


def indented_json(text: str) -> str:
    """Indents JSON by adding only spacing.

    Parsing and printing would round numbers and drop repeated keys.
    """
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    pieces, depth = [], 0
    for piece in _JSON_PIECE.findall(text):
        depth += (piece in "{[") - (piece in "}]")
        fresh_line = "\n" + "  " * min(depth, 20)
        spaced = {"{": "{" + fresh_line, "[": "[" + fresh_line, ",": "," + fresh_line, ":": ": "}
        pieces.append(fresh_line + piece if piece in "}]" else spaced.get(piece, piece))
    return "".join(pieces)


def is_numeric(type_: str) -> bool:
    return _NUMERIC_TYPE.match(type_) is not None


def number(value: int | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length or (seconds and seconds % length == 0):
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.2f} s" if isinstance(seconds, float) and seconds < 10 else f"{max(0, seconds):.0f} s"


def moment(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """The time in UTC, or the bare number if it is out of range. A producer can send any timestamp."""
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime(pattern)
    except (ValueError, OverflowError, OSError):
        return str(seconds)


def ago(seconds: float, now: float | None = None) -> Markup:
    age = int((now or time.time()) - seconds)
    text = "just now" if abs(age) < 5 else f"{duration(age)} ago" if age > 0 else f"in {duration(-age)}"
    # `now` may come from ClickHouse's clock, while the page's script counts on by this machine's.
    at = int(time.time()) - age
    return Markup('<time title="{} UTC" data-at="{}">{}</time>').format(moment(seconds), at, text)


def _as_json(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    return value.text if isinstance(value, Digits) else json.dumps(value, ensure_ascii=False)


def shell_words(words: Iterable[str]) -> str:
    return shlex.join(words)


def as_text(value: object) -> str:
    text = value if isinstance(value, str) else _as_json(value)
    return text if len(text) <= 1000 else f"{text[:1000]}…"


FILTERS: dict[str, Callable[..., object]] = {
    function.__name__: function
    for function in (
        sql_lines,
        prose,
        screened,
        describe_ttl,
        shell_words,
        indented_json,
        as_text,
        number,
        counted,
        format_size,
        duration,
        moment,
        ago,
    )
}
