"""Writes to the terminal. Results go to standard output; notices, prompts and errors to standard error."""

import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

import click

from streambuild.errors import Diagnostic, Interrupted, Refused, StreamBuildError

# Text from files and messages must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TRAILING_SPACES = 20
# Finds a suggested command that acts on the warehouse. One that is followed by "by" describes somebody's run,
# and is no suggestion.
_SUGGESTION = re.compile(
    r"`streambuild (?:build|deployment|destroy|doctor|janitor|source|status|verify)\b[^`]*(?=`(?! by ))"
)


def styled(text: object, color: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """Colours text and escapes its control characters. All text from files and servers must pass here."""
    safe = _CONTROLS.sub(lambda found: f"\\x{ord(found.group()):02x}", str(text))
    if os.environ.get("NO_COLOR") or not (color or bold or dim):
        return safe
    return click.style(safe, fg=color, bold=bold or None, dim=dim or None)


def pasteable(advice: str) -> str:
    """Adds the present command's target options to each suggested command, so that both act on one target."""
    context = click.get_current_context(silent=True)
    flags = context.meta.get("flags") if context else None
    return _SUGGESTION.sub(lambda found: f"{found.group()} {shlex.join(flags)}", advice) if flags else advice


def say(text: object = "", color: str | None = None, *, bold: bool = False, dim: bool = False) -> None:
    click.echo(styled(text, color, bold=bold, dim=dim))


def notify(text: str, color: str | None = None) -> None:
    click.echo(styled(text, color, dim=color is None), err=True)


def print_json(value: object, *, one_line: bool = False) -> None:
    """Prints a value as JSON. It may contain dataclasses."""
    click.echo(json.dumps(value, indent=None if one_line else 2, default=_as_json))


def _as_json(value: Any) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """A cell is any value, or a pair of a value and its colour. `right` names the right-aligned columns."""
    import shutil

    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(
            Text(styled(header)), justify="right" if header in right else "left", overflow="fold"
        )
    for row in rows:
        cells = (cell if isinstance(cell, tuple) else (cell, None) for cell in row)
        table.add_row(*(Text(styled(value), color or "") for value, color in cells))
    # In a pipe, a row stays on one line.
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        click.echo(_rendered(diagnostic), err=True)


def _rendered(diagnostic: Diagnostic) -> str:
    color = "red" if diagnostic.severity == "error" else "yellow"
    lines = [f"{styled(diagnostic.severity, color, bold=True)}: {styled(diagnostic.message)}"]
    if diagnostic.file:
        lines.append(f"  --> {styled(diagnostic.location, 'cyan')}")
    if diagnostic.excerpt and diagnostic.line:
        gutter = f"{diagnostic.line:>5} | "
        excerpt = diagnostic.excerpt.rstrip("\r").replace("\t", " ")
        lines.append(styled(gutter, dim=True) + styled(excerpt))
        # A long line is shortened, so the column may lie beyond its end.
        if diagnostic.column and diagnostic.column <= len(excerpt) + _TRAILING_SPACES:
            margin = styled("| ".rjust(len(gutter)), dim=True)
            lines.append(margin + styled("^".rjust(diagnostic.column), color, bold=True))
    lines += [f"  {styled(line)}" for line in pasteable(diagnostic.hint or "").splitlines()]
    return "\n".join(lines) + "\n" * bool(diagnostic.file)


def report_failure(error: StreamBuildError, format: str | None) -> None:
    """`format` is `json` or `events` when a program is reading standard output."""
    print_diagnostics(error.diagnostics)
    if error.outcome:
        notify(error.outcome, "yellow")
    if format:
        statuses = {Refused: "refused", Interrupted: "interrupted"}
        status = next((word for kind, word in statuses.items() if isinstance(error, kind)), "failed")
        failure = {"status": status, "diagnostics": error.diagnostics, "outcome": error.outcome}
        print_json(
            failure if format == "json" else {"kind": "result", **failure}, one_line=format == "events"
        )
