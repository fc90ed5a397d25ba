"""Reads SQL files into headers and bodies, with macros expanded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from streambuild.compiler.file_text import Edit, FileText
from streambuild.compiler.macros.calls import expand
from streambuild.compiler.macros.library import BrokenMacros, Macros
from streambuild.errors import StreamBuildError
from streambuild.frozen import frozen
from streambuild.project.files import read_text
from streambuild.project.header import Header, next_header, parse_header
from streambuild.project.problems import Problems
from streambuild.project.schema import Checker, KeyPath, Rule, describe
from streambuild.project.settings import Settings
from streambuild.project.values import SCHEDULE_HINT
from streambuild.sql.lexer import SqlSyntaxError, Token, nest, scan_within_limit, tokenize
from streambuild.sql.query import Query
from streambuild.sql.references import query_of

# A body this long is slow to lex, so its nesting is checked while lexing, to refuse it early.
_LONG_BODY = 100_000


@frozen
class Block:
    """A header and the SQL after it."""

    whole: FileText
    header: Header
    sql: FileText

    @property
    def line(self) -> int:
        return self.whole.line(self.header.offset())

    def error(self, path: KeyPath, message: str, hint: str | None = None) -> None:
        self.whole.error(message, self.header.offset(*path), hint)

    def check(self, value: Any, rule: Rule, path: KeyPath = ()) -> Any:
        """The valid part of a header value. The rest is reported."""
        checker = Checker(self.error)
        valid = checker.check(value, rule, path)
        for ignored in checker.ignored:
            message = f"{describe(ignored[-1:])} has no effect with this value."
            self.whole.warn(message, self.header.offset(*ignored), SCHEDULE_HINT)
        return valid


@dataclass(slots=True)
class Body:
    """One statement. Offsets in the query and its tokens are offsets in `file_text`."""

    file_text: FileText
    query: Query
    _tokens: tuple[list[Token], list[Token]] | None

    @property
    def flat(self) -> list[Token]:
        return self._lexed()[0]

    @property
    def nested(self) -> list[Token]:
        return self._lexed()[1]

    def forget_tokens(self) -> None:
        """They take most of a compile's memory, and few checks between models need them again."""
        self._tokens = None

    def _lexed(self) -> tuple[list[Token], list[Token]]:
        if self._tokens is None:
            flat = tokenize(self.query.text)
            self._tokens = flat, nest(flat)
        return self._tokens


@frozen
class Reader:
    settings: Settings
    macros: Macros
    problems: Problems
    # The names of all sources, sound or broken.
    sources: frozenset[str]

    def blocks(self, file: str, keyword: str) -> Iterator[Block]:
        """The file's blocks that start with `keyword`, up to the first syntax error."""
        text = read_text(self.settings.root, file, self.problems)
        if text is None:
            return
        whole = FileText(text, file, self.problems)
        position: int | None = 0
        try:
            while position is not None:
                header = parse_header(text, keyword, position)
                # A model has its file to itself, which saves a second pass over its body.
                position = None if keyword == "MODEL" else next_header(text, keyword, header.end)
                start = len(text) - len(text[header.end :].lstrip())
                yield Block(whole, header, whole.slice(start, position))
        except SqlSyntaxError as error:
            whole.report(error)

    def body(self, file_text: FileText) -> Body | None:
        try:
            if (expanded := self.expanded(file_text)) is None:
                return None
            file_text, flat = expanded
            query = query_of(file_text.text, flat).knowing(self.sources)
            if not flat:
                raise SqlSyntaxError("A SELECT must follow the header.", 0)
            if ";" in query.text:
                for token in (token for token in flat if token.key == ";"):
                    hint = "Remove this `;` or what follows it. Each query needs a header of its own."
                    raise SqlSyntaxError("The body must be one statement.", token.start, hint)
            return Body(file_text, query, (flat, nest(flat)))
        except SqlSyntaxError as error:
            file_text.report(error)
            return None

    def expanded(self, file_text: FileText) -> tuple[FileText, list[Token]] | None:
        """The text with its macros expanded, and its tokens. None if a macro is at fault."""
        text = file_text.text
        flat = tokenize(text) if len(text) < _LONG_BODY else list(scan_within_limit(text))
        _refuse_jinja(text, flat)
        if not (calls := _macro_calls(file_text, flat)):
            return file_text, flat
        edits = [edit for call in calls if (edit := self._expand(file_text, call))]
        if len(edits) < len(calls):
            return None
        file_text = file_text.edited(edits)
        try:
            flat = tokenize(file_text.text)
            for call in _macro_calls(file_text, flat):
                hint = "Call the other macro as a Python function."
                raise SqlSyntaxError("A macro's result cannot call a macro.", call.start, hint)
        except SqlSyntaxError as error:
            file_text.report(error)
            return None
        return file_text, flat

    def _expand(self, file_text: FileText, call: Token) -> Edit | None:
        try:
            sql = expand(call.text, self.macros, self.settings)
            return Edit(call.start, call.end, sql, call.text.partition("(")[0])
        except BrokenMacros:
            return None
        except StreamBuildError as error:
            file_text.error(error.diagnostics[0].message, call.start, error.diagnostics[0].hint)
            return None


def _refuse_jinja(text: str, flat: list[Token]) -> None:
    for token in flat if "{" in text else ():
        if text.startswith(("{{", "{%"), token.start):
            hint = 'Write __ref("name") or __source("name") for an input, and @name(...) for a macro.'
            raise SqlSyntaxError("This is Jinja, which StreamBuild does not read.", token.start, hint)


def _macro_calls(file_text: FileText, flat: list[Token]) -> list[Token]:
    if "@" not in file_text.text:
        return []
    for token, before in zip(flat, [None, *flat], strict=False):
        if token.key == "@" and (before is None or before.key != "."):
            raise SqlSyntaxError("This `@` starts no macro call.", token.start, "Write `@name(...)`.")
    return [token for token in flat if token.kind == "macro"]


def require_names(blocks: list[Block]) -> None:
    for block in blocks if len(blocks) > 1 else ():
        if "name" not in block.header.values:
            block.error((), "In a file with several blocks, each needs a `name`.", 'Add `name "..."`.')
