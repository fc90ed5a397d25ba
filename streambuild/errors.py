"""What goes wrong, in a form that front ends can show without a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """One problem. `file` is relative to the project; lines and columns count from 1."""

    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    hint: str | None = None
    excerpt: str | None = None
    severity: Literal["error", "warning"] = "error"

    @property
    def location(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def __str__(self) -> str:
        text = f"{self.location}: {self.message}" if self.file else self.message
        return f"{text}\n{self.hint}" if self.hint else text


class StreamBuildError(Exception):
    """A failure that the user can act on."""

    # For a failure during a run: the state that the warehouse was left in.
    outcome: str | None = None

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(message, hint=hint),)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ProjectError(StreamBuildError):
    """Every mistake found in the project's files, with the warnings found beside them."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)


class Refused(StreamBuildError):
    """Gates that stopped a plan before it changed anything."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)


class Overtaken(Refused):
    """Another run holds the lock, or has changed what the plan relies on. Planning again may succeed."""


class Interrupted(StreamBuildError):
    """The user cancelled a run."""


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of the known words, if one is near enough to have been meant."""
    from difflib import SequenceMatcher, get_close_matches

    spellings, typed = {name.lower(): name for name in known}, word.lower()
    for match in get_close_matches(typed, spellings):
        # By shared letters alone, `table` would pass for `enabled`.
        is_slip = typed[:1] == match[:1] and abs(len(typed) - len(match)) <= 1 and len(match) <= 5
        is_part = match.startswith(typed) or typed.startswith(match) or match.endswith(typed)
        if is_slip or is_part or SequenceMatcher(None, match, typed).ratio() >= 0.75:
            return f"Did you mean `{spellings[match]}`?"
    return None
