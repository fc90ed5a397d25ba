"""Shows what `status` and `doctor` found in the terminal."""

from collections.abc import Iterator

import click

from streambuild.catalog.problems import Problem
from streambuild.checks.doctor.report import Diagnosis
from streambuild.checks.status.models import ModelStatus
from streambuild.checks.status.report import Status
from streambuild.checks.status.sinks import SinkStatus
from streambuild.checks.status.sources import SourceStatus
from streambuild.cli.output import pasteable, print_table, say, styled
from streambuild.wording import counted, format_size

_COLORS = {"ok": "green", "warning": "yellow", "error": "red"}


def print_diagnosis(diagnosis: Diagnosis) -> None:
    for finding in diagnosis.findings:
        _print_problem("", finding)
    for note in diagnosis.notes:
        click.echo(f"{styled('skipped', 'yellow', bold=True)}: {styled(note)}")
    if not (diagnosis.findings or diagnosis.notes):
        say("Found nothing wrong.", "green", bold=True)
        return
    fixable = sum(finding.fixable for finding in diagnosis.findings)
    summary = counted(len(diagnosis.findings), "finding") + f"; --fix cures {fixable}" * bool(fixable)
    summary += f"; {counted(len(diagnosis.notes), 'check')} skipped" * bool(diagnosis.notes)
    say(f"\n{summary}.", "yellow" if diagnosis.is_healthy else "red", bold=True)


def print_status(found: Status) -> None:
    shards = f", {found.shards} shards" * (found.shards > 1)
    say(f"{found.project}: target {found.target}, database {found.database}{shards}", bold=True)
    if found.running:
        say(f"Running: {found.running}", "cyan")
    if found.sources:
        say()
        headers = ("Source", "Kind", "State", "Rows", "Size", "Lag", "Last arrival", "Rejected")
        rows = (_source_row(source, found.now) for source in found.sources)
        print_table(headers, rows, right=("Rows", "Size", "Lag", "Rejected"))
    for source in found.sources:
        topics = dict.fromkeys(each.topic for each in source.partitions if source.lag)
        for topic in topics:
            behind = (f"{each.partition}: {each.lag:,}" for each in source.partitions if each.topic == topic)
            where = f" in {topic}" * (len(topics) > 1)
            say(f"Lag of {source.name}{where} by partition: {'  '.join(behind)}", dim=True)
    if found.models:
        say()
        refreshed = ["Last refresh"] * any(model.refresh for model in found.models)
        model_headers = ["Model", "Pipeline", "State", "Rows", "Size", *refreshed]
        model_rows = (_model_row(model, found.now)[: len(model_headers)] for model in found.models)
        print_table(model_headers, model_rows, right=("Rows", "Size"))
    if found.sinks:
        say()
        sink_headers = ("Sink", "Kind", "Model", "State", "Delivered", "Backlog", "Oldest")
        sink_rows = (_sink_row(sink, found.now) for sink in found.sinks)
        print_table(sink_headers, sink_rows, right=("Delivered", "Backlog"))
    say()
    for source in found.sources:
        for note in source.notes:
            click.echo(f"{styled('note', 'cyan')}: {styled(f'{source.name}: {pasteable(note)}')}")
    for model in found.models:
        if model.kept_rows:
            click.echo(f"{styled('note', 'cyan')}: {styled(f'{model.name}: {model.kept_rows}')}")
    problems = list(_problems(found))
    for subject, problem in problems:
        _print_problem(subject, problem)
    errors = sum(problem.severity == "error" for _, problem in problems)
    if not any(model.built_at for model in found.models) and not problems:
        say("No model is live yet.", bold=True)
    elif errors:
        say(f"\nBroken: {counted(errors, 'error')}.", "red", bold=True)
    else:
        warnings = f", with {counted(len(problems), 'warning')}" if problems else ""
        say("\n" * bool(problems) + f"Healthy{warnings}.", _COLORS[found.health], bold=True)


def _problems(found: Status) -> Iterator[tuple[str, Problem]]:
    yield from (("", problem) for problem in found.problems)
    parts: list[SourceStatus | ModelStatus | SinkStatus] = [*found.sources, *found.models, *found.sinks]
    yield from ((part.name, problem) for part in parts for problem in part.problems)


def _print_problem(subject: str, problem: Problem) -> None:
    place = ", ".join(filter(None, (subject, f"shard {problem.shard}" if problem.shard else "")))
    label = styled(problem.severity, _COLORS[problem.severity], bold=True)
    click.echo(f"{label}: {styled(f'{place}: ' if place else '', bold=True)}{styled(problem.message)}")
    if problem.hint:
        say(f"  {pasteable(problem.hint)}")


def _source_row(source: SourceStatus, now: int) -> list[object]:
    states = {
        "paused": source.paused,
        "stalled": source.stalled_by,
        "held": source.held,
        "stale": source.freshness in ("warning", "error"),
        "broken": source.health == "error",
        "not built": not source.built,
        source.health: True,
    }
    state = next(name for name, holds in states.items() if holds)
    consumes = source.built and source.kind == "kafka"
    return [
        source.name,
        source.kind,
        (state, "dim" if state == "not built" else _COLORS[source.health]),
        _number(source.rows),
        format_size(source.bytes) if source.rows is not None else "",
        (_number(source.lag) or "unknown") if consumes else "",
        _ago(source.last_arrival, now) or "never" * consumes,
        _number(source.rejected) if consumes else "",
    ]


def _model_row(model: ModelStatus, now: int) -> list[object]:
    state, color = model.state.replace("_", " "), "green" if model.state == "current" else "dim"
    if model.drift:
        state, color = f"drifted: {model.drift}", "yellow"
    elif model.state == "removed":
        state = "no longer in the project"
    if model.health == "error":
        state, color = "broken" if model.state == "current" else f"broken, {state}", "red"
    size = format_size(model.bytes) if model.rows is not None else ""
    refreshed = _ago(model.refresh.last_success, now) if model.refresh else ""
    return [model.name, model.pipeline, (state, color), _number(model.rows), size, refreshed]


def _sink_row(sink: SinkStatus, now: int) -> list[object]:
    states = {
        "current": ("current", "green"),
        "drifted": (f"drifted: {sink.drift}", "yellow"),
        "waiting": ("its model is not live", "dim"),
        "removed": ("no longer in the project", "dim"),
    }
    state = ("broken", "red") if sink.error else states.get(sink.state, (sink.state.replace("_", " "), "dim"))
    figures = ("" if sink.state == "not_built" else _number(each) for each in (sink.delivered, sink.backlog))
    return [sink.name, sink.kind, sink.model, state, *figures, _ago(sink.backlog_since, now)]


def _number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def _ago(moment: int | None, now: int) -> str:
    if moment is None:
        return ""
    seconds = max(0, now - moment)
    units = (("d", 86400), ("h", 3600), ("min", 60))
    return next(
        (f"{seconds // size} {unit} ago" for unit, size in units if seconds >= 2 * size), f"{seconds} s ago"
    )
