"""The `sink` commands."""

import click

from streambuild.actions.sinks import plan_backfill
from streambuild.cli import options
from streambuild.cli.applying import carry_out, require_unattended
from streambuild.planner.gates import Approval
from streambuild.workspace import Workspace


@click.group()
def sink() -> None:
    """Work with a sink that has been built."""


@sink.command()
@click.argument("name")
@click.option(
    "--start-time", metavar="TIME", help="Send the rows from a date, an ISO time or an age such as -24h."
)
@click.option("--end-time", metavar="TIME", help="Send only the rows before this time.")
@options.auto_approve_option
@options.confirm_option
@options.json_option
@options.with_workspace
def backfill(
    workspace: Workspace,
    name: str,
    start_time: str | None,
    end_time: str | None,
    auto_approve: bool,
    confirm: tuple[str, ...],
    as_json: bool,
) -> None:
    """Send the rows that a sink's model already holds.

    \b
      streambuild sink backfill sales_feed --start-time -7d --confirm sales_feed
    """
    require_unattended(auto_approve)
    plan = plan_backfill(workspace, name, start_time, end_time, writing=True)
    carry_out(workspace, plan, Approval(confirm), auto_approve)
