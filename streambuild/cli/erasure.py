"""The `erase` command."""

import click

from streambuild.actions.erasure import plan_erase
from streambuild.cli import options
from streambuild.cli.applying import carry_out, require_unattended
from streambuild.planner.gates import Approval
from streambuild.workspace import Workspace


@click.command()
@click.argument("people", metavar="IDENTIFIER=VALUE...", nargs=-1, required=True)
@options.auto_approve_option
@options.confirm_option
@options.json_option
@options.with_workspace
def erase(
    workspace: Workspace, people: tuple[str, ...], auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Delete a person's rows from landing tables and models. The plan lists what it cannot reach.

    \b
      streambuild erase user_id=42 --confirm ERASE
    """
    require_unattended(auto_approve)
    identifiers, _, values = zip(*(person.partition("=") for person in people), strict=True)
    if not (all(identifiers) and all(values)):
        raise click.UsageError("Give an identifier and a value, such as user_id=42.")
    if len(set(identifiers)) > 1:
        raise click.UsageError("Give several values of one identifier, or run the command once for each.")
    carry_out(
        workspace,
        plan_erase(workspace, identifiers[0], values, writing=True),
        Approval(confirm),
        auto_approve,
    )
