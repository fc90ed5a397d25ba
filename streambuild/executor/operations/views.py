"""Compares each live view with the view of its model's shadow."""

import re

from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.views import FindUnchangedViews
from streambuild.sql.quoting import literal

# The target, the columns and the definer. Servers differ in where they put the comment.
_HEAD = r" TO (.*?) (?:AS \(?(?:SELECT|WITH) |COMMENT ')"


@perform.register
def find_unchanged_views(operation: FindUnchangedViews, run: StepRun) -> None:
    here = f"system.tables WHERE database = {literal(run.ddl.database)}"
    names = [name for view in operation.views for name in (view.name, view.shadow_view)]
    rows = run.client.rows(f"""
        SELECT name, concat(extract(create_table_query, {literal(_HEAD)}), ' AS ', as_select) AS text
        FROM {here} AND has({literal(names)}, name)""")
    texts = {row["name"]: row["text"] for row in rows}
    # A view whose input was once renamed looks the same, but gets no rows.
    attached = {
        row["name"]: row["views"]
        for row in run.client.rows(
            f"SELECT name, dependencies_table AS views FROM {here} AND notEmpty(views)"
        )
    }
    for view in operation.views:
        wanted = re.sub(
            r"\w+", lambda word: operation.live_names.get(word[0], word[0]), texts.get(view.shadow_view, "")
        )
        is_readable = not wanted.startswith(" AS ") and "[HIDDEN]" not in wanted
        if is_readable and texts.get(view.name) == wanted and view.name in attached.get(view.input, ()):
            run.unchanged_views.add(view.name)
