"""`sandbox up`, `down` and `status`."""

from pathlib import Path

import click

from streambuild.cli import options
from streambuild.cli.output import print_json, say
from streambuild.project.settings import Overrides
from streambuild.sandbox import control


@click.group()
def sandbox() -> None:
    """Run a disposable ClickHouse server, Kafka broker and schema registry for this project."""


@sandbox.command()
@options.json_option
@options.with_project
def up(root: Path, overrides: Overrides, as_json: bool) -> None:
    """Start the sandbox in the background, unless it is running."""
    _describe(control.start(control.project_folder(root)), as_json)


@sandbox.command()
@options.json_option
@options.with_project
def down(root: Path, overrides: Overrides, as_json: bool) -> None:
    """Stop the sandbox and delete its data."""
    stopped = control.stop(control.project_folder(root))
    if as_json:
        print_json({"running": False, "stopped": stopped})
    else:
        say("Stopped the sandbox and deleted its data." if stopped else "The sandbox was not running.")


@sandbox.command()
@options.json_option
@options.with_project
def status(root: Path, overrides: Overrides, as_json: bool) -> None:
    """Say how to connect to the sandbox. Exits with 1 if it is not running."""
    if running := control.find(control.project_folder(root)):
        _describe(running, as_json)
        return
    if as_json:
        print_json({"running": False})
    else:
        say("The sandbox is not running. Start it with `streambuild sandbox up`.")
    click.get_current_context().exit(1)


def _describe(running: control.Sandbox, as_json: bool) -> None:
    server = running.connections[0]
    if as_json:
        where = {"host": server.host, "port": server.port, "username": server.username}
        print_json(
            {
                "running": True,
                **where,
                "state_file": running.state_file,
                "broker": running.broker,
                "schema_registry": running.registry,
            }
        )
        return
    say("The sandbox is running.", "green", bold=True)
    say(f"  ClickHouse  http://{server.address}")
    say(f"  User        {server.username}")
    say(f"  Password    under `password` in {running.state_file}")
    say(f"  Kafka       {running.broker}")
    say(f"  Registry    {running.registry}")
    say("Add --sandbox to a command to use it. `streambuild sandbox down` stops it and deletes its data.")
