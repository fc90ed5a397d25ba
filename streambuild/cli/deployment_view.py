"""Shows deployments, their differences and their readiness in the terminal."""

import json
from collections.abc import Sequence

import click

from streambuild.checks.audits import AuditResult
from streambuild.cli.output import print_table, say, styled
from streambuild.cli.plan_view import diff_lines
from streambuild.deployments.diff import ColumnTotals, DeploymentDiff, ModelComparison
from streambuild.deployments.inventory import DeploymentDetail, DeploymentSummary
from streambuild.deployments.readiness import Readiness
from streambuild.wording import counted, format_time

_COLORS = {"active": "green", "staged": "cyan", "outdated": "yellow", "incomplete": "red"}
_COLORS |= {"stopped": "red", "missing": "red", "passed": "green", "failed": "red", "error": "red"}
_COLORS |= {"warned": "yellow"}


def print_list(deployments: Sequence[DeploymentSummary]) -> None:
    if not deployments:
        say("There are no deployments. `streambuild build` stages one when a virtual pipeline changes.")
        return
    print_table(
        ["Deployment", "Status", "Staged", "Published", "Models"],
        (
            [
                found.id,
                _colored(found.status),
                format_time(found.created_at),
                format_time(found.promoted_at) if found.promoted_at else "-",
                _models(found),
            ]
            for found in deployments
        ),
    )
    for found in deployments:
        for problem in found.problems:
            say(f"{found.id}: {problem}", "yellow")


def print_detail(found: DeploymentDetail) -> None:
    click.echo(f"{styled(found.id, bold=True)}  {styled(*_colored(found.status))}")
    published = f", last published {format_time(found.promoted_at)}" if found.promoted_at else ""
    say(f"Staged {format_time(found.created_at)}{published}\n")
    print_table(
        ["Model", "Relation", "Origin", "State", "Stored rows", "Published"],
        (
            [
                member.model,
                member.physical,
                "own" if member.model in found.models else "shared",
                _colored(member.state),
                _number(member.rows),
                "yes" if member.published else "no",
            ]
            for member in found.members
        ),
        right=["Stored rows"],
    )
    if found.removed:
        say(f"Leaves out {', '.join(found.removed)}.")
    for problem in found.problems:
        say(problem, "yellow")


def print_diff(diff: DeploymentDiff) -> None:
    say(f"From {diff.before or 'nothing'} to {diff.after}", bold=True)
    for model in diff.models:
        if model.change != "shared":
            _print_model(model)
    if shared := [model.model for model in diff.models if model.change == "shared"]:
        say(f"\nShared, so the same: {', '.join(shared)}", dim=True)


def print_readiness(readiness: Readiness) -> None:
    if readiness.tables:
        headers = ["Model", "Rows", "Active rows", "Ratio", "Lag", "Lost rows"]
        rows = (
            [
                table.model,
                _number(table.staged_rows),
                _number(table.active_rows),
                "-" if table.row_ratio is None else f"{table.row_ratio:.2f}",
                "-" if table.lag is None else f"{table.lag:,}s",
                _number(table.lost_rows),
            ]
            for table in readiness.tables
        )
        print_table(headers, rows, right=headers[1:])
        say()
    for audit in readiness.audits:
        _print_audit(audit)
    if readiness.audits:
        say()
    verdict, color = ("ready", "green") if readiness.ready else ("not ready:", "red")
    say(f"{readiness.id} is {verdict}{'.' * readiness.ready}", color, bold=True)
    for objection in readiness.objections:
        say(f"  {objection}")


def _print_model(model: ModelComparison) -> None:
    verdict = ", data differs" if model.data_differs else ", same data" * (model.change == "rebuilt")
    color = "yellow" if model.data_differs else None
    click.echo(f"\n{styled(model.model, bold=True)}  {styled(model.change + verdict, color)}")
    for line in diff_lines([*model.column_diff, *model.sql_diff], "  "):
        click.echo(line)
    counts = ["(rows)", _number(model.rows_before), _number(model.rows_after)]
    changed = model.change == "rebuilt" and model.rows_before != model.rows_after
    rows: list[list[object]] = [[*counts, ("differs", "yellow") if changed else ""]]
    for column in model.columns:
        mark = ("differs", "yellow") if column.differs else ""
        rows.append([column.name, _figure(column.before), _figure(column.after), mark])
    print_table(["Total or #checksum", "Before", "After", ""], rows, right=["Before", "After"])
    if model.moving:
        say("Rows kept arriving while the two sides were read, which explains a small difference.", dim=True)
    elif model.data_differs and not changed and not any(column.differs for column in model.columns):
        say("Each column holds the same values, but they are in other rows.", "yellow")


def _print_audit(audit: AuditResult) -> None:
    detail = audit.error.message if audit.error else audit.reason
    detail = counted(audit.violations, "failing row") if audit.violations else detail
    label = styled(audit.outcome.replace("_", " ").ljust(11), _COLORS.get(audit.outcome))
    click.echo(label + styled(f"{audit.name}: {detail}" if detail else audit.name))
    for row in audit.sample:
        say(f"        {json.dumps(row, ensure_ascii=False)}", dim=True)


def _models(found: DeploymentSummary) -> str:
    names = [*found.models, *(f"-{model}" for model in found.removed)]
    return ", ".join(names) if len(names) <= 4 else counted(len(names), "model")


def _colored(state: str) -> tuple[str, str | None]:
    return state, _COLORS.get(state)


def _number(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def _figure(figures: ColumnTotals | None) -> str:
    if figures is None:
        return "-"
    return f"#{figures.checksum[:8]}" if figures.total is None else figures.total
