"""`verify`: recomputes each live model on every shard, and compares. It writes nothing and holds nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from multiprocessing.pool import ThreadPool
from typing import Any, Literal, TypeAlias

from streambuild.catalog import Definition
from streambuild.checks.shards import Shard, read_shard
from streambuild.checks.status.sinks import SinkStatus, sink_statuses
from streambuild.checks.verify.reconciliation import Bucket
from streambuild.checks.verify.redeliveries import count_on_several_shards
from streambuild.checks.verify.verifier import Verdict, Verifier
from streambuild.compiler.selectors import select
from streambuild.errors import StreamBuildError
from streambuild.planner.recomputation import CannotJudge
from streambuild.project.sources import AdoptedSource, KafkaSource
from streambuild.warehouse.failures import ServerError
from streambuild.wording import format_flag_time, format_time
from streambuild.workspace import Workspace

# `partial` means that a part of the model could not be judged, and the rest matches. `error` means that
# recomputing it failed.
Outcome: TypeAlias = Literal["matches", "partial", "unjudged", "differs", "error"]


@dataclass(frozen=True)
class WrongRow:
    # `missing`, `doubled`, `unexpected` or `changed`.
    fault: str
    # The row's values or, if the engine merges rows, the values of its key.
    values: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class BucketDifference:
    """A bucket in which the table differs. Rows are counted as the engine would merge them."""

    bucket: str
    shard: int | None
    expected_rows: int
    actual_rows: int
    expected_checksum: str
    actual_checksum: str
    missing: int = 0
    doubled: int = 0
    unexpected: int = 0
    changed: int = 0
    examples: tuple[WrongRow, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelVerification:
    model: str
    outcome: Outcome
    # The source or model that it was recomputed from.
    input: str | None = None
    bucketing: str | None = None
    # How many buckets were judged, and how many merged rows they hold.
    buckets: int = 0
    rows: int = 0
    differences: tuple[BucketDifference, ...] = ()
    # Why the model, or a part of it, was not judged. For the outcome `error`, the error.
    reason: str | None = None
    # What was left out of the comparison.
    notes: tuple[str, ...] = ()
    # The range of its time column that holds every difference, in seconds since 1970. The end is not in it.
    repair_from: int | None = None
    repair_until: int | None = None

    @property
    def repair(self) -> list[str]:
        """The arguments of a `streambuild` command that recomputes that range, and keeps all other rows."""
        if self.repair_from is None or self.repair_until is None:
            return []
        start, end = map(format_flag_time, (self.repair_from, self.repair_until))
        return ["build", "--select", self.model, "--keep-history", "--start-time", start, "--end-time", end]


@dataclass(frozen=True)
class SourceVerification:
    source: str
    # Messages that landed more than once, and their surplus landings.
    redelivered: int
    extra_landings: int
    # Messages that landed on more than one shard. Each shard's models count them, rebuilt or not.
    on_several_shards: int


@dataclass(frozen=True)
class Verification:
    sources: tuple[SourceVerification, ...]
    models: tuple[ModelVerification, ...]
    # The sinks of those models. Their destinations are not read.
    sinks: tuple[SinkStatus, ...] = ()

    @property
    def passed(self) -> bool:
        is_doubled = any(source.on_several_shards for source in self.sources)
        is_broken = any(sink.error for sink in self.sinks)
        return not (is_doubled or is_broken) and all(
            model.outcome not in ("differs", "error") for model in self.models
        )

    def to_json(self) -> dict[str, Any]:
        models = [{**asdict(model), "repair": model.repair} for model in self.models]
        return {"passed": self.passed, **asdict(self), "models": models}


def verify(
    workspace: Workspace, selectors: Sequence[str] = (), progress: Callable[[str], None] = lambda _: None
) -> Verification:
    """Verifies the selected models, or all of them. Calls `progress` with the name of each finished model."""
    graph = workspace.graph
    selected = select(graph, selectors) if selectors else graph.models
    models = [name for name in graph.models if name in selected]
    several = len(workspace.clients) > 1
    shards = [
        read_shard(workspace, client, n if several else None) for n, client in enumerate(workspace.clients, 1)
    ]
    if models and all(shard.layout.live.keys().isdisjoint(models) for shard in shards):
        raise StreamBuildError(
            f"None of these models is live in {workspace.database}.", "Build them; promote virtual ones."
        )
    verifiers = [Verifier(shard.client, shard.layout) for shard in shards]

    def check(name: str) -> ModelVerification:
        parts = [
            _on_shard(workspace, shard, verifier, name)
            for shard, verifier in zip(shards, verifiers, strict=True)
        ]
        progress(name)
        return _joined(parts)

    # Unlike those of a ThreadPoolExecutor, these threads do not delay the exit after Ctrl-C.
    with ThreadPool(2 * len(shards) + 1) as pool:
        results = tuple(pool.imap(check, models))
    sinks = tuple(sink for sink in sink_statuses(workspace, shards) if sink.model in models)
    return Verification(
        tuple(_redeliveries(verifiers, {graph.models[name].source for name in models})), results, sinks
    )


def _redeliveries(verifiers: Sequence[Verifier], names: set[str | None]) -> Iterator[SourceVerification]:
    for name, source in verifiers[0].layout.graph.sources_of(KafkaSource).items():
        if name in names:
            built = [each for each in verifiers if each.layout.catalog.has(source.relation)]
            if found := [verifier.redeliveries(source) for verifier in built]:
                yield SourceVerification(
                    name,
                    sum(each.messages for each in found),
                    sum(each.landings for each in found),
                    count_on_several_shards([verifier.client for verifier in built], source.relation),
                )


def _on_shard(workspace: Workspace, shard: Shard, verifier: Verifier, name: str) -> ModelVerification:
    table = shard.layout.live.get(name)
    if table is None:
        return ModelVerification(model=name, outcome="unjudged", reason="it is not live")
    try:
        result = _result(name, shard, verifier.verify(table))
    except CannotJudge as reason:
        return ModelVerification(model=name, outcome="unjudged", reason=str(reason))
    except ServerError as error:
        result = ModelVerification(model=name, outcome="error", reason=error.summary)
    if result.outcome in ("differs", "error"):
        now = read_shard(workspace, shard.client, shard.number)
        if disturbance := _disturbance(shard, now, name):
            return ModelVerification(model=name, outcome="unjudged", reason=disturbance)
    return result


def _disturbance(before: Shard, after: Shard, name: str) -> str | None:
    """Says what else may have caused a difference, such as a build that ran during the comparison."""
    graph = before.layout.graph
    source = graph.sources[before.layout.live[name].definition.source or ""]
    tables = {name: table.identity for name, table in before.layout.live.items()}
    now = {name: table.identity for name, table in after.layout.live.items()}
    if any(tables.get(model) != now.get(model) for model in graph.upstream([name])):
        return "it was rebuilt meanwhile; verify it again"
    if before.is_busy or after.is_busy:
        return "a run is changing the database; verify it again afterwards"
    if isinstance(source, AdoptedSource) and (after.layout.is_held(source.name) or after.catalog.work):
        return f"rows of {source.name} may be waiting for `streambuild doctor --fix`"
    sizes = {shard.catalog.relations[source.relation].rows for shard in (before, after)}
    if (after.catalog.replicas > 1 or after.catalog.cloud) and len(sizes) > 1:
        return "rows kept arriving, and other replicas' inserts cannot be waited for"
    return None


def _result(name: str, shard: Shard, verdict: Verdict) -> ModelVerification:
    judged = [bucket for bucket in verdict.buckets if bucket.name not in verdict.excused]
    reasons = []
    if verdict.excused:
        share = f"in {len(verdict.excused):,} of {len(verdict.buckets):,} buckets, " if judged else ""
        reasons.append(f"{share}{verdict.excuse}")
    if moving := sum(bucket.moving for bucket in judged):
        reasons.append(f"{moving:,} of its keys kept changing, and stayed within what the traffic explains")
    outcome: Outcome = "matches" if not reasons else "partial" if judged else "unjudged"
    if verdict.narrowed and not verdict.buckets and shard.layout.live[name].rows:
        outcome, reasons = "unjudged", [_why_nothing_is_judged(shard.layout.live[name].definition)]
    return ModelVerification(
        model=name,
        outcome="differs" if verdict.differing else outcome,
        input=verdict.input,
        bucketing=verdict.bucketing,
        buckets=len(judged),
        rows=sum(bucket.actual_rows for bucket in judged),
        differences=tuple(_difference(shard, verdict, bucket) for bucket in verdict.differing),
        reason="; ".join(reasons) or None,
        notes=verdict.notes,
        repair_from=verdict.span.start if verdict.span else None,
        repair_until=verdict.span.end if verdict.span else None,
    )


def _why_nothing_is_judged(built: Definition) -> str:
    if built.kept and built.kept.current:
        return f"its present query accounts only for rows {built.kept.describe()}, and it has none there yet"
    return "none of its rows is in the range that its input still holds"


def _difference(shard: Shard, verdict: Verdict, bucket: Bucket) -> BucketDifference:
    return BucketDifference(
        bucket=format_time(int(bucket.name) * 3600) if verdict.bucketing == "hour" else bucket.name,
        shard=shard.number,
        expected_rows=bucket.expected_rows,
        actual_rows=bucket.actual_rows,
        expected_checksum=f"{bucket.expected_checksum:016x}",
        actual_checksum=f"{bucket.actual_checksum:016x}",
        examples=tuple(
            WrongRow(example.fault, dict(zip(verdict.keys, example.values, strict=False)))
            for example in bucket.examples
        ),
        **bucket.faults,
    )


def _joined(parts: Sequence[ModelVerification]) -> ModelVerification:
    """Combines one model's results from all shards."""
    outcomes = Counter(part.outcome for part in parts)
    outcome = parts[0].outcome if len(outcomes) == 1 else "partial"
    reasons = [part.reason for part in parts]
    if len(set(reasons)) > 1:
        reasons = [reason and f"on shard {number}, {reason}" for number, reason in enumerate(reasons, 1)]
    return replace(
        next((part for part in parts if part.input), parts[0]),
        outcome="differs" if outcomes["differs"] else "error" if outcomes["error"] else outcome,
        buckets=sum(part.buckets for part in parts),
        rows=sum(part.rows for part in parts),
        differences=tuple(difference for part in parts for difference in part.differences),
        reason="; ".join(dict.fromkeys(filter(None, reasons))) or None,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        repair_from=min((part.repair_from for part in parts if part.repair_from is not None), default=None),
        repair_until=max(
            (part.repair_until for part in parts if part.repair_until is not None), default=None
        ),
    )
