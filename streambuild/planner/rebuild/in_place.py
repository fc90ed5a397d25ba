"""Plans the changes to a model that need no new table: its pipeline, its protection and its comments."""

from dataclasses import asdict, replace

from streambuild.catalog import Relation
from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Change
from streambuild.planner.refreshes import start_refreshes, stop_refreshes
from streambuild.planner.steps import StepDraft


def update_in_place(draft: Draft, step: StepDraft, model: Model, live: Relation) -> None:
    built, reasons = live.definition, []
    current = built
    # The mark of a direct model lets its protection outlive the folder.
    if not live.marked.deployment:
        current = replace(built, pipeline=model.pipeline, protection=protection_of(draft, model))
        reasons += ["its pipeline and protection are recorded"] * (current != built)
    present = {column.name for column in live.columns} & {column.name for column in built.columns}
    comments = {name: text for name, text in model.column_descriptions.items() if name in present}
    edits: list[Statement] = []
    if built.comments is not None and built.comments != comments and model.takes_comments:
        current = replace(current, comments=comments)
        reasons.append("its column comments are written")
        written = {name: "" for name in built.comments if name in present} | comments
        for relation in sorted({live.name, built.relation} & draft.catalog.relations.keys()):
            edits += draft.describe_columns(relation, written)
    if current == built:
        return
    edits.append(Statement(draft.ddl.remark(live.name, replace(live.marked, definition=current))))
    # A refresh that is running would put the old comments back.
    stops = stop_refreshes(draft, live)
    step.prepare += [*stops, *edits, *start_refreshes(draft, stops)]
    if current.pipeline != built.pipeline:
        draft.protect(relations=[live])
    draft.changes.append(
        Change(
            action="update",
            kind=model.kind,
            name=model.name,
            relation=live.name,
            pipeline=model.pipeline,
            reason=f"{', and '.join(reasons)}; no rows change",
        )
    )


def protection_of(draft: Draft, model: Model) -> dict[str, str] | None:
    protection = draft.graph.pipelines[model.pipeline].protection
    return asdict(protection) if protection else None
