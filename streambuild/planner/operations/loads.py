"""Loading a file source."""

from collections.abc import Iterator

from streambuild.catalog import Column
from streambuild.frozen import frozen
from streambuild.planner.operations.base import Operation, comment, hole
from streambuild.project.sources import FileSource


@frozen
class Load(Operation):
    source: FileSource
    table: str
    # As SQL.
    target: str
    columns: tuple[Column, ...]

    def script(self) -> Iterator[str]:
        yield comment(f"Load {self.source.relative_path!r}")
        yield f"INSERT INTO {self.target} {hole('the rows of the file')};"
