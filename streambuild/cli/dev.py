"""The command `dev`."""

import os
import shlex

import click

from streambuild.cli import options
from streambuild.cli.output import notify, print_diagnostics, say
from streambuild.errors import StreamBuildError
from streambuild.workspace import Workspace


@click.command()
@click.option("--ui-host", default="127.0.0.1", show_default=True, metavar="HOST", help="A loopback address.")
@click.option(
    "--ui-port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="PORT",
    help="0 takes any free port.  [default: 8000]",
)
@options.with_workspace
def dev(workspace: Workspace, ui_host: str, ui_port: int) -> None:
    """Serve the local UI: lineage, previews, messages, plans, runs, deployments and tests.

    Open pages follow your files as you save them. It has no login, so it listens only on loopback.

    \b
      streambuild dev --sandbox
    """
    from streambuild.server.live_project import LiveProject
    from streambuild.server.server import address_of, listen, serve
    from streambuild.server.visit import Site

    with listen(ui_host, ui_port) as listener:
        project = LiveProject(workspace.root, workspace.overrides)
        # Neither a mistake in the files nor a sandbox that fails keeps the UI from starting.
        try:
            if project.for_writing().sandbox:
                notify("The sandbox is running. It outlasts the UI; `streambuild sandbox down` stops it.")
        except StreamBuildError as error:
            print_diagnostics(error.diagnostics)
        say(f"StreamBuild is at {address_of(listener)}  (Ctrl+C stops it)", bold=True)
        site = Site(project, flags=tuple(shlex.split(options.command_line())[1:]))
        was_asked_to_stop = serve(site, listener, notify)
        # An ordinary exit would wait for each page's read, which takes a minute if the warehouse is silent.
        os._exit(0 if was_asked_to_stop else 1)
