"""One source's state, put together from every shard and its broker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streambuild.catalog.problems import Problem
from streambuild.checks.brokers import OffsetsOf
from streambuild.checks.readings import ConsumerError, Landed, is_polling, read_landed
from streambuild.checks.shards import Health, Shard, health_of
from streambuild.checks.source_kinds import checks_of
from streambuild.checks.source_kinds.base import BUILD
from streambuild.project.sources import KafkaSource, Source, StreamSource
from streambuild.sql import names
from streambuild.warehouse.broker import DENIED, LOGIN_REFUSED, UNTRUSTED
from streambuild.warehouse.broker_threads import read_thread_shortage
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.kafka import PartitionOffsets
from streambuild.wording import counted, format_duration

# How long a rejected message, and a consumer's error, stay worth reporting.
_REJECTION_NEWS = 86400
_ERROR_NEWS = 300
# A consumer that has not polled for this long has stopped.
SILENT_SECONDS = 30
_NO_TOPIC = "Unknown topic"
_NO_MECHANISM = "No provider for SASL mechanism"


@dataclass(frozen=True)
class PartitionLag:
    partition: int
    # None before the group's first commit.
    committed: int | None
    # The offset that the next message will get.
    end: int
    lag: int
    topic: str


@dataclass(frozen=True, kw_only=True)
class SourceStatus:
    """A source's state on all shards. Times are seconds since 1970."""

    name: str
    kind: str
    relation: str
    built: bool
    health: Health = "ok"
    rows: int | None = None
    bytes: int = 0
    held: bool = False
    paused: bool = False
    last_arrival: int | None = None
    # None where the source sets no limit.
    freshness: Literal["fresh", "warning", "error"] | None = None
    # Messages that the group has yet to commit. None where that is unknown, or the source is not Kafka.
    lag: int | None = None
    partitions: tuple[PartitionLag, ...] = ()
    # Messages that could not be read, of those that the landing table holds.
    rejected: int = 0
    consumer_errors: tuple[ConsumerError, ...] = ()
    # The model whose error keeps the consumer from going on.
    stalled_by: str | None = None
    problems: tuple[Problem, ...] = ()
    # They do not affect its health.
    notes: tuple[str, ...] = ()


def source_status(
    source: Source,
    shards: Sequence[Shard],
    errors: Sequence[Mapping[str, list[ConsumerError]]],
    offsets_of: OffsetsOf,
) -> SourceStatus:
    relation = source.relation
    tables = [table for shard in shards if (table := shard.catalog.relations.get(relation))]
    counted = tables if source.is_stream else tables[:1]
    rows = [table.rows for table in counted if table.rows is not None]
    status = SourceStatus(
        name=source.name,
        kind=source.kind,
        relation=relation,
        built=bool(tables),
        notes=tuple(dict.fromkeys(note for shard in shards for note in checks_of(source).notes(shard))),
        rows=sum(rows) if rows else None,
        bytes=sum(table.bytes for table in tables),
        paused=any(shard.layout.is_paused(source.name) for shard in shards),
        held=any(shard.layout.is_held(source.name) for shard in shards),
        problems=tuple(problem for shard in shards for problem in _own_problems(source, shard, bool(tables))),
    )
    if tables and isinstance(source, StreamSource):
        status = _with_arrivals(status, source, shards)
    if tables and isinstance(source, KafkaSource):
        offsets = offsets_of(source.name)
        live = next((each for each in shards[0].built_kafka_sources if each.name == source.name), source)
        status = _with_lag(status, live, offsets)
        for shard, found in zip(shards, errors, strict=True):
            # The broker's own answer about the topic is newer than the consumer's.
            heard = found.get(source.name, [])
            heard = [error for error in heard if isinstance(offsets, str) or _NO_TOPIC not in error.message]
            status = _with_errors(status, source, shard, heard)
            if status.lag and _has_stopped(source, shard):
                status = _with(status, _stoppage(source, shard))
    return replace(status, health=health_of(status.problems))


def _has_stopped(source: KafkaSource, shard: Shard) -> bool:
    view = shard.catalog.relations.get(names.feed(source.name))
    should_run = view and view.age >= SILENT_SECONDS and not shard.is_busy
    should_run = should_run and not shard.layout.is_paused(source.name)
    return bool(should_run) and not is_polling(shard.client, source, SILENT_SECONDS)


def _stoppage(source: KafkaSource, shard: Shard) -> Problem:
    hint = f"If it was stopped by hand, run `streambuild source resume {source.name}`."
    if shortage := read_thread_shortage(shard.client):
        hint = f"It may be waiting for a thread. {shortage.hint}"
    return Problem("error", "Its consumer is not running.", hint, shard.number)


def _with(status: SourceStatus, problem: Problem) -> SourceStatus:
    return replace(status, problems=(*status.problems, problem))


def _own_problems(source: Source, shard: Shard, built_somewhere: bool) -> Iterator[Problem]:
    name, catalog, layout = source.name, shard.catalog, shard.layout
    is_read = any(name in table.definition.reads for table in layout.live.values())
    checks = checks_of(source)
    parts = checks.relations(layout)
    if missing := [part for part in parts if not catalog.has(part)]:
        if not shard.is_busy and (is_read or built_somewhere or len(missing) < len(parts)):
            yield Problem("error", f"Missing: {', '.join(missing)}.", BUILD, shard.number)
        return
    if layout.is_held(name) and not shard.is_busy:
        message = "An interrupted run left it held: its models get no rows. None is lost."
        yield Problem("error", message, "Run `streambuild doctor --fix`.", shard.number)
    for difference, hint in checks.differences(shard):
        yield Problem("warning", f"It differs from the project: {difference}.", hint, shard.number)


def _with_arrivals(status: SourceStatus, source: StreamSource, shards: Sequence[Shard]) -> SourceStatus:
    now = shards[0].catalog.now
    landed: list[Landed] = []
    for shard in shards:
        try:
            if table := shard.catalog.relations.get(status.relation):
                landed.append(read_landed(shard.client, source, table))
        except ServerError as error:
            message = f"{status.relation} cannot be read: {error.summary}"
            status = _with(status, Problem("error", message, error.diagnostics[0].hint, shard.number))
    if not landed:
        return status
    last = max((found.last_arrival for found in landed if found.last_arrival is not None), default=None)
    status = replace(status, last_arrival=last, rejected=sum(found.rejected for found in landed))
    latest = max(landed, key=lambda found: found.last_rejected_at or 0)
    if latest.last_rejected_at and now - latest.last_rejected_at < _REJECTION_NEWS:
        count = counted(status.rejected, "message")
        select = f"SELECT kafka_value, kafka_error FROM {status.relation} WHERE kafka_error != ''"
        message = f"{count} could not be read, the last at {latest.last_rejection}."
        hint = f'See them: streambuild query "{select}"'
        if isinstance(source, KafkaSource) and source.decoding.columns:
            hint += f"\nOnce the cause is gone: streambuild source retry {source.name}"
        status = _with(status, Problem("warning", message, hint))
    # A source to which nothing has ever come has been silent since it was created.
    created = max(
        s.catalog.relations[status.relation].age for s in shards if status.relation in s.catalog.relations
    )
    return _with_freshness(status, source, created if last is None else now - last)


def _with_freshness(status: SourceStatus, source: StreamSource, silence: int) -> SourceStatus:
    limits = source.freshness
    levels: list[tuple[Literal["warning", "error"], str, int | None]] = [
        ("error", "error_after", limits.error_after),
        ("warning", "warn_after", limits.warn_after),
    ]
    for severity, key, limit in levels:
        if limit is not None and silence > limit:
            message = f"Nothing has arrived for more than {format_duration(limit)} (`freshness.{key}`)."
            return _with(
                replace(status, freshness=severity), Problem(severity, message, "Check its producers.")
            )
    return replace(status, freshness="fresh" if any(limit is not None for *_, limit in levels) else None)


def _with_lag(
    status: SourceStatus, source: KafkaSource, offsets: list[PartitionOffsets] | str
) -> SourceStatus:
    if isinstance(offsets, str):
        # ClickHouse may well reach a broker that this machine cannot.
        return _with(status, Problem("warning", f"Its lag is unknown. {offsets}"))
    for topic in sorted(set(source.topics) - {at.topic for at in offsets}):
        # Many brokers create a topic with its first message.
        message = f"The broker has no topic {topic}{'' if status.rows else ' yet'}."
        status = _with(status, Problem("error" if status.rows else "warning", message))
    if not offsets:
        return status
    partitions = tuple(PartitionLag(at.partition, at.committed, at.end, at.lag, at.topic) for at in offsets)
    return replace(status, partitions=partitions, lag=sum(partition.lag for partition in partitions))


def _with_errors(
    status: SourceStatus, source: KafkaSource, shard: Shard, errors: Sequence[ConsumerError]
) -> SourceStatus:
    # Without traffic, no commit shows that an error is over. An error that lasts is logged again, so drop old
    # ones.
    errors = [error for error in errors if shard.catalog.now - error.at < _ERROR_NEWS]
    if not errors:
        return status
    status = replace(status, consumer_errors=(*status.consumer_errors, *errors))
    thrown = next((error for error in errors if error.view), None)
    if thrown and thrown.view and status.lag != 0:
        view = shard.catalog.relations.get(thrown.view)
        culprit = view.mark.name if view and view.mark and view.mark.role == "feed" else thrown.view
        staged = (
            f" (deployment {view.mark.deployment})" if view and view.mark and view.mark.deployment else ""
        )
        hint = (
            f"Correct it and run `streambuild build --select source:{status.name}`. "
            "That counts the batch once, however often it has landed."
        )
        problem = Problem("error", f"Stalled: {culprit}{staged} throws: {thrown.message}", hint, shard.number)
        return _with(replace(status, stalled_by=culprit), problem)
    # That all brokers are down is only the consequence of a failed handshake.
    cause = next((error for error in errors if _security_hint(shard, source, error)), errors[0])
    message, remedy = f"Its consumer reports: {cause.message}", _security_hint(shard, source, cause)
    is_stuck = status.lag != 0 and any(_NO_TOPIC not in error.message for error in errors)
    return _with(status, Problem("error" if is_stuck else "warning", message, remedy, shard.number))


def _security_hint(shard: Shard, source: KafkaSource, error: ConsumerError) -> str | None:
    if DENIED.search(error.message):
        return (
            f"Allow its user to read {source.topics_in_words} and the group {shard.managed(source).group}. "
            "The consumer may take a few minutes to notice."
        )
    if LOGIN_REFUSED.search(error.message):
        return (
            f"Correct the source's kafka_sasl_* settings, then run `streambuild source update {source.name}`."
        )
    if _NO_MECHANISM in error.message:
        return "This ClickHouse was built without that mechanism. Use one that it lists, or another build."
    if UNTRUSTED.search(error.message):
        return (
            "ClickHouse does not trust the broker's certificate. Name its authority in <ssl_ca_location>, "
            "under <kafka> in the server's configuration, and restart the server."
        )
    return None
