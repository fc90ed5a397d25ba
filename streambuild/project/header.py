"""The grammar of `MODEL (...)`, `TEST (...)` and `AUDIT (...)` headers."""

import math
import re
from typing import Any

from streambuild.frozen import frozen
from streambuild.project.limits import MAX_VALUES, MOVE_DATA_OUT, TOO_MANY_VALUES
from streambuild.project.schema import KeyPath
from streambuild.sql.lexer import SqlSyntaxError, comment_end, scan_within_limit, words

MAX_HEADER_NESTING = 32

_PIECE = re.compile(
    r"""
    (?:[\s\ufeff]++ | (?:--|//|\#)[^\n]*+)*+
    (?: (?P<comment> /\* )
      | (?P<word> (?:[\w.$+]++|-(?!-))++ )
      | (?P<string> "(?:[^"\\]++|\\.|"")*+" | '(?:[^'\\]++|\\.|'')*+' | `[^`]*+` )
      | (?P<symbol> . | \Z )
    )""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,38})")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
# After these, `test (` is a name or a function in the query, not the next header.
_INSIDE_A_QUERY = words("AS WITH SELECT DISTINCT FROM JOIN ON WHERE HAVING BY AND OR NOT IN WHEN THEN ELSE")


@frozen
class Tagged:
    """The value `word (key value, ...)`."""

    word: str
    options: dict[str, Any]


@frozen
class Header:
    values: dict[str, Any]
    # Where each key and list item starts in the file; the empty path is the header itself.
    offsets: dict[KeyPath, int]
    # The offset just after the header's closing bracket or semicolon.
    end: int

    def offset(self, *path: str | int) -> int:
        """The offset of the key at `path` or, if it is not written, of the nearest key that encloses it."""
        while path not in self.offsets:
            path = path[:-1]
        return self.offsets[path]


def parse_header(text: str, keyword: str, position: int = 0) -> Header:
    """Parses the header that starts at `position`. Raises SqlSyntaxError."""
    return _Parser(text, position).header(keyword)


def next_header(text: str, keyword: str, position: int) -> int | None:
    """The offset of the next header after the query that starts at `position`, or None if there is none."""
    depth = 0
    candidate = None
    may_follow = True
    for token in scan_within_limit(text, position):
        if candidate is not None and token.key == "(":
            return candidate
        candidate = token.start if token.key == keyword and may_follow and depth <= 0 else None
        depth = 0 if token.key == ";" else depth + (token.key == "(") - (token.key == ")")
        may_follow = (
            token.key in (")", "]", ";") if token.kind == "symbol" else token.key not in _INSIDE_A_QUERY
        )
    return None


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self.text = text
        self.offsets: dict[KeyPath, int] = {}
        self.kind, self.piece, self.start, self.end = "", "", position, position
        self.advance()

    def advance(self) -> None:
        while match := _PIECE.match(self.text, self.end):
            self.kind = match.lastgroup or ""
            self.piece, self.end = match[self.kind], match.end()
            self.start = self.end - len(self.piece)
            if self.kind != "comment":
                return
            self.end = comment_end(self.text, self.start)

    def header(self, keyword: str) -> Header:
        self.offsets[()] = start = self.start
        hint = f"Start with `{keyword} ();`, which takes all defaults."
        if keyword == "MODEL":
            # The default sorting key is `_replay_timestamp`, which many models do not have.
            hint = (
                'Start with `MODEL (order_by ["column"]);` for a table, or `MODEL (kind view);` for a view.'
            )
        if self.piece.upper() != keyword:
            if self.text.startswith("```", start):
                hint = "Remove the Markdown fence."
            raise SqlSyntaxError(f"Expected the {keyword} header here.", start if self.piece else 0, hint)
        self.advance()
        if self.piece != "(":
            raise SqlSyntaxError(f"Expected `(` after {keyword}.", start, hint)
        values = self.entries(())
        end = self.end
        self.advance()
        while self.piece == ";":
            end = self.end
            self.advance()
        return Header(values, self.offsets, end)

    def entries(self, path: KeyPath) -> dict[str, Any]:
        """Reads `key value` entries up to the closing bracket, which it does not consume."""
        values: dict[str, Any] = {}
        opened = self.open(path)
        while self.more(")", opened):
            if self.kind == "symbol":
                raise self.unexpected("a key")
            key, start = self.string() if self.kind == "string" else self.piece, self.start
            if key in values:
                raise SqlSyntaxError(f"`{key}` is given twice.", start, "Keep one of them.")
            self.offsets[(*path, key)] = start
            self.advance()
            if self.piece in (",", ")"):
                hint = 'Write `key value`, and put SQL in quotes: engine "ReplacingMergeTree(version)".'
                raise SqlSyntaxError(f"`{key}` has no value.", start, hint)
            values[key] = self.value((*path, key))
        return values

    def value(self, path: KeyPath) -> Any:
        if len(self.offsets) > MAX_VALUES:
            raise SqlSyntaxError(TOO_MANY_VALUES, self.start, MOVE_DATA_OUT)
        value: Any
        if self.piece == "(":
            value = self.entries(path)
        elif self.piece == "[":
            value = []
            opened = self.open(path)
            while self.more("]", opened):
                self.offsets[(*path, len(value))] = self.start
                value.append(self.value((*path, len(value))))
        elif self.kind == "string":
            value = self.string()
        elif self.kind == "word":
            word = self.piece
            self.advance()
            if self.piece != "(":
                return _scalar(word)
            value = Tagged(word, self.entries(path))
        else:
            raise self.unexpected("a value")
        self.advance()
        return value

    def open(self, path: KeyPath) -> int:
        opened = self.start
        if len(path) >= MAX_HEADER_NESTING:
            raise SqlSyntaxError(f"The header nests more than {MAX_HEADER_NESTING} deep.", opened)
        self.advance()
        return opened

    def more(self, closer: str, opened: int) -> bool:
        while self.piece == ",":
            self.advance()
        if self.piece in ("", ";") or (self.piece in (")", "]") and self.piece != closer):
            raise SqlSyntaxError(f"This `{self.text[opened]}` is never closed.", opened, f"Add `{closer}`.")
        return self.piece != closer

    def string(self) -> str:
        """Reads a quoted string. An unknown escape keeps its backslash, since the text may be a pattern."""
        quote, inner = self.piece[0], self.piece[1:-1]
        if "\\" not in inner and quote not in inner:
            return inner
        escapes = {"\\\\": "\\", "\\n": "\n", "\\t": "\t", f"\\{quote}": quote, quote * 2: quote}
        return re.sub(rf"\\.|{quote}{quote}", lambda match: escapes.get(match[0], match[0]), inner)

    def unexpected(self, wanted: str) -> SqlSyntaxError:
        if self.piece in ("'", '"', "`"):
            return SqlSyntaxError("This quote is never closed.", self.start, f"Add the closing {self.piece}.")
        hint = "Put text and SQL in straight quotes."
        if self.piece in ("=", ":"):
            hint = f"Write `key value`, with no `{self.piece}`."
        found = f"`{self.piece}`" if self.piece else "the end of the file"
        return SqlSyntaxError(f"Expected {wanted}, found {found}.", self.start, hint)


def _scalar(word: str) -> Any:
    if _INTEGER.fullmatch(word):
        return int(word)
    if _DECIMAL.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return _CONSTANTS.get(word.lower(), word)
