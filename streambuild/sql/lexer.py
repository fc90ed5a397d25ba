"""Splits SQL into tokens as ClickHouse does, and nests them by their brackets."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter

from streambuild.errors import StreamBuildError

MAX_NESTING = 200

_GAP = r"(?:[\s\ufeff\u200b-\u200d\u2060]++ | (?:--|//|\#[ !])[^\n]*+ | \#(?=\r?\n|\Z))*+"
# In this order: a word, a symbol, a string, a number and a quoted name.
_USUAL_TOKEN = r"""
    [^\W\d][\w$]*+
  | [(),\[\].] | :: | -> | <=> | [<>!=]= | <> | \|\| | @@ | [-+*%=<>?:;{}^|] | /(?!\*)
  | '(?:[^'\\]++|\\.|'')*+' | \u2018[^\u2019]*+\u2019
  | (?: (?<=\.)\d++ | 0[xX][\da-fA-F_]++(?:\.[\da-fA-F]*+)?(?:[pP][-+]?\d++)? | 0[bB][01_]++
      | \d[\d_]*+(?:\.[\d_]*+)?(?:[eE][-+]?\d++)? ) (?!\w)
  | `(?:[^`\\]++|\\.|``)*+` | "(?:[^"\\]++|\\.|"")*+" | \u201c[^\u201d]*+\u201d
"""
# Most tokens match this too, and much sooner: ASCII is found in a table, before any test for Unicode.
_COMMON_PIECE = r", | :: | [ \n]*+ [a-zA-Z_][a-zA-Z0-9_$\w]*+ | [()]"
# A piece is a gap and a usual token. Starting a match costs as much as reading a piece, so each match takes
# up to four. At any other token, the last branch takes the rest of the text, which ends the search.
_PIECES = re.compile(
    f"( {_COMMON_PIECE} | {_GAP} (?:{_USUAL_TOKEN}) )" + f"( {_COMMON_PIECE} | )" * 3 + "| .++",
    re.VERBOSE | re.DOTALL,
)
# A gap, and the start of any other token. A block comment or a heredoc is finished by hand, because comments
# nest and a heredoc's end depends on its start.
_START_OF_TOKEN = re.compile(
    rf"{_GAP} ( /\* | \$\w*+\$ | @[^\W\d]\w*+\( | [\w$]++ | . | \Z )", re.VERBOSE | re.DOTALL
)
_QUOTES = dict.fromkeys("'\u2018", "string") | dict.fromkeys('`"\u201c', "quoted")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_PYTHON_TEXT = r"""'''(?:[^\\]|\\.)*?'''|\"\"\"(?:[^\\]|\\.)*?\"\"\"|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# What matters inside a macro call: Python's strings and comments, brackets, the sign of a nested call, and a
# quote that opens no string.
MACRO_PIECE = re.compile(_PYTHON_TEXT + r"""|#[^\n]*|[()@'"]""", re.DOTALL)
_START = attrgetter("start")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BRACKETS = frozenset("()[]{}")


class SqlSyntaxError(StreamBuildError):
    def __init__(self, message: str, offset: int, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.offset = offset
        self.hint = hint


class Token:
    """It has no `__init__`, because calling one for each token would take a twentieth of a compile."""

    __slots__ = ("closer", "inner", "key", "kind", "start", "text")

    # "word", "quoted" (a name), "string", "number", "symbol" or "macro" (a whole `@name(...)` call).
    kind: str
    text: str
    start: int
    # The form to compare with a keyword. For a word it is in capitals, unless a dot precedes the word, as in
    # `t.from`. For any other token it is the text.
    key: str
    # `nest` sets these on an opening bracket: the tokens inside it, and the bracket that closes it.
    inner: Sequence["Token"]
    closer: "Token | None"

    def __repr__(self) -> str:
        return f"<{self.kind} {self.text!r} at {self.start}>"

    @property
    def end(self) -> int:
        return self.closer.start + 1 if self.closer else self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        return self.kind == "word" or self.kind == "quoted"


def tokenize(text: str) -> list[Token]:
    """Every token but spacing and comments."""
    return list(_tokens(text, 0, _PIECES.findall))


def scan(text: str, position: int = 0) -> Iterator[Token]:
    """Like `tokenize`, but lazy: it reads only as much text as the caller asks for."""
    return _tokens(text, position, lambda text, start: map(re.Match.groups, _PIECES.finditer(text, start)))


def _tokens(
    text: str, position: int, find_pieces: Callable[[str, int], Iterable[Sequence[str]]]
) -> Iterator[Token]:
    key = ""
    while True:
        pieces = filter(None, chain.from_iterable(find_pieces(text, position)))
        for kind, written, own_key, gap, length in map(_read_piece, pieces):
            token = Token()
            token.kind, token.text, token.start = kind, written, position + gap
            token.key = key = "." + written if key == "." and kind == "word" else own_key
            token.inner, token.closer = (), None
            yield token
            position += length
        start, end = _start_of_token(text, position)
        if start == end:
            return
        kind, position = _finish_rare(text, text[start:end], start)
        if kind != "comment":
            token = Token()
            token.kind, token.text, token.start = kind, text[start:position], start
            token.key = key = token.text
            token.inner, token.closer = (), None
            yield token


# SQL has a small vocabulary: the same keywords, signs, types and column names come again and again.
@lru_cache(maxsize=8192)
def _read_piece(piece: str) -> tuple[str, str, str, int, int]:
    """Its token's kind, text and key, the length of its gap, and its own length."""
    gap, _ = _start_of_token(piece, 0)
    written, first = piece[gap:], piece[gap]
    if first.isdecimal():
        kind = "number"
    elif first.isalnum() or first == "_":
        kind = "word"
    else:
        kind = _QUOTES.get(first, "symbol")
    return kind, written, written.upper() if kind == "word" else written, gap, len(piece)


def _start_of_token(text: str, position: int) -> tuple[int, int]:
    """The span of the next token's first part. It is empty at the end of the text."""
    match = _START_OF_TOKEN.match(text, position)
    assert match
    return match.span(1)


def scan_within_limit(text: str, position: int = 0) -> Iterator[Token]:
    """Like `scan`, but raises at the first bracket that `nest` would refuse as too deep."""
    depth = 0
    for token in scan(text, position):
        if token.key in _BRACKETS:
            depth += 1 if token.key in _CLOSERS else -1
            if depth > MAX_NESTING:
                raise _too_deep(token)
        yield token


def _too_deep(bracket: Token) -> SqlSyntaxError:
    message = f"Brackets nest more than {MAX_NESTING} deep."
    return SqlSyntaxError(message, bracket.start, "Move inner parts into CTEs or aliases.")


def _finish_rare(text: str, piece: str, start: int) -> tuple[str, int]:
    end = start + len(piece)
    if piece == "/*":
        return "comment", comment_end(text, start)
    if piece in ("'", '"', "`"):
        raise SqlSyntaxError("This quote is never closed.", start, f"Add the closing {piece}.")
    if piece in ("\u2018", "\u201c"):
        raise SqlSyntaxError("This curly quote is never closed.", start, "Type straight quotes.")
    if piece == "#":
        raise SqlSyntaxError(
            "ClickHouse reads `#` as a comment only before a space.", start, "Write `# ` or `--`."
        )
    if len(piece) > 1 and piece[0] == "@":
        return "macro", _macro_end(text, start)
    if len(piece) > 1 and piece[0] == piece[-1] == "$":
        closing = text.find(piece, end)
        if closing < 0:
            raise SqlSyntaxError("This heredoc is never closed.", start, f"Add the closing {piece}.")
        return "string", closing + len(piece)
    return "word" if piece[0].isdigit() or piece[0] == "$" else "symbol", end


def comment_end(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    raise SqlSyntaxError("This comment is never closed.", start, "Comments nest: each /* needs its own */.")


def _macro_end(text: str, start: int) -> int:
    depth = 0
    for piece in MACRO_PIECE.finditer(text, start):
        if piece[0] in ("'", '"'):
            break
        depth += (piece[0] == "(") - (piece[0] == ")")
        if depth == 0 and piece[0] == ")":
            return piece.end()
    raise SqlSyntaxError("This macro call is never closed.", start, "Check its brackets and quotes.")


def nest(tokens: Sequence[Token]) -> list[Token]:
    """The outermost tokens. Each opening bracket among them holds the rest in `inner`."""
    level: list[Token] = []
    outer: list[list[Token]] = []
    for token in tokens:
        key = token.key
        if key not in _BRACKETS:
            level.append(token)
        elif key in _CLOSERS:
            if len(outer) == MAX_NESTING:
                raise _too_deep(token)
            level.append(token)
            outer.append(level)
            token.inner = level = []
        elif not outer:
            raise SqlSyntaxError(f"This `{key}` closes nothing.", token.start)
        else:
            level = outer.pop()
            if _CLOSERS[level[-1].key] != key:
                raise SqlSyntaxError(f"Expected `{_CLOSERS[level[-1].key]}`, found `{key}`.", token.start)
            level[-1].closer = token
    if outer:
        opener = outer[-1][-1]
        raise SqlSyntaxError(f"This `{opener.key}` is never closed.", opener.start)
    return level


def flatten(tokens: Sequence[Token]) -> list[Token]:
    """Undoes `nest` for a run of tokens."""
    flat = []
    for token in tokens:
        flat.append(token)
        if token.closer:
            flat += flatten(token.inner)
            flat.append(token.closer)
    return flat


def split(tokens: Sequence[Token], separator: str = ",") -> list[list[Token]]:
    """Splits nested tokens at each separator. A trailing separator adds no piece."""
    pieces = []
    piece: list[Token] = []
    for token in tokens:
        if token.key == separator:
            pieces.append(piece)
            piece = []
        else:
            piece.append(token)
    return [*pieces, piece] if piece else pieces


def key_at(tokens: Sequence[Token], index: int) -> str:
    """The key of the token at `index`, or "" if there is no such token."""
    return tokens[index].key if 0 <= index < len(tokens) else ""


def index_at(tokens: Sequence[Token], offset: int) -> int:
    """The index of the first token that starts at `offset` or later."""
    return bisect_left(tokens, offset, key=_START)


def indexes_holding(flat: Sequence[Token], text: str, part: str) -> Iterator[int]:
    """The index of each token that has `part` in it. Searching the text beats asking every token."""
    offset = text.find(part)
    while offset >= 0:
        after = index_at(flat, offset + 1)
        if after and part in flat[after - 1].text:
            yield after - 1
        offset = text.find(part, flat[after].start) if after < len(flat) else -1


def words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())
