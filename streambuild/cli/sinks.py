"""The `sink` commands."""

import click

from streambuild.actions.sinks import plan_backfill
from streambuild.cli.applying import applies_its_plan
from streambuild.planner.plan import Plan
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
@applies_its_plan
def backfill(workspace: Workspace, name: str, start_time: str | None, end_time: str | None) -> Plan:
    """Send the rows that a sink's model already holds.

    \b
      streambuild sink backfill sales_feed --start-time -7d --confirm sales_feed
    """
    return plan_backfill(workspace, name, start_time, end_time, writing=True)
