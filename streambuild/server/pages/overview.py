"""The page /, and the state of the connection that the sidebar shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from starlette.responses import Response

from streambuild.actions.runs import RunSummary, list_runs
from streambuild.browsing.bounded import SandboxStopped, current_writer
from streambuild.catalog.problems import Problem
from streambuild.checks.status.models import ModelStatus
from streambuild.checks.status.report import Status
from streambuild.checks.status.sinks import SinkStatus
from streambuild.concurrency import meanwhile
from streambuild.deployments.inventory import DeploymentSummary, list_deployments
from streambuild.errors import StreamBuildError
from streambuild.server.pages.quality import audit_verdicts
from streambuild.server.pages.sources import sample_file
from streambuild.server.visit import Visit, url
from streambuild.wording import counted
from streambuild.workspace import Workspace

_ORDER = ("error", "warning", "info")


@dataclass(frozen=True)
class _Concern:
    severity: str
    subject: str
    message: str
    link: str | None
    hint: str | None = None


@dataclass(frozen=True)
class _FirstSteps:
    is_built: bool
    has_rows: bool
    # A model has been edited, or there has been a second build.
    has_moved_on: bool
    # The sources whose sample events a button can send.
    feedable: list[str]
    # A model worth looking at once there are rows.
    showcase: str | None


def page(visit: Visit) -> Response:
    sizes = Counter(model.pipeline for model in visit.graph.models.values())
    return visit.render("overview.html", sizes=sizes)


def panel(visit: Visit) -> Response:
    workspace = visit.workspace
    read_logs = meanwhile(lambda: (list(_failed_checks(visit)), list_runs(workspace)))
    status = workspace.status()
    runs: list[RunSummary] = []
    concerns = [*_faults(status), *_failed_duties(visit), *_unbuilt_work(status)]
    # If a shard is down, these may fail, and `status` has already reported it.
    try:
        failed_checks, runs = read_logs()
        concerns += [*failed_checks, *_waiting(runs, list_deployments(workspace))]
    except StreamBuildError:
        if not status.problems:
            raise
    return visit.render(
        "panels/overview.html",
        concerns=sorted(concerns, key=lambda concern: _ORDER.index(concern.severity)),
        steps=_progress(visit, status, runs),
        now=status.now,
        streams=[each for each in status.sources if visit.graph.sources[each.name].is_stream],
    )


def first_steps(visit: Visit) -> Response:
    steps = _progress(visit, visit.workspace.status(), list_runs(visit.workspace))
    return visit.render("panels/first_steps.html", steps=steps)


def connection(visit: Visit) -> Response:
    try:
        writer, clients = current_writer(visit.workspace), visit.workspace.clients
        ended = [run.id for run in list_runs(visit.workspace, 2) if run.status != "running"]
    except StreamBuildError as error:
        is_stopped = isinstance(error, SandboxStopped)
        return visit.render("panels/connection.html", error=error, is_stopped=is_stopped)
    return visit.render(
        "panels/connection.html", error=None, writer=writer, clients=clients, activity="".join(ended[:1])
    )


def start_sandbox(visit: Visit) -> Response:
    project = visit.site.project
    if Workspace(project.root, project.overrides, compiled=visit.graph).sandbox is None:
        raise StreamBuildError("This target is not the sandbox.", "Start `streambuild dev` with --sandbox.")
    return visit.render("panels/notice.html", text="Started the sandbox.")


def _progress(visit: Visit, status: Status, runs: Sequence[RunSummary]) -> _FirstSteps:
    graph = visit.graph
    streams = [each for each in status.sources if graph.sources[each.name].is_stream]
    current = [model for model in status.models if model.state in ("current", "staged")]
    builds = [run for run in runs if (run.command, run.status) == ("build", "succeeded")]
    return _FirstSteps(
        is_built=any(model.state != "not_built" for model in status.models),
        has_rows=not streams or any(each.rows for each in streams),
        has_moved_on=len(builds) != 1 or any(model.state == "drifted" for model in status.models),
        feedable=[each.name for each in streams if sample_file(graph, each.name)],
        showcase=max(reversed(current), key=lambda model: model.kind == "view").name if current else None,
    )


def _faults(status: Status) -> Iterator[_Concern]:
    def concerns(subject: str, link: str | None, problems: Sequence[Problem]) -> Iterator[_Concern]:
        for problem in problems:
            where = f"{subject}, shard {problem.shard}" if problem.shard else subject
            yield _Concern(problem.severity, where, problem.message, link, problem.hint)

    yield from concerns(status.database, None, status.problems)
    for source in status.sources:
        yield from concerns(source.name, url("sources", source.name), source.problems)
        if source.paused:
            yield _Concern(
                "info", source.name, "It is paused, so its models get no rows.", url("sources", source.name)
            )
    for model in status.models:
        link = None if model.state in ("removed", "disabled") else url("models", model.name)
        yield from concerns(model.name, link, model.problems)
    for sink in status.sinks:
        link = "/sinks" if sink.state == "removed" else url("sinks", sink.name)
        yield from concerns(sink.name, link, sink.problems)


def _failed_duties(visit: Visit) -> Iterator[_Concern]:
    for duty, cause in visit.site.watch.failures.copy().items() if visit.site.watch else ():
        yield _Concern("error", f"{duty} fails on this server", cause, None)


def _failed_checks(visit: Visit) -> Iterator[_Concern]:
    graph, verdicts = visit.graph, visit.site.verdicts
    outcomes: dict[str, list[str]] = {
        "test": [each.outcome for each in verdicts.of_tests(graph.tests)],
        "audit": [each.outcome for each in audit_verdicts(visit, graph.audits)],
    }
    for noun, found in outcomes.items():
        if failed := found.count("failed") + found.count("error"):
            yield _Concern("error", "Quality", f"{counted(failed, noun)} failed when last run.", "/quality")
        if warned := found.count("warned"):
            yield _Concern("warning", "Quality", f"{counted(warned, noun)} warned when last run.", "/quality")


def _unbuilt_work(status: Status) -> Iterator[_Concern]:
    if all(model.state == "not_built" for model in status.models):
        return
    kinds = {
        "drifted": ("Not live as written", url("plan", changed=1)),
        "not_built": ("Not built", url("plan", changed=1)),
        "removed": ("Live, but no longer in the project", url("plan", changed=1, prune=1)),
    }
    built: list[ModelStatus | SinkStatus] = [*status.models, *status.sinks]
    for state, (subject, link) in kinds.items():
        if names := [each.name for each in built if each.state == state]:
            more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
            yield _Concern("info", subject, ", ".join(names[:5]) + more, link)


def _waiting(runs: Sequence[RunSummary], deployments: Sequence[DeploymentSummary]) -> Iterator[_Concern]:
    for run in runs[:1]:
        if run.status in ("failed", "abandoned"):
            yield _Concern("error", f"The last {run.command} failed", run.cause, url("runs", run.id))
    for found in deployments:
        link = url("deployments", found.id)
        if found.status == "staged":
            message = f"{found.id} holds {counted(len(found.models), 'model')} that readers do not see yet."
            yield _Concern("info", "Waiting to be promoted", message, link)
        elif found.status == "active" and found.problems:
            yield _Concern("error", "The active deployment", "; ".join(found.problems), link)
