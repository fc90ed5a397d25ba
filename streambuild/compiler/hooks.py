"""Compiles the files of `[hooks] after_build` into statements."""

from collections.abc import Iterator

from streambuild.compiler.blocks import Reader
from streambuild.compiler.file_text import FileText
from streambuild.compiler.graph import Hook
from streambuild.compiler.namespace import Namespace
from streambuild.project.files import read_text
from streambuild.sql.lexer import SqlSyntaxError, nest, split
from streambuild.sql.references import parse_query


def compile_hooks(reader: Reader, names: Namespace) -> tuple[Hook, ...]:
    hooks = []
    for file in reader.settings.after_build:
        if (text := read_text(reader.settings.root, file, reader.problems)) is not None:
            statements = _statements(FileText(text, file, reader.problems), reader)
            hooks += [hook for statement in statements if (hook := _hook(statement, reader, names))]
    return tuple(hooks)


def _statements(file_text: FileText, reader: Reader) -> Iterator[FileText]:
    try:
        if expanded := reader.expanded(file_text):
            file_text, flat = expanded
            for tokens in filter(None, split(nest(flat), ";")):
                yield file_text.slice(tokens[0].start, tokens[-1].end)
    except SqlSyntaxError as error:
        file_text.report(error)


def _hook(statement: FileText, reader: Reader, names: Namespace) -> Hook | None:
    try:
        query = parse_query(statement.text).knowing(reader.sources)
    except SqlSyntaxError as error:
        statement.report(error)
        return None
    # As with audits, disabling a model disables what is about it.
    if any(reference.name in names.disabled for reference in query.references):
        return None
    for reference in query.references:
        names.resolve(reference, statement)
    return Hook(query, statement.file, statement.line(0))
