"""Text from a project file that can still give its line and column there after slicing and editing."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from streambuild.project.problems import Problems
from streambuild.sql.lexer import SqlSyntaxError

_NEAR_THE_TOP = 2000


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    # What wrote the text, such as `@money`, for messages about it.
    author: str | None = None


@dataclass(slots=True)
class FileText:
    text: str
    file: str
    problems: Problems
    # The text that this one was made from, the edits that made it, and where each edit starts in this one.
    parent: "FileText | None" = None
    edits: Sequence[Edit] = ()
    starts: Sequence[int] = ()
    # How many errors have been reported on it.
    errors: int = 0
    # Filled on first use, and only for the whole file.
    line_starts: Sequence[int] = ()

    def edited(self, edits: Iterable[Edit]) -> "FileText":
        """The text with these edits applied. They must be in order, and must not overlap."""
        edits = list(edits)
        pieces, starts = [], []
        position = length = 0
        for edit in edits:
            pieces += [self.text[position : edit.start], edit.text]
            starts.append(length + edit.start - position)
            position, length = edit.end, starts[-1] + len(edit.text)
        text = "".join([*pieces, self.text[position:]])
        return FileText(text, self.file, self.problems, self, edits, starts)

    def slice(self, start: int, end: int | None = None) -> "FileText":
        return FileText(self.text[start:end], self.file, self.problems, self, [Edit(0, start, "")], [0])

    def locate(self, offset: int) -> tuple[int, int, str | None]:
        """The line and column in the file. If an edit put the text there, also that edit's `author`."""
        file_text, author = self, None
        while file_text.parent:
            if index := bisect_right(file_text.starts, offset):
                edit = file_text.edits[index - 1]
                beyond = offset - file_text.starts[index - 1] - len(edit.text)
                offset, author = (edit.end + beyond, author) if beyond >= 0 else (edit.start, edit.author)
            file_text = file_text.parent
        if not file_text.line_starts:
            # Most files are asked only where their query starts, which needs no table of all lines.
            if 0 <= offset <= min(_NEAR_THE_TOP, len(file_text.text)):
                above = file_text.text[:offset]
                return above.count("\n") + 1, offset - above.rfind("\n"), author
            file_text.line_starts = [0, *accumulate(len(line) + 1 for line in file_text.text.split("\n"))]
        line = bisect_right(file_text.line_starts, offset)
        return line, offset - file_text.line_starts[line - 1] + 1, author

    def line(self, offset: int) -> int:
        return self.locate(offset)[0]

    def error(self, message: str, offset: int, hint: str | None = None) -> None:
        self.errors += 1
        self.problems.error(*self._placed(message, offset), hint)

    def warn(self, message: str, offset: int, hint: str | None = None) -> None:
        self.problems.warn(*self._placed(message, offset), hint)

    def report(self, error: SqlSyntaxError) -> None:
        self.error(error.message, error.offset, error.hint)

    def _placed(self, message: str, offset: int) -> tuple[str, str, int, int]:
        line, column, author = self.locate(offset)
        return (
            f"{message} (In the SQL that `{author}` wrote.)" if author else message,
            self.file,
            line,
            column,
        )
