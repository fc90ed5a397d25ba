"""Runs a scheduled model's refresh, or stops its refreshes."""

from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.refreshes import IfOverdue, Refresh, StopRefreshes
from streambuild.warehouse.refreshes import read_refreshes


@perform.register
def refresh(operation: Refresh, run: StepRun) -> None:
    try:
        with run.session.step(f"Refresh {operation.model}"):
            _refresh(operation, run)
    except _Failed as failure:
        if not operation.may_fail:
            raise
        run.session.warn(failure.diagnostics[0].message)


@perform.register
def stop_refreshes(operation: StopRefreshes, run: StepRun) -> None:
    perform(operation.note, run)

    # One reading for both, since a refresh that has just begun shows no next time.
    def rests_and_is_noted() -> bool:
        state = read_refreshes(run.client).get(operation.view)
        if state and state.next and not (state.running or state.stopped):
            run.due[operation.view] = state.next
        return not (state and state.running)

    run.session.wait_until(rests_and_is_noted)
    perform(operation.stop, run)
    _await_rest(run, operation.view)


@perform.register
def refresh_if_overdue(operation: IfOverdue, run: StepRun) -> None:
    due = run.due.get(operation.stopped_view)
    successor = read_refreshes(run.client).get(operation.refresh.view)
    if (
        due
        and successor
        and not successor.running
        and (successor.next or 0) > due > (successor.last_success or 0)
    ):
        perform(operation.refresh, run)


class _Failed(StreamBuildError):
    pass


def _refresh(operation: Refresh, run: StepRun) -> None:
    model, view = operation.model, operation.view
    before = read_refreshes(run.client).get(view)
    if before is None:
        hint = "Grant this user SELECT ON system.view_refreshes."
        raise _Failed(f"The server does not say how the refreshes of `{model}` stand.", hint)
    if before.stopped:
        hint = f"Run in ClickHouse: {run.ddl.system('START VIEW', view)}"
        raise _Failed(f"The refreshes of `{model}` are stopped.", hint)
    perform(operation.start, run)
    _await_rest(run, view)
    if error := read_refreshes(run.client)[view].error:
        failure = _Failed(f"The refresh of `{model}` failed: {error}")
        failure.outcome = "Its table has its last result. The models after it were not refreshed."
        raise failure


def _await_rest(run: StepRun, view: str) -> None:
    run.session.wait_until(lambda: not ((found := read_refreshes(run.client).get(view)) and found.running))
