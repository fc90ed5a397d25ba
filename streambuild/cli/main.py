"""The program: finds the command, and turns every failure into a message and an exit code."""

import atexit
import gc
import importlib
import io
import sys

import click

from streambuild import __version__
from streambuild.cli.output import report_failure
from streambuild.errors import Interrupted, StreamBuildError

# The module of each command, in the order of `--help`. A module is imported only for its own commands.
_MODULES = {
    "init": "authoring", "discover": "authoring", "compile": "authoring",
    "import": "importing", "generate": "generating", "docs": "site",
    "plan": "builds", "build": "builds", "destroy": "builds", "refresh": "refreshes",
    "test": "quality", "audit": "quality", "verify": "quality",
    "status": "health", "doctor": "health",
    "deployment": "deployments", "janitor": "deployments",
    "source": "sources", "produce": "sources", "erase": "erasure", "query": "queries",
    "sink": "sinks",
    "sandbox": "sandbox", "dev": "dev", "serve": "serve", "password": "serve",
    "completion": "completion",
}  # fmt: skip


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"streambuild.cli.{_MODULES[cmd_name]}")
        commands = (found for found in vars(module).values() if isinstance(found, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from streambuild.errors import did_you_mean

            ctx.fail(f"No such command `{args[0]}`. {did_you_mean(args[0], _MODULES) or ''}".strip())
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            failure: StreamBuildError = Interrupted("Interrupted.")
        except StreamBuildError as error:
            failure = error
        report_failure(failure, ctx.meta.get("format"))
        raise click.exceptions.Exit(130 if isinstance(failure, Interrupted) else 1)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="streambuild", message="%(prog)s %(version)s")
def program() -> None:
    """Build streaming ClickHouse pipelines from YAML sources and SQL models.

    \b
    Try it with no infrastructure:
      streambuild init my_project && cd my_project
      streambuild build --sandbox
    """


def main(name: str | None = None) -> None:
    # A compile makes millions of objects and almost no cycles, so frequent garbage collection wastes time.
    gc.set_threshold(100_000)
    # Otherwise the interpreter takes every module and class apart before the process ends.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # Users' text must not crash a terminal that cannot show it.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    program(prog_name=name)
