"""Asks every shard what its tables hold, and settles which rows a build keeps and which it recomputes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from streambuild.actions.reach import Reach, Shard, find_reach
from streambuild.catalog import Catalog, Column, Relation
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.time_columns import time_column_of
from streambuild.errors import Diagnostic, Refused
from streambuild.planner.draft import Draft
from streambuild.planner.history import ranges
from streambuild.planner.history.division import Division, old_values
from streambuild.planner.history.outline import Outline
from streambuild.planner.history.ranges import Wanted
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.scope import Scope
from streambuild.planner.rebuild.windows import Window, choose_windows, with_outline
from streambuild.planner.request import BuildRequest
from streambuild.sql.column_types import is_nullable
from streambuild.sql.engines import engine_ttl, expiry_condition, may_keep_longer
from streambuild.sql.expressions import column_names
from streambuild.sql.quoting import identifier
from streambuild.sql.times import first_moment, negated, within
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.wording import format_flag_time


def outline_histories(
    graph: Graph, clients: Sequence[Client], catalogs: Sequence[Catalog], scope: Scope, request: BuildRequest
) -> dict[str, Outline]:
    models = {name: graph.models[name] for name in scope.models}
    shards = []
    for client, catalog in zip(clients, catalogs, strict=True):
        closure = Closure(Draft(graph, catalog, ""), models, None)
        shards.append(Shard(client, closure, choose_windows(closure.draft.layout, models.values(), request)))
    return dict(_Outliner(shards, scope, request.span(catalogs[0].now)).outlines())


class _Outliner:
    def __init__(self, shards: Sequence[Shard], scope: Scope, asked: Span) -> None:
        self.shards = shards
        self.scope = scope
        self.asked = asked
        self.graph = shards[0].layout.graph

    def outlines(self) -> Iterator[tuple[str, Outline]]:
        for name in self.scope.models:
            model = self.graph.models[name]
            outline = self._outline(model)
            for shard in self.shards:
                shard.settle(model, with_outline(shard.layout, model, shard.usual[name], outline))
            yield name, self._counted(model, outline)

    def _tables(self, model: Model) -> list[tuple[Shard, Relation]]:
        found = ((shard, shard.layout.table_to_keep(model)) for shard in self.shards)
        return [(shard, table) for shard, table in found if table and model.storage and not table.is_view]

    def _outline(self, model: Model) -> Outline:
        choice, tables = self.scope.choices[model.name], self._tables(model)
        outline = Outline(choice=choice)
        bounds = [bound for shard in self.shards if (bound := shard.usual[model.name].bound) is not None]
        if not tables or (choice.history == "replay" and not bounds):
            return outline
        if choice.keeps_all:
            return replace(
                outline, division=Division(time_column_of(model) if model.is_streaming else None, None)
            )
        is_first = all(model.driving not in shard.closure.keeping for shard in self.shards)
        follows = choice.history == "keep" and self._follows_a_range(model)
        is_needed = self.asked != Span() and not follows
        column = ranges.column_to_split_by(self.graph, model, (t for _, t in tables), is_needed, is_first)
        if column is None:
            return replace(outline, reason="it has no time column to split by")
        wanted = self._wanted(model, column, follows, min(bounds) if choice.history == "replay" else None)
        return self._divided(model, column, wanted, outline)

    def _follows_a_range(self, model: Model) -> bool:
        """Whether a model above it is split, so that it has to recompute whatever that changes."""
        name = model.driving or ""
        while name in self.scope.models:
            if any(shard.windows[name].division for shard in self.shards):
                return not self.scope.choices[name].keeps_all
            name = self.graph.models[name].driving or ""
        return False

    def _wanted(self, model: Model, column: Column, follows: bool, bound: int | None) -> Wanted:
        if bound is None and not follows:
            return Wanted(self.asked, is_firm=self.asked.start is not None)
        windows = (shard.windows.get(model.driving or "") for shard in self.shards)
        parents = [window.division for window in windows if window and window.division]
        spans = [division.span for division in parents if division.span]
        if bound is not None and not spans:
            return Wanted(Span(bound))
        has_one_input = self.scope.models.keys() & model.inputs == {model.driving}
        if not (spans and parents[0].column and has_one_input) or (bound is None and self.asked == Span()):
            return Wanted(Span())
        changed = min(spans, key=lambda span: (span.start is not None, span.start))
        if (sql := ranges.derived_span(model, column, parents[0].column, changed)) is None:
            return Wanted(Span())
        span = Span(**self.shards[0].client.rows(sql)[0])
        if bound is not None and span.start is not None:
            span = Span(min(bound, span.start))
        return Wanted(span, follows_input=True)

    def _divided(self, model: Model, column: Column, wanted: Wanted, outline: Outline) -> Outline:
        tables = self._tables(model)
        for shard in self.shards:
            # Any range will do to find the table that feeds it.
            shard.settle(model, Window(division=Division(column, Span())))
        reach = find_reach(model, column, tables, wanted.span, with_margin=not wanted.is_firm)
        span = _aligned(column, wanted.span.starting(reach.start))
        is_whole = reach.start is None or wanted.span.starting(reach.start) == wanted.span
        if wanted.is_firm and not is_whole and reach.is_lost:
            possible = (
                find_reach(model, column, tables, Span(span.start), with_margin=True).start or span.start
            )
            raise _out_of_reach(model, column, wanted.span, reach, first_moment(column, possible or 0))
        if wanted.is_firm:
            asked = _aligned(column, wanted.span)
            loss = (
                reach.surplus and f"{reach.surplus} {wanted.span} that its SQL does not give from its input."
            )
            return replace(outline, division=Division(column, None if asked.is_empty else asked, loss=loss))
        reason = None
        if not is_whole:
            reason = (
                "its input does not reach further back"
                if reach.is_lost
                else f"before that it holds {reach.surplus} that its SQL does not give, which --start-time "
                "would drop"
            )
        if span == Span() and not is_nullable(column.type) and not self._has_lost_input(model):
            return replace(outline, reason="its input covers all of it")
        division = Division(
            column, None if span.is_empty else span, wanted.follows_input and is_whole, reach.input_start
        )
        return replace(outline, division=division, reason=reason)

    def _has_lost_input(self, model: Model) -> bool:
        return any(
            not table.built or shard.layout.catalog.arrivals_at(model.source).gone_since(table.built) > 0
            for shard, table in self._tables(model)
        )

    def _counted(self, model: Model, outline: Outline) -> Outline:
        tables = self._tables(model)
        if not tables:
            return outline
        if not tables[0][0].layout.is_sharded(model.name):
            tables = tables[:1]
        counts = (_count(shard, model, table) for shard, table in tables)
        rows, kept, expiring = map(sum, zip(*counts, strict=True))
        return replace(outline, rows=rows, kept=kept, expiring=expiring)


def _aligned(column: Column, span: Span) -> Span:
    return Span(*(None if bound is None else first_moment(column, bound) for bound in span))


def _count(shard: Shard, model: Model, table: Relation) -> tuple[int, int, int]:
    """A table's rows, those that are kept, and those of them that a new TTL removes."""
    rows, division = table.rows or 0, shard.windows[model.name].division
    if division is None or model.storage is None:
        return rows, 0, 0
    client, values, ttl = shard.client, old_values(model, table), model.storage.ttl or ""
    name, recomputed, expiring = client.ddl.name(table.name), "0", 0
    try:
        if division.column and division.span:
            recomputed = within(division.column, division.span, f"({values[division.column.name]})")
        replaced = client.value(f"SELECT count() FROM {name} WHERE {recomputed}") if division.span else 0
        if may_keep_longer(ttl, engine_ttl(table.engine_full) or ""):
            condition = expiry_condition(ttl)
            outputs = ", ".join(
                f"{values[c]} AS {identifier(c)}" for c in column_names(condition) & values.keys()
            )
            kept = f"(SELECT {outputs or 1} FROM (SELECT * FROM {name} WHERE {negated(recomputed)}))"
            expiring = client.value(f"SELECT count() FROM {kept} WHERE {condition}")
    except ServerError:
        # The plan's checks run next, and say what is wrong and where.
        return rows, rows, 0
    return max(rows, replaced), max(0, rows - replaced), expiring


def _out_of_reach(model: Model, column: Column, asked: Span, reach: Reach, possible: int) -> Refused:
    holds = "holds" if reach.surplus else "may hold"
    message = (
        f"`{model.name}` cannot be recomputed {asked}: it {holds} rows there that its input no longer gives. "
        f"The range that is possible is {column.name} {Span(possible)}."
    )
    start = format_flag_time(possible)
    hint = f"Use --start-time {start} or later. Without a range, --keep-history recomputes all that it can."
    return Refused([Diagnostic(message, model.file, hint=hint)])
