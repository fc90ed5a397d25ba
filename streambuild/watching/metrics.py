"""The metrics for Prometheus. They come from the last reading, so a scrape asks no server."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from streambuild import __version__
from streambuild.checks.shards import Health
from streambuild.checks.status.models import ModelStatus
from streambuild.checks.status.report import Status
from streambuild.checks.status.sources import SourceStatus
from streambuild.project.sources import StreamSource
from streambuild.watching.readings import Reading
from streambuild.watching.watch import Watch

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HEALTH = "0 for ok, 1 for a warning and 2 for an error"
# Each without the prefix `streambuild_`. One that ends in `_total` is a counter, and the others are gauges.
METRICS = {
    "info": "Always 1, with the version as a label",
    "leader": "1 if this server runs the audits and sends the notifications",
    "failing_duties": "How many kinds of this server's background work failed when last tried",
    "notifications_total": "Notifications that this process delivered, or gave up on",
    "reading_timestamp_seconds": "When the last reading ended",
    "reading_duration_seconds": "How long it took",
    "project_compiles": "1 if the project's present files compile",
    "warehouse_up": "1 if ClickHouse answered the last reading",
    "warehouse_health": f"Of the shards, apart from any source or model: {_HEALTH}",
    "source_health": f"As in `status`: {_HEALTH}",
    "source_lag_messages": "Messages that the group has yet to commit",
    "source_partition_lag_messages": "The same, for each partition",
    "source_last_arrival_timestamp_seconds": "When the last row arrived",
    "source_freshness": f"Against the source's `freshness`: {_HEALTH}",
    "source_rejected_messages": "Messages in the landing table that could not be read",
    "source_stalled": "1 if a model's error keeps the consumer from going on",
    "source_held": "1 during a hold, or if a dead run left one",
    "source_paused": "1 after `source pause`",
    "source_rows": "Rows in the source's table",
    "source_bytes": "Its size on disk",
    "model_health": f"As in `status`: {_HEALTH}",
    "model_state": "Always 1, with the state from `status` as a label",
    "model_rows": "Stored rows, before merges",
    "model_bytes": "Their size on disk",
    "refresh_failed": "1 if the model's last refresh or load failed, or its refreshes are stopped",
    "refresh_last_success_timestamp_seconds": "When a refresh last succeeded",
    "refresh_next_timestamp_seconds": "When the next is due",
    "sink_health": f"As in `status`: {_HEALTH}",
    "sink_backlog_rows": "Rows that have yet to reach the destination",
    "sink_backlog_age_seconds": "How long the oldest of them has waited, or 0",
    "sink_delivered_rows_total": "Rows that have reached it since the sink was made",
    "audit_failed": "1 if the scheduled audit last found rows, or could not run",
    "audit_violations": "The rows that it found",
    "audit_last_run_timestamp_seconds": "When it last ran",
    "audit_interval_seconds": "Its `every`",
    "run_in_progress": "1 while a writing command holds the lock",
    "runs_last_day": "Runs that began in the last 24 hours",
    "last_run_failed": "1 if the command's last run failed or died. A cancelled run does not count",
    "last_run_timestamp_seconds": "When that run ended",
    "last_run_duration_seconds": "How long it took",
}
_RUN_STATUSES = ("running", "succeeded", "failed", "interrupted", "abandoned")


class _Samples(Collector):
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels = labels
        self._families: dict[str, Metric] = {}

    def add(self, labels: Mapping[str, object], **values: float | None) -> None:
        """A value that is not known gives no sample, since 0 would be a claim."""
        texts = {**self._labels, **{key: str(text) for key, text in labels.items()}}
        for name, value in values.items():
            if value is None:
                continue
            if name not in self._families:
                kind = "counter" if name.endswith("_total") else "gauge"
                self._families[name] = Metric(
                    f"streambuild_{name.removesuffix('_total')}", METRICS[name], kind
                )
            self._families[name].add_sample(f"streambuild_{name}", texts, float(value))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


def exposition(watch: Watch) -> bytes:
    """Empty until the first reading has ended."""
    reading, registry = watch.reading, CollectorRegistry()
    if reading:
        settings = reading.graph.settings
        samples = _Samples({"project": settings.name, "target": settings.target})
        _add_server(samples, watch, reading)
        for source in reading.status.sources if reading.status else ():
            _add_source(samples, source, isinstance(reading.graph.sources[source.name], StreamSource))
        for model in reading.status.models if reading.status else ():
            _add_model(samples, model)
        if reading.status:
            _add_sinks(samples, reading.status)
        if not reading.outage:
            _add_audits(samples, reading)
            _add_runs(samples, reading)
        registry.register(samples)
    return generate_latest(registry)


def _level(health: str) -> int:
    return get_args(Health).index("ok" if health == "fresh" else health)


def _add_server(samples: _Samples, watch: Watch, reading: Reading) -> None:
    samples.add({"version": __version__}, info=1)
    for outcome in ("delivered", "failed"):
        samples.add({"outcome": outcome}, notifications_total=watch.notifications[outcome])
    samples.add(
        {},
        leader=watch.lease.is_held,
        failing_duties=len(watch.failures),
        reading_timestamp_seconds=reading.at,
        reading_duration_seconds=reading.seconds,
        project_compiles=not reading.problems,
        warehouse_up=not reading.outage,
    )
    if status := reading.status:
        worst = max((_level(problem.severity) for problem in status.problems), default=0)
        samples.add({}, warehouse_health=worst, run_in_progress=bool(status.running))


def _add_source(samples: _Samples, source: SourceStatus, is_stream: bool) -> None:
    labels = {"source": source.name}
    samples.add(labels, source_health=_level(source.health))
    if not source.built:
        return
    samples.add(labels, source_rows=source.rows, source_bytes=source.bytes)
    if is_stream:
        samples.add(
            labels,
            source_lag_messages=source.lag,
            source_last_arrival_timestamp_seconds=source.last_arrival,
            source_freshness=_level(source.freshness) if source.freshness else None,
            source_rejected_messages=source.rejected,
            source_stalled=bool(source.stalled_by),
            source_held=source.held,
            source_paused=source.paused,
        )
    for each in source.partitions:
        where = {**labels, "topic": each.topic, "partition": each.partition}
        samples.add(where, source_partition_lag_messages=each.lag)


def _add_model(samples: _Samples, model: ModelStatus) -> None:
    labels = {"model": model.name}
    samples.add({**labels, "state": model.state}, model_state=1)
    size = None if model.rows is None else model.bytes
    samples.add(labels, model_health=_level(model.health), model_rows=model.rows, model_bytes=size)
    if refresh := model.refresh:
        samples.add(
            labels,
            refresh_failed=bool(refresh.error)
            or (model.health == "error" and (refresh.stopped or refresh.is_stranded)),
            refresh_last_success_timestamp_seconds=refresh.last_success,
            refresh_next_timestamp_seconds=refresh.next,
        )


def _add_sinks(samples: _Samples, status: Status) -> None:
    for sink in status.sinks:
        samples.add({"sink": sink.name}, sink_health=_level(sink.health))
        if sink.state != "not_built":
            samples.add(
                {"sink": sink.name},
                sink_backlog_rows=sink.backlog,
                sink_backlog_age_seconds=max(0, status.now - (sink.backlog_since or status.now)),
                sink_delivered_rows_total=sink.delivered,
            )


def _add_audits(samples: _Samples, reading: Reading) -> None:
    for audit in (audit for audit in reading.graph.audits if audit.every):
        labels, result = (
            {"audit": audit.name, "audit_severity": audit.severity},
            reading.audits.get(audit.name),
        )
        samples.add(labels, audit_interval_seconds=audit.every)
        if result and result.has_run:
            samples.add(
                labels,
                audit_failed=result.outcome != "passed",
                audit_violations=None if result.outcome == "error" else result.violations,
                audit_last_run_timestamp_seconds=result.at,
            )


def _add_runs(samples: _Samples, reading: Reading) -> None:
    recent = Counter[str](run.status for run in reading.runs if reading.at - run.started_at < 86400)
    for status in _RUN_STATUSES:
        samples.add({"status": status}, runs_last_day=recent[status])
    ended = (run for run in reversed(reading.runs) if run.status not in ("running", "interrupted"))
    for command, run in {run.command: run for run in ended}.items():
        samples.add(
            {"command": command},
            last_run_failed=run.status != "succeeded",
            last_run_timestamp_seconds=run.last_at,
            last_run_duration_seconds=run.seconds,
        )
