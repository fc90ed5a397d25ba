"""The commands `status` and `doctor`."""

import click

from streambuild.api import Workspace
from streambuild.checks.doctor.report import diagnose, plan_fix
from streambuild.cli.applying import apply_plan, carry_out
from streambuild.cli.health_view import print_diagnosis, print_status
from streambuild.cli.options import json_option, with_recovery_workspace
from streambuild.cli.output import print_json, say
from streambuild.planner.gates import Approval


@click.command()
@with_recovery_workspace
@json_option
def status(workspace: Workspace, as_json: bool) -> None:
    """Show lag, freshness, errors, sizes and drift.

    Exits with 1 when something is broken, so that a monitor can call it.
    """
    found = workspace.status()
    if as_json:
        print_json(found.to_json())
    else:
        print_status(found)
    raise click.exceptions.Exit(found.health == "error")


@click.command()
@with_recovery_workspace
@click.option("--fix", is_flag=True, help="Apply the cures that can lose no row, without asking.")
@json_option
def doctor(workspace: Workspace, fix: bool, as_json: bool) -> None:
    """Find what a killed run or a manual change has broken, and say how to fix it.

    Exits with 1 while an error remains.
    """
    diagnosis = diagnose(workspace)
    applied = []
    # Two rounds, because healing what a dead run left can reveal further faults.
    for _ in range(2):
        if fix and any(finding.fixable for finding in diagnosis.findings):
            plan = plan_fix(workspace)
            if as_json:
                apply_plan(workspace, plan, Approval(), "json")
            else:
                carry_out(workspace, plan, Approval(), auto_approve=True)
                say()
            applied.append(plan.to_json())
            diagnosis = diagnose(workspace)
    if as_json:
        print_json({**diagnosis.to_json(), "applied": applied})
    else:
        print_diagnosis(diagnosis)
    raise click.exceptions.Exit(not diagnosis.is_healthy)
