"""Reports whether sources are flowing and models match the project, on every shard. It writes nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from streambuild.catalog.problems import Problem
from streambuild.checks.brokers import asking_brokers
from streambuild.checks.readings import ConsumerError, read_consumer_errors
from streambuild.checks.shards import Health, Shard, health_of, reach_shards
from streambuild.checks.status.models import ModelStatus, model_statuses
from streambuild.checks.status.sinks import SinkStatus, sink_statuses
from streambuild.checks.status.sources import SourceStatus, source_status
from streambuild.concurrency import meanwhile
from streambuild.warehouse.broker_threads import read_thread_shortage
from streambuild.warehouse.failures import ServerError
from streambuild.workspace import Workspace

NOT_COMPILED = Problem(
    "error",
    "The project does not compile, so its models are not compared with the live ones.",
    "`streambuild compile` shows what to fix.",
)


@dataclass(frozen=True, kw_only=True)
class Status:
    project: str
    target: str
    database: str
    # The server's clock, in seconds since 1970.
    now: int
    shards: int
    # The worst of its own problems, its sources, its models and its sinks.
    health: Health
    # The run that holds the lock and is alive.
    running: str | None
    # Problems that belong to no single source or model, such as an unreachable shard.
    problems: tuple[Problem, ...]
    sources: tuple[SourceStatus, ...]
    models: tuple[ModelStatus, ...]
    sinks: tuple[SinkStatus, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def read_status(workspace: Workspace) -> Status:
    """Reads the state of every source and model. Raises only if no shard answers."""
    graph = workspace.graph
    shards, problems = reach_shards(workspace)
    workspace.hide_passwords()
    reading = meanwhile(lambda: (tuple(sink_statuses(workspace, shards)), _thread_shortages(shards)))
    sources, unreadable = read_sources(workspace, shards)
    models = tuple(model_statuses(shards, sources))
    sinks, shortages = reading()
    problems += [*unreadable, *_leftovers(shards), *shortages]
    if graph.errors:
        problems.append(NOT_COMPILED)
    parts: list[SourceStatus | ModelStatus | SinkStatus] = [*sources, *models, *sinks]
    return Status(
        project=graph.settings.name,
        target=graph.settings.target,
        database=workspace.database,
        now=shards[0].catalog.now,
        shards=len(workspace.connections),
        health=health_of([*problems, *(problem for part in parts for problem in part.problems)]),
        running=next((str(shard.holder) for shard in shards if shard.is_busy), None),
        problems=tuple(problems),
        sources=sources,
        models=models,
        sinks=sinks,
    )


def read_sources(
    workspace: Workspace, shards: Sequence[Shard]
) -> tuple[tuple[SourceStatus, ...], list[Problem]]:
    """The state of every source, and a warning for each shard that does not show its consumers' errors."""
    problems: list[Problem] = []
    with asking_brokers(shards[0]) as offsets_of:
        workspace.hide_passwords()
        errors = [_consumer_errors(shard, problems) for shard in shards]
        sources = workspace.graph.sources.values()
        return tuple(source_status(source, shards, errors, offsets_of) for source in sources), problems


def _consumer_errors(shard: Shard, problems: list[Problem]) -> dict[str, list[ConsumerError]]:
    if not any(shard.catalog.marked("kafka")):
        return {}
    try:
        return read_consumer_errors(shard.client)
    except ServerError as error:
        message = f"The consumers' errors cannot be read: {error.summary}"
        problems.append(Problem("warning", message, error.diagnostics[0].hint, shard.number))
        return {}


def _thread_shortages(shards: Sequence[Shard]) -> list[Problem]:
    return [
        Problem("warning", shortage.message, shortage.hint, shard.number)
        for shard in shards
        if any(shard.catalog.marked("kafka")) and (shortage := read_thread_shortage(shard.client))
    ]


def _leftovers(shards: Sequence[Shard]) -> list[Problem]:
    return [
        Problem(
            "warning", "An interrupted run left work behind.", "Run `streambuild doctor --fix`.", shard.number
        )
        for shard in shards
        if (shard.catalog.work or shard.holder) and not shard.is_busy
    ]
