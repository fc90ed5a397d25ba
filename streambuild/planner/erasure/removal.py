"""Removes rows from sources and models on one shard, so that later builds do not take them for lost history.

While the sources are held, the rows are counted and the mutations are started. A mutation affects only the
rows that were there when it started, so every table loses the same events. The wait comes after the hold.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from streambuild.catalog import Column, Relation, Storage
from streambuild.catalog.details import TallyDetails
from streambuild.planner.draft import Draft
from streambuild.planner.erasure.records import not_erased, recorded_removals, residue
from streambuild.planner.erasure.residue import measures
from streambuild.planner.operations.base import Deferred, Operation, Statement
from streambuild.planner.operations.removals import AwaitRemovals, RecordResidue
from streambuild.planner.refreshes import readers_in_order, refreshes_of
from streambuild.planner.sources.holds import TableHold
from streambuild.project.sources import AdoptedSource, KafkaSource, StreamSource
from streambuild.sql import landing, names, outbox, removal, replay
from streambuild.sql.expressions import column_names
from streambuild.sql.quoting import identifier

_KEY = Column("key", "FixedString(16)")
_KEY_STORAGE = Storage(order_by=(_KEY.name,))


class Removal:
    def __init__(self, draft: Draft, title: str) -> None:
        self.draft = draft
        self.ddl = draft.ddl
        self.step = draft.step(title)
        # Each table that loses rows, to their condition.
        self._deleted: dict[str, str] = {}
        # The same, to a subquery for a copy of those rows.
        self._gathered: dict[str, str] = {}
        self._sources: dict[str, StreamSource] = {}
        # Adopted source to the SQL that identifies an erased row, and the columns in it.
        self._keys: dict[str, tuple[str, tuple[str, ...]]] = {}
        self._switch: list[str] = []
        # The outboxes of sinks, which lose rows from inside their chunks.
        self._outboxes: list[str] = []

    def from_table(self, table: Relation, condition: str) -> None:
        self._deleted[table.name] = condition
        source = self.draft.graph.sources.get(table.built.source or "") if table.built else None
        if isinstance(source, StreamSource):
            self._sources[source.name] = source
            self.draft.hold(self.step, [source.name])

    def from_outbox(self, table: Relation, condition: str, packed: str) -> None:
        """`condition` holds for a chunk, and `packed` for a row in it."""
        self._outboxes.append(table.name)
        self._switch.append(self.ddl.alter(table.name, removal.unpack(outbox.ROW, packed, condition)))

    def from_source(
        self, source: KafkaSource, condition: str, retired: Mapping[str, str] | None = None
    ) -> None:
        """`retired` has the conditions for the landing tables that a reset has set aside."""
        self.draft.hold(self.step, [source.name])
        conditions = {source.relation: condition, **(retired or {})}
        self._deleted |= conditions
        copies = [
            self._gather(self.draft.catalog.relations[name], where) for name, where in conditions.items()
        ]
        self._correct_tally(source, copies, self.ddl.name(source.relation))

    def from_replays(self, source: AdoptedSource, expression: str, condition: str) -> None:
        """The rows stay in the adopted table, and a hash of each is recorded for builds to leave it out."""
        draft, ddl, table = self.draft, self.ddl, self.draft.catalog.relations[source.relation]
        draft.hold(self.step, [source.name])
        # With its time and place, so that the person's later rows count as they do in the live models.
        parts = [
            f"toString({identifier(column)}, 'UTC')" if role == "_replay_timestamp" else identifier(column)
            for role, column in sorted(source.roles.items())
        ]
        key = f"sipHash128(toString(tuple(({expression}), {', '.join(parts)})))"
        self._keys[source.name] = key, tuple(c.name for c in table.columns if c.name in column_names(key))
        conditions = [condition, *not_erased(draft.catalog, source.name, table)]
        if isinstance(hold := self.step.holds.get(source.name), TableHold):
            # Those reach the models after the hold, and so after the erasure.
            conditions.append(f"{key} NOT IN (SELECT {key} FROM {ddl.name(hold.work('caught'))})")
        rows = self._gather(table, " AND ".join(conditions))
        self._correct_tally(source, [rows], None)
        select = f"SELECT {key} AS _streambuild_key FROM {rows}"
        self._add_to(names.removals(source.name), (_KEY,), _KEY_STORAGE, select)

    def finish(self) -> None:
        """Call it on every shard, even with nothing to remove, since it adds a step."""
        draft, step, ddl = self.draft, self.step, self.ddl
        wait, tables = draft.step("Wait for the deletions"), (*self._deleted, *self._outboxes)
        if not (tables or self._sources):
            return
        for source in self._sources.values():
            self._record_residue(source)
        if tables:
            # An earlier removal's rows must not be taken from the tally a second time.
            step.prepare.insert(0, AwaitRemovals(tables))
            wait.checks += [AwaitRemovals(tables), *self._refreshes()]
        self._switch += [ddl.alter(name, removal.delete(where)) for name, where in self._deleted.items()]
        # Once this is gone, rows may flow again, and a heal must not repeat the deletions.
        pending = draft.work("pending")
        step.prepare.append(Statement(ddl.create_view(pending, "SELECT 1")))
        step.switch += [Statement(sql, guard=pending) for sql in (*self._switch, ddl.drop(pending))]

    def _refreshes(self) -> Iterator[Operation]:
        """A dictionary still has the rows in memory, and a refresh that was running may have copied them."""
        for reader in readers_in_order(self.draft, self._deleted, through_tables=True):
            built = reader.definition
            if built.dictionary or (built.schedule and not built.schedule.appends):
                yield from refreshes_of(self.draft, reader, may_fail=True)

    def _gather(self, table: Relation, condition: str) -> str:
        ddl, copy = self.ddl, self.draft.work("removed", str(len(self.step.prepare)))
        columns = [column.name for column in table.columns]
        rows = replay.rows_where(ddl.name(table.name), columns, [condition])
        self.step.prepare.append(Statement(ddl.create_table(copy, table.columns, Storage())))
        self.step.in_last_hold.append(
            Statement(ddl.insert(copy, columns, f"SELECT * FROM {rows}"), slow=True)
        )
        self._gathered[table.name] = f"(SELECT * FROM {ddl.name(copy)})"
        return self._gathered[table.name]

    def _correct_tally(self, source: StreamSource, removed: list[str], held: str | None) -> None:
        self._sources[source.name] = source
        if (tally := self.draft.catalog.relations.get(names.tally(source.name))) is None:
            return
        seconds = source.replay_seconds(tally.details(TallyDetails).mode)

        def by_hour(rows: str) -> str:
            return landing.tally_select(landing.readable_rows(rows) if source.readable else rows, seconds)

        select = removal.tally_correction(
            self.ddl.name(tally.name), map(by_hour, removed), held and by_hour(held)
        )
        self._add_to(tally.name, landing.TALLY_COLUMNS, landing.TALLY_STORAGE, select)

    def _add_to(self, table: str, columns: tuple[Column, ...], storage: Storage, select: str) -> None:
        """The switch moves the rows in, since a heal could repeat an INSERT."""
        ddl, work = self.ddl, self.draft.work("added", str(len(self._switch)))
        self.step.prepare.append(Statement(ddl.create_table(work, columns, storage)))
        self.step.in_last_hold.append(Statement(f"INSERT INTO {ddl.name(work)}\n{select}", slow=True))
        self._switch.append(ddl.alter(work, f"MOVE PARTITION tuple() TO TABLE {ddl.name(table)}"))

    def _record_residue(self, source: StreamSource) -> None:
        draft, ddl, record = self.draft, self.ddl, names.removals(source.name)
        models = draft.catalog.marked("model", draft.project)
        tables = [table for table in models if table.definition.source == source.name]
        # A parent can hold rows that the source no longer has.
        parents = {table.definition.reads.get(table.definition.driving or "") for table in tables}
        for table in tables:
            if table.name in parents and table.name in self._deleted:
                self._gather(table, self._deleted[table.name])
        before = recorded_removals(draft.catalog, source.name)
        holding = [table for table in tables if residue(draft.catalog, table)]
        details = replace(
            before,
            residue={table.marked.name: before.residue[table.marked.name] for table in holding},
            tables=tuple(table.uuid for table in holding),
            keys=tuple(dict.fromkeys([*before.keys, *filter(None, [self._keys.get(source.name)])])),
        )
        mark = draft.mark("removals", source.name, details)
        if not draft.catalog.has(record):
            self.step.prepare.append(Statement(ddl.create_table(record, [_KEY], _KEY_STORAGE, mark)))
        found = (measures(draft.layout, t, self._gathered, self._deleted.get(t.name)) for t in tables)
        self.step.in_last_hold.append(
            RecordResidue(
                measures=tuple(measure for each in found for measure in each),
                mark=mark,
                remark=Deferred("the counts", lambda text: ddl.alter(record, f"MODIFY COMMENT {text}")),
            )
        )
