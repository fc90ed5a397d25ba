"""Plans how the rows that a model keeps get from its table into its shadow: by links, or else by a copy."""

from collections.abc import Iterator
from functools import partial

from streambuild.catalog import Relation, Storage, collapses
from streambuild.compiler.graph import Model
from streambuild.compiler.time_columns import is_merge_key
from streambuild.planner.difference import column_changes, describe_damage, loses_columns
from streambuild.planner.history.division import Division, old_values
from streambuild.planner.history.sameness import expires_no_later, has_same_keys
from streambuild.planner.layout import Layout
from streambuild.planner.operations.base import Deferred, Operation, Statement
from streambuild.planner.operations.links import Link
from streambuild.planner.operations.replays import Fill, Replay
from streambuild.planner.plan import Check
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.inputs import Inputs
from streambuild.project.sources import StreamSource
from streambuild.sql.additions import undeclared
from streambuild.sql.conversions import converted
from streambuild.sql.ddl import empty_select, index_entry, projection_entry, structure
from streambuild.sql.merging import merge_key
from streambuild.sql.query import subquery
from streambuild.sql.quoting import identifier, unquote
from streambuild.sql.times import negated, within

# Parts cannot pass between tables that differ in these.
_PART_SETTINGS = (
    "index_granularity",
    "enable_mixed_granularity",
    "storage_policy",
    "disk",
    "add_minmax_index",
)
_POSITION = "(toUInt64(splitByChar('_', _part)[2]), _part_offset)"


class Keeping:
    def __init__(self, closure: Closure, model: Model, old: Relation, division: Division) -> None:
        assert model.storage
        self.closure = closure
        self.ddl = closure.draft.ddl
        self.model = model
        self.storage = model.storage
        self.old = old
        self.division = division
        self.values = old_values(model, old)

    @property
    def recomputed(self) -> str | None:
        """A condition for the rows of the old table that are not kept."""
        column, span = self.division.column, self.division.span
        return within(column, span, f"({self.values[column.name]})") if column and span else None

    @property
    def goes_last(self) -> bool:
        """Where a key's last row wins and may lie at any time, a kept winner follows the recomputed rows."""
        column = self.division.column
        return bool(
            self.division.span
            and column
            and self.storage.keeps_last_row
            and not is_merge_key(self.model, column)
        )

    def plan(self, inputs: Inputs, source: StreamSource) -> Operation:
        model, shadow = self.model, self.closure.shadow(self.model.name)
        input = inputs.read(self.old, source, "model")
        copy = Fill(
            model=model.name,
            file=model.file,
            select=partial(self._select, self._kept(input.snapshot or input.table)),
            into=partial(self.ddl.insert, shadow, list(self.values)),
            ordered=self.storage.keeps_last_row,
        )
        self._check()
        if self.goes_last or not (input.snapshot and can_link(self.closure.draft.layout, model, self.old)):
            return Replay(fill=copy, input=input, is_copy=True)
        snapshot = input.snapshot
        added, materialized = ", ".join(self._additions()), ", ".join(self._materializations())
        return Link(
            input=input,
            shadow=shadow,
            recomputed=self.recomputed,
            copy=copy,
            leave_out=Deferred("those parts", partial(self.ddl.alter, snapshot)),
            reshape=(Statement(self.ddl.alter(snapshot, added), file=model.file),) * bool(added),
            attach=inputs.attach(snapshot, shadow),
            finish=(
                Statement(
                    self.ddl.alter(shadow, f"{materialized} SETTINGS mutations_sync = 1"),
                    file=model.file,
                    slow=True,
                ),
            )
            * bool(materialized),
            is_countable=not (self.storage.collapses or self.storage.ttl),
        )

    def copy_at_rest(self) -> Operation:
        """For a table that keeps all its rows and gets none meanwhile, and so needs no snapshot."""
        model, old = self.model, self.old
        # FINAL settles which row of a key is the last, as the order of the copy might not.
        rows = self.ddl.name(old.name) + " FINAL" * (self.storage.keeps_last_row and collapses(old.engine))
        copy = Fill(
            model=model.name,
            file=model.file,
            select=lambda _: self._select("1", rows),
            into=partial(self.ddl.insert, self.closure.shadow(model.name), list(self.values)),
        )
        self._check()
        return Replay(fill=copy, input=None, is_copy=True)

    def _check(self) -> None:
        subject = f"ClickHouse cannot fill `{self.model.name}` with its kept rows"
        described = f"DESCRIBE {subquery(self._select('1', empty_select(self.old.columns)))}"
        self.closure.draft.checks.append(Check(described, subject, self.model.file, 1, self.model.authored))

    def _kept(self, snapshot: str) -> str:
        if self.recomputed is None:
            return "1"
        if not self.goes_last:
            return negated(self.recomputed)
        key, rows = merge_key(self.old), self.ddl.name(snapshot)
        superseded = (
            f"SELECT {key} FROM {rows} WHERE {key} IN (SELECT {key} FROM {rows} WHERE {self.recomputed}) "
            f"GROUP BY {key} HAVING argMax(ifNull({self.recomputed}, 0), {_POSITION})"
        )
        return f"{negated(self.recomputed)} AND {key} NOT IN ({superseded})"

    def _select(self, condition: str, rows: str) -> str:
        """The values get neutral names first, because a new name may be another column's old one."""
        types = {column.name: column.type for column in self.model.columns}
        before = {column.name: column.type for column in (self.old.built or self.old).columns}
        inner, outer = [], []
        for number, (name, sql) in enumerate(self.values.items()):
            value = f"_streambuild_{number}"
            inner.append(f"{sql} AS {value}")
            old = None if name in self.model.column_backfills else before.get(unquote(sql))
            outer.append(
                f"{value if old == types[name] else converted(value, types[name], old, name)} "
                f"AS {identifier(name)}"
            )
        return f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM {rows} WHERE {condition})"

    @property
    def _old_storage(self) -> Storage:
        assert self.old.definition.storage
        return self.old.definition.storage

    def _additions(self) -> Iterator[str]:
        old, new = self._old_storage, self.storage
        present = {*self.values, *new.aliases}
        yield from (f"ADD COLUMN {structure([c])}" for c in self.model.columns if c.name not in present)
        yield from (
            f"ADD {index_entry(*entry)}" for entry in new.indexes.items() if entry[0] not in old.indexes
        )
        yield from (
            f"ADD {projection_entry(name, select)}"
            for name, select in new.projections.items()
            if name not in old.projections
        )

    def _materializations(self) -> Iterator[str]:
        old, new = self._old_storage, self.storage
        for sort, before, after in (
            ("INDEX", old.indexes, new.indexes),
            ("PROJECTION", old.projections, new.projections),
        ):
            yield from (f"MATERIALIZE {sort} {identifier(name)}" for name in after if name not in before)
        if (old.ttl, old.column_ttls) != (new.ttl, new.column_ttls) and (new.ttl or new.column_ttls):
            yield "MATERIALIZE TTL"


def can_link(layout: Layout, model: Model, table: Relation) -> bool:
    """Whether the model's next table can use the parts of this one as they are."""
    built, new = table.built, model.storage
    if not (built and built.storage and new) or table.engine != new.family:
        return False
    old = built.storage

    def fixed(storage: Storage) -> object:
        settings = {
            name: value for name, value in storage.settings.items() if name.startswith(_PART_SETTINGS)
        }
        return storage.engine.startswith(storage.family), storage.primary_key, storage.sample_by, settings

    added = {change.name for change in column_changes(built.columns, model.columns)}
    stored = (column.name for column in model.columns if column.name not in new.aliases)
    unchanged = {name: identifier(name) for name in stored if name not in added}
    return (
        has_same_keys(old, new)
        and fixed(old) == fixed(new)
        # A part may lack a column, and is then read through the column's expression.
        and old.expressions == new.expressions
        and not loses_columns(built.columns, model.columns)
        and old_values(model, table) == unchanged
        and old.indexes.items() <= new.indexes.items()
        and old.projections.items() <= new.projections.items()
        # A linked part remembers when the old TTL would remove it.
        and expires_no_later(old, new)
        and not (undeclared(table, old) or describe_damage(layout, table))
    )
