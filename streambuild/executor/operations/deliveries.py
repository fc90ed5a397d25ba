"""Passes caught rows on to the models. No row is given up without its model being marked."""

from collections.abc import Mapping
from dataclasses import replace

from streambuild.catalog.details import FeedDetails
from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.deliveries import MISSED_NUMBER, Deliver
from streambuild.sql.query import subquery
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_relations
from streambuild.warehouse.rehearsal import Rehearsal, lacks_resources

_BATCH_ROWS = 16_384


@perform.register
def deliver(operation: Deliver, run: StepRun) -> None:
    run.missed.pop(operation.source, None)
    if not run.client.value(f"SELECT count() FROM {subquery(operation.undelivered)}"):
        return
    perform_all(operation.number, run)
    run.missed[operation.source] = operation.missed
    # An insert that fails has reached some views and not others, and cannot be repeated. So it is rehearsed.
    rehearsal = Rehearsal(run.client, operation.stream)
    first, size = 0, _BATCH_ROWS
    while (last := _last_number(operation, run, first, size)) is not None:
        numbers = f"{first} AND {last}"
        try:
            failures = rehearsal.failures(subquery(operation.batch(numbers)), with_margin=size > 1)
        except ServerError as error:
            if size == 1 or not lacks_resources(error):
                raise _kept(operation.source, error) from None
            size = max(1, size // 4)
            continue
        _record_gaps(run, failures)
        try:
            # A model that throws would have missed these rows live too, and must not cost the others theirs.
            run.session.execute(
                operation.insert.write(numbers), {"materialized_views_ignore_errors": bool(failures)}
            )
        except ServerError as error:
            _record_gaps(run, dict.fromkeys(rehearsal.views, error))
            raise
        first = last + 1


def _last_number(operation: Deliver, run: StepRun, first: int, size: int) -> int | None:
    last: int | None = run.client.value(f"""
        SELECT maxOrNull({MISSED_NUMBER}) FROM (
            SELECT {MISSED_NUMBER} FROM {run.ddl.name(operation.missed)}
            WHERE {MISSED_NUMBER} >= {first} ORDER BY {MISSED_NUMBER} LIMIT {size})""")
    return last


def _record_gaps(run: StepRun, failures: Mapping[str, ServerError]) -> None:
    """`failures` are by view. Each one's table is marked, so that `status` and `plan --changed` show it."""
    relations = read_relations(run.client) if failures else {}
    for view, error in failures.items():
        table = relations.get(relations[view].details(FeedDetails).target) if view in relations else None
        if not (table and table.mark and table.mark.definition) or table.uuid in run.session.gaps:
            continue
        gap = f"rows that came during a hold could not be passed to it ({error.name})"
        mark = replace(table.mark, definition=replace(table.definition, gap=gap))
        run.session.execute(run.ddl.remark(table.name, mark))
        run.session.gaps[table.uuid] = (mark.name, error.summary)


def _kept(source: str, error: ServerError) -> StreamBuildError:
    return StreamBuildError(
        f"Rows that `{source}` got during a hold have not reached its models: {error.summary}",
        "They are kept. Raise the limit that this message names, in `connection.settings` or the user's "
        "profile. Then `streambuild doctor --fix` or the next build passes them on.",
    )
