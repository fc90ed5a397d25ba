"""The commands `test`, `audit` and `verify`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from streambuild.api import Workspace
from streambuild.checks.sql_tests.report import run_tests
from streambuild.cli.options import json_option, select_option, with_workspace
from streambuild.cli.output import print_json, say
from streambuild.cli.quality_view import print_audit, print_test, print_verification
from streambuild.wording import counted


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@with_workspace
@select_option
@json_option
def test(workspace: Workspace, paths: tuple[Path, ...], select: tuple[str, ...], as_json: bool) -> None:
    """Run the SQL tests. They need no built table, and with --sandbox no server.

    \b
      streambuild test --sandbox
      streambuild test tests/orders.sql
      streambuild test --select daily_revenue
    """
    results = run_tests(workspace, select, paths)
    passed = all(result.outcome == "passed" for result in results)
    _report("test", results, passed, print_test, as_json)


@click.command()
@with_workspace
@select_option
@click.option("--force", is_flag=True, help="Run audits that are still in their warm-up.")
@json_option
def audit(workspace: Workspace, select: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Run the audits on the live tables.

    Exits with 1 if an audit of severity `error` finds a row.
    """
    report = workspace.audit(*select, force=force)
    _report("audit", report.audits, report.passed, print_audit, as_json)


@click.command()
@with_workspace
@select_option
@json_option
def verify(workspace: Workspace, select: tuple[str, ...], as_json: bool) -> None:
    """Recompute each model from its input, and report missing and doubled rows.

    It only reads, and is safe under traffic. Exits with 1 if a model differs.
    """

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text}", err=True, nl=False)

    done: list[str] = []

    def advance(model: str) -> None:
        done.append(model)
        show(f"Recomputing: {counted(len(done), 'model')} done")

    try:
        found = workspace.verify(*select, on_model=advance)
    finally:
        show("")
    if as_json:
        print_json(found.to_json())
    else:
        print_verification(found)
        _summarize("model", (model.outcome for model in found.models), found.passed)
    raise click.exceptions.Exit(not found.passed)


_WORDS = {
    "error": "could not run",
    "matches": "matched",
    "partial": "matched in part",
    "differs": "differed",
    "unjudged": "not judged",
}


def _report(
    noun: str, results: Sequence[Any], passed: bool, print_one: Callable[[Any], None], as_json: bool
) -> NoReturn:
    if as_json:
        print_json({"passed": passed, f"{noun}s": results})
    else:
        for result in results:
            print_one(result)
        _summarize(noun, (result.outcome for result in results), passed)
    raise click.exceptions.Exit(not passed)


def _summarize(noun: str, outcomes: Iterable[str], passed: bool) -> None:
    counts = Counter(outcomes)
    if not counts:
        say(f"There are no {noun}s to check.", "yellow")
        return
    parts = (f"{count:,} {_WORDS.get(name, name.replace('_', ' '))}" for name, count in counts.most_common())
    say(f"\n{counted(counts.total(), noun)}: {', '.join(parts)}.", "green" if passed else "red", bold=True)
