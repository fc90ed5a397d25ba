"""Shows a run's events: a line for each finished step and, in a terminal, a bar for the running one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from streambuild.cli.output import styled
from streambuild.events import Event, Listener
from streambuild.planner.plan import Plan
from streambuild.wording import counted


def shard_number(plan: Plan, event: Event) -> int | None:
    """The event's shard, counted from 1. None on a single server, or if the event concerns all shards."""
    is_sharded = any(len(stage) > 1 for stage in plan.stages)
    is_shared = event.kind.startswith("run_") or any(stage[0].title == event.message for stage in plan.stages)
    return event.shard + 1 if is_sharded and not is_shared else None


@contextmanager
def progress(plan: Plan) -> Iterator[Listener]:
    rows: dict[tuple[int, str], int] = {}

    def line(event: Event) -> str | None:
        key = (event.shard, event.message)
        if event.kind == "step_progressed":
            rows[key] = event.done or 0
        elif event.kind == "warning":
            return f"{styled('warning', 'yellow', bold=True)}: {styled(event.message)}"
        elif event.kind in ("step_finished", "step_failed"):
            mark = styled("done  ", "green") if event.kind == "step_finished" else styled("failed", "red")
            facts = [counted(rows.pop(key), "row")] if key in rows else []
            if shard := shard_number(plan, event):
                facts.append(f"shard {shard}")
            facts.append(f"{event.seconds:.2f} s")
            return f"  {mark} {styled(event.message)} {styled('(' + ', '.join(facts) + ')', dim=True)}"
        return None

    def write_lines(event: Event) -> None:
        if text := line(event):
            click.echo(text)

    if not sys.stdout.isatty():
        yield write_lines
        return

    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.text import Text

    title = TextColumn("  {task.description}", markup=False)
    tasks: dict[tuple[int, str], TaskID] = {}
    with Progress(title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), transient=True) as bars:

        def draw(event: Event) -> None:
            key = (event.shard, event.message)
            if event.kind == "step_started":
                tasks[key] = bars.add_task(styled(event.message), total=None)
            elif event.kind == "step_progressed" and key in tasks:
                bars.update(tasks[key], completed=event.done, total=event.total)
            elif event.kind in ("step_finished", "step_failed") and key in tasks:
                bars.remove_task(tasks.pop(key))
            if text := line(event):
                bars.console.print(Text.from_ansi(text))

        yield draw
