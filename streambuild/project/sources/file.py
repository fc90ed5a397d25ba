"""`kind: file`: a file in the project, loaded into a table that models join."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from streambuild.catalog import Column
from streambuild.frozen import frozen
from streambuild.project import values
from streambuild.project.encoding import find_encoding
from streambuild.project.schema import Each, Record, listing
from streambuild.project.sources.base import (
    COMMON_KEYS,
    BaseSource,
    Objection,
)
from streambuild.project.sources.entry import Entry
from streambuild.project.values import text
from streambuild.sql.ddl import Ddl
from streambuild.sql.query import RefType

_FORMATS: dict[str, Literal["csv", "tsv", "jsonl", "parquet"]] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


@frozen(kw_only=True)
class FileSource(BaseSource):
    kind = "file"
    keys = Record(
        {
            **COMMON_KEYS,
            "path": text,
            "encoding": values.encoding,
            "columns": Each(values.column_type, key=text),
        },
        required=("name", "path"),
    )

    # Absolute, and known to be a file inside the project.
    path: Path
    # As the author wrote it.
    relative_path: str
    format: Literal["csv", "tsv", "jsonl", "parquet"]
    # Name to type; may be empty for Parquet.
    columns: Mapping[str, str]
    # Python's name for the encoding, if the author stated one.
    encoding: str | None = None

    @classmethod
    def read(cls, entry: Entry, found: dict[str, Any]) -> Self | None:
        if "path" not in found:
            return None
        root = entry.configuration.settings.root
        written = found["path"].replace("\\", "/")
        path = Path(os.path.realpath(root / written.replace("\0", "?")))
        file_format = _FORMATS.get(Path(written).suffix.lower())
        if not path.is_relative_to(os.path.realpath(root)):
            entry.refuse(
                ("path",), "leads outside the project", "Copy the file into the project; no link will do."
            )
        elif not os.path.isfile(path):
            entry.refuse(("path",), "names no file", "The path starts at the project's folder.")
        if file_format is None:
            entry.refuse(("path",), "has an unknown format", f"Use {listing(_FORMATS, 'or')}.")
            return None
        if file_format != "parquet" and not entry.written.get("columns"):
            entry.refuse(
                (), "needs `columns`", "Map each column's name to its type; only Parquet has its own."
            )
        columns = found.get("columns", {})
        if len({name.lower() for name in columns}) < len(columns):
            hint = "A file's header is matched in any letter case, so rename one."
            entry.refuse(("columns",), "has names that differ only in letter case", hint)
        source = cls(
            **entry.declared,
            path=path,
            relative_path=written,
            format=file_format,
            columns=columns,
            encoding=found.get("encoding"),
        )
        if file_format == "parquet" and source.encoding:
            entry.refuse(("encoding",), "does not apply to Parquet", "Remove it.")
        elif file_format != "parquet" and not entry.failures:
            _warn_of_doubtful_encoding(entry, source)
        return source

    @property
    def origin(self) -> str:
        return self.relative_path

    def manifest(self, database: str | None) -> dict[str, Any]:
        return {"columns": dict(self.columns)}

    def listing(self, ddl: Ddl) -> str:
        return f"-- A build loads {self.relative_path!r} into {self.relation}.\n"

    @property
    def known_columns(self) -> Sequence[Column]:
        return [Column(name, type) for name, type in self.columns.items()]

    @property
    def project_files(self) -> tuple[Path, ...]:
        return (self.path,)

    def objection_to_table(self, ref_type: RefType | None, virtual_pipeline: str | None) -> Objection | None:
        if ref_type:
            return None
        return Objection(
            f"`{self.name}` is a file, so it cannot drive a table model.",
            f'Join __source("{self.name}", ref_type="reference") to a stream, or write `kind view`.',
        )


def _warn_of_doubtful_encoding(entry: Entry, source: FileSource) -> None:
    try:
        found = find_encoding(source.path)
    except OSError:
        # The commands that load the file report this.
        return
    path = source.relative_path
    if found.guessed_at and not (source.encoding or found.has_utf8):
        name = found.name.replace("cp", "windows-")
        message = f"Line {found.guessed_at} of {path} is not UTF-8. Reading the file as {name} is a guess."
        hint = (
            f"If that is right, add `encoding: {name}` to the source. "
            "If not, give its real encoding, such as `encoding: windows-1250`, or save it as UTF-8."
        )
    elif found.name == "utf-8" and found.has_utf8 and source.encoding not in (None, "utf-8"):
        message = f"{path} looks like UTF-8, but is read as {source.encoding}, which would garble it."
        hint = "If the file was saved as UTF-8, remove `encoding` from the source."
    else:
        return
    entry.warn("path", message, hint)
