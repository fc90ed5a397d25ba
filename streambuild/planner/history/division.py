"""Which rows of a model's table are recomputed. Its next table takes over all the others."""

from streambuild.catalog import Column, Relation
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.repeatability import Repeatability
from streambuild.compiler.time_columns import recipe
from streambuild.frozen import frozen
from streambuild.planner.difference import pending_backfills
from streambuild.sql.quoting import identifier
from streambuild.sql.references import parse_query


@frozen
class Division:
    # The model's time column. A table that keeps all its rows need not have one.
    column: Column | None
    # What is recomputed. None is nothing.
    span: Span | None
    # The span is all that this build changes in the model's input.
    follows_input: bool = False
    # The table's rows from before this moment are older than anything that its input holds.
    input_start: int | None = None
    # What the span holds that cannot be recomputed. It completes "<table> holds".
    loss: str | None = None


def old_values(model: Model, old: Relation) -> dict[str, str]:
    """For each column that kept rows have a value for: SQL for that value, over the old table."""
    names = {column.name for column in old.columns}
    kept = names - (model.storage.aliases.keys() if model.storage else set())
    shared = {column.name: identifier(column.name) for column in model.columns if column.name in kept}
    pending = pending_backfills(old.built, model) if old.built else model.backfills
    # A table that has only the new name has had its rename.
    done = {new for new, former in model.column_renames.items() if new in names and former not in names}
    return shared | {name: sql for name, sql in pending.items() if name not in done}


def why_not_split(graph: Graph, model: Model, old: Relation, column: Column) -> str | None:
    """Why a row could lie on one side of a range in the old table, and on the other in the new."""
    name = column.name
    if (value := old_values(model, old).get(name)) is None:
        return f"its kept rows have no `{name}`"
    former = model.column_renames.get(name) if value != identifier(name) else name
    # With a backfill, the user has said what a kept row's time is.
    if former is None or old.built is None:
        return None
    parent = graph.models.get(model.driving or "")
    before, after = Repeatability(parse_query(old.built.query)), Repeatability(model.query)
    renames = {**(parent.column_renames if parent else {}), **model.column_renames}
    if recipe(before, former, {}) in (recipe(after, name, {}), recipe(after, name, renames)):
        return None
    return f"`{name}` is computed in another way than before, so a row could change sides"
