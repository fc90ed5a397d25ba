"""Plans `[build] minimum_row_ratio` for the direct part of a build."""

from streambuild.planner.operations.row_floors import RowFloor, Succession
from streambuild.planner.rebuild.closure import Closure


def row_floor(closure: Closure, is_waived: bool) -> RowFloor | None:
    draft = closure.draft
    ratio = draft.graph.settings.minimum_row_ratio
    if is_waived or not (ratio and closure.tables):
        return None
    tables = []
    for model in closure.tables:
        old = draft.layout.table_to_keep(model)
        live = old.name if old and not old.is_view else None
        is_sharded = draft.layout.is_sharded(model.name)
        tables.append(Succession(model.name, model.file, live, closure.shadow(model.name), is_sharded))
    if any(table.live for table in tables):
        draft.notes.append(
            f"The build stops before its switch if a table would keep less than {ratio * 100:g}% of its rows."
        )
    return RowFloor(ratio, tuple(tables))
