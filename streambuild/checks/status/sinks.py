"""Each sink's backlog, drift and faults, put together from every shard."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from streambuild.catalog.problems import Problem
from streambuild.checks.shards import Health, Shard, health_of, reach_shards
from streambuild.errors import StreamBuildError
from streambuild.planner.sinks.breakage import describe_drift, find_faults
from streambuild.planner.sinks.built import BuiltSink, built_sinks
from streambuild.project.sinks import KafkaSink, Sink
from streambuild.project.sinks.kafka import PATIENCE_SECONDS
from streambuild.sql.quoting import literal
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.refreshes import Refresh, read_refreshes
from streambuild.warehouse.sinks import read_backlogs, topic_fault
from streambuild.wording import counted
from streambuild.workspace import Workspace

_LONG_BATCH_SECONDS = 60
_KEPT = "Its rows wait in ClickHouse, and it keeps trying."


@dataclass(frozen=True, kw_only=True)
class SinkStatus:
    name: str
    kind: str
    model: str
    destination: str
    guarantee: str
    # `waiting`: built, while its model is not live. `removed`: built, but no longer in the project.
    # `unknown`: built, while the project does not compile.
    state: Literal["current", "drifted", "waiting", "not_built", "removed", "unknown"]
    health: Health = "ok"
    # The rows that have yet to reach the destination, and when the oldest came, in seconds since 1970.
    backlog: int = 0
    backlog_since: int | None = None
    # The rows that have reached it since the sink was made. One that a retry repeated counts once.
    delivered: int = 0
    # Why rows do not leave.
    error: str | None = None
    drift: str | None = None
    problems: tuple[Problem, ...] = ()

    @property
    def standing(self) -> str:
        """The one word that matters most."""
        return self.state if self.health == "ok" else self.health


def sink_statuses(workspace: Workspace, shards: Sequence[Shard]) -> Iterator[SinkStatus]:
    graph = workspace.graph
    built = [built_sinks(shard.catalog, graph.settings.name) for shard in shards]
    refreshes: list[Mapping[str, Refresh]] = []
    if any(built):
        for name in graph.sinks:
            # The clients hide these in the errors that the server has stored.
            with suppress(StreamBuildError):
                secrets = graph.sinks[name].read_secrets()
                for shard in shards:
                    shard.client.keep_secrets({f"{name}.{key}": value for key, value in secrets.items()})
        refreshes = [read_refreshes(shard.client) for shard in shards]
    for name in dict.fromkeys([*graph.sinks, *(name for found in built for name in found)]):
        sink = graph.sinks.get(name)
        parts = [
            (shard, found[name], refreshes[n])
            for n, (shard, found) in enumerate(zip(shards, built, strict=True))
            if name in found
        ]
        status = _described(name, sink, [each for _, each, _ in parts], shards[0])
        for shard, each, by_view in parts:
            try:
                status = _with_shard(status, shard, each, by_view.get(each.sql.name("sender")))
            except ServerError as failure:
                # The user may lack a grant, or a build may have just dropped an outbox.
                message, hint = f"Its backlog cannot be read: {failure.summary}", failure.diagnostics[0].hint
                status = replace(
                    status, problems=(*status.problems, Problem("warning", message, hint, shard.number))
                )
        problems = list(status.problems)
        problems += [
            Problem(
                "error", "It is not built on this shard.", "Run `streambuild build --changed`.", shard.number
            )
            for shard, found in zip(shards, built, strict=True)
            if parts and name not in found and not shard.is_busy
        ]
        if isinstance(sink, KafkaSink) and status.state == "current" and not workspace.sandbox:
            problems = [*_topic_problems(sink), *problems]
        error = next((problem.message for problem in problems if problem.severity == "error"), None)
        yield replace(status, problems=tuple(problems), health=health_of(problems), error=error)


def read_sink_statuses(workspace: Workspace) -> dict[str, SinkStatus]:
    """What `status` says of each sink, without measuring sources."""
    return {status.name: status for status in sink_statuses(workspace, reach_shards(workspace)[0])}


def _described(name: str, sink: Sink | None, built: Sequence[BuiltSink], first: Shard) -> SinkStatus:
    if sink is None:
        record = built[0].record
        return SinkStatus(
            name=name,
            kind=record.kind,
            model=next(iter(record.models), ""),
            destination=record.destination,
            guarantee=record.guarantee,
            state="unknown" if first.layout.graph.errors else "removed",
        )
    drift = next(filter(None, (describe_drift(first.layout.graph, sink, each) for each in built)), None)
    is_connected = any(each.part("capture") for each in built)
    return SinkStatus(
        name=name,
        kind=sink.kind,
        model=sink.model,
        destination=(built[0].record.destination if built else "") or sink.destination,
        guarantee=sink.guarantee,
        state="not_built" if not built else "drifted" if drift else "current" if is_connected else "waiting",
        drift=drift,
    )


def _with_shard(status: SinkStatus, shard: Shard, sink: BuiltSink, refresh: Refresh | None) -> SinkStatus:
    backlogs = read_backlogs(shard.client, sink).values()
    problems: list[Problem] = (
        [] if shard.is_busy else list(find_faults(shard.layout, sink, is_first=shard.number in (None, 1)))
    )
    problems += _sender_problems(shard, sink, refresh) if refresh else []
    return replace(
        status,
        backlog=status.backlog + sum(backlog.rows for backlog in backlogs),
        backlog_since=min(
            filter(None, (status.backlog_since, *(backlog.since for backlog in backlogs))), default=None
        ),
        delivered=status.delivered + (shard.client.value(sink.sql.delivered) if sink.part("batches") else 0),
        problems=(*status.problems, *(replace(problem, shard=shard.number) for problem in problems)),
    )


def _sender_problems(shard: Shard, sink: BuiltSink, refresh: Refresh) -> Iterator[Problem]:
    sender, destination = sink.sql.name("sender"), sink.record.destination
    if refresh.stopped:
        hint = f"Run in ClickHouse: {shard.client.ddl.system('START VIEW', sender)}"
        yield Problem("error", "Its sender is stopped.", hint)
        return
    seconds = (
        shard.client.value(f"""
        SELECT max(dateDiff('second', last_refresh_time, now())) FROM system.view_refreshes
        WHERE database = {literal(shard.client.database)}
            AND view = {literal(sender)} AND status = 'Running'""")
        or 0
    )
    # A Kafka producer that gets no answer neither fails nor stops for five minutes.
    is_kafka = sink.record.kind == "kafka"
    if is_kafka and (seconds > PATIENCE_SECONDS or "TIMEOUT_EXCEEDED" in (refresh.error or "")):
        message = f"The broker has not taken a batch for {destination} within {PATIENCE_SECONDS} s."
        yield Problem("error", message, f"Check the broker, the topic and the login. {_KEPT}")
    elif refresh.error:
        cause = re.sub(r" ?: while writing to target table .*?(?=\. \([A-Z0-9_]+\)$|$)", "", refresh.error)
        yield Problem("error", f"It cannot write to {destination}: {cause}", _KEPT)
    elif seconds > _LONG_BATCH_SECONDS:
        yield Problem("warning", f"It has been writing one batch for {counted(seconds, 'second')}.", _KEPT)


def _topic_problems(sink: KafkaSink) -> Iterator[Problem]:
    fault = topic_fault(sink)
    if fault and fault.effect == "refuses":
        hint = f"{fault.cure} Then send those rows again with `streambuild sink backfill {sink.name}`."
        yield Problem("error", f"{fault.message} ClickHouse counts refused rows as sent.", hint)
    elif fault:
        yield Problem("warning", fault.message, f"{fault.cure} {_KEPT}")
