"""/runs and /runs/<id>."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from starlette.responses import Response

from streambuild.actions import runs
from streambuild.actions.runs import RunDetails, RunSummary
from streambuild.compiler.graph import Graph
from streambuild.errors import StreamBuildError
from streambuild.events import Event
from streambuild.server.jobs import Job
from streambuild.server.visit import NotFound, Visit

_LISTED = 100
_ENDINGS: dict[str, Literal["succeeded", "failed", "interrupted", "running"]] = {
    "run_finished": "succeeded",
    "run_interrupted": "interrupted",
}


@dataclass
class _Line:
    """A step, or something that happened between steps."""

    title: str
    shard: int
    at: float
    is_nested: bool
    state: str = "running"
    seconds: float | None = None
    done: int | None = None
    total: int | None = None


def listing(visit: Visit) -> Response:
    return visit.render("runs.html")


def listing_panel(visit: Visit) -> Response:
    limit = visit.whole_number("limit", "The limit", _LISTED) or _LISTED
    return visit.render("panels/runs.html", runs=runs.list_runs(visit.workspace, limit), limit=limit)


def page(visit: Visit, run_id: str) -> Response:
    return visit.render("run.html", run_id=run_id)


def panel(visit: Visit, run_id: str) -> Response:
    job = visit.site.jobs.get(run_id)
    found = _own_run(job) if job and job.events else runs.show_run(visit.workspace, run_id)
    if found is None:
        raise NotFound(f"There is no run `{run_id}` in this database.")
    summary, events = found
    lines = _with_audit_outcomes(_timeline(events), summary.error or "")
    if summary.status != "running":
        lines = [replace(line, state="unfinished") if line.state == "running" else line for line in lines]
    return visit.render(
        "panels/run.html",
        run=summary,
        lines=lines,
        job=job,
        is_first_build=job is not None and not visit.site.watch and _creates_every_source(job, visit.graph),
        is_sharded=any(event.shard for event in events),
        now=time.time(),
    )


def cancel(visit: Visit, run_id: str) -> Response:
    job = visit.site.jobs.get(run_id)
    if job and not job.ended.is_set():
        job.run.cancel()
        is_late = job.run.is_switching
    elif runs.cancel_run(visit.workspace, run_id):
        is_late = runs.is_switching(visit.workspace)
    else:
        raise StreamBuildError("This run is not running any more, so it is too late to cancel it.")
    text = runs.TOO_LATE if is_late else "Asked the run to stop at its next safe point."
    return visit.render("panels/notice.html", text=text)


def _creates_every_source(job: Job, graph: Graph) -> bool:
    created = {change.name for change in job.plan.changes if change.action == "create"}
    return bool(graph.sources) and created >= graph.sources.keys()


def _own_run(job: Job) -> tuple[RunSummary, list[Event]]:
    has_ended, events = job.ended.is_set(), list(job.events)
    last = events[-1]
    status = _ENDINGS.get(last.kind, "failed") if has_ended else "running"
    error = str(job.error) if status == "failed" else None
    seconds = last.seconds if has_ended else None
    details, actor = RunDetails.of(job.plan), runs.actor_of(job.run)
    if job.error:
        details = replace(details, diagnostics=job.error.diagnostics, outcome=job.error.outcome)
    summary = RunSummary(
        job.run.id, job.run.command, actor, events[0].at, status, seconds, error, last.at, details
    )
    return summary, events


def _with_audit_outcomes(lines: list[_Line], error: str) -> list[_Line]:
    """An audit that only warns has a step that finishes. So had a failing one, in earlier releases."""
    warnings = "\n".join(line.title for line in lines if line.state == "warning")
    for line in lines:
        if line.state == "finished" and line.is_nested and line.title.startswith("Audit "):
            finding = f"The audit {line.title.removeprefix('Audit ')} found "
            line.state = "failed" if finding in error else "warning" if finding in warnings else line.state
    return lines


def _timeline(events: Iterable[Event]) -> list[_Line]:
    lines: list[_Line] = []
    running: dict[tuple[int, str], _Line] = {}
    for event in events:
        key = (event.shard, event.message)
        line = _Line(event.message, event.shard, event.at, is_nested=bool(running))
        if event.kind == "step_started":
            running[key] = line
            lines.append(line)
        elif event.kind == "step_progressed" and key in running:
            running[key].done, running[key].total = event.done, event.total
        elif event.kind in ("step_finished", "step_failed") and key in running:
            line = running.pop(key)
            line.state, line.seconds = event.kind.removeprefix("step_"), event.seconds
        elif event.kind == "source_released":
            lines.append(replace(line, title=f"Held {event.message}", state="held", seconds=event.seconds))
        elif event.kind == "warning":
            lines.append(replace(line, state="warning"))
    return lines
