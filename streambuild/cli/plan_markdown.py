"""Writes a plan as a comment for a pull request, with what it would cost first."""

import re
from collections.abc import Iterator

from streambuild.cli.plan_view import GATE_TITLES, describe_replay, label_of
from streambuild.planner.plan import Change, Plan

# GitHub refuses a comment of more than 65,536 characters.
_ROOM = 60_000
_CODE = re.compile(r"(`[^`\n]+`)")
_MARKUP = re.compile(r"[\\`*\[\]<>~&$]|(?<![^\W_])_|_(?![^\W_])")


def plan_markdown(plan: Plan, command: str, *, verbose: bool) -> str:
    where = f"{_code(plan.project)}, target {_code(plan.target)}, database {_code(plan.database)}"
    text, left_out = f"### Plan for {where}\n", 0
    for piece in _pieces(plan, verbose):
        if len(text) + len(piece) > _ROOM:
            left_out += 1
        elif not (left_out and piece.startswith("|")):
            text += piece
    if left_out:
        text += "\n**This comment is too short for the whole plan.** `streambuild plan` shows the rest.\n"
    ending = (
        "\nNothing to do.\n" if plan.is_empty else f"\nTo apply exactly this plan:\n{_block(command, 'sh')}"
    )
    return f"{text}{ending}\nPlan digest: `{plan.digest}`"


def _pieces(plan: Plan, verbose: bool) -> Iterator[str]:
    """Each is whole lines, and may be left out without breaking the others."""
    for gate in plan.gates:
        title = f"**{GATE_TITLES[gate.kind]} {_code(gate.subject)}**"
        yield f"\n> {title}: {_prose(gate.message)} It needs {_code(gate.flag)}.\n"
    yield from (f"\n> **Warning:** {_prose(warning)}\n" for warning in plan.warnings)
    if plan.changes:
        yield "\n| Action | What | Why |\n|---|---|---|\n"
        yield from map(_row, plan.changes)
    for replay in plan.replays:
        yield f"\n{_prose(describe_replay(replay))}. {_code(replay.guarantee)}: {_prose(replay.reason)}.\n"
    yield from (f"\nNote: {_prose(note)}\n" for note in plan.notes)
    for change in plan.changes:
        if lines := (*change.column_diff, *change.sql_diff):
            yield f"\n#### {_code(change.name)}\n" + _block("\n".join(lines), "diff")
    if verbose and not plan.is_empty:
        yield f"\n<details><summary>SQL</summary>\n{_block(plan.script().rstrip(), 'sql')}\n</details>\n"


def _row(change: Change) -> str:
    shards = change.shards and f"shard {', '.join(map(str, change.shards))} only"
    why = filter(None, (change.reason, shards, change.replay and f"replay {change.replay}", change.history))
    action = f"**{change.action}**" if change.action == "drop" else change.action
    cells = (action, _code(label_of(change)), "<br>".join(_prose(str(part)) for part in why))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _prose(text: str) -> str:
    """One line in which only backticks mean anything. It mentions nobody."""
    parts = _CODE.split(" ".join(text.split()))
    parts[::2] = [_MARKUP.sub(r"\\\g<0>", part).replace("@", "@&#8203;") for part in parts[::2]]
    return "".join(parts)


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def _block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"\n{fence}{language}\n{text}\n{fence}\n"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
