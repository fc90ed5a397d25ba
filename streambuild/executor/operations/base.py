"""Finds the function that runs an operation, and sends statements, singly or together."""

from collections.abc import Iterable, Sequence
from functools import singledispatch

from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.base import Operation, Statement
from streambuild.sql.ddl import FIRST_VERSION_WITH_PARALLEL, in_parallel
from streambuild.warehouse.failures import ServerError

# Well within the default `max_query_size`, which a user may not be allowed to raise.
_MOST_CHARACTERS = 100_000


@singledispatch
def perform(operation: Operation, run: StepRun) -> None:
    raise TypeError(f"No function is registered to run {type(operation).__name__}")


def perform_all(operations: Iterable[Operation], run: StepRun) -> None:
    can_join = run.client.version >= FIRST_VERSION_WITH_PARALLEL and not run.client.replica_cluster
    waiting: list[Statement] = []
    for operation in operations:
        joinable = (
            operation if can_join and isinstance(operation, Statement) and operation.parallel_group else None
        )
        if waiting and not (joinable and _fits(joinable, waiting)):
            _send_together(waiting, run)
            waiting = []
        if joinable:
            waiting.append(joinable)
        else:
            perform(operation, run)
    if waiting:
        _send_together(waiting, run)


@perform.register
def send(statement: Statement, run: StepRun) -> None:
    sql = statement.with_secrets(run.client.reveal) if statement.with_secrets else statement.sql
    with run.blaming(statement.file):
        if statement.may_fail:
            run.session.execute_or_warn(sql)
        else:
            run.session.execute(sql, statement.settings, slow=statement.slow)


def _fits(statement: Statement, waiting: Sequence[Statement]) -> bool:
    length = sum(len(each.sql) for each in (*waiting, statement))
    return statement.parallel_group == waiting[0].parallel_group and length <= _MOST_CHARACTERS


def _send_together(statements: Sequence[Statement], run: StepRun) -> None:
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
