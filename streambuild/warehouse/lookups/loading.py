"""Describes a file for the plan, and loads it for the build."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import IO

from streambuild.catalog import Column
from streambuild.catalog.details import FileDetails
from streambuild.errors import Diagnostic, ProjectError
from streambuild.project.encoding import find_encoding
from streambuild.project.sources import FileSource
from streambuild.sql.ddl import column_list, structure
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_relations
from streambuild.warehouse.lookups import parquet
from streambuild.warehouse.lookups.records import Records, blocks, file_error, open_records
from streambuild.warehouse.lookups.spelling import BadValue, Habits, Locale, survey_habits
from streambuild.warehouse.lookups.values import ValueType, converter, quoted
from streambuild.warehouse.request_settings import Settings

_MOST_PROBLEMS = 10
_PARSING: Settings = {
    "date_time_input_format": "best_effort",
    "input_format_null_as_default": 0,
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "input_format_json_named_tuples_as_objects": 0,
    # Parallel parsing would give wrong row numbers in errors.
    "input_format_parallel_parsing": 0,
}


def describe_file(client: Client, source: FileSource) -> tuple[str, tuple[Column, ...]]:
    """A digest of the content and the declared columns, and the columns in the server's spelling."""
    with _reading(source):
        columns = _declared_columns(client, source)
        if source.format == "parquet":
            columns = parquet.table_columns(client, source, columns)
        else:
            # Finds a wrong header or encoding before anything is built.
            open_records(source)
        return _digest(source), columns


def load_file(
    client: Client, source: FileSource, table: str, columns: Sequence[Column], query_id: str
) -> None:
    """Fills an empty table with the columns that `describe_file` gave. Drop the table after an error."""
    target = f"{client.ddl.name(table)} ({column_list(column.name for column in columns)})"
    mark = read_relations(client, [table])[table].mark

    def refuse_other_content() -> None:
        """Refuses a file that has changed since the plan, so that every shard gets the same content."""
        if mark and mark.details_as(FileDetails).digest != _digest(source):
            raise file_error(source, "The file has changed since the plan was made.", hint="Build again.")

    with _reading(source):
        refuse_other_content()
        if source.format == "parquet":
            parquet.load(client, source, target, columns, query_id)
        else:
            _load_text(client, source, target, columns, query_id)
        refuse_other_content()


def _digest(source: FileSource) -> str:
    with source.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([source.format, *source.columns.items()]).encode())
    # Stating the encoding in which the file was read anyway changes no row, and so reloads nothing.
    if (
        source.encoding
        and not (found := find_encoding(source.path)).has_mark
        and found.name != source.encoding
    ):
        digest.update(source.encoding.encode())
    return digest.hexdigest()


def _load_text(
    client: Client, source: FileSource, target: str, columns: Sequence[Column], query_id: str
) -> None:
    records = open_records(source)
    # Every row is checked before the first is sent, and the server never waits for the checks.
    with tempfile.TemporaryFile() as checked:
        _write_checked(source, records, columns, client.value("SELECT timezone()"), checked)
        checked.seek(0)
        try:
            client.upload(target, blocks(checked), "JSONEachRow", _PARSING, query_id)
        except ServerError as error:
            raise _with_line(error, source, records) from None


@contextmanager
def _reading(source: FileSource) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(source, f"The file could not be loaded: {error.strerror or error}.") from None


def _declared_columns(client: Client, source: FileSource) -> tuple[Column, ...]:
    def described(columns: Sequence[Column]) -> tuple[Column, ...]:
        found = parquet.describe(client, f"null({literal(structure(columns))})")
        if len(found) != len(columns):
            raise ServerError("Give one type.", "SYNTAX_ERROR")
        return found

    declared = [Column(name, type) for name, type in source.columns.items()]
    try:
        return described(declared) if declared else ()
    except ServerError:
        # If even a String column fails, the error is not about a type, and is raised as it is.
        described([Column("any", "String")])
        for column in declared:
            try:
                described([column])
            except ServerError as error:
                message = f"Column `{column.name}` of `{source.name}` cannot have the type `{column.type}`."
                problem = Diagnostic(message, source.file, source.line, hint=error.message)
                raise ProjectError([problem]) from None
        raise


def _write_checked(
    source: FileSource, records: Records, columns: Sequence[Column], zone: str, output: IO[bytes]
) -> None:
    types = [ValueType.parse(column.type) for column in columns]

    # Reads the file a second time, but only if a value such as 1,234 is ambiguous without the others.
    @cache
    def habits() -> Sequence[Habits]:
        return survey_habits((cells for _, cells in records), [type.kind for type in types])

    converters = [
        (column, converter(type, Locale(habits, index, records.delimiter), zone))
        for index, (column, type) in enumerate(zip(columns, types, strict=True))
    ]
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    problems: list[Diagnostic] = []
    try:
        for line, cells in records:
            row = {}
            for (column, convert), cell in zip(converters, cells, strict=True):
                try:
                    row[column.name] = convert(cell)
                except BadValue as bad:
                    message = f"Column `{column.name}` ({column.type}): {quoted(cell)} {bad.cause}."
                    problems.append(Diagnostic(message, source.relative_path, line, hint=bad.hint))
            if len(problems) >= _MOST_PROBLEMS:
                break
            output.write(f"{encode(row)}\n".encode())
    except ProjectError as error:
        problems += error.diagnostics
    if problems:
        raise ProjectError(problems)


def _with_line(error: ServerError, source: FileSource, records: Records) -> Exception:
    """Adds the file's line to a server's error. Only a few rare types are left for the server to check."""
    found = re.search(r"(?s)\(while reading the value of key (.*?)\): \(at row (\d+)\)", error.message)
    if not found:
        return error
    line, _ = next(islice(records, int(found[2]) - 1, None), (None, None))
    cause = error.message[: found.start()].partition(" before: ")[0].strip(": ")
    return file_error(source, f"Column `{found[1]}` holds a value that ClickHouse cannot read.", line, cause)
