"""Writes a query's result to a file."""

import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streambuild.errors import StreamBuildError
from streambuild.sql.lexer import tokenize
from streambuild.sql.query import subquery
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.request_settings import Settings

_CSV: Settings = {
    "format_csv_delimiter": ",",
    "format_csv_null_representation": "",
    "output_format_csv_crlf_end_of_line": 0,
    "output_format_csv_serialize_tuple_into_separate_columns": 0,
}
_JSON: Settings = {
    "output_format_json_escape_forward_slashes": 0,
    "output_format_json_quote_denormals": 1,
    "output_format_json_validate_utf8": 1,
    # Otherwise older servers write an error as one more row.
    "http_write_exception_in_output_format": 0,
}
# TSV is made from CSV: spreadsheets know quotes, but not the backslashes of ClickHouse's TSV.
_FORMATS: dict[str, tuple[str, Settings]] = {
    ".csv": ("CSVWithNames", _CSV),
    ".tsv": ("CSVWithNames", _CSV),
    ".jsonl": ("JSONEachRow", _JSON),
    ".ndjson": ("JSONEachRow", _JSON),
    ".parquet": ("Parquet", {"output_format_parquet_string_as_string": 1}),
}
# Finds a cell that a spreadsheet would run as a formula. ClickHouse quotes all text and no numbers, and
# doubles any quote inside text, so a single quote character before `=` is the start of a cell.
_FORMULA = re.compile(rb'"(?<!"")(?=[-=+@\t\r])')
_QUOTED_OR_COMMA = re.compile(rb'"([^"\t\r\n ](?:[^"\t\r\n]*[^"\t\r\n ])?)"(?!")|("(?:[^"]++|"")*+")|,')


def export(client: Client, sql: str, path: Path, *, raw: bool, settings: Settings | None = None) -> None:
    """Writes the query's rows to `path`, which is replaced whole or not at all.

    Unless `raw` is true, CSV and TSV text that looks like a formula gets a leading apostrophe.
    """
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise StreamBuildError(
            f"Cannot tell which format to write from the name {path}.",
            "End it in .csv, .tsv, .jsonl or .parquet.",
        )
    format, format_settings = _FORMATS[suffix]
    is_sheet = format == "CSVWithNames"
    sql = _without_semicolon(sql)
    if not is_sheet:
        _require_distinct_names(client, sql, settings)
    with (
        _replacing(path) as file,
        client.stream(sql, format, {**format_settings, **(settings or {})}) as chunks,
    ):
        for chunk in _whole_rows(chunks) if is_sheet else chunks:
            if is_sheet and not raw:
                chunk = _FORMULA.sub(b"\"'", chunk)
            if suffix == ".tsv":
                chunk = _QUOTED_OR_COMMA.sub(lambda found: found[1] or found[2] or b"\t", chunk)
            file.write(chunk)


def _without_semicolon(sql: str) -> str:
    tokens = tokenize(sql)
    while tokens and tokens[-1].text == ";":
        sql = sql[: tokens.pop().start]
    return sql


def _require_distinct_names(client: Client, sql: str, settings: Settings | None) -> None:
    """Refuses two columns with one name. A JSON reader would drop one, and a Parquet reader would fail."""
    # SHOW and EXPLAIN cannot be described, and a faulty query is better explained when it runs.
    with suppress(ServerError):
        names = Counter(row["name"] for row in client.rows(f"DESCRIBE {subquery(sql)}", settings))
        for name, count in names.items():
            if count > 1:
                raise StreamBuildError(
                    f"The result has {count} columns named `{name}`, which this format cannot keep apart.",
                    "Give each its own name with AS, or write CSV.",
                )


def _whole_rows(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroups chunks of CSV so that each ends with a whole row. A line end inside quotes ends no row."""
    held: list[bytes] = []
    quotes = 0
    for chunk in chunks:
        quotes += chunk.count(b'"')
        before, end = quotes, len(chunk)
        while (cut := chunk.rfind(b"\n", 0, end)) >= 0:
            before, end = before - chunk.count(b'"', cut, end), cut
            if before % 2 == 0:
                yield b"".join([*held, chunk[: cut + 1]])
                held = []
                break
        held.append(chunk[cut + 1 :])
    yield b"".join(held)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    # If `path` is a symbolic link, replace the file behind it and keep the link.
    real = Path(os.path.realpath(path))
    partial = real.with_name(f".streambuild-{secrets.token_hex(6)}.partial")
    try:
        if real.exists() and not real.is_file():
            raise StreamBuildError(f"Cannot write {path}: it is not a regular file.", "Choose another name.")
        with partial.open("xb") as file:
            if real.exists():
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        hint = "Create its folder first." if isinstance(error, FileNotFoundError) else None
        raise StreamBuildError(f"Cannot write {path}: {error.strerror or error}.", hint) from None
    finally:
        with suppress(OSError):
            partial.unlink()
