"""Finds a text file's delimiter and header, and reads the declared columns' cells."""

import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import IO, Any, TypeAlias

from streambuild.errors import Diagnostic, ProjectError, did_you_mean
from streambuild.project.encoding import find_encoding
from streambuild.project.sources import FileSource
from streambuild.warehouse.lookups.values import ABSENT, JsonNumber

# A line number, then the text that starts there.
Line: TypeAlias = tuple[int, str]
Record: TypeAlias = tuple[int, Sequence[Any]]

_LONGEST_ROW = 16 << 20
_HEADER_WITHIN = 50
_STATE_ENCODING = "Save it as UTF-8 (in a spreadsheet: CSV UTF-8), or state the source's `encoding`."
_UNDECODED = re.compile("[\udc80-\udcff]")
# A sign that Windows-1252 is the wrong guess: Western words have few accented letters in a row.
_NOT_WESTERN = re.compile("[\xc0-\xff]{4}|[\udc80-\udcff]")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    b"version https://git-lfs": "a Git LFS pointer",
}
_UP_TO_CLOSING_QUOTE = re.compile(r'(?:[^"]++|"")*+')


def file_error(
    source: FileSource, message: str, line: int | None = None, hint: str | None = None
) -> ProjectError:
    return ProjectError([Diagnostic(message, source.relative_path, line, hint=hint)])


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, 1 << 20), b"")


def _folded(name: str) -> str:
    return re.sub("[\\s_.\\-\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def _matches(name: str, header: Sequence[str], declared: Iterable[str]) -> list[int]:
    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [
        index
        for index, cell in enumerate(header)
        if cell and _folded(cell) == _folded(name) and cell not in declared
    ]


def _positions(source: FileSource, header: Sequence[str], line: int | None) -> list[int | None]:
    """Where each declared column is, whatever its letter case and spacing."""
    found = [_matches(name, header, source.columns) for name in source.columns]
    for name, indexes in zip(source.columns, found, strict=True):
        if len(indexes) > 1:
            raise file_error(source, f"The file has the column `{name}` more than once.", line, "Rename one.")
    return [indexes[0] if indexes else None for indexes in found]


def required_positions(source: FileSource, header: Sequence[str], line: int | None) -> list[int]:
    found = _positions(source, header, line)
    spare = [cell for index, cell in enumerate(header) if cell and index not in found]
    listed = ", ".join(f"`{cell[:40]}`" for cell in header[:20] if cell)
    problems = [
        Diagnostic(
            f"The file has no column `{name}`, which source `{source.name}` declares.",
            source.relative_path,
            line,
            hint=did_you_mean(name, spare)
            or f"Its columns are {listed or 'not named'}. Correct it or {source.file}.",
        )
        for name, index in zip(source.columns, found, strict=True)
        if index is None
    ]
    if problems:
        raise ProjectError(problems)
    return [index for index in found if index is not None]


def _refuse_other_formats(source: FileSource) -> None:
    with source.path.open("rb") as file:
        start = file.read(64)
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            hint = "Point `path` at the rows themselves, saved as CSV, TSV, JSON Lines or Parquet."
            raise file_error(source, f"The file is {what}, not {source.format.upper()} text.", hint=hint)


class Records(ABC):
    """The line and the declared columns' cells of each row. It can be read more than once."""

    delimiter = ""

    def __init__(self, source: FileSource) -> None:
        self.source = source
        _refuse_other_formats(source)
        found = find_encoding(source.path)
        stated = None if found.has_mark else source.encoding
        self._encoding = stated or found.name
        self._is_guess = found.name == "cp1252" and not stated
        if self._is_guess and found.has_utf8:
            message = "The file mixes UTF-8 with another encoding."
            raise file_error(source, message, found.guessed_at, _STATE_ENCODING)
        if stated or found.guessed_at or found.has_mark:
            # Finds undecodable text before anything is built.
            deque(self._lines(), maxlen=0)
        if not any(text.strip() for _, text in self._lines()):
            raise file_error(source, "The file is empty.", hint="Restore its content, or remove the source.")

    @abstractmethod
    def __iter__(self) -> Iterator[Record]: ...

    def _lines(self) -> Iterator[Line]:
        wrong, message = _UNDECODED, f"The file is not valid {self._encoding.upper()}."
        if self._is_guess:
            wrong, message = _NOT_WESTERN, "The text is neither UTF-8 nor Windows-1252."
        with self.source.path.open(encoding=self._encoding, errors="surrogateescape") as file:
            try:
                for number, text in enumerate(iter(partial(file.readline, _LONGEST_ROW), ""), 1):
                    if "\0" in text:
                        raise file_error(
                            self.source, "This is binary data, not text.", number, _STATE_ENCODING
                        )
                    if not text.isascii() and wrong.search(text):
                        raise file_error(self.source, message, number, _STATE_ENCODING)
                    if len(text) == _LONGEST_ROW:
                        raise file_error(self.source, "The line is longer than 16 MiB.", number)
                    # Concatenated files keep their byte order marks, and old tools end a file with Ctrl-Z.
                    yield number, text.lstrip("\ufeff").rstrip("\n\x1a")
            except UnicodeError:
                raise file_error(self.source, message, hint=_STATE_ENCODING) from None


class _Delimited(Records):
    def __init__(self, source: FileSource) -> None:
        super().__init__(source)
        self.delimiter, self._header_line, self._header = self._find_header()
        self._positions = required_positions(source, self._header, self._header_line)

    def _find_header(self) -> tuple[str, int, list[str]]:
        """Finds the header: the first line that, split by some delimiter, names the most declared columns."""
        head = list(islice((line for line in self._lines() if line[1].strip()), _HEADER_WITHIN))
        delimiters = "\t,;|" if self.source.format == "tsv" else ",;\t|"
        if stated := re.match(r'(?i)"?sep=([^"])', head[0][1]):
            delimiters, head = stated[1], head[1:]
        wanted = {_folded(name) for name in self.source.columns}
        best, most_named, most_cells = (delimiters[0], 1, list[str]()), -1, 0
        for start in range(len(head)):
            for delimiter in delimiters:
                # A title may hold a stray quote.
                with suppress(ProjectError):
                    number, cells = next(self._split(iter(head[start:]), delimiter))
                    named, width = len(wanted & set(map(_folded, cells))), min(len(cells), len(wanted) + 1)
                    # In a tie, the split with more cells beats another delimiter on the same line, or a title
                    # above.
                    is_wider = width > most_cells and (number == best[1] or most_cells == 1)
                    if named > most_named or (named == most_named and is_wider):
                        best, most_named, most_cells = (delimiter, number, cells), named, width
            if most_named == len(wanted):
                break
        return best

    def __iter__(self) -> Iterator[Record]:
        header = self._header
        named = max(index for index, cell in enumerate(header) if cell) + 1
        rows = self._split(islice(self._lines(), self._header_line - 1, None), self.delimiter)
        for number, cells in rows:
            # Concatenated files repeat the header.
            if cells == header or not any(cells):
                continue
            if len(cells) != len(header) and (len(cells) < named or any(cells[named:])):
                hint = (
                    "Give every column a cell, even an empty one, and remove notes below the header."
                    if len(cells) < named
                    else f"Put double quotes around a value that holds {self.delimiter!r}."
                )
                message = f"The header has {named} cells, but this row has {len(cells)}."
                raise file_error(self.source, message, number, hint)
            yield number, [cells[index] for index in self._positions]

    def _split(self, lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Unlike the csv module, drops the spaces around a cell but keeps those inside its quotes."""
        plain_cell = re.compile(f"[^{re.escape(delimiter)}]*")
        for first, text in lines:
            if '"' not in text:
                yield first, [cell.strip() for cell in text.split(delimiter)]
                continue
            cells, position = [], 0
            while position <= len(text) and (found := plain_cell.match(text, position)):
                cell = found[0].strip()
                if cell.startswith('"'):
                    cell, text, position = self._quoted(text, text.index('"', position) + 1, lines, first)
                    if not (found := plain_cell.match(text, position)) or found[0].strip():
                        hint = 'Inside a quoted value, write each quote twice: "5"" disk".'
                        raise file_error(self.source, "Text follows a closing quote.", first, hint)
                elif cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2:
                    # Some exports write ="007", to keep a spreadsheet from dropping the leading zeros.
                    cell = cell[2:-1]
                cells.append(cell)
                position = found.end() + 1
            yield first, cells

    def _quoted(self, text: str, position: int, lines: Iterator[Line], first: int) -> tuple[str, str, int]:
        """The value, the line on which it ends, and the position after its closing quote."""
        pieces, size = [], 0
        while size < _LONGEST_ROW:
            inside = _UP_TO_CLOSING_QUOTE.match(text, position)
            assert inside
            pieces.append(inside[0])
            if inside.end() < len(text):
                return "\n".join(pieces).replace('""', '"'), text, inside.end() + 1
            if not (following := next(lines, None)):
                break
            text, position, size = following[1], 0, size + len(text) + 1
        raise file_error(self.source, "A quote in this row is never closed.", first, 'Add the closing ".')


class _JsonLines(Records):
    def __iter__(self) -> Iterator[Record]:
        decode = json.JSONDecoder(
            parse_float=JsonNumber,
            parse_int=JsonNumber,
            parse_constant=JsonNumber,
            object_pairs_hook=_without_repeated_keys,
        ).decode
        number = 0
        unseen = set(range(len(self.source.columns)))
        seen_keys: dict[str, None] = {}

        @lru_cache(maxsize=256)
        def places(keys: tuple[str, ...]) -> list[int | None]:
            found = _positions(self.source, keys, number)
            unseen.difference_update(column for column, index in enumerate(found) if index is not None)
            if unseen and len(seen_keys) < 1000:
                seen_keys.update(dict.fromkeys(keys))
            return found

        for number, text in self._lines():
            if not text.strip():
                continue
            try:
                row = decode(text)
                if not isinstance(row, dict):
                    raise ValueError("it holds another kind of value")
            except (ValueError, RecursionError) as error:
                message = f"The line is not a JSON object: {getattr(error, 'msg', error)}."
                hint = "Write one whole object on each line, with no commas or brackets between them."
                raise file_error(self.source, message, number, hint) from None
            values = list(row.values())
            yield number, [ABSENT if index is None else values[index] for index in places(tuple(row))]
        if unseen:
            names = list(self.source.columns)
            # Each column that some line has is named once, however the lines spell it.
            present = [name for column, name in enumerate(names) if column not in unseen]
            spare = [key for key in seen_keys if _folded(key) not in map(_folded, present)]
            required_positions(self.source, present + spare, None)

    def require_columns(self) -> None:
        """Reads until every declared column has appeared."""
        unseen = set(range(len(self.source.columns)))
        for _, cells in self:
            if not (unseen := {column for column in unseen if cells[column] is ABSENT}):
                return


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("it has a key twice")
    return found


def open_records(source: FileSource) -> Records:
    """Raises ProjectError if the file is not text or lacks a declared column."""
    if source.format != "jsonl":
        return _Delimited(source)
    records = _JsonLines(source)
    records.require_columns()
    return records
