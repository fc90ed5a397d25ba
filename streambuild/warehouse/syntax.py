"""Places a syntax error in the author's file, from the position that the server gives.

The server saw other text than the author wrote: macros are expanded, references are table names, and a
statement surrounds it. So the tokens of the two are aligned, as in a diff.
"""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from streambuild.compiler.graph import Model
from streambuild.errors import Diagnostic, did_you_mean
from streambuild.sql.lexer import SqlSyntaxError, Token, tokenize, words
from streambuild.sql.query import Binding, Query, subquery
from streambuild.sql.references import NOT_AN_ALIAS
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError

_POSITION = re.compile(r"(?s)failed at position (\d+)(?: \((.*?)\))?(?: \(line (\d+), col (\d+)\))?:")
_KEYWORDS = NOT_AN_ALIAS | words("AND OUTER DISTINCT BETWEEN CASE WHEN THEN ELSE")
_CALLS = ("__REF", "__SOURCE")
# Aligning takes time that grows with the square of the length.
_MOST_TOKENS_ALIGNED_FULLY = 5000


def is_syntax_error(error: ServerError) -> bool:
    return error.name == "SYNTAX_ERROR" and _POSITION.search(error.message) is not None


def check_syntax(
    client: Client, sql: str, subject: str, file: str, line: int, authored: str
) -> Diagnostic | None:
    """Has the server parse one SELECT, whose tables need not exist. It was written at `line` or below."""
    statement = f"EXPLAIN AST {subquery(sql)}"
    try:
        client.execute(statement)
    except ServerError as error:
        return place_syntax_error(error, statement, subject, file, line, authored)
    return None


def syntax_errors(client: Client, models: Iterable[Model]) -> dict[str, Diagnostic]:
    """The syntax error of each model that has one. Each is parsed alone, so none is blamed for another's."""
    found = {}
    for model in models:
        subject = f"ClickHouse rejects the query of `{model.name}`"
        sql = standing_alone(model.query)
        if error := check_syntax(client, sql, subject, model.file, model.query_line, model.authored):
            found[model.name] = error
    return found


def standing_alone(query: Query) -> str:
    return query.render(lambda _: Binding("_input", "_input"))


def place_syntax_error(
    error: ServerError, statement: str, subject: str, file: str | None, line: int | None, authored: str
) -> Diagnostic | None:
    """Places a syntax error in the author's file.

    Returns None for any other kind of error. `authored` is the whole file, and the statement came from `line`
    and below.
    """
    position = _POSITION.search(error.message)
    if error.name != "SYNTAX_ERROR" or not position:
        return None
    lines = authored.split("\n")
    first = sum(len(text) + 1 for text in lines[: (line or 1) - 1])
    try:
        sent = tokenize(statement)
        written = _with_whole_references([token for token in tokenize(authored) if token.start >= first])
    except SqlSyntaxError:
        return None
    if not written:
        return None
    failed = _failed_token(position, statement, sent)
    index = _aligned(sent, failed, written)
    message, hint = f"syntax error at `{sent[failed].text[:60]}`.", None
    if index == len(written) or failed == len(sent) - 1:
        index, message = min(index, len(written) - 1), "syntax error: the query ends too early."
    elif written[index].kind == "macro":
        message = f"{message} (In the SQL that `{written[index].text.partition('(')[0]}` wrote.)"
    elif misspelt := _misspelt_keyword(written, index):
        index, hint = misspelt
        message = f"syntax error at `{written[index].text}`."
    elif written[index].key in _CALLS:
        message = f"syntax error at `{written[index].text}`."
    elif "Comma" in error.message[position.end() :]:
        hint = "A comma or an operator may be missing before this."
    elif expected := re.search(r"Expected (?:one of: )?([\w ]+)", error.message):
        hint = f"ClickHouse expected {expected[1]} here." if "one of" not in expected[0] else None
    start = written[index].start
    line = authored.count("\n", 0, start) + 1
    column = start - authored.rfind("\n", 0, start)
    return Diagnostic(f"{subject}: {message}", file, line, column, hint, lines[line - 1])


def _with_whole_references(tokens: Sequence[Token]) -> list[Token]:
    """Keeps only the first token of each `__ref` or `__source` call, since the call was not sent."""
    kept, in_call = [], False
    for token in tokens:
        if not in_call:
            kept.append(token)
        in_call = token.key in _CALLS or (in_call and token.key != ")")
    return kept


def _failed_token(position: re.Match[str], statement: str, sent: Sequence[Token]) -> int:
    """The index of the token at the server's position.

    The server counts bytes from 1, and gives a line and column only for some statements.
    """
    lines = statement.split("\n")
    row, column = (int(position[3]), int(position[4])) if position[3] else (1, int(position[1]))
    start = sum(len(text) + 1 for text in lines[: row - 1])
    offset = start + len(statement[start:].encode()[: column - 1].decode(errors="ignore"))
    # A password that was filled in shifts the rest of its line, so the token's text decides.
    named = [at for at, token in enumerate(sent) if position[2] in (token.text, f"'{token.text}'")]
    return min(named or range(len(sent)), key=lambda at: abs(sent[at].start - offset))


def _aligned(sent: Sequence[Token], failed: int, written: Sequence[Token]) -> int:
    """The index of the author's token behind the failed one: the same token, a macro call or a reference."""
    texts = [token.text for token in sent], [token.text for token in written]
    matcher = SequenceMatcher(None, *texts, autojunk=len(sent) > _MOST_TOKENS_ALIGNED_FULLY)
    for change, start, end, written_start, written_end in matcher.get_opcodes():
        if start <= failed < end:
            if change == "equal":
                return written_start + failed - start
            macros = (at for at in range(written_start, written_end) if written[at].kind == "macro")
            calls = (at for at in range(written_start, written_end) if written[at].key in _CALLS)
            return next(macros, next(calls, written_start))
    return len(written)


def _misspelt_keyword(written: Sequence[Token], index: int) -> tuple[int, str] | None:
    """Finds a misspelt keyword at or just before the error.

    The server takes `WHRE` after a table for its alias, and fails only on the next word.
    """
    for at in (index, index - 1):
        word = written[at]
        is_name = at < 1 or written[at - 1].key in ("AS", ".", "::", ",") or word.key in _KEYWORDS
        if word.kind == "word" and not is_name and len(word.text) > 2:
            alike = [keyword for keyword in _KEYWORDS if abs(len(keyword) - len(word.text)) <= 1]
            if hint := did_you_mean(word.text, sorted(alike)):
                return at, hint
    return None
