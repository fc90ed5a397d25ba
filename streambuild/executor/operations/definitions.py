"""Completes each shadow's mark with what only the server can tell, and writes it."""

from dataclasses import replace

from streambuild.catalog import Column
from streambuild.catalog.spans import Span, joined
from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.difference import seal
from streambuild.planner.operations.base import Statement
from streambuild.planner.operations.definitions import RecordDefinitions
from streambuild.sql.quoting import identifier, literal
from streambuild.sql.times import first_moment, seconds_of, within
from streambuild.warehouse.inspect import read_relations


@perform.register
def record_definitions(operation: RecordDefinitions, run: StepRun) -> None:
    client = run.client
    work = read_relations(client, [name for each in operation.shadows for name in (each.table, each.view)])
    records = []
    for shadow in operation.shadows:
        table, view = work.get(shadow.table), work.get(shadow.view)
        if not (table and view):
            raise StreamBuildError(
                f"The new table of `{shadow.mark.name}` was dropped during this build.", "Run it again."
            )
        assert shadow.mark.definition
        sealed = seal(table, view, client.database, client.version)
        definition = replace(shadow.mark.definition, seal=sealed, rows=table.rows or 0)
        if shadow.time_column and (kept := definition.kept):
            current = joined(
                [*(kept.current or ()), Span(_after_kept_rows(run, shadow.table, shadow.time_column))]
            )
            definition = replace(definition, kept=replace(kept, current=current))
        comment = literal(replace(shadow.mark, definition=definition).comment)
        records.append(Statement(shadow.record.write(comment), parallel_group="marks"))
    perform_all(records, run)


def _after_kept_rows(run: StepRun, table: str, column: Column) -> int:
    now = run.client.value("SELECT toInt64(now())")
    # The filter lets the server skip the partitions of the past.
    latest = run.client.value(
        f"SELECT {seconds_of(f'maxOrNull({identifier(column.name)})')} FROM {run.ddl.name(table)} "
        f"WHERE {within(column, Span(now))}"
    )
    moment = (latest or now) + 1
    return first_moment(column, moment)
