"""Shows a plan in the terminal: its changes with the most drastic first, then its replays, then its gates."""

from collections.abc import Iterable, Iterator

import click

from streambuild.cli.output import pasteable, styled
from streambuild.planner.plan import Change, Gate, Plan, ReplaySummary
from streambuild.wording import counted, format_time

_COLORS = {"drop": "red", "replace": "yellow", "publish": "yellow", "update": "yellow"}
_COLORS |= {"stage": "cyan", "create": "green"}
_DIFF_COLORS = {"+": "green", "-": "red", "~": "yellow", "@": "cyan"}
GATE_TITLES = {
    "protection": "Protected pipeline",
    "production": "Production target",
    "source": "Source",
    "sink": "Backfill of",
    "erasure": "Erasure by",
    "history_loss": "History would be lost in",
    "take_over": "Not this project's:",
    "not_ready": "Deployment",
}
_INDENT = " " * 11


def print_plan(plan: Plan, *, verbose: bool = False) -> None:
    title = f"Plan for {plan.command}: {plan.project}, target {plan.target}, database {plan.database}"
    sections = [
        [styled(title, bold=True)],
        list(_changes(plan.changes)),
        [line for replay in plan.replays for line in _replay(replay)],
        [f"{styled('note', 'cyan')}: {styled(pasteable(note))}" for note in plan.notes],
        [
            f"{styled('warning', 'yellow', bold=True)}: {styled(pasteable(warning))}"
            for warning in plan.warnings
        ],
        [line for gate in plan.gates for line in _gate(gate)],
    ]
    click.echo("\n\n".join("\n".join(lines) for lines in sections if lines) + "\n")
    if verbose and not plan.is_empty:
        _print_sql(plan.script())


def diff_lines(lines: Iterable[str], indent: str = "") -> Iterator[str]:
    return (indent + styled(line, _DIFF_COLORS.get(line[:1])) for line in lines)


def label_of(change: Change) -> str:
    return change.name if change.kind == "deployment" else change.relation or change.name


def _changes(changes: tuple[Change, ...]) -> Iterator[str]:
    labels = list(map(label_of, changes))
    width = min(max(map(len, labels), default=0), 40)
    for change, label in zip(changes, labels, strict=True):
        action = styled(f"{change.action:<8}", _COLORS.get(change.action), bold=change.action in _COLORS)
        shards = f" (shard {', '.join(map(str, change.shards))} only)" if change.shards else ""
        yield f"  {action} {styled(label.ljust(width))}  {styled(change.reason + shards)}"
        if change.replay:
            yield _INDENT + styled(f"replay {change.replay}", dim=True)
        if change.history:
            yield _INDENT + styled(change.history)
        if change.delivery:
            yield _INDENT + styled(f"delivery {change.delivery}")
        yield from diff_lines(change.column_diff, _INDENT)
        yield from diff_lines(change.sql_diff, _INDENT)


def describe_replay(replay: ReplaySummary) -> str:
    since = f" since {format_time(replay.since)}" if replay.since is not None else ""
    since += f" before {format_time(replay.until)}" if replay.until is not None else ""
    models = ", ".join(replay.models) if len(replay.models) <= 4 else counted(len(replay.models), "model")
    return f"Replay {counted(replay.rows, 'row')} from {replay.input}{since} into {models}"


def _replay(replay: ReplaySummary) -> Iterator[str]:
    yield styled(describe_replay(replay))
    color = "green" if replay.guarantee == "exactly_once" else "yellow"
    yield f"  {styled(replay.guarantee, color)}: {styled(replay.reason)}"


def _gate(gate: Gate) -> Iterator[str]:
    yield styled(f"{GATE_TITLES[gate.kind]} {gate.subject}", "red", bold=True)
    yield from (f"  {styled(line)}" for line in gate.message.splitlines())
    if gate.can_keep:
        yield f"  To keep those rows, add {styled('--keep-history', bold=True)} or --forward-only."
    yield f"  {'Otherwise it needs' if gate.can_keep else 'Needs'} {styled(gate.flag, bold=True)}"


def _print_sql(script: str) -> None:
    from rich.console import Console
    from rich.syntax import Syntax

    syntax = Syntax("", "sql", theme="ansi_dark", background_color="default")
    Console(soft_wrap=True).print(syntax.highlight(styled(script)))
