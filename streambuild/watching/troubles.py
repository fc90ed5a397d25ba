"""What is wrong in a reading, as one trouble for each source, model, sink, audit or run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streambuild.catalog.problems import Problem
from streambuild.checks.status.report import NOT_COMPILED, Status
from streambuild.project.settings import Severity
from streambuild.watching.readings import Reading
from streambuild.wording import counted

# A run that failed longer ago than this is no news, even after a server has been down.
RUN_NEWS_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Trouble:
    # One of `TOPICS`.
    topic: str
    subject: str
    severity: Severity
    message: str
    # For a run: when it failed. A run does not recover.
    happened_at: float | None = None


def troubles_in(reading: Reading) -> dict[tuple[str, str], Trouble]:
    """By topic and subject."""
    found = [*_of_project(reading), *_of_audits(reading), *_of_runs(reading)]
    found += _of_status(reading.status) if reading.status else ()
    return {(trouble.topic, trouble.subject): trouble for trouble in found}


def could_hide(reading: Reading, topic: str, subject: str, since: float) -> bool:
    """Whether the reading might lack a trouble that was reported at `since`, and is still there."""
    status = reading.status
    if reading.outage or status is None:
        return True
    if topic == "project":
        return False
    if topic == "audit":
        result = reading.audits.get(subject)
        is_scheduled = any(audit.name == subject and audit.every for audit in reading.graph.audits)
        return bool(reading.graph.errors) or (is_scheduled and (not result or result.outcome == "warming_up"))
    for refresh in (model.refresh for model in status.models if (topic, subject) == ("refresh", model.name)):
        # ClickHouse forgets an error as soon as the next attempt begins.
        if refresh and refresh.running and (refresh.last_success or 0) < int(since):
            return True
    # So it does for a sink, which has recovered only once the rows that were waiting have left.
    waits = (sink.backlog_since for sink in status.sinks if (topic, subject) == ("sink", sink.name))
    if any(oldest and oldest <= since for oldest in waits):
        return True
    # While a run is going on, `status` passes over holds and missing tables.
    lacks_a_shard = any(problem.shard and problem.severity == "error" for problem in status.problems)
    return bool(status.running) or (topic != "warehouse" and lacks_a_shard)


def _of_project(reading: Reading) -> Iterator[Trouble]:
    for first in [found for found in reading.problems if found.severity == "error"][:1]:
        message = f"It does not compile. {first.location}: {first.message}"
        yield Trouble("project", reading.graph.settings.name, "error", message)


def _of_status(status: Status) -> Iterator[Trouble]:
    # That the project does not compile has a topic of its own.
    shared = [problem for problem in status.problems if problem != NOT_COMPILED]
    yield from _of_problems("warehouse", status.database, shared)
    for source in status.sources:
        yield from _of_problems("source", source.name, source.problems)
    for sink in status.sinks:
        yield from _of_problems("sink", sink.name, sink.problems)
    # The source's trouble names the model that stalls it.
    culprits = {source.stalled_by for source in status.sources}
    for model in status.models:
        if model.name not in culprits:
            yield from _of_problems("refresh" if model.refresh else "model", model.name, model.problems)


def _of_problems(topic: str, subject: str, problems: Sequence[Problem]) -> Iterator[Trouble]:
    if worst := [problem for problem in problems if problem.severity == "error"] or problems:
        lines = (f"Shard {each.shard}: {each.message}" if each.shard else each.message for each in worst)
        yield Trouble(topic, subject, worst[0].severity, "\n".join(lines))


def _of_audits(reading: Reading) -> Iterator[Trouble]:
    for audit in reading.graph.audits:
        result = reading.audits.get(audit.name) if audit.every else None
        if result and result.has_run and result.outcome != "passed":
            message = result.detail or f"It found {counted(result.violations, 'failing row')}."
            yield Trouble("audit", audit.name, audit.severity, message)


def _of_runs(reading: Reading) -> Iterator[Trouble]:
    for run in reading.runs:
        if run.status in ("failed", "abandoned") and reading.at - run.last_at < RUN_NEWS_SECONDS:
            message = f"`{run.command}` by {run.actor}: {run.cause}\n{run.details.outcome or ''}"
            yield Trouble("run", run.id, "error", message.strip(), run.last_at)
