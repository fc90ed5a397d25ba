"""Collects every mistake in a project, so that one run reports them all."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from streambuild.errors import Diagnostic, ProjectError
from streambuild.project.encoding import find_encoding
from streambuild.project.limits import MAX_ERRORS_PER_FILE, MAX_FILE_BYTES
from streambuild.project.secrecy import masked_addresses, masked_line

_LONGEST_EXCERPT = 400
_LONGEST_MESSAGE = 2000
# Only this many errors quote their line, because each quoted line must be searched for secrets.
_MOST_EXCERPTS = 1000
# Each control character is replaced by one character, so that a caret under the line stays in place.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Problems:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._found: dict[Diagnostic, None] = {}
        self._errors_in: Counter[str | None] = Counter()
        self._lines: dict[str, list[str]] = {}
        self._concealed: set[tuple[str, int]] = set()

    def error(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        hint: str | None = None,
    ) -> None:
        error = Diagnostic(_shortened(message), file, line, column, hint and _shortened(hint))
        if error in self._found or self.is_full(file):
            return
        self._errors_in[file] += 1
        if self.is_full(file):
            message = f"There are more than {MAX_ERRORS_PER_FILE} errors here, and the rest are not shown."
            error = Diagnostic(message, file, line, hint="Correct the others first.")
        self._found[error] = None

    def is_full(self, file: str | None) -> bool:
        """Whether the file has more errors than are shown, so that checking it further is of no use."""
        return self._errors_in[file] > MAX_ERRORS_PER_FILE

    def warn(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        hint: str | None = None,
    ) -> None:
        self._found[Diagnostic(message, file, line, column, hint, severity="warning")] = None

    def conceal(self, file: str, line: int) -> None:
        """Keep a line's value out of excerpts, though its key does not look like a secret's."""
        self._concealed.add((file, line))

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The errors and warnings without repeats, in order of file and line."""
        ordered = sorted(self._found, key=lambda found: (found.file or "", found.line or 0))
        # Excerpts come last, when every line to conceal is known.
        shown = [
            replace(found, excerpt=self._excerpt(found.file, found.line))
            for found in ordered[:_MOST_EXCERPTS]
        ]
        return (*shown, *ordered[_MOST_EXCERPTS:])

    @property
    def has_errors(self) -> bool:
        return any(found.severity == "error" for found in self._found)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return tuple(found for found in self.diagnostics if found.severity == "warning")

    def raise_errors(self) -> None:
        if self.has_errors:
            raise ProjectError(self.diagnostics)

    def _excerpt(self, file: str | None, line: int | None) -> str | None:
        if not (file and line):
            return None
        if file not in self._lines:
            try:
                path = self.root / file
                with path.open(encoding=find_encoding(path).name) as stream:
                    self._lines[file] = stream.read(MAX_FILE_BYTES).lstrip("\ufeff").split("\n")
            except (OSError, ValueError):
                self._lines[file] = []
        lines = self._lines[file]
        if not 0 < line <= len(lines):
            return None
        text = lines[line - 1]
        if file.endswith((".toml", ".yml")):
            # The local file is where secrets are kept, under any name.
            conceal = (file, line) in self._concealed or file == "streambuild_local.toml"
            text = masked_line(lines, line - 1, conceal)
        if file.endswith(".toml"):
            text = masked_addresses(text)
        return _CONTROLS.sub("?", text[:_LONGEST_EXCERPT]).rstrip() or None


def _shortened(text: str) -> str:
    """Shortens a message that quotes a very long name. Its start and its end say what is wrong."""
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:200]} ... {text[-200:]}"
