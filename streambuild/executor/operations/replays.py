"""Fills shadow tables, and shows for each INSERT that it took in all of its rows."""

import time
from collections.abc import Iterable
from functools import partial

from streambuild.concurrency import concurrently
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.executor.chunks import Chunk
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.replays import CatchUp, Drain, Fill, Replay, Spool
from streambuild.sql.query import subquery
from streambuild.warehouse.inherited import WHOLE_RESULTS
from streambuild.warehouse.request_settings import Settings

# Few enough rows to add within the last hold.
_CAUGHT_UP = 10_000
_MOST_ROUNDS = 20
# After so many rounds with no smaller backlog, more would only let it grow.
_PATIENT_ROUNDS = 3
# Before the last hold, a round that took longer than this is followed by another, up to so many.
_SHORT_ROUND_SECONDS, _ROUNDS_TO_EMPTY = 0.25, 3
_THREADED: Settings = {"max_insert_threads": 4, "parallel_view_processing": 1}
_IN_ORDER: Settings = {"max_threads": 1, "max_insert_threads": 1}


@perform.register
def replay(operation: Replay, run: StepRun) -> None:
    session, fill, input = run.session, operation.fill, operation.input
    title = operation.title
    with session.step(title):
        run.client.settings.require_whole_results()
        if input is None:
            insert(run, fill, Chunk("", 0))
            return
        history = run.history[input.table]
        chunks = history.chunks(session, input, operation.since, operation.is_sparse)
        done, total = 0, sum(chunk.rows for chunk in chunks)
        for chunk in chunks:
            session.run.emit("step_progressed", title, shard=session.shard, done=done, total=total)
            # A table that has no snapshot may grow or shrink, so no number of rows can be demanded of it.
            insert(run, fill, chunk if input.snapshot else Chunk(chunk.sql, 0))
            done += chunk.rows
        history.require_whole(session, input)
        session.run.emit("step_progressed", title, shard=session.shard, done=done, total=total)


@perform.register
def catch_up(operation: CatchUp, run: StepRun) -> None:
    backlogs: list[int] = []
    while True:
        started = time.monotonic()
        waiting = [spool for spool in operation.spools if run.count(spool.table)]
        perform_all((spool.move for spool in waiting), run)
        backlogs.append(sum(_feed(run, ((spool, spool.batch) for spool in waiting if spool.batch))))
        perform_all((spool.empty for spool in waiting), run)
        if backlogs[-1] < _CAUGHT_UP:
            is_slow = backlogs[-1] and time.monotonic() - started > _SHORT_ROUND_SECONDS
            if not (operation.is_last and is_slow and len(backlogs) < _ROUNDS_TO_EMPTY):
                return
        elif len(backlogs) == _MOST_ROUNDS or _is_not_gaining(backlogs):
            break
    if not run.fell_behind:
        run.fell_behind = True
        run.session.warn(
            "The build cannot catch up, because rows arrive about as fast as it replays them. "
            f"Its last hold will add some {backlogs[-1]:,} rows, "
            f"which took {time.monotonic() - started:.1f} s in the last round. "
            "To avoid that, cancel it and build at a quieter time."
        )


def _is_not_gaining(backlogs: list[int]) -> bool:
    return len(backlogs) > _PATIENT_ROUNDS and min(backlogs[-_PATIENT_ROUNDS:]) >= min(
        backlogs[:-_PATIENT_ROUNDS]
    )


@perform.register
def drain(operation: Drain, run: StepRun) -> None:
    fed = _feed(run, ((spool, spool.table) for spool in operation.spools))
    perform(operation.disconnect, run)
    for spool, rows in zip(operation.spools, fed, strict=True):
        if late := run.count(spool.table) - rows:
            raise StreamBuildError(
                f"{late:,} rows reached the input of `{spool.fills[0].model}` although its source was held, "
                "so the new table would lack them.",
                "Something else inserts into that table. Pause it, then run the command again.",
            )


def _feed(run: StepRun, tables: Iterable[tuple[Spool, str]]) -> list[int]:
    """Runs each spool's fills on a table that has its rows, and gives the number of those."""
    counts = []
    for spool, table in tables:
        counts.append(rows := run.count(table))
        feed = partial(insert, run, chunk=Chunk(run.ddl.name(table), rows))
        # More rows keep the server busy with one insert, and several would need more memory.
        run_all = concurrently if spool.in_any_order and rows < _CAUGHT_UP else map
        list(run_all(feed, spool.fills if rows else ()))
    return counts


def insert(run: StepRun, fill: Fill, chunk: Chunk) -> None:
    settings = {**(_IN_ORDER if fill.ordered else _THREADED), **fill.settings}
    with run.blaming(fill.file):
        work = run.session.execute(fill.insert(chunk.sql), settings, slow=True)
        if work is None or work.read_rows >= chunk.rows:
            return
        # An index may have spared it some reading. Then it has still written all that the query gives.
        whole = {name: value for name, value in fill.settings.items() if name not in WHOLE_RESULTS}
        (due,) = run.session.rows(f"SELECT count() AS rows FROM {subquery(fill.select(chunk.sql))}", whole)
    if work.written_rows < due["rows"]:
        wrote = f"{work.written_rows:,} of {due['rows']:,} rows"
        message = f"The replay of `{fill.model}` ended early: it wrote {wrote}."
        hint = "Look for a setting that cuts a query short, in the model or in the user's profile."
        raise ProjectError([Diagnostic(message, fill.file, hint=hint)])
