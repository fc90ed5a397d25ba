"""Sends the lines of a JSON Lines file to a source's topic."""

import json
from collections.abc import Iterator
from pathlib import Path

from streambuild.actions.sources import managed_source
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.project.encoding import find_encoding
from streambuild.warehouse import kafka
from streambuild.workspace import Workspace


def count_messages(file: Path) -> int:
    """Reads the whole file, so that a bad line is found before any is sent."""
    return sum(1 for _ in _messages(file))


def produce(workspace: Workspace, name: str, file: Path) -> int:
    source = managed_source(workspace, name)
    count_messages(file)
    return kafka.produce(source, _messages(file))


def _messages(file: Path) -> Iterator[bytes]:
    try:
        found = find_encoding(file)
        # Messages cannot be taken back, so nothing is sent on a guess.
        with file.open(encoding=found.name if found.has_mark else "utf-8") as lines:
            for number, line in enumerate(lines, 1):
                if text := line.lstrip("\ufeff").strip():
                    _require_json(text, file, number)
                    yield text.encode()
    except UnicodeError:
        raise StreamBuildError(f"{file} is not UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise StreamBuildError(f"Cannot read {file}: {error.strerror}.") from None


def _require_json(text: str, file: Path, number: int) -> None:
    try:
        # As text, since Python refuses to convert a number of many digits.
        json.loads(text, parse_int=str, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        hint = "The file must be JSON Lines: one whole message on each line. Nothing was sent."
        cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        column = getattr(error, "colno", None)
        raise ProjectError(
            [Diagnostic(f"This line is not JSON: {cause}.", str(file), number, column, hint, text[:200])]
        ) from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
