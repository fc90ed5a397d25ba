"""Finds the function that runs an operation, and runs the simplest one: a statement."""

from collections.abc import Iterable
from functools import singledispatch

from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.base import Operation, Statement


@singledispatch
def perform(operation: Operation, run: StepRun) -> None:
    raise TypeError(f"No function is registered to run {type(operation).__name__}")


def perform_all(operations: Iterable[Operation], run: StepRun) -> None:
    for operation in operations:
        perform(operation, run)


@perform.register
def send(statement: Statement, run: StepRun) -> None:
    sql = statement.with_secrets(run.client.reveal) if statement.with_secrets else statement.sql
    with run.blaming(statement.file):
        if statement.may_fail:
            run.session.execute_or_warn(sql)
        else:
            run.session.execute(sql, statement.settings, slow=statement.slow)
