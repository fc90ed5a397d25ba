"""The commands that steer a source's consumer."""

import click

from streambuild.actions import seeking, steering
from streambuild.cli import options
from streambuild.cli.applying import carry_out, require_unattended
from streambuild.planner.gates import Approval
from streambuild.workspace import Workspace

_options = options.combined(
    click.argument("name"),
    options.auto_approve_option,
    options.confirm_option,
    options.json_option,
    options.with_workspace,
)


@click.command()
@_options
def pause(
    workspace: Workspace, name: str, auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Stop reading the topic. The pause lasts through builds and server restarts.

    \b
      streambuild source pause order_events
    """
    require_unattended(auto_approve)
    carry_out(workspace, steering.plan_pause(workspace, name, writing=True), Approval(confirm), auto_approve)


@click.command()
@_options
def resume(
    workspace: Workspace, name: str, auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Go on reading the topic after a pause, or after a stop by hand.

    \b
      streambuild source resume order_events
    """
    require_unattended(auto_approve)
    carry_out(workspace, steering.plan_resume(workspace, name, writing=True), Approval(confirm), auto_approve)


@click.command()
@click.option(
    "--to",
    metavar="PLACE",
    multiple=True,
    required=True,
    help="earliest, latest, a time, or [TOPIC:]PARTITION:OFFSET, which may be repeated.",
)
@_options
def seek(
    workspace: Workspace,
    name: str,
    to: tuple[str, ...],
    auto_approve: bool,
    confirm: tuple[str, ...],
    as_json: bool,
) -> None:
    """Skip messages, or go back for those that were skipped. No message counts twice.

    \b
      streambuild source seek order_events --to 2:1500 --confirm order_events
    """
    require_unattended(auto_approve)
    carry_out(
        workspace, seeking.plan_seek(workspace, name, to, writing=True), Approval(confirm), auto_approve
    )


COMMANDS = (pause, resume, seek)
