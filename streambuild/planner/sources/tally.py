"""The count of every row that has reached a source, by hour. It shows what the source has since lost."""

from streambuild.catalog.details import TallyDetails
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import StreamSource
from streambuild.sql import landing, names


def plan_tally(draft: Draft, step: StepDraft, source: StreamSource, covers_everything: bool) -> None:
    ddl, table, view = draft.ddl, names.tally(source.name), names.tally_feed(source.name)
    mark = draft.mark("tally", source.name, TallyDetails(mode=source.mode, complete=covers_everything))
    live = draft.catalog.relations.get(table)
    if live is None:
        step.prepare.append(
            Statement(ddl.create_table(table, landing.TALLY_COLUMNS, landing.TALLY_STORAGE, mark))
        )
    if not draft.catalog.has(view):
        rows = source.readable_rows(ddl.name(source.stream))
        seconds = source.replay_seconds((live.marked if live else mark).details_as(TallyDetails).mode)
        select = landing.tally_select(rows, seconds)
        step.prepare.append(Statement(ddl.create_feed(view, table, select, draft.mark("tally", source.name))))
