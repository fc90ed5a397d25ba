"""Adds to a source's tally the rows that were there before the tally was."""

from collections import Counter

from streambuild.executor.barriers import await_older_inserts
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.tallies import CompleteTally, ReadTally
from streambuild.sql import landing, names


@perform.register
def read_tally(operation: ReadTally, run: StepRun) -> None:
    tally = run.ddl.name(names.tally(operation.source))
    rows = run.session.rows(f"SELECT hour, sum(rows) AS total FROM {tally} GROUP BY hour")
    run.tallies[operation.source] = Counter({row["hour"]: row["total"] for row in rows})


@perform.register
def complete_tally(operation: CompleteTally, run: StepRun) -> None:
    session, input = run.session, operation.input
    held: Counter[int] = Counter()
    for chunk in run.history[input.table].chunks(session, input):
        rows = landing.readable_rows(chunk.sql) if input.kind == "landing" else chunk.sql
        held.update(
            {row["hour"]: row["rows"] for row in session.rows(landing.tally_select(rows, operation.seconds))}
        )
    run.history[input.table].require_whole(session, input)
    if input.source not in run.tallies:
        # Without a hold, rows may be on their way to the tally; they must not be added twice.
        await_older_inserts(session, input.table)
        read_tally(ReadTally(input.source), run)
    if untallied := held - run.tallies[input.source]:
        session.execute(
            operation.insert.write(", ".join(f"({hour}, {rows})" for hour, rows in untallied.items()))
        )
    perform(operation.mark_complete, run)
