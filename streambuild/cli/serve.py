"""The commands `serve` and `password`."""

import re
import sys
import time
from contextlib import suppress
from importlib.resources import files
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streambuild.cli import options
from streambuild.cli.dev import address_options, run_site
from streambuild.cli.output import notify, say
from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.wording import format_time
from streambuild.workspace import Workspace

if TYPE_CHECKING:
    from streambuild.server.access import Access


def _parse_networks(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(f"{error}. Give an address or a network, such as 10.0.0.0/24.") from None


def _print_alert_rules(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
    if is_given:
        click.echo(files("streambuild.watching").joinpath("alerts.yml").read_text("utf-8"), nl=False)
        context.exit()


@click.command()
@address_options("The address to listen on. One that is not loopback needs a login.")
@click.option("--password-file", type=click.Path(path_type=Path), metavar="FILE", help="Who may log in.")
@click.option("--user-header", metavar="NAME", help="The header in which a proxy names the person.")
@click.option(
    "--trusted-proxy",
    "proxies",
    multiple=True,
    callback=_parse_networks,
    metavar="ADDRESS",
    help="An address or network from which that header is believed. Repeatable.",
)
@click.option(
    "--operator",
    "operators",
    multiple=True,
    metavar="NAME",
    help="A person who may write and see messages, or * for all. Repeatable. The others are viewers.",
)
@click.option("--public-metrics", is_flag=True, help="Answer /metrics without a login.")
@click.option(
    "--interval",
    default="15s",
    show_default=True,
    callback=options.parse_seconds,
    metavar="DURATION",
    help="The pause between two readings of the warehouse.",
)
@click.option(
    "--print-alert-rules",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_alert_rules,
    help="Print alert rules for Prometheus, and exit.",
)
@options.with_workspace
def serve(
    workspace: Workspace,
    ui_host: str,
    ui_port: int,
    password_file: Path | None,
    user_header: str | None,
    proxies: list[IPv4Network | IPv6Network],
    operators: tuple[str, ...],
    public_metrics: bool,
    interval: int,
) -> None:
    """Run the UI as a team's service, with scheduled audits, /metrics and notifications.

    \b
      streambuild serve --target prod --ui-host 0.0.0.0 --password-file users --operator ada
    """
    from streambuild.server.access import Access
    from streambuild.server.live_project import LiveProject
    from streambuild.server.passwords import PasswordFile
    from streambuild.server.server import listen
    from streambuild.server.visit import Site
    from streambuild.watching.watch import Watch

    if not interval:
        raise click.UsageError("--interval must be at least 1s.")
    passwords = PasswordFile(password_file) if password_file else None
    access = Access(frozenset(operators), passwords, user_header, proxies, public_metrics)
    _check_access(access, ui_host)
    project = LiveProject(workspace.root, workspace.overrides)
    _check_configuration(Workspace(workspace.root, workspace.overrides, compiled=project.for_watching()[0]))
    with listen(ui_host, ui_port) as listener:
        watch = Watch(project.for_watching, project.overrides, interval, _log)
        run_site(Site(project, access=access, watch=watch), listener)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("name")
def password(file: Path, name: str) -> None:
    """Add a person to a password file for `serve`, or change their password.

    It asks for the password, or reads it from standard input.

    \b
      streambuild password users ada
    """
    from streambuild.server.passwords import PasswordFile

    if sys.stdin.isatty():
        typed = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        typed = sys.stdin.readline().lstrip("\ufeff").rstrip("\r\n")
    PasswordFile(file).set(name, typed)
    say(f"Set the password of {name} in {file}.")


def _check_access(access: "Access", host: str) -> None:
    from streambuild.server.access import EVERYONE
    from streambuild.server.safety import is_loopback

    if bool(access.user_header) != bool(access.proxies):
        raise click.UsageError(
            "--user-header and --trusted-proxy go together, since anyone can send a header."
        )
    if access.user_header and not re.fullmatch(r"[\w-]+", access.user_header, re.ASCII):
        raise click.UsageError("--user-header takes a header's name, such as X-Forwarded-User.")
    if any(network.prefixlen == 0 for network in access.proxies):
        raise click.UsageError("--trusted-proxy would trust every address. Give the proxy's own.")
    logins = "Give --password-file, or --user-header with --trusted-proxy."
    if not access.has_login:
        if not is_loopback(host):
            raise StreamBuildError(f"`{host}` is not loopback, so the server needs a login.", logins)
        if access.operators:
            raise click.UsageError(f"--operator needs a login. {logins}")
        return
    known = access.passwords.read() if access.passwords else {}
    for name in () if access.user_header else sorted(access.operators - {EVERYONE, *known}):
        hint = did_you_mean(name, known) or "`streambuild password FILE NAME` adds a person."
        raise StreamBuildError(f"The operator `{name}` is not in the password file.", hint)
    if not access.operators:
        notify("No --operator is given, so everyone is a viewer.")
    if access.passwords and not is_loopback(host):
        notify(
            "This server speaks plain HTTP. Put a proxy with TLS before it to protect passwords.", "yellow"
        )


def _check_configuration(workspace: Workspace) -> None:
    """Raises for what waiting would not cure, such as a secret that is not set. It asks no server."""
    settings = workspace.compiled.settings
    settings.connections()
    for receiver in settings.receivers:
        receiver.url()
    _ = workspace.database


def _log(text: str) -> None:
    # After a hang-up there is no terminal to write to.
    with suppress(OSError):
        notify(f"{format_time(time.time())}  {text}")
