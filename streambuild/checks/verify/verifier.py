"""Verifies models on one shard. A difference is excused if lost history or a changed input explains it."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from streambuild.catalog import Arrivals, Relation, collapses
from streambuild.catalog.spans import Span
from streambuild.checks.verify.reconciliation import Bucket, Reconciliation
from streambuild.checks.verify.reconciling import Side
from streambuild.checks.verify.redeliveries import Redeliveries, count_redeliveries
from streambuild.compiler.graph import Model
from streambuild.compiler.repeatability import INPUT_ROWS
from streambuild.compiler.time_columns import time_column_of
from streambuild.planner.erasure.records import residue
from streambuild.planner.layout import Layout
from streambuild.planner.recomputation import CannotJudge, Recomputation, recomputations
from streambuild.project.sources import KafkaSource, StreamSource
from streambuild.sql.column_types import base_type
from streambuild.sql.engines import engine_ttl, retention_seconds
from streambuild.sql.merging import Shape, shape_of
from streambuild.sql.quoting import identifier, literal
from streambuild.sql.times import first_moment, seconds_of
from streambuild.warehouse.arrivals import read_arrivals
from streambuild.warehouse.client import READ_ONLY, Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.in_flight import await_rows_in_flight
from streambuild.warehouse.inspect import read_output_types
from streambuild.wording import format_time

_COMPARABLE = (
    "MergeTree", "SummingMergeTree", "AggregatingMergeTree", "ReplacingMergeTree", "CoalescingMergeTree",
)  # fmt: skip


@dataclass(frozen=True)
class Verdict:
    input: str
    bucketing: str
    # What identifies a row in the examples.
    keys: tuple[str, ...]
    buckets: tuple[Bucket, ...]
    # Buckets that differ for a reason which is no fault, and that reason.
    excused: frozenset[str]
    excuse: str | None
    # What was left out of the comparison.
    notes: tuple[str, ...]
    # Only a range of time was compared.
    narrowed: bool
    # The range of the model's time column that holds every difference, if it has such a column.
    span: Span | None = None

    @property
    def differing(self) -> list[Bucket]:
        return [bucket for bucket in self.buckets if bucket.faults and bucket.name not in self.excused]


@dataclass(frozen=True)
class _Losses:
    """The hours of which the source has lost some rows (`partly`), or all rows (`wholly`)."""

    partly: frozenset[int]
    wholly: list[int]


class Verifier:
    def __init__(self, client: Client, layout: Layout) -> None:
        self.client = client
        self.layout = layout
        self._measuring = threading.Lock()
        self._redeliveries: dict[str, Redeliveries] = {}
        self._losses: dict[str, _Losses] = {}

    def redeliveries(self, source: StreamSource) -> Redeliveries:
        if not isinstance(source, KafkaSource):
            return Redeliveries()
        with self._measuring:
            if source.name not in self._redeliveries:
                self._redeliveries[source.name] = count_redeliveries(self.client, source.relation)
            return self._redeliveries[source.name]

    def verify(self, table: Relation) -> Verdict:
        *nearer, from_source = recomputations(self.layout, table)
        if (family := from_source.storage.family) not in _COMPARABLE:
            raise CannotJudge(f"what a {family} table holds cannot be told from its input")
        if (kept := table.definition.kept) and kept.current == ():
            raise CannotJudge("it keeps rows of an earlier query, and has no time column to tell them by")
        if not nearer:
            return self._compare(from_source)
        # After a redelivery the parent may have counted a batch twice, so agreeing with it proves nothing.
        if self.redeliveries(from_source.source).messages:
            verdict = self._compare(from_source)
            if verdict.differing or not verdict.excused:
                return verdict
            near = self._compare(nearer[0])
            if not (near.differing or near.excused) and self.verify(nearer[0].origin).differing:
                return replace(verdict, excused=frozenset(), excuse=None)
            return near
        verdict = self._compare(nearer[0])
        if not verdict.differing:
            return verdict
        # The fault may be the parent's alone.
        second = self._compare(from_source)
        return verdict if second.differing or second.excused else second

    def _compare(self, how: Recomputation) -> Verdict:
        table, query, source = how.table, how.queries[-1], how.source
        shape = self._shape(how)
        counting = None if shape.is_plain else query.counting()
        select = how.select(counting or query.query, first_landings=bool(self.redeliveries(source).messages))
        emptied = self._known_losses(source).wholly if how.starts_at_source else []
        actual = Side(shape, self.client.ddl.name(table.name), how.bucketing.sql, how.conditions(emptied))
        expected = replace(actual, rows=select, activity=f"sum({INPUT_ROWS})" if counting else "count()")
        model = self.layout.graph.models[table.marked.name]
        buckets = Reconciliation(
            self.client,
            expected,
            actual,
            partial(await_rows_in_flight, self.client, source),
            {**model.replay_settings, **READ_ONLY},
        ).run()
        excused: set[str] = set()
        excuse = None
        if faulty := {bucket.name for bucket in buckets if bucket.faults}:
            if key := how.aggregated_key:
                # Such rows land under other keys and in other buckets, so no part of it is judged.
                raise CannotJudge(f"its key `{key}` comes from an aggregate, which sees one insert at a time")
            if excuse := _doubt(how, shape) or self._landing_doubt(how, shape, buckets):
                excused = faulty
            elif how.starts_at_source:
                # Read the losses again, since the TTL may have removed more rows meanwhile. A loss explains
                # extra rows in the table, but never missing ones.
                lost = self._read_losses(source).partly
                lossy = {name for name in faulty if (int(name) in lost if how.seconds else lost)}
                buckets = [_gaps_of(bucket) if bucket.name in lossy else bucket for bucket in buckets]
                excused = lossy - {bucket.name for bucket in buckets if bucket.faults}
                excuse = f"{source.name} no longer holds all the rows behind it" if excused else None
            if erased := _due_to_erasure(how, [bucket for bucket in buckets if bucket.name not in excused]):
                excused, excuse = (
                    excused | erased,
                    "it counts rows that were erased or skipped, until a rebuild",
                )
        name = source.name if how.starts_at_source else how.origin.marked.name
        keys = tuple(key.strip("`") for key in shape.keys)
        notes = tuple(_notes(how, shape, emptied))
        wrong = [bucket.name for bucket in buckets if bucket.faults and bucket.name not in excused]
        return Verdict(
            name,
            how.bucketing.name,
            keys,
            tuple(buckets),
            frozenset(excused),
            excuse,
            notes,
            actual.condition != "1",
            self._span_of(model, wrong, (actual, expected), how.bucketing.sql) if wrong else None,
        )

    def _span_of(self, model: Model, buckets: list[str], sides: Sequence[Side], bucket: str) -> Span | None:
        if model.storage is None or (column := time_column_of(model)) is None:
            return None
        time = identifier(column.name)
        selects = (
            f"SELECT {time} FROM {side.rows} WHERE {side.condition} AND has({literal(buckets)}, {bucket})"
            for side in sides
        )
        with suppress(ServerError):
            (row,) = self.client.rows(
                f"SELECT {seconds_of(f'minOrNull({time})')} AS first, "
                f"{seconds_of(f'maxOrNull({time})')} AS last "
                f"FROM ({' UNION ALL '.join(selects)})",
                {**model.replay_settings, **READ_ONLY},
            )
            if row["last"] is not None:
                return Span(row["first"], first_moment(column, row["last"] + 1))
        return None

    def _landing_doubt(self, how: Recomputation, shape: Shape, buckets: Sequence[Bucket]) -> str | None:
        """Excuses a difference that comes only from the landing times of redelivered messages.

        After a stall, a model holds a message's last landing, but the recomputation takes its first.
        """
        if shape.is_plain:
            is_balanced = sum(bucket.expected_rows - bucket.actual_rows for bucket in buckets) == 0
        else:
            # A later time moves a message to another key, which leaves a gap as well as a surplus.
            faults = {fault for bucket in buckets for fault, count in bucket.faults.items() if count}
            is_balanced = ("missing" in faults) == bool(faults & {"doubled", "unexpected"})
        stores_landing_time = any(
            "_replay_landed_at" in table.definition.passed_times or how.source.mode == "landed_at"
            for table in how.path
        )
        if (
            is_balanced
            and stores_landing_time
            and how.starts_at_source
            and self.redeliveries(how.source).messages
        ):
            return "it holds landing times, and some messages landed more than once"
        return None

    def _shape(self, how: Recomputation) -> Shape:
        query = how.queries[-1]
        ignored = query.unrepeatable | how.table.aliases
        if not query.aggregates:
            return shape_of(how.table, how.storage, ignored, lambda _column, _function: True)
        sums = {
            column.name: column.type
            for column in how.table.columns
            if query.combining.get(column.name) == "sum"
        }
        uncast = (
            read_output_types(self.client, how.select(query.uncast(sums), first_landings=False))
            if sums
            else {}
        )
        # Where the cast rounds, each insert's sum was rounded separately, so the total cannot be recomputed.
        rounded = {name for name, stored in sums.items() if _decimals(uncast[name]) > _decimals(stored)}
        return shape_of(
            how.table,
            how.storage,
            ignored,
            lambda column, function: query.combining.get(column) == function and column not in rounded,
        )

    def _known_losses(self, source: StreamSource) -> _Losses:
        with self._measuring:
            if source.name not in self._losses:
                self._losses[source.name] = self._read_losses(source)
            return self._losses[source.name]

    def _arrivals(self, source: StreamSource) -> Arrivals:
        return read_arrivals(self.client, self.layout, [source], [], []).get(source.name, Arrivals())

    def _read_losses(self, source: StreamSource) -> _Losses:
        first = last = self._arrivals(source)
        table = self.layout.catalog.relations[source.relation]
        ttl = engine_ttl(table.engine_full)
        loses_new_rows = (
            table.mutated or collapses(table.engine) or (ttl and (retention_seconds(ttl) or 0) < 7200)
        )
        if first.missing() or loses_new_rows:
            # A batch may reach the tally before the table.
            await_rows_in_flight(self.client, source)
            last = self._arrivals(source)
        # A row that arrived twice and is held once is no loss, and excuses no model that counts it twice.
        lost = {
            hour
            for hour, rows in first.tallied.items()
            if last.held.get(hour, 0) + last.repeats.get(hour, 0) < rows
        }
        if loses_new_rows:
            # In an hour that is still filling, the new rows may hide a loss.
            lost |= {hour for hour, rows in last.tallied.items() if rows != first.tallied.get(hour)}
        return _Losses(frozenset(lost), sorted(hour for hour in lost if hour not in last.held))


def _doubt(how: Recomputation, shape: Shape) -> str | None:
    """Why a difference would prove nothing."""
    storage, doubts = how.table.definition.storage, [*how.doubts(), *how.kept_rows()]
    if storage and storage.family == "SummingMergeTree" and not shape.counts:
        if not shape.nonzero and shape.left_out:
            doubts.append("none of its sums can be recomputed")
        if how.queries[-1].counting() is None:
            doubts.append("it has no count that would show its keys at rest")
    return doubts[0] if doubts else None


def _due_to_erasure(how: Recomputation, buckets: Sequence[Bucket]) -> set[str]:
    """The buckets with a surplus, if removed rows can explain all of it."""
    surplus = [bucket for bucket in buckets if bucket.faults and "missing" not in bucket.faults]
    allowed = residue(how.layout.catalog, how.table).get("row", 0)
    is_explained = sum(sum(bucket.faults.values()) for bucket in surplus) <= allowed
    return {bucket.name for bucket in surplus if is_explained}


def _gaps_of(bucket: Bucket) -> Bucket:
    return replace(
        bucket,
        faults={fault: count for fault, count in bucket.faults.items() if fault == "missing"},
        examples=tuple(example for example in bucket.examples if example.fault == "missing"),
    )


def _notes(how: Recomputation, shape: Shape, emptied: list[int]) -> Iterator[str]:
    if shape.left_out:
        yield f"Not compared, since batches or merges decide the value: {', '.join(shape.left_out)}."
    if how.seconds and how.since:
        yield f"Compared from {format_time(how.since)}, where its replay began."
    if (kept := how.table.definition.kept) and kept.current:
        yield (
            f"Compared only {kept.describe()}. Its other rows were kept, and another query may have "
            "made them."
        )
    if how.seconds and emptied:
        yield f"Hours that {how.source.name} no longer holds are left out: {len(emptied):,}."


def _decimals(type_text: str) -> float:
    type_text = re.sub(r"^SimpleAggregateFunction\(\w+, ", "", type_text)
    if base_type(type_text).startswith("Float"):
        return float("inf")
    scale = re.search(r"Decimal\(\d+, (\d+)\)", type_text)
    return int(scale[1]) if scale else 0
