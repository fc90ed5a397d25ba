"""`plan`, `build` and `destroy`."""

import re
from typing import Any

import click

from streambuild.actions import builds
from streambuild.api import Workspace
from streambuild.cli import options
from streambuild.cli.applying import carry_out, output_format, require_unattended
from streambuild.cli.output import print_diagnostics, print_json, say
from streambuild.cli.plan_markdown import plan_markdown
from streambuild.cli.plan_view import print_plan
from streambuild.cli.queueing import waiting_for_lock
from streambuild.compiler.artifacts import write_plan
from streambuild.errors import Diagnostic, Refused, StreamBuildError
from streambuild.planner.gates import Approval
from streambuild.planner.plan import Plan
from streambuild.planner.request import BuildRequest

_request_options = options.combined(
    options.select_option,
    click.option(
        "--changed", is_flag=True, help="Only models that differ from what is live, or are missing."
    ),
    click.option("--include-missing-upstream", is_flag=True, help="Also build inputs that were never built."),
    click.option(
        "--start-time", metavar="TIME", help="Replay from a date, an ISO time or an age such as -24h."
    ),
    click.option("--end-time", metavar="TIME", help="With --keep-history: keep the rows from this time on."),
    click.option("--keep-history", is_flag=True, help="Recompute what the input covers, and keep the rest."),
    click.option("--forward-only", is_flag=True, help="Keep all rows; the new SQL applies from now on."),
    click.option("--full-refresh", is_flag=True, help="Replay all history, whatever the project says."),
    click.option("--deployment-id", metavar="ID", help="The id for the deployment that is staged."),
    click.option("--prune", is_flag=True, help="Drop the models, sinks and sources that left the project."),
    click.option("--allow-shrinking", is_flag=True, help="Set `build.minimum_row_ratio` aside."),
    click.option("--verbose", is_flag=True, help="Show the SQL too."),
)


@click.command()
@_request_options
@click.option("--markdown", is_flag=True, help="Print it as a comment for a pull request, with its digest.")
@options.json_option
@options.with_workspace
def plan(workspace: Workspace, verbose: bool, markdown: bool, as_json: bool, **asked: Any) -> None:
    """Show what a build would change, and change nothing.

    \b
      streambuild plan --changed
      streambuild plan --select pipeline:pl__orders --start-time -24h
    """
    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    request = _request(asked)
    planned = _plan(workspace, request, writing=False)

    def command(for_a_person: bool, *more: str) -> str:
        return options.command_line(
            "build", *request.arguments(), *planned.gate_arguments(for_a_person=for_a_person), *more
        )

    if as_json:
        print_json({**planned.to_json(), "build_command": command(False)})
        return
    if markdown:
        say(plan_markdown(planned, command(True, "--expect-plan", planned.digest), verbose=verbose))
        return
    print_plan(planned, verbose=verbose)
    say("Nothing to do." if planned.is_empty else f"To apply it:\n  {command(True)}", bold=True)
    if any(gate.token is None for gate in planned.gates):
        say("It is refused until you add the flags that are named above. Read what each one gives up first.")


@click.command()
@_request_options
@options.auto_approve_option
@options.confirm_option
@click.option("--allow-history-loss", is_flag=True, help="Go ahead although rebuilt tables lose history.")
@options.take_over_option
@click.option("--expect-plan", metavar="DIGEST", help="Refuse unless the plan is the one with this digest.")
@options.json_option
@options.events_option
@options.with_workspace
@waiting_for_lock
def build(
    workspace: Workspace,
    verbose: bool,
    auto_approve: bool,
    confirm: tuple[str, ...],
    allow_history_loss: bool,
    take_over: bool,
    expect_plan: str | None,
    as_json: bool,
    events: bool,
    **asked: Any,
) -> None:
    """Plan, ask, then build sources and models and replay history through them.

    New tables are filled beside the live ones. Direct pipelines then switch to them; virtual pipelines
    stay staged until promoted.

    \b
      streambuild build --sandbox
      streambuild build --changed --keep-history
      streambuild build --changed --confirm DEPLOY_ORDERS --auto-approve
    """
    require_unattended(auto_approve)
    if expect_plan is not None and not re.fullmatch(r"[0-9a-f]{16}", expect_plan := expect_plan.strip()):
        raise click.UsageError(
            "--expect-plan takes the 16 characters that `plan --markdown` or --json gives."
        )
    planned = _plan(workspace, _request(asked), writing=True)
    if expect_plan and planned.digest != expect_plan:
        _refuse_unreviewed(planned, expect_plan)
    carry_out(
        workspace, planned, Approval(confirm, allow_history_loss, take_over), auto_approve, verbose=verbose
    )
    for path in planned.ways_back if not output_format() else ():
        say(f"The replaced objects' DDL is in {path}. To go back, run that script in ClickHouse.")
    if planned.deployment_id and not output_format():
        promote = options.command_line("deployment", "promote", planned.deployment_id)
        say(f"The virtual pipelines are staged, not live. To publish them:\n  {promote}")


@click.command()
@options.select_option
@options.auto_approve_option
@options.confirm_option
@options.json_option
@options.with_workspace
@waiting_for_lock
def destroy(
    workspace: Workspace, select: tuple[str, ...], auto_approve: bool, confirm: tuple[str, ...], as_json: bool
) -> None:
    """Drop the selected pipelines or models. Landed data stays.

    \b
      streambuild destroy --select pipeline:pl__orders --confirm DEPLOY_ORDERS
    """
    if not select:
        raise click.UsageError("Say what to destroy with --select.")
    require_unattended(auto_approve)
    carry_out(
        workspace, builds.plan_destroy(workspace, select, writing=True), Approval(confirm), auto_approve
    )


def _refuse_unreviewed(planned: Plan, expected: str) -> None:
    if not output_format():
        print_plan(planned)
    message = f"The plan is not the one that was reviewed: its digest is {planned.digest}, not {expected}."
    hint = "Nothing was built. The files, the options or the warehouse have changed since. Review it again."
    raise Refused([Diagnostic(message, hint=hint + " It has nothing to do." * planned.is_empty)])


def _request(asked: dict[str, Any]) -> BuildRequest:
    try:
        return BuildRequest(**asked)
    except StreamBuildError as error:
        raise click.UsageError(str(error)) from None


def _plan(workspace: Workspace, request: BuildRequest, writing: bool) -> Plan:
    print_diagnostics(workspace.compiled.warnings)
    planned = workspace.plan(*request.select, **request.options, heal=writing)
    if not writing:
        write_plan(workspace.root, planned.to_json(), planned.inert_script())
    return planned
