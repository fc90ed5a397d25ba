"""Looks out for a stalled batch at each hold."""

from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.stalls import LeaveOutStalledBatch, RefuseNewStalls
from streambuild.sql import names


@perform.register
def leave_out_stalled_batch(operation: LeaveOutStalledBatch, run: StepRun) -> None:
    source = operation.source
    starts = run.stalls.meet(source, replays_a_model=operation.replays_a_model)
    if starts and operation.replays_the_landing_table:
        run.history[names.raw(source)].exclusions.append(run.stalls.leave_out(source, starts))


@perform.register
def refuse_new_stalls(operation: RefuseNewStalls, run: StepRun) -> None:
    run.stalls.refuse_new(operation.sources)
    run.stalls.refuse_expired()
