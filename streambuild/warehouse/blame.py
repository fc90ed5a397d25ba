"""Places a server's error in the author's file, at the first name of the message that occurs there."""

import re
from pathlib import Path

from streambuild.compiler.graph import Audit, Model, SqlTest
from streambuild.errors import Diagnostic
from streambuild.project.files import read_text
from streambuild.project.problems import Problems
from streambuild.sql.lexer import SqlSyntaxError, scan
from streambuild.sql.quoting import unquote
from streambuild.warehouse.failures import ServerError


def blame(
    error: ServerError,
    subject: str,
    file: str | None,
    line: int | None,
    authored: str,
    hint: str | None = None,
) -> Diagnostic:
    """`authored` is the whole file, searched from `line` on. A column is set only if the name is found."""
    message, _, suggestion = error.summary.partition(". Maybe you meant: ")
    if guesses := re.findall(r"'([^']*)'", suggestion):
        hint = f"Did you mean `{guesses[0]}`?"
    line, column = _locate(message, authored, line) or (line, None)
    excerpt = authored.split("\n")[line - 1] if line and column else None
    return Diagnostic(f"{subject}: {message}", file, line, column, hint, excerpt)


def blame_query(error: ServerError, subject: str, model: Model) -> Diagnostic:
    return blame(error, subject, model.file, model.query_line, model.authored)


def blame_block(error: ServerError, subject: str, root: Path, block: Audit | SqlTest) -> Diagnostic:
    return blame(error, subject, block.file, block.line, text_of(root, block))


def text_of(root: Path, block: Audit | SqlTest) -> str:
    """The text of the file that holds the audit or test, or "" if the file can no longer be read."""
    return read_text(root, block.file, Problems(root)) or ""


def _locate(message: str, authored: str, first_line: int | None) -> tuple[int, int] | None:
    quoted = re.findall(r"[`']([^`']+)[`']", message)
    bare = re.findall(r"(?:[Ff]unction|family:|engine|setting|column|identifier) (\w+)", message)
    try:
        tokens = list(scan(authored))
    except SqlSyntaxError:
        return None
    for name in (part for found in (*quoted, *bare) for part in (found, found.rpartition(".")[2])):
        for token in tokens:
            line = authored.count("\n", 0, token.start) + 1
            in_header_text = (
                first_line == 1 and token.kind != "word" and re.search(rf"\b{re.escape(name)}\b", token.text)
            )
            if line >= (first_line or 1) and (unquote(token.text) == name or in_header_text):
                return line, token.start - authored.rfind("\n", 0, token.start)
    return None
