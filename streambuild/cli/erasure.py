"""The `erase` command."""

import click

from streambuild.actions.erasure import plan_erase
from streambuild.cli.applying import applies_its_plan
from streambuild.planner.plan import Plan
from streambuild.workspace import Workspace


@click.command()
@click.argument("people", metavar="IDENTIFIER=VALUE...", nargs=-1, required=True)
@applies_its_plan
def erase(workspace: Workspace, people: tuple[str, ...]) -> Plan:
    """Delete a person's rows from landing tables and models. The plan lists what it cannot reach.

    \b
      streambuild erase user_id=42 --confirm ERASE
    """
    identifiers, _, values = zip(*(person.partition("=") for person in people), strict=True)
    if not (all(identifiers) and all(values)):
        raise click.UsageError("Give an identifier and a value, such as user_id=42.")
    if len(set(identifiers)) > 1:
        raise click.UsageError("Give several values of one identifier, or run the command once for each.")
    return plan_erase(workspace, identifiers[0], values, writing=True)
