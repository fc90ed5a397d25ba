"""Applies a plan: takes the lock, runs the stages on all shards, and cleans up whatever happens."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from streambuild.catalog import Catalog
from streambuild.errors import Diagnostic, Interrupted, Overtaken, ProjectError, StreamBuildError
from streambuild.executor.heal import heal, held_sources
from streambuild.executor.history import Recorder
from streambuild.executor.lock import LockLost, forget_run
from streambuild.executor.operations import perform_all
from streambuild.executor.run import Run, Session, on_each
from streambuild.executor.step_run import StepRun
from streambuild.planner.gates import Approval, require_open
from streambuild.planner.operations.base import Operation
from streambuild.planner.operations.switches import Meet
from streambuild.planner.plan import Plan, basis_of, create_database
from streambuild.planner.steps import Step
from streambuild.sql import names
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import Unreachable
from streambuild.warehouse.inspect import read_database_engine, read_identities, read_inventory

# How long a failed run waits for a restarting server, so as not to leave a source held.
RECONNECT_SECONDS = 15


def apply(plan: Plan, approval: Approval, clients: Sequence[Client], run: Run) -> None:
    require_open(plan, approval)
    if plan.is_empty:
        return
    run.allows_history_loss = approval.allow_history_loss
    with _writing(clients, run, plan) as (sessions, catalogs):
        if plan.basis and basis_of(catalogs, plan.changes) != plan.basis:
            raise Overtaken(
                [Diagnostic("The warehouse has changed since this plan was made.", hint="Plan again.")]
            )
        for stage in plan.stages:
            try:
                _apply_stage(sessions, stage)
            except StreamBuildError as error:
                error.outcome = error.outcome or stage[0].outcome
                raise


def recover(clients: Sequence[Client], run: Run) -> None:
    """Only heals."""
    with _writing(clients, run):
        pass


def _apply_stage(sessions: Sequence[Session], steps: Sequence[Step]) -> None:
    runs = [StepRun(session, step) for session, step in zip(sessions, steps, strict=True)]
    with sessions[0].step(steps[0].title), ExitStack() as stack:
        for run in runs:
            run.peers = runs
            run.stalls.look_ahead()
            stack.enter_context(run.until_the_end)
        for phase in zip(*map(_phases, steps), strict=True):
            work = [(operations, run) for operations, run in zip(phase, runs, strict=True) if operations]
            on_each(sessions[0].run, lambda pair: perform_all(*pair), work)
        sessions[0].run.answer_late_cancel()
    sessions[0].run.is_switching = False


def _phases(step: Step) -> list[list[Operation]]:
    """Its operations, divided where the shards wait for each other."""
    phases: list[list[Operation]] = [[]]
    for operation in step.operations:
        if isinstance(operation, Meet):
            phases.append([])
        else:
            phases[-1].append(operation)
    return phases


def _report_gaps(sessions: Sequence[Session]) -> None:
    """A table that missed rows matters only if this run has not replaced it since."""
    gaps: dict[str, str] = {}
    for session in sessions:
        standing = read_identities(session.client).values() if session.gaps else ()
        gaps |= dict(gap for uuid, gap in session.gaps.items() if uuid in standing)
    if gaps:
        error = ProjectError(
            Diagnostic(
                f"`{model}` lacks rows that came during a hold, because it failed on them: {cause}",
                hint=f"Correct the model if need be, then run `streambuild build --select {model}`.",
            )
            for model, cause in gaps.items()
        )
        error.outcome = "The rows are still in the adopted table, and nothing is left half done."
        raise error


@contextmanager
def _writing(
    clients: Sequence[Client], run: Run, plan: Plan | None = None
) -> Iterator[tuple[list[Session], list[Catalog]]]:
    for client in clients:
        if (engine := read_database_engine(client)) is None:
            client.execute(create_database(client.database))
        client.enter_database(engine or read_database_engine(client) or "")
    sessions = [Session(run, client, shard) for shard, client in enumerate(clients)]
    recorder = Recorder(clients[0], run)
    run.listeners.append(recorder)
    with ExitStack() as stack:
        stack.callback(forget_run, run.id)
        for session in sessions:
            session.lock.acquire()
            stack.callback(session.end)
        catalogs = [read_inventory(client) for client in clients]
        if names.RUNS not in catalogs[0].relations:
            recorder.create_table()
        stack.callback(recorder.flush)
        stack.enter_context(_kept_alive(sessions, recorder))
        started = time.monotonic()
        run.emit("run_started", run.command)
        if plan:
            recorder.describe_plan(plan)
        recorder.flush()
        try:
            if any(session.lock.took_over for session in sessions) or any(
                c.work or held_sources(c) for c in catalogs
            ):
                with sessions[0].step("Heal after an interrupted run"):
                    heal(sessions)
                catalogs = [read_inventory(client) for client in clients]
            yield sessions, catalogs
            _report_gaps(sessions)
        except BaseException as error:
            run.stop(error)
            outcome = _clean_up(sessions)
            if any(session.lock.was_lost for session in sessions):
                # Whatever failed may have failed because another run had swept its tables away.
                error = error if isinstance(error, LockLost) else LockLost()
                error.outcome = (
                    "Another run may have changed the tables. `streambuild status` shows their state."
                )
            elif isinstance(error, StreamBuildError):
                error.outcome = error.outcome or outcome
            if isinstance(error, StreamBuildError):
                recorder.describe_failure(error)
            message = clients[0].redact(str(error) or type(error).__name__)
            run.emit(
                "run_interrupted" if isinstance(error, Interrupted | Overtaken) else "run_failed",
                message,
                seconds=time.monotonic() - started,
            )
            raise error
        run.emit("run_finished", run.command, seconds=time.monotonic() - started)


def _clean_up(sessions: Sequence[Session]) -> str:
    deadline = time.monotonic() + RECONNECT_SECONDS
    for session in sessions:
        session.fence.begin_clean_up()
    while True:
        try:
            for session in sessions:
                try:
                    session.lock.confirm()
                except LockLost:
                    # If nobody else has it, nobody else will clean up.
                    session.lock.acquire()
            if heal(sessions):
                return (
                    "The switch had been committed, and is now complete. Run the command again for the rest."
                )
            if lacking := sorted({model for session in sessions for model, _ in session.gaps.values()}):
                return f"The step that was running is undone. Rebuild what lacks rows: {', '.join(lacking)}."
            return "The step that was running is undone: its live tables are as they were."
        except Unreachable:
            if time.monotonic() > deadline:
                return "The server could not be reached to clean up. No row is lost; the next build heals."
            time.sleep(0.2)
        except StreamBuildError as error:
            return f"Cleaning up is left to the next run: {error.diagnostics[0].message}"


@contextmanager
def _kept_alive(sessions: Sequence[Session], recorder: Recorder) -> Iterator[None]:
    """Beats the lock's heart, writes history, and kills the running query once the run must stop."""
    run, ended = sessions[0].run, threading.Event()

    def keep() -> None:
        last = time.monotonic()
        while not ended.wait(0.1):
            is_due = time.monotonic() - last >= 1
            last = time.monotonic() if is_due else last
            for session in sessions:
                with suppress(StreamBuildError):
                    if run.halt:
                        session.kill_slow_statements()
                    if is_due and session.lock.beat().cancel_requested:
                        run.cancel()
                if session.lock.lost:
                    run.stop(LockLost())
            run.answer_late_cancel()
            if is_due:
                recorder.flush()

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
