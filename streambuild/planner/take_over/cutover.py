"""Plans the step in which StreamBuild's views and consumers replace the hand-written ones.

docs/explanation/how-a-take-over-works.md says why its statements are in this order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from streambuild.catalog import Column, Mark, Storage
from streambuild.compiler.graph import Model
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.holds import Hold
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.inputs import FIRST_VERSION_WITH_ATTACH_ALL
from streambuild.planner.rebuild.shadows import feed_mark
from streambuild.planner.rebuild.shared_tables import pipes_of
from streambuild.planner.sources.holds import TableHold
from streambuild.planner.sources.managed import ManagedSource
from streambuild.planner.steps import StepDraft
from streambuild.planner.take_over.matching import Handover
from streambuild.planner.take_over.sides import Sides
from streambuild.sql import names
from streambuild.sql.ddl import FIRST_VERSION_WITH_PARALLEL, column_list, insertable
from streambuild.sql.query import subquery
from streambuild.sql.quoting import identifier
from streambuild.sql.stored import Place

_ONE = [Column("one", "UInt8")]


class _Catching(TableHold):
    """Only gets ready. The switch itself takes the relay away and brings it back."""

    def hold(self) -> Hold:
        return replace(super().hold(), stop=())


class Cutover:
    def __init__(
        self, closure: Closure, handover: Handover, consumers: Sequence[ManagedSource], marks: dict[str, Mark]
    ) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.ddl = closure.draft.ddl
        self.handover = handover
        self.consumers = consumers
        self.marks = marks
        self.sides = Sides(closure.draft)
        self.models = list(handover.models.values())
        # Rows keep flowing past these throughout. The others read a landing table that is still idle.
        self.flowing = [model for model in self.models if model.driving not in handover.consumers]
        self.inner = list(filter(handover.is_inner, self.models))

    def plan(self, step: StepDraft) -> None:
        of_kafka = [model for model in self.inner if model.source in self.handover.consumers]
        of_tables = [model for model in self.inner if model not in of_kafka]
        self._prepare(step)
        # 1. Put the new views beside the old ones. Every insert still takes the old side.
        step.switch += self._add_views()
        # 2. Turn to the new side. No Kafka batch is under way at that moment.
        step.switch += self.sides.turn_inserts() if self.flowing else ()
        step.switch += self._as_one(
            [
                *self._stop_consumers(),
                *([self.sides.turn_the_rest()] if self.flowing else ()),
                *(statement for model in of_kafka for statement in self._unwrap(model)),
                *(statement for source in self.consumers for statement in source.start_consumer()),
            ]
        )
        # 3. Take the filters and the old views away.
        step.switch += (self._unfilter(model) for model in self.flowing if model not in of_kafka)
        step.switch += (self._drop_old(model) for model in self.flowing if self._has_plain_view(model))
        for source in dict.fromkeys(model.source or "" for model in of_tables):
            self._unwrap_during_hold(step, source, [model for model in of_tables if model.source == source])
        step.switch += (
            Statement(self.ddl.remark(self.handover.models[name].relation, self.marks[name]))
            for name in self.handover.tables
        )

    def _prepare(self, step: StepDraft) -> None:
        ddl, work = self.ddl, self.draft.work
        step.prepare += self.sides.create() if self.flowing else ()
        for source in self.consumers:
            source.create_consumer(step, work("kafka", source.source.name))
        for model in self.models:
            assert model.storage
            if model.into:
                create = ddl.create_table(
                    work("table", model.name), model.columns, model.storage, self.marks[model.name]
                )
                step.prepare.append(Statement(create, file=model.file))
            # The view is first made on an empty table, so that it cannot fail in the switch.
            driving, empty = self.closure.models.get(model.driving or ""), work("empty", model.name)
            columns = driving.columns if driving else self.closure.columns(model.driving or "")
            select = insertable(
                self.closure.render(model.query, self.closure.after, ddl.name(empty)), model.storage
            )
            target = work("table", model.name) if model.into else self.handover.tables[model.name].name
            trial = ddl.create_feed(work("trial", model.name), target, self._filtered(model, select))
            step.prepare += [
                Statement(ddl.create_table(empty, columns, Storage("Null"))),
                Statement(trial, file=model.file),
                Statement(ddl.drop(work("trial", model.name))),
            ]
        old_views = filter(None, (self.handover.views.get(model.name) for model in self.flowing))
        step.prepare += (Statement(f"DESCRIBE {subquery(self.sides.old(view.select))}") for view in old_views)
        for model in self.inner:
            inner = ddl.name(self.handover.tables[model.name].name)
            step.snapshotted.append(self.handover.tables[model.name].name)
            step.prepare += [
                Statement(f"CREATE TABLE {ddl.name(work('table', model.name))} AS {inner}"),
                Statement(ddl.create_table(work("idle", model.name), model.columns, Storage("Null"))),
            ]
        for name, table in self._barriers().items():
            select = f"SELECT 1 AS one FROM {identifier(*table)} WHERE 0"
            step.prepare += [
                Statement(ddl.create_table(work("sink", name), _ONE, Storage("Null"))),
                Statement(ddl.create_feed(work("barrier", name), work("sink", name), select)),
            ]

    def _barriers(self) -> dict[str, Place]:
        """Each input that old views read, to its table. A view on it lets the switch wait for its inserts."""
        views = self.handover.views
        return {
            model.driving or "": view.driving
            for model in self.models
            if (view := views.get(model.name)) and view.driving
        }

    def _add_views(self) -> Iterator[Statement]:
        ddl, work = self.ddl, self.draft.work
        for model in self.models:
            if model.into:
                yield Statement(
                    ddl.rename(work("table", model.name), model.relation), guard=work("table", model.name)
                )
        yield from pipes_of(self.draft, self.models)
        for model in self.models:
            select = self._filtered(model, self.closure.live_select(model))
            if model in self.inner:
                create = ddl.create_feed(self._view(model), self.handover.tables[model.name].name, select)
                yield Statement(create, guard=model.relation, file=model.file)
            else:
                yield self._create_feed(model, select)
        for model in self.flowing:
            if view := self.handover.views.get(model.name):
                modify = f"ALTER TABLE {identifier(*view.place)} MODIFY QUERY {self.sides.old(view.select)}"
                yield Statement(modify, guard=view.place.name)
        # Dropping a view waits for the inserts that use it, and so for all that found only some filters.
        for name in self._barriers():
            if name not in self.handover.consumers:
                yield Statement(ddl.drop(work("barrier", name)))

    def _stop_consumers(self) -> Iterator[Statement]:
        """No batch starts while one of a table's views has no target. The old views see the last one out."""
        for source, table in self.handover.consumers.items():
            yield Statement(self.ddl.drop(self.draft.work("sink", source)))
            roots = (model for model in self.models if model.driving == source)
            yield from (self._drop_old(model) for model in roots if self._has_plain_view(model))
            yield self.draft.drop_view(table.name)
            yield Statement(self.ddl.drop(self.draft.work("barrier", source)))

    def _unwrap(self, model: Model) -> Iterator[Statement]:
        """Gives the name of a view with an inner table to a table that shares its files. No row may flow."""
        ddl, name, table = self.ddl, model.relation, self.draft.work("table", model.name)
        inner = ddl.name(self.handover.tables[model.name].name)
        fill = ddl.alter(table, f"ATTACH PARTITION ALL FROM {inner}")
        if self.draft.catalog.version < FIRST_VERSION_WITH_ATTACH_ALL:
            stored = column_list(
                c.name for c in model.columns if c.name not in self.handover.tables[model.name].aliases
            )
            fill = f"INSERT INTO {ddl.name(table)} ({stored}) SELECT {stored} FROM {inner}"
        steps = (
            ddl.drop(self._view(model)),
            f"TRUNCATE TABLE {ddl.name(table)}",
            fill,
            ddl.exchange(table, name),
        )
        yield from (Statement(sql, guard=name) for sql in (self._idle(model), *steps))
        yield self._create_feed(model, self.closure.live_select(model))

    def _idle(self, model: Model) -> str:
        """Takes a view off its input, since an insert may fail on a view that is being renamed."""
        idle = self.ddl.name(self.draft.work("idle", model.name))
        return self.ddl.alter(
            model.relation, f"MODIFY QUERY SELECT {column_list(model.inserted)} FROM {idle}"
        )

    def _unwrap_during_hold(self, step: StepDraft, source: str, models: Sequence[Model]) -> None:
        stream, relay = self.draft.streams[source], names.feed(source)
        table = self.draft.catalog.relations[stream.table_name]
        step.holds[source] = _Catching(
            self.ddl, source, self.draft.run_id, table.name, table.columns, stream.columns
        )
        # Early, so that no insert still uses these views by the time that they are renamed.
        step.switch += (Statement(self._idle(model), guard=model.relation) for model in models)
        step.switch += self._as_one(
            [
                Statement(self.ddl.detach(relay), guard=models[-1].relation),
                *(statement for model in models for statement in self._unwrap(model)),
                Statement(self.ddl.attach(relay)),
            ]
        )

    def _filtered(self, model: Model, select: str) -> str:
        return self.sides.new(select) if model in self.flowing else select

    def _unfilter(self, model: Model) -> Statement:
        modify = self.ddl.alter(self._view(model), f"MODIFY QUERY {self.closure.live_select(model)}")
        return Statement(modify, guard=model.relation if model in self.inner else None, file=model.file)

    def _view(self, model: Model) -> str:
        return self.draft.work("view", model.name) if model in self.inner else names.feed(model.name)

    def _create_feed(self, model: Model, select: str) -> Statement:
        mark = feed_mark(self.closure, model)
        return Statement(
            self.ddl.create_feed(names.feed(model.name), model.relation, select, mark), file=model.file
        )

    def _has_plain_view(self, model: Model) -> bool:
        return model.name in self.handover.views and model not in self.inner

    def _drop_old(self, model: Model) -> Statement:
        return self.draft.drop_view(self.handover.views[model.name].place.name)

    def _as_one(self, statements: list[Statement]) -> list[Statement]:
        """Where the server can, it gets these as one statement, which a killed client cannot cut short."""
        can_join = self.draft.catalog.version >= FIRST_VERSION_WITH_PARALLEL
        return [*(replace(statement, with_next=can_join) for statement in statements[:-1]), *statements[-1:]]
