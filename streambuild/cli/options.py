"""The options that commands share."""

import json
import shlex
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

from streambuild.cli.output import notify
from streambuild.project.load import find_root
from streambuild.project.settings import Overrides
from streambuild.project.values import parse_duration

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


def combined(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parse_vars(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        variables = json.loads(text or "{}")
    except (ValueError, RecursionError):
        variables = None
    if not isinstance(variables, dict):
        raise click.BadParameter("""it must be a JSON object, such as '{"region": "eu"}'.""")
    return variables


def parse_seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    seconds = None if text is None else parse_duration(text)
    if text is not None and seconds is None:
        raise click.BadParameter("it must be digits and s, m, h or d, such as 30s or 10m.")
    return seconds


def _note_format(context: click.Context, option: click.Parameter, given: bool) -> bool:
    """Remembers --json or --events, so that a failure is reported in that format too."""
    if given:
        if "format" in context.meta:
            raise click.UsageError("Give --json or --events, not both.")
        context.meta["format"] = option.opts[0].removeprefix("--")
    return given


project_dir_option = click.option(
    "--project-dir",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR",
    help="The project, or a folder in it.  [default: the working directory]",
)
_PROJECT = combined(
    project_dir_option,
    click.option("--target", metavar="NAME", help="The target to use instead of the default one."),
    click.option(
        "--vars", metavar="JSON", callback=_parse_vars, help="Variables that override the project's."
    ),
)
login_options = combined(
    click.option("--host", help="The ClickHouse host."),
    click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="Its HTTP port."),
    click.option("--username", help="The ClickHouse user."),
    click.option("--password", help="Its password. STREAMBUILD_CLICKHOUSE_PASSWORD is safer."),
)
_CONNECTION = combined(
    login_options,
    click.option("--database", help="The database to use instead of the target's."),
    click.option("--sandbox", is_flag=True, help="Use the local sandbox, and start it if needed."),
)
_CONNECTION_NAMES = ("host", "port", "username", "password", "database", "sandbox")

json_option = click.option("--json", "as_json", is_flag=True, callback=_note_format, help="Print only JSON.")
events_option = click.option(
    "--events", is_flag=True, callback=_note_format, help="Print the run's events as JSON Lines."
)
select_option = click.option(
    "--select",
    "-s",
    multiple=True,
    metavar="SELECTOR",
    help="NAME, model:N, pipeline:N, source:N or tag:N; + before or after adds upstream or downstream.",
)
auto_approve_option = click.option(
    "--auto-approve", is_flag=True, help="Do not ask before going ahead. It opens no gate."
)
take_over_option = click.option(
    "--take-over", is_flag=True, help="Replace relations that this project did not create."
)
confirm_option = click.option(
    "--confirm",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="VALUE",
    help="A confirmation that the plan asks for. Repeatable; without a value, lists those needed.",
)


def with_project(command: Command) -> Command:
    """Adds the project options, and passes `root` and `overrides`."""

    @wraps(command)
    def run(project_dir: Path, **options: Any) -> Any:
        given = {
            name: options.pop(name) for name in ("target", "vars", *_CONNECTION_NAMES) if name in options
        }
        click.get_current_context().meta["flags"] = _flags({"project_dir": project_dir, **given})
        return command(root=find_root(project_dir), overrides=Overrides(**given), **options)

    return _PROJECT(run)


def with_workspace(command: Command, *, for_recovery: bool = False) -> Command:
    """Adds the project and connection options, and passes `workspace`."""

    @wraps(command)
    def run(root: Path, overrides: Overrides, **options: Any) -> Any:
        from streambuild.api import Workspace

        open_workspace = Workspace.for_recovery if for_recovery else Workspace
        return command(workspace=open_workspace(root, overrides, notify), **options)

    return with_project(_CONNECTION(run))


with_recovery_workspace = partial(with_workspace, for_recovery=True)


def command_line(*words: str) -> str:
    """Another command for the same project and warehouse, ready to paste."""
    return shlex.join(["streambuild", *words, *click.get_current_context().meta["flags"]])


def _flags(given: dict[str, Any]) -> list[str]:
    """The given options that choose the project and the warehouse, as arguments. The password is left out."""
    flags = []
    for name, value in given.items():
        if value and name != "password" and value != Path():
            flags.append(f"--{name.replace('_', '-')}")
            if value is not True:
                flags.append(json.dumps(value) if name == "vars" else str(value))
    return flags
