"""Finds the function that runs an operation, and sends statements, singly or in batches."""

from collections.abc import Iterable, Sequence
from functools import singledispatch

from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.base import Operation, Statement
from streambuild.sql.ddl import in_parallel
from streambuild.warehouse.client import ServerError

FIRST_VERSION_WITH_BATCHES = (25, 8)
# Well within the default `max_query_size`, which a user may not be allowed to raise.
_BATCH_CHARACTERS = 100_000


@singledispatch
def perform(operation: Operation, run: StepRun) -> None:
    raise TypeError(f"No function is registered to run {type(operation).__name__}")


def perform_all(operations: Iterable[Operation], run: StepRun) -> None:
    can_batch = run.client.version >= FIRST_VERSION_WITH_BATCHES and not run.client.replica_cluster
    waiting: list[Statement] = []
    for operation in operations:
        batched = operation if can_batch and isinstance(operation, Statement) and operation.batch else None
        if waiting and not (batched and _fits(batched, waiting)):
            _send_batch(waiting, run)
            waiting = []
        if batched:
            waiting.append(batched)
        else:
            perform(operation, run)
    if waiting:
        _send_batch(waiting, run)


@perform.register
def send(statement: Statement, run: StepRun) -> None:
    sql = statement.with_secrets(run.client.reveal) if statement.with_secrets else statement.sql
    with run.blaming(statement.file):
        if statement.may_fail:
            run.session.execute_or_warn(sql)
        else:
            run.session.execute(sql, statement.settings, slow=statement.slow)


def _fits(statement: Statement, batch: Sequence[Statement]) -> bool:
    length = sum(len(each.sql) for each in (*batch, statement))
    return statement.batch == batch[0].batch and length <= _BATCH_CHARACTERS


def _send_batch(statements: Sequence[Statement], run: StepRun) -> None:
    try:
        run.session.execute(in_parallel(statement.sql for statement in statements))
    except ServerError:
        # The error does not say which failed. Those that have a file only create, so each can be sent again.
        for statement in (statement for statement in statements if statement.file):
            with run.blaming(statement.file):
                try:
                    run.session.execute(statement.sql)
                except ServerError as error:
                    if error.name != "TABLE_ALREADY_EXISTS":
                        raise
        raise
