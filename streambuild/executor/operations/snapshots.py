"""Takes snapshots, starts taps, and works out which rows of a snapshot must not count."""

from streambuild.errors import StreamBuildError
from streambuild.executor.barriers import await_older_inserts
from streambuild.executor.chunks import active_parts, read_parts
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.replicas import await_rows_on_their_way
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.base import Deferred, Statement
from streambuild.planner.operations.snapshots import (
    AwaitMutations,
    AwaitUntapped,
    LeaveOutCaught,
    LeaveOutErased,
    LeaveOutRedeliveries,
    Snapshot,
    Tap,
)
from streambuild.sql import replay
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.warehouse.arrivals import has_redeliveries
from streambuild.warehouse.client import Row
from streambuild.warehouse.failures import ServerError

# How long a mutation may go without finishing a part.
MUTATION_PATIENCE = 30


@perform.register
def await_mutations(operation: AwaitMutations, run: StepRun) -> None:
    def unfinished() -> list[Row]:
        found = _mutations(run, operation.tables)
        run.finished_mutations = {(row["table"], row["id"]) for row in found if row["is_done"]}
        return [row for row in found if not row["is_done"]]

    def has_moved_on() -> bool:
        return unfinished() != waiting

    if waiting := unfinished():
        run.session.warn(f"Waiting for a mutation of {waiting[0]['table']}: {waiting[0]['command'][:200]}")
    while waiting:
        failed = [mutation for mutation in waiting if mutation["failure"]]
        if failed or not run.session.wait_until(has_moved_on, MUTATION_PATIENCE):
            raise _mutation_is_unfinished((failed or waiting)[0])
        waiting = unfinished()


@perform.register
def tap(operation: Tap, run: StepRun) -> None:
    perform(operation.create, run)


@perform.register
def take_snapshot(operation: Snapshot, run: StepRun) -> None:
    input = operation.input
    assert input.snapshot
    attach_parts(run, input.table, operation.attach)
    run.history[input.table].parts = read_parts(run.session, input.snapshot)
    if input.kind == "shadow":
        return
    # One that began after the wait may have been unfinished at the snapshot, even if it is finished now.
    for mutation in _mutations(run, (input.table,)):
        if (mutation["table"], mutation["id"]) not in run.finished_mutations:
            raise _mutation_is_unfinished(mutation)


@perform.register
def await_untapped(operation: AwaitUntapped, run: StepRun) -> None:
    await_older_inserts(run.session, operation.input.table)
    await_rows_on_their_way(run.session, operation.input.table, operation.flush)


@perform.register
def leave_out_redeliveries(operation: LeaveOutRedeliveries, run: StepRun) -> None:
    input = operation.input
    if not has_redeliveries(run.client, input.snapshot or input.table):
        return
    perform_all(operation.find, run)
    run.left_out_redeliveries = True
    run.history[input.table].exclusions.append(replay.is_first_landing(run.ddl.name(operation.later)))
    run.session.warn(
        f"{input.table} holds messages that were delivered more than once. This build counts each once; "
        "`streambuild verify` shows whether other models counted them again."
    )


@perform.register
def leave_out_caught(operation: LeaveOutCaught, run: StepRun) -> None:
    input = operation.input
    if input.source not in run.missed:
        return
    assert input.snapshot
    missed, history = run.ddl.name(run.missed[input.source]), run.history[input.table]
    columns, key = [column.name for column in input.columns], replay.row_hash(operation.stored)
    # The time is tested first only because it is cheap.
    alike = (
        f"{input.seconds} IN (SELECT {input.seconds} FROM {missed}) AND {key} IN (SELECT {key} FROM {missed})"
    )
    history.exclusions.append(f"NOT ({alike})")
    candidates = replay.rows_where(run.ddl.name(input.snapshot), columns, [alike])
    history.exceptions = subquery(replay.unmatched(candidates, columns, key, missed, key))


@perform.register
def leave_out_erased(operation: LeaveOutErased, run: StepRun) -> None:
    run.history[operation.input.table].exclusions += operation.conditions


def attach_parts(run: StepRun, table: str, attach: Statement | Deferred) -> None:
    """`table` is the one whose parts are linked."""
    if isinstance(attach, Statement):
        perform(attach, run)
        return
    for row in run.session.rows(f"SELECT DISTINCT partition_id FROM {active_parts(run.session, table)}"):
        run.session.execute(attach.write(f"ID {literal(row['partition_id'])}"))


def _mutations(run: StepRun, tables: tuple[str, ...]) -> list[Row]:
    places = ", ".join("({}, {})".format(*map(literal, run.ddl.locate(table))) for table in tables)
    try:
        return run.session.rows(f"""
            SELECT table, mutation_id AS id, command, is_done, parts_to_do, latest_fail_reason AS failure
            FROM system.mutations
            WHERE (database, table) IN ({places})""")
    except ServerError as error:
        if error.name != "ACCESS_DENIED":
            raise
        run.session.warn(
            f"An unfinished ALTER of {', '.join(tables)} would go unnoticed, and its rows be misread. "
            "Grant this user SELECT ON system.mutations."
        )
        return []


def _mutation_is_unfinished(mutation: Row) -> StreamBuildError:
    state = "fails" if mutation["failure"] else "had not finished"
    return StreamBuildError(
        f"A mutation of {mutation['table']} {state}, so a snapshot would be misread: "
        + mutation["command"][:200],
        f"Look up {mutation['id']} in system.mutations. Let it finish, then run the command again.",
    )
