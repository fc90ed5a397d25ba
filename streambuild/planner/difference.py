"""How a model differs from what was built."""

import difflib
import hashlib
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

from streambuild.catalog import Column, Definition, Relation, Storage
from streambuild.compiler.graph import Model
from streambuild.frozen import frozen
from streambuild.planner.layout import Layout
from streambuild.sql.ddl import storage_lines
from streambuild.sql.edits import same_but_for_outputs
from streambuild.sql.lexer import tokenize


@frozen
class Difference:
    """Why a model must be built."""

    # `edited`: the project has moved on. `damaged`: the warehouse has.
    kind: Literal["new", "moved", "renamed", "edited", "damaged"]
    reason: str


@frozen
class ColumnChange:
    name: str
    # None on the side that lacks the column.
    old_type: str | None
    new_type: str | None

    @property
    def kind(self) -> Literal["added", "removed", "retyped"]:
        return "added" if self.old_type is None else "removed" if self.new_type is None else "retyped"

    @property
    def spelling(self) -> str:
        """Such as `qty UInt8 -> UInt32`."""
        return f"{self.name} {' -> '.join(filter(None, (self.old_type, self.new_type)))}".strip()


def fingerprint(model: Model) -> str:
    return f"{model.fingerprint} {model.schedule}" if model.schedule else model.fingerprint


def seal(table: Relation, view: Relation, database: str, version: tuple[int, int]) -> str:
    """Blind to relation names, so that a shadow and its view give the seal of the real pair."""
    return "{}.{}:".format(*version) + _seal(table.engine_full, table.columns, view.select, database)


def is_sealed_by(built: Definition, version: tuple[int, int]) -> bool:
    return built.seal.startswith("{}.{}:".format(*version))


# The UI asks for every model's seal with each reading.
@lru_cache(maxsize=8192)
def _seal(engine: str, columns: tuple[Column, ...], select: str, database: str) -> str:
    name = r"(?:`(?:[^`\\]|\\.)*`|\w+)"
    select = re.sub(rf"(?<![\w.])`?{re.escape(database)}`?\.{name}", "?", select)
    return hashlib.sha256(repr((engine, columns, select)).encode()).hexdigest()[:16]


def find_difference(layout: Layout, model: Model, live: Relation | None) -> Difference | None:
    """None when the live relation is the model as written, and still streams."""
    if live is None:
        return Difference("new", "new")
    if (live.marked.deployment is not None) != (model.mode == "virtual"):
        return Difference("moved", f"now {model.mode}")
    built = live.definition
    if live.marked.name != model.name:
        return Difference("renamed", f"renamed from {live.marked.name}")
    if built.relation != model.relation:
        return Difference("renamed", f"renamed from {built.relation}")
    if built.fingerprint != fingerprint(model):
        return Difference("edited", _describe_edit(built, model))
    if backfills := pending_backfills(built, model):
        return Difference("edited", f"backfill of {', '.join(backfills)}")
    if model.into and model.name not in layout.pipes:
        return Difference("damaged", f"its view into {model.into} is missing")
    if built.entries and not layout.catalog.has(built.entries):
        return Difference("damaged", "the view that it loads from is missing")
    damage = describe_damage(layout, live) if model.storage else None
    return Difference("damaged", damage) if damage else None


def describe_damage(layout: Layout, live: Relation) -> str | None:
    built = live.definition
    if built.gap:
        return f"it lacks rows: {built.gap}"
    view = layout.feeds.get(live.name)
    if view is None:
        return "its materialized view is missing"
    if layout.lost_its_relay(live):
        return f"it may have missed rows: the table of {built.source} was altered or lost its relay"
    actual = seal(live, view, layout.catalog.database, layout.catalog.version)
    # Another server version may spell the same definition differently.
    comparable = is_sealed_by(built, layout.catalog.version)
    if (comparable and actual != built.seal) or _names(live.columns) != _names(built.columns):
        return "altered outside StreamBuild"
    return None


def pending_backfills(built: Definition, model: Model) -> dict[str, str]:
    """Those that the table has not had. A header may keep one for ever, and it is applied once."""
    return {name: sql for name, sql in model.backfills.items() if built.backfills.get(name) != sql}


def is_breaking(built: Definition, model: Model) -> bool:
    """Only added output columns, or no change at all, leave the old rows right."""
    if built.fingerprint.startswith(model.fingerprint):
        return False
    if built.storage != model.storage or loses_columns(built.columns, model.columns):
        return True
    added = set(_names(model.columns)) - set(_names(built.columns))
    return not same_but_for_outputs(built.query, model.query.text, added)


def column_changes(old: Iterable[Column], new: Iterable[Column]) -> list[ColumnChange]:
    before = {column.name: column.type for column in old}
    after = {column.name: column.type for column in new}
    changes = [ColumnChange(name, type_, None) for name, type_ in before.items() if name not in after]
    return changes + [
        ColumnChange(name, before.get(name), type_)
        for name, type_ in after.items()
        if name not in before or not _same_type(before[name], type_)
    ]


def loses_columns(old: Iterable[Column], new: Iterable[Column]) -> bool:
    """Whether a column goes or changes its type, either of which can break a reader."""
    return any(change.kind != "added" for change in column_changes(old, new))


def column_diff(old: Iterable[Column], new: Iterable[Column]) -> tuple[str, ...]:
    """For people: `+ tax Float64`, `- note String`, `~ qty UInt8 -> UInt32`."""
    signs = {"added": "+", "removed": "-", "retyped": "~"}
    return tuple(f"{signs[change.kind]} {change.spelling}" for change in column_changes(old, new))


def sql_diff(old: Definition, query: str, storage: Storage | None) -> tuple[str, ...]:
    """Between two built versions. Neither has a file, so the lines are counted within the query."""
    return _diff(old, query, storage, lambda index: index + 1, " of the query")


def model_diff(old: Definition, model: Model) -> tuple[str, ...]:
    """The lines are those of the model's file, as if the old query had begun on the same one."""
    lines = model.query_lines
    return _diff(
        old,
        model.query.text,
        model.storage,
        lambda index: lines[min(index, len(lines) - 1)] if lines else model.query_line + index,
    )


def _diff(
    old: Definition, query: str, storage: Storage | None, line_of: Callable[[int], int], label: str = ""
) -> tuple[str, ...]:
    def hunks(before: list[str], after: list[str]) -> list[str]:
        return list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]

    def renumbered(header: str) -> str:
        return re.sub(r"(?<=[-+])\d+", lambda start: str(line_of(max(0, int(start[0]) - 1))), header) + label

    # The storage is shown as DDL, which is not how the header has it, so it has no line numbers.
    stored = hunks(*(storage_lines(each) if each else [] for each in (old.storage, storage)))
    selected = hunks(old.query.rstrip().split("\n"), query.rstrip().split("\n"))
    return (
        *("@@ storage @@" if line.startswith("@@") else line for line in stored),
        *(renumbered(line) if line.startswith("@@") else line for line in selected),
    )


def _describe_edit(built: Definition, model: Model) -> str:
    if built.kind != model.kind:
        return f"now a {model.kind}"
    if bool(built.schedule) != bool(model.schedule):
        return "now scheduled" if model.schedule else "now streaming"
    if built.dictionary != model.dictionary:
        return "key, layout or lifetime changed"
    if built.fingerprint.startswith(model.fingerprint):
        return "refresh schedule changed"
    if not is_breaking(built, model):
        return "columns added"
    edits = ["columns"] if column_changes(built.columns, model.columns) else []
    edits += ["storage"] if built.storage != model.storage else []
    return f"{' and '.join(edits) or 'query'} changed"


def _same_type(first: str, second: str) -> bool:
    return first == second or [token.key for token in tokenize(first)] == [
        token.key for token in tokenize(second)
    ]


def _names(columns: Iterable[Column]) -> list[str]:
    return [column.name for column in columns]
