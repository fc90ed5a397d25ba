"""The command that runs scheduled models ahead of their time."""

import click

from streambuild.actions.refreshes import plan_refresh
from streambuild.cli import options
from streambuild.cli.applying import carry_out
from streambuild.planner.gates import Approval
from streambuild.workspace import Workspace


@click.command()
@options.select_option
@options.json_option
@options.with_workspace
def refresh(workspace: Workspace, select: tuple[str, ...], as_json: bool) -> None:
    """Run scheduled models and reload dictionaries now, each after its inputs, and wait for them.

    \b
      streambuild refresh
      streambuild refresh --select sessions+
    """
    carry_out(workspace, plan_refresh(workspace, select, writing=True), Approval(), auto_approve=True)
