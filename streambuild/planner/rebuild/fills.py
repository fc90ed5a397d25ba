"""Plans how the shadow tables of a closure get their history and the rows that arrive meanwhile."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from streambuild.catalog import Relation, Storage
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Model
from streambuild.planner.guarantee import EXACT
from streambuild.planner.history.keeping import Keeping
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.replays import Fill, Replay
from streambuild.planner.operations.snapshots import Input, InputKind
from streambuild.planner.operations.switches import Meet
from streambuild.planner.plan import ReplaySummary
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.dictionaries import load_shadow
from streambuild.planner.rebuild.inputs import Inputs
from streambuild.planner.rebuild.origins import Origin, find_origins
from streambuild.planner.rebuild.schedules import fill_scheduled
from streambuild.planner.rebuild.shared_tables import connect_shadows, is_replayed_into
from streambuild.planner.rebuild.windows import Window
from streambuild.planner.steps import StepDraft
from streambuild.project.settings import Delivery
from streambuild.project.sources import AdoptedSource, KafkaSource, StreamSource
from streambuild.sql import landing, names, replay
from streambuild.sql.ddl import engine_clauses, insertable
from streambuild.sql.query import Query
from streambuild.sql.references import parse_query
from streambuild.sql.times import within

_SHORT_SPAN = 7 * 86400
_FEW_ROWS = 2_000_000


class Fills:
    """A model is either the head of a fill, or gets its rows through a view on its parent's shadow."""

    def __init__(self, closure: Closure, step: StepDraft, windows: Mapping[str, Window]) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.ddl = closure.draft.ddl
        self.step = step
        self.windows = windows
        self.origins = find_origins(closure, windows)
        self.inputs = Inputs(self.draft, step)
        self._heads: dict[str, str] = {}
        self._empty_inputs: set[str] = set()
        self._merged: set[str] = set()

    def plan(self) -> None:
        streaming = self.closure.streaming
        for model in streaming:
            self._heads[model.name] = model.name if self._is_head(model) else self._heads[model.driving or ""]
        ordered = {
            self._heads[model.name] for model in streaming if model.storage and model.storage.keeps_last_row
        }
        for model in self.closure.models.values():
            if model.schedule or model.dictionary:
                self._fill_whole(model)
            elif model.is_streaming and self._heads[model.name] != model.name:
                self.step.prepare.append(self._shadow_view(model))
            elif model.is_streaming:
                source = self.draft.graph.sources[model.source or ""]
                assert isinstance(source, StreamSource)
                self._fill_from_stream(model, source, model.name in ordered)
                if model.driving not in self.closure.models:
                    self._try_view(model)
        connect_shadows(self.closure, self.step, self.inputs)
        if not any(model.into or len(model.query.references) > 1 for model in streaming):
            spools = self.step.spools
            spools |= {name: replace(spool, in_any_order=True) for name, spool in spools.items()}
        self.inputs.look_for_stalls()
        self._describe()

    def _is_head(self, model: Model) -> bool:
        parent = self.closure.models.get(model.driving or "")
        return (
            parent is None
            # A reference filled in the same cascade would be joined before it is complete.
            or any(read.ref_type and read.name in self.closure.models for read in model.query.references)
            or not self.closure.keeping.isdisjoint((model.name, parent.name))
            or self.windows[model.name] != self.windows[parent.name]
            or model.replay_settings != parent.replay_settings
        )

    def _fill_whole(self, model: Model) -> None:
        """It may read other shards, and their models may read it."""
        self._merge_references(model)
        self.step.fill.append(Meet())
        if model.dictionary:
            self.step.fill.append(load_shadow(self.closure, model))
        else:
            fill_scheduled(self.closure, self.step, model, self.keeping(model))
        self.step.fill.append(Meet())

    def _fill_from_stream(self, model: Model, source: StreamSource, ordered: bool) -> None:
        closure, window = self.closure, self.windows[model.name]
        is_root = model.driving not in closure.models
        views = () if is_root else (self._shadow_view(model),)
        if self._only_passes_on(model):
            self.step.prepare += views
            return
        keeping = self.keeping(model)
        kept = [keeping.plan(self.inputs, source)] if keeping and keeping.old.engine != "Null" else []
        if not any(map(self.draft.catalog.has, (closure.final(source.name), names.tally(source.name)))):
            # A new source is connected only after its models.
            if closure.keeping:
                self.step.fill += [*kept, *views]
            else:
                self.step.prepare += views
            return
        origin = self.origins[model.name]
        select = partial(origin.select, closure, model, closure.during)
        fill, division = self._fill(model, select, ordered), window.division
        self._merge_references(model)
        if keeping and not keeping.goes_last:
            self.step.fill += kept
        if division is None:
            self.step.fill.append(
                Replay(fill=fill, input=self._input(origin.name, source), since=window.since)
            )
        elif division.column and division.span:
            # The kept rows and these are split by the same test of the same column, so they meet exactly.
            inside = within(division.column, division.span)
            history = replace(fill, select=lambda rows: replay.filtered(select(rows), inside))
            is_sparse = not ordered and self._has_few_rows(origin.name, source.name, division.span)
            input = self._input(origin.name, source, in_place=is_sparse)
            replayed = Replay(fill=history, input=input, since=window.since, is_sparse=is_sparse)
            self.step.fill += [replayed, *(kept if keeping and keeping.goes_last else ())]
        self.step.fill += views
        if is_root:
            self._tap(source, origin, model, fill)

    def _only_passes_on(self, model: Model) -> bool:
        return bool(model.into) and not is_replayed_into(self.closure, model)

    def keeping(self, model: Model) -> Keeping | None:
        old, division = self.draft.layout.table_to_keep(model), self.windows[model.name].division
        return Keeping(self.closure, model, old, division) if old and division else None

    def _fill(self, model: Model, select: Callable[[str], str], ordered: bool = False) -> Fill:
        into = partial(self._insert, model)
        return Fill(
            model=model.name,
            file=model.file,
            select=select,
            into=into,
            settings=model.replay_settings,
            ordered=ordered,
        )

    def _input(self, name: str, source: StreamSource, in_place: bool = False) -> Input:
        closure, relations = self.closure, self.draft.catalog.relations
        shared = self.draft.graph.models.get(name)
        if shared and shared.storage and shared.fillers and not shared.storage.family.endswith("MergeTree"):
            self.draft.refuse(
                f"No model can be replayed from `{name}`: several models fill it, and its "
                f"{shared.storage.family} table cannot be read back.",
                f"Give `{name}` an engine of the MergeTree family, or keep the rows with --forward-only.",
                shared.file,
            )
        if parent := closure.models.get(name):
            assert parent.storage
            shadow = Relation(
                name=closure.shadow(name),
                engine="MergeTree",
                columns=parent.columns,
                engine_full=engine_clauses(parent.storage),
                storage_policy=str(parent.storage.settings.get("storage_policy", "")),
            )
            if in_place:
                return self.inputs.read_in_place(shadow, source)
            return self.inputs.read(shadow, source, "shadow")
        kind: InputKind = (
            "model" if name != source.name else "landing" if isinstance(source, KafkaSource) else "adopted"
        )
        # This plan may yet create a landing table, or add a column to one that it takes over.
        planned = Relation(
            name=closure.final(name),
            engine="MergeTree",
            engine_full=engine_clauses(landing.landing_storage(None)),
        )
        table = replace(relations.get(planned.name, planned), columns=closure.columns(name))
        return self.inputs.read(table, source, kind)

    def _tap(self, source: StreamSource, origin: Origin, model: Model, fill: Fill) -> None:
        closure, table = self.closure, self.closure.final(origin.name)
        columns = closure.columns(origin.name)
        if (
            isinstance(source, AdoptedSource)
            and origin.name == source.name
            and not self.inputs.is_tapped(table)
        ):
            columns = tuple(self.draft.layout.adopted_columns(source, self._queries_on(source)))
        stream = closure.stream(origin.name)
        tap = self.inputs.tap(table, source.name, stream, columns, replace(fill, ordered=True))
        if not tap.is_exact:
            select = origin.select(closure, model, closure.after, self.ddl.name(tap.spool))
            insert = self._insert(model, select, closure.final(model.name))
            self.inputs.after_switch.append(Statement(insert, guard=tap.spool, file=model.file))

    def _queries_on(self, source: AdoptedSource) -> list[Query]:
        """Every query that may read the spool of an adopted table: new ones, and live ones on a path."""
        live = (
            found.definition
            for found in self.draft.layout.live.values()
            if found.marked.name not in self.closure.models
        )
        return [
            *(model.query for model in self.closure.tables if model.driving == source.name),
            *(parse_query(built.query) for built in live if built.driving == source.name),
        ]

    def _try_view(self, model: Model) -> None:
        """A root's view is first created on an empty table, so that it cannot fail in the switch."""
        driving = model.driving or ""
        table = self.draft.work("empty", driving)
        if driving not in self._empty_inputs:
            self._empty_inputs.add(driving)
            create = self.ddl.create_table(table, self.closure.columns(driving), Storage("Null"))
            self.step.prepare.append(Statement(create, parallel_group="tables"))
        self.step.prepare.append(self._shadow_view(model, self.ddl.name(table)))

    def _shadow_view(self, model: Model, driving: str | None = None) -> Statement:
        select = insertable(self.closure.render(model.query, self.closure.during, driving), model.storage)
        return Statement(
            self.ddl.create_feed(self._view(model), self.closure.shadow(model.name), select),
            file=model.file,
            parallel_group="views",
        )

    def _view(self, model: Model) -> str:
        return self.draft.work("view", model.name)

    def _insert(self, model: Model, select: str, table: str | None = None) -> str:
        return self.ddl.insert(table or self.closure.shadow(model.name), model.inserted, select)

    def _merge_references(self, model: Model) -> None:
        """A fresh reference holds one copy of a key per chunk, and each would multiply the join."""
        for reference in model.query.references:
            read = self.closure.models.get(reference.name)
            if (
                (reference.ref_type or not model.is_streaming)
                and read
                and read.storage
                and read.storage.collapses
                and read.name not in self._merged
                and not ((division := self.windows[read.name].division) and division.span is None)
            ):
                self._merged.add(read.name)
                self.step.fill.append(
                    Statement(
                        f"OPTIMIZE TABLE {self.closure.during(read.name)} FINAL", file=read.file, slow=True
                    )
                )

    def _describe(self) -> None:
        draft = self.draft
        groups: dict[tuple[str, str, Span], list[str]] = {}
        tops: dict[str, tuple[str, str, Span]] = {}
        for model in self.closure.tables:
            if model.name not in self.origins or self._only_passes_on(model):
                continue
            source, window = model.source or "", self.windows[model.name]
            if (obstacle := draft.why_inexact(source)) and draft.graph.settings.delivery == "exactly_once":
                draft.refuse(
                    f"A rebuild from `{source}` cannot be exact: {obstacle}.",
                    'To let a few rows count twice, set `delivery.require = "at_least_once"`.',
                )
            if span := window.division.span if window.division else Span(window.since):
                is_head = self._heads[model.name] == model.name
                origin = self.origins[model.name].name if is_head else model.driving or ""
                tops[model.name] = tops.get(origin) or (origin, source, span)
                groups.setdefault(tops[model.name], []).append(model.name)
            elif obstacle:
                draft.warnings.append(f"A few rows may count twice in {model.name}: {obstacle}.")
        for (name, source, span), models in groups.items():
            obstacle = draft.why_inexact(source)
            guarantee: Delivery = "at_least_once" if obstacle else "exactly_once"
            rows, table = self._rows_read(name, source, span), self.closure.final(name)
            draft.replays.append(
                ReplaySummary(table, source, rows, tuple(models), guarantee, obstacle or EXACT, *span)
            )

    def _rows_read(self, name: str, source: str, span: Span) -> int:
        """An estimate where a span is given, since that refers to the time of the model's rows."""
        arrivals, table = self.draft.catalog.arrivals_at(source), self.closure.present_table(name)
        rows = (table.rows or 0) if table else arrivals.rows
        if span == Span():
            return rows
        before_end = arrivals.rows if span.end is None else arrivals.held_before(span.end)
        return min(rows, before_end - (0 if span.start is None else arrivals.held_before(span.start)))

    def _has_few_rows(self, name: str, source: str, span: Span) -> bool:
        is_short = span.start is not None and span.end is not None and span.end - span.start <= _SHORT_SPAN
        return is_short and self._rows_read(name, source, span) <= _FEW_ROWS
