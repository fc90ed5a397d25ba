"""`deployment ...` and `janitor`."""

import click

from streambuild.actions import deployments as plans
from streambuild.cli import deployment_view, options
from streambuild.cli.applying import carry_out, require_unattended
from streambuild.cli.output import print_json, say
from streambuild.cli.plan_view import print_plan
from streambuild.cli.queueing import waiting_for_lock
from streambuild.deployments.diff import diff_deployments
from streambuild.deployments.inventory import list_deployments, show_deployment
from streambuild.deployments.readiness import audit_deployment
from streambuild.planner.gates import Approval
from streambuild.workspace import Workspace

_id_argument = click.argument("deployment_id", metavar="ID")
_reading_options = options.combined(options.json_option, options.with_workspace)
_recovery_options = options.combined(options.json_option, options.with_recovery_workspace)
_writing_options = options.combined(options.auto_approve_option, _reading_options)


@click.group()
def deployment() -> None:
    """Inspect, promote and roll back what virtual pipelines have staged."""


@deployment.command("list")
@_recovery_options
def list_(workspace: Workspace, as_json: bool) -> None:
    """List the deployments in the warehouse, the latest first."""
    found = list_deployments(workspace)
    if as_json:
        print_json({"deployments": found})
    else:
        deployment_view.print_list(found)


@deployment.command()
@_id_argument
@_recovery_options
def show(workspace: Workspace, deployment_id: str, as_json: bool) -> None:
    """Show a deployment's tables: its own, and those that it shares."""
    (print_json if as_json else deployment_view.print_detail)(show_deployment(workspace, deployment_id))


@deployment.command()
@click.argument("sides", metavar="[FROM:]ID")
@_recovery_options
def diff(workspace: Workspace, sides: str, as_json: bool) -> None:
    """Compare a deployment's SQL, columns and data with the active one, or with FROM.

    \b
      streambuild deployment diff 20260301T090000Z_tax
    """
    ids = sides.split(":")
    if len(ids) > 2 or not all(ids):
        raise click.UsageError("Give one deployment id, or two as FROM:TO.")
    compared = diff_deployments(workspace, *reversed(ids))
    (print_json if as_json else deployment_view.print_diff)(compared)


@deployment.command()
@_id_argument
@_reading_options
def audit(workspace: Workspace, deployment_id: str, as_json: bool) -> None:
    """Say whether a deployment is ready to promote. Exits with 1 if it is not."""
    readiness = audit_deployment(workspace, deployment_id)
    (print_json if as_json else deployment_view.print_readiness)(readiness)
    if not readiness.ready:
        raise click.exceptions.Exit(1)


@deployment.command()
@_id_argument
@click.option("--force", is_flag=True, help="Publish it although it is not ready.")
@options.take_over_option
@options.confirm_option
@_writing_options
@waiting_for_lock
def promote(
    workspace: Workspace,
    deployment_id: str,
    confirm: tuple[str, ...],
    force: bool,
    take_over: bool,
    auto_approve: bool,
    as_json: bool,
) -> None:
    """Point the stable names at a staged deployment, if it is ready.

    \b
      streambuild deployment promote 20260301T090000Z_tax
    """
    require_unattended(auto_approve)
    plan = plans.plan_promotion(workspace, deployment_id, writing=True)
    carry_out(workspace, plan, Approval(confirm, take_over=take_over, force=force), auto_approve)


@deployment.command()
@click.argument("deployment_id", metavar="[ID]", required=False)
@click.option("--previous", is_flag=True, help="Return to the one that was active before the present one.")
@options.take_over_option
@options.auto_approve_option
@_recovery_options
@waiting_for_lock
def rollback(
    workspace: Workspace,
    deployment_id: str | None,
    previous: bool,
    take_over: bool,
    auto_approve: bool,
    as_json: bool,
) -> None:
    """Return to a deployment that was published before. It has kept streaming.

    \b
      streambuild deployment rollback --previous
    """
    if previous == bool(deployment_id):
        raise click.UsageError("Give either a deployment id or --previous.")
    require_unattended(auto_approve)
    plan = plans.plan_rollback(workspace, deployment_id or None, writing=True)
    carry_out(workspace, plan, Approval(take_over=take_over), auto_approve)


@click.command()
@click.option(
    "--retention-days",
    type=click.IntRange(0),
    default=7,
    metavar="DAYS",
    help="Keep deployments that were staged or active this recently.  [default: 7]",
)
@click.option(
    "--minimum-rollback-deployments",
    "rollbacks",
    type=click.IntRange(0),
    default=2,
    metavar="COUNT",
    help="Keep this many earlier deployments to roll back to, whatever their age.  [default: 2]",
)
@click.option("--apply", is_flag=True, help="Drop them. Without it, this is a preview.")
@_writing_options
@waiting_for_lock
def janitor(
    workspace: Workspace, retention_days: int, rollbacks: int, apply: bool, auto_approve: bool, as_json: bool
) -> None:
    """Show which deployments nothing needs any more, and with --apply drop them.

    \b
      streambuild janitor --retention-days 3 --apply
    """
    if apply:
        require_unattended(auto_approve)
    plan = plans.plan_janitor(workspace, retention_days, rollbacks, writing=apply)
    if apply:
        carry_out(workspace, plan, Approval(), auto_approve)
    elif as_json:
        print_json(plan.to_json())
    else:
        print_plan(plan)
        limits = ["--retention-days", str(retention_days), "--minimum-rollback-deployments", str(rollbacks)]
        command = options.command_line("janitor", *limits, "--apply")
        say("Nothing to drop." if plan.is_empty else f"To drop them:\n  {command}", bold=True)
