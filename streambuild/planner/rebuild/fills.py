"""Plans how the shadow tables of a closure get their history and the rows that arrive meanwhile."""

from collections.abc import Mapping
from dataclasses import replace

from streambuild.catalog import Relation, Storage
from streambuild.compiler.graph import Model
from streambuild.planner.guarantee import EXACT
from streambuild.planner.plan import Replay
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.origins import Origin, find_origin
from streambuild.planner.rebuild.windows import Window
from streambuild.planner.steps import Fill, Input, InputKind, Statement, Step
from streambuild.project.settings import Delivery
from streambuild.project.source_tables import replay_seconds, time_column
from streambuild.project.sources import AdoptedSource, KafkaSource, PostgresSource, StreamSource
from streambuild.sql import landing, names, replay
from streambuild.sql.ddl import column_list
from streambuild.sql.query import Query
from streambuild.sql.references import parse_query


class Fills:
    """A model is either the head of a fill, or gets its rows through a view on its parent's shadow."""

    def __init__(self, closure: Closure, step: Step, windows: Mapping[str, Window]) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.ddl = closure.draft.ddl
        self.step = step
        self.windows = windows
        self.origins: dict[str, Origin] = {}
        # Where no hold is possible, the tap outlives the switch and is emptied into the live tables.
        self.after_switch: list[Statement] = []
        self._heads: dict[str, str] = {}
        self._trial_inputs: set[str] = set()
        self._merged: set[str] = set()

    def plan(self) -> None:
        tables = self.closure.tables
        for model in tables:
            self._heads[model.name] = model.name if self._is_head(model) else self._heads[model.driving or ""]
        ordered = {self._heads[model.name] for model in tables if _keeps_last_row(model.storage)}
        for model in tables:
            source = self.draft.graph.sources[model.source or ""]
            if isinstance(source, PostgresSource):
                self._fill_from_postgres(model)
            elif self._heads[model.name] != model.name:
                self.step.prepare.append(self._shadow_view(model))
            else:
                assert isinstance(source, StreamSource)
                self._fill_from_stream(model, source, model.name in ordered)
        self._describe()

    def _is_head(self, model: Model) -> bool:
        parent = self.closure.models.get(model.driving or "")
        return (
            parent is None
            # A reference filled in the same cascade would be joined before it is complete.
            or any(read.ref_type and read.name in self.closure.models for read in model.query.references)
            or self.windows[model.name].seeded
            or self.windows[model.name] != self.windows[parent.name]
            or model.replay_settings != parent.replay_settings
        )

    def _fill_from_postgres(self, model: Model) -> None:
        select = self.closure.render(model.query, self.closure.during)
        # A schedule that never comes due: the view only shows that the server accepts it.
        trial = self.ddl.create_feed(
            self._view(model), self.closure.shadow(model.name), select, refresh="AFTER 10 YEAR APPEND"
        )
        self.step.trials.append(Statement(trial, file=model.file))
        sql = self._insert(model, select)
        before = self._merge_references(model)
        self.step.fills.append(
            Fill(
                model=model.name,
                file=model.file,
                sql=sql,
                input=None,
                settings=model.replay_settings,
                before=before,
            )
        )

    def _fill_from_stream(self, model: Model, source: StreamSource, ordered: bool) -> None:
        closure, window = self.closure, self.windows[model.name]
        is_root = model.driving not in closure.models
        if is_root:
            self._try_view(model)
        views = () if is_root else (self._shadow_view(model),)
        if not any(map(self.draft.catalog.has, (closure.final(source.name), names.tally(source.name)))):
            # A new source is connected only after its models.
            self.step.prepare += views
            return
        origin = self.origins[model.name] = find_origin(closure, model, self.windows)
        cut = self._input(origin.name, source)
        select = origin.select(closure, model, closure.during, self.ddl.name(cut.rows))
        catch_up = self._insert(model, select)
        before = self._merge_references(model)
        if window.seeded:
            assert window.since is not None
            recent = f"{landing.column_seconds(time_column(source))} >= {window.since}"
            select = replay.filtered(select, recent)
            self._seed(model, source, f"NOT ({recent})", before)
            before = ()
        self.step.fills.append(
            Fill(
                model=model.name,
                file=model.file,
                sql=self._insert(model, select),
                input=cut.table,
                since=window.since,
                settings=model.replay_settings,
                ordered=ordered,
                before=before,
                after=views,
                catch_up=catch_up if is_root else None,
            )
        )
        if is_root:
            self._tap(origin, model, source)

    def _seed(self, model: Model, source: StreamSource, older: str, before: tuple[Statement, ...]) -> None:
        """The copy and the replay are split by the same test of the same column, so they meet exactly."""
        active = self.draft.layout.live[model.name]
        cut = self._snapshot(active, source, "model")
        old = {column.name for column in active.columns}
        shared = [column.name for column in model.columns if column.name in old]
        select = f"SELECT {column_list(shared)} FROM {self.ddl.name(cut.rows)} WHERE {older}"
        sql = self.ddl.insert(self.closure.shadow(model.name), shared, select)
        ordered = _keeps_last_row(model.storage)
        self.step.fills.append(
            Fill(model=model.name, file=model.file, sql=sql, input=cut.table, before=before, ordered=ordered)
        )

    def _input(self, name: str, source: StreamSource) -> Input:
        closure, relations = self.closure, self.draft.catalog.relations
        if parent := closure.models.get(name):
            assert parent.storage
            shadow = Relation(
                name=closure.shadow(name),
                engine="MergeTree",
                columns=parent.columns,
                partition_key=parent.storage.partition_by or "",
                sorting_key=", ".join(parent.storage.order_by),
                storage_policy=str(parent.storage.settings.get("storage_policy", "")),
            )
            return self._snapshot(shadow, source, "shadow")
        kind: InputKind = (
            "model" if name != source.name else "landing" if isinstance(source, KafkaSource) else "adopted"
        )
        # This plan may yet create a landing table, or add a column to one that it takes over.
        planned = Relation(
            name=closure.final(name), engine="MergeTree", sorting_key=", ".join(landing.LANDING_ORDER)
        )
        table = replace(relations.get(planned.name, planned), columns=closure.columns(name))
        return self._snapshot(table, source, kind)

    def _snapshot(self, table: Relation, source: StreamSource, kind: InputKind) -> Input:
        draft, step = self.draft, self.step
        if table.name in step.inputs:
            return step.inputs[table.name]
        number = str(len(step.inputs))
        snapshot = None if draft.why_inexact(source.name) else draft.work("snapshot", number)
        if snapshot:
            step.prepare.append(Statement(self.ddl.create_snapshot(snapshot, table)))
            step.prepare.append(Statement(self.ddl.system("STOP MERGES", snapshot)))
        if snapshot and table.has_patches:
            draft.refuse(
                f"{table.name} has lightweight updates that are not applied, so no snapshot can be taken.",
                f"Run: {self.ddl.alter(table.name, 'APPLY PATCHES')}",
            )
        is_source = kind in ("landing", "adopted")
        tally = draft.catalog.relations.get(names.tally(source.name))
        mode = tally.marked.details["mode"] if tally else source.mode
        incomplete = is_source and not (tally and tally.marked.details["complete"])
        step.inputs[table.name] = Input(
            table=table.name,
            source=source.name,
            kind=kind,
            snapshot=snapshot,
            rows=snapshot or draft.work("rows", number),
            columns=table.columns,
            seconds=replay_seconds(source) if is_source else landing.column_seconds(time_column(source)),
            tally=(draft.mark("tally", source.name, mode=mode, complete=True), replay_seconds(source, mode))
            if incomplete
            else None,
        )
        return step.inputs[table.name]

    def _tap(self, origin: Origin, model: Model, source: StreamSource) -> None:
        draft, closure = self.draft, self.closure
        cut = self.step.inputs[closure.final(origin.name)]
        if not cut.tap:
            columns = cut.columns
            if isinstance(source, AdoptedSource) and cut.kind == "adopted":
                columns = tuple(draft.layout.adopted_columns(source, self._queries_on(source)))
            number = cut.rows.rpartition("__")[2]
            tap, spool, batch = (draft.work(purpose, number) for purpose in ("tap", "spool", "batch"))
            # Parts cannot be moved safely while another replica may still be sending them.
            batch = "" if draft.catalog.replicas > 1 or draft.catalog.cloud else batch
            for table in filter(None, (spool, batch)):
                self.step.prepare.append(Statement(self.ddl.create_table(table, columns, Storage())))
            listed = column_list(column.name for column in columns)
            select = f"SELECT {listed} FROM {self.ddl.name(closure.stream(origin.name))}"
            create = self.ddl.create_feed(tap, spool, select)
            cut = self.step.inputs[cut.table] = replace(
                cut, tap=create, tap_name=tap, spool=spool, batch=batch
            )
            if cut.snapshot is None:
                self.after_switch.append(draft.drop_view(tap))
                if self.ddl.replicated:
                    self.after_switch.append(Statement(self.ddl.system("SYNC REPLICA", spool), guard=spool))
        if cut.snapshot is None:
            select = origin.select(closure, model, closure.after, self.ddl.name(cut.spool))
            self.after_switch.append(
                Statement(
                    self._insert(model, select, closure.final(model.name)), guard=cut.spool, file=model.file
                )
            )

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
        table = self.draft.work("trial", driving)
        if driving not in self._trial_inputs:
            self._trial_inputs.add(driving)
            self.step.prepare.append(
                Statement(self.ddl.create_table(table, self.closure.columns(driving), Storage("Null")))
            )
        self.step.prepare.append(self._shadow_view(model, self.ddl.name(table)))

    def _shadow_view(self, model: Model, driving: str | None = None) -> Statement:
        select = self.closure.render(model.query, self.closure.during, driving)
        return Statement(
            self.ddl.create_feed(self._view(model), self.closure.shadow(model.name), select), file=model.file
        )

    def _view(self, model: Model) -> str:
        return self.draft.work("view", model.name)

    def _insert(self, model: Model, select: str, table: str | None = None) -> str:
        return self.ddl.insert(
            table or self.closure.shadow(model.name), (column.name for column in model.columns), select
        )

    def _merge_references(self, model: Model) -> tuple[Statement, ...]:
        """A fresh reference holds one copy of a key per chunk, and each would multiply the join."""
        merges = []
        for reference in model.query.references:
            read = self.closure.models.get(reference.name)
            if (
                reference.ref_type
                and read
                and read.storage
                and read.storage.collapses
                and read.name not in self._merged
            ):
                self._merged.add(read.name)
                merges.append(
                    Statement(f"OPTIMIZE TABLE {self.closure.during(read.name)} FINAL", file=read.file)
                )
        return tuple(merges)

    def _describe(self) -> None:
        draft = self.draft
        groups: dict[tuple[str, str, int | None], list[str]] = {}
        tops: dict[str, tuple[str, str, int | None]] = {}
        for model in self.closure.tables:
            if isinstance(draft.graph.sources[model.source or ""], StreamSource):
                origin = self.origins[model.name].name if model.name in self.origins else model.driving or ""
                tops[model.name] = tops.get(origin) or (
                    origin,
                    model.source or "",
                    self.windows[model.name].since,
                )
                groups.setdefault(tops[model.name], []).append(model.name)
        for (name, source, since), models in groups.items():
            table = self.closure.final(name)
            arrivals = draft.catalog.arrivals_at(source)
            rows = arrivals.rows if name == source else draft.catalog.relations[table].rows or 0
            if since is not None:
                rows = min(rows, arrivals.rows - arrivals.held_before(since))
            obstacle = draft.why_inexact(source)
            guarantee: Delivery = "at_least_once" if obstacle else "exactly_once"
            draft.replays.append(
                Replay(table, source, rows, tuple(models), guarantee, obstacle or EXACT, since)
            )
            if obstacle and draft.graph.settings.delivery == "exactly_once":
                draft.refuse(
                    f"A rebuild from `{source}` cannot be exact: {obstacle}.",
                    'To allow rows at the cut to count twice, set `delivery.require = "at_least_once"`.',
                )


def _keeps_last_row(storage: Storage | None) -> bool:
    if storage is None:
        return False
    versionless = storage.family == "ReplacingMergeTree" and not storage.engine.partition("(")[2].strip(" )")
    return versionless or storage.family in ("CollapsingMergeTree", "CoalescingMergeTree")
