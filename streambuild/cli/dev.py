"""The command `dev`, and what `serve` shares with it."""

import os
import shlex
import socket
from typing import TYPE_CHECKING, NoReturn

import click

from streambuild.cli import options
from streambuild.cli.output import notify, print_diagnostics, say
from streambuild.errors import StreamBuildError
from streambuild.workspace import Workspace

if TYPE_CHECKING:
    from streambuild.server.visit import Site


def address_options(about_the_host: str) -> options.Decorator:
    return options.combined(
        click.option(
            "--ui-host", default="127.0.0.1", show_default=True, metavar="HOST", help=about_the_host
        ),
        click.option(
            "--ui-port",
            type=click.IntRange(0, 65535),
            default=8000,
            metavar="PORT",
            help="0 takes any free port.  [default: 8000]",
        ),
    )


@click.command()
@address_options("A loopback address.")
@options.with_workspace
def dev(workspace: Workspace, ui_host: str, ui_port: int) -> None:
    """Serve the local UI: lineage, previews, messages, plans, runs, deployments and tests.

    Open pages follow your files as you save them. It has no login, so it listens only on loopback.

    \b
      streambuild dev --sandbox
    """
    from streambuild.server.live_project import LiveProject
    from streambuild.server.safety import is_loopback
    from streambuild.server.server import listen
    from streambuild.server.visit import Site

    if not is_loopback(ui_host):
        tunnel = ui_port or 8000
        raise StreamBuildError(
            f"`dev` has no login, so it listens only on loopback, not on `{ui_host}`.",
            f"Use `streambuild serve`, or open an SSH tunnel: ssh -L {tunnel}:127.0.0.1:{tunnel} HOST",
        )
    with listen(ui_host, ui_port) as listener:
        run_site(Site(LiveProject(workspace.root, workspace.overrides)), listener)


def run_site(site: "Site", listener: socket.socket) -> NoReturn:
    from streambuild.server.server import address_of, serve
    from streambuild.server.warming import warm_up

    site.flags = tuple(shlex.split(options.command_line())[1:])
    # Neither a mistake in the files nor a sandbox that fails keeps the UI from starting.
    try:
        if site.project.for_writing().sandbox:
            notify("The sandbox is running. It outlasts the UI; `streambuild sandbox down` stops it.")
    except StreamBuildError as error:
        print_diagnostics(error.diagnostics)
    warm_up(site)
    say(f"StreamBuild is at {address_of(listener)}  (Ctrl+C stops it)", bold=True)
    was_asked_to_stop = serve(site, listener, notify)
    # An ordinary exit would wait for each page's read, which takes a minute if the warehouse is silent.
    os._exit(0 if was_asked_to_stop else 1)
