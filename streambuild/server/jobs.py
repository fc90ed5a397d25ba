"""The runs that this server started. Each has a thread, so closing the page does not end it."""

import logging
import threading
from dataclasses import dataclass, field

from streambuild.errors import Diagnostic, Refused, StreamBuildError
from streambuild.events import Event
from streambuild.planner.gates import Approval
from streambuild.planner.plan import Plan
from streambuild.workspace import Run, Workspace

_REMEMBERED = 20


@dataclass
class Job:
    """A run and its events, kept in memory.

    The run history in ClickHouse lags by a second, and cannot be read while ClickHouse is down.
    """

    plan: Plan
    run: Run
    events: list[Event] = field(default_factory=list)
    error: StreamBuildError | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._starting = threading.Lock()
        self._is_closed = False

    def get(self, run_id: str) -> Job | None:
        return self._jobs.get(run_id)

    def start(self, workspace: Workspace, plan: Plan, approval: Approval) -> None:
        """Starts a run, and returns once it holds the lock. Raises the error if it fails before that."""
        answered = threading.Event()

        def listen(event: Event) -> None:
            job.events.append(event)
            answered.set()

        def work() -> None:
            try:
                workspace.carry_out(plan, approval, job.run)
            except StreamBuildError as error:
                job.error = error
            except Exception as error:
                logging.getLogger(__name__).exception("The run %s failed", plan.run_id)
                job.error = StreamBuildError(f"Unexpected {type(error).__name__}.", "See the terminal.")
            finally:
                job.ended.set()
                answered.set()

        job = Job(plan, Run(plan.run_id, plan.command, listen, workspace.person))
        with self._starting:
            if self._is_closed:
                raise Refused([Diagnostic("The UI is shutting down. Nothing was changed.")])
            ended = [key for key, old in self._jobs.items() if old.ended.is_set()]
            for key in ended[:-_REMEMBERED]:
                del self._jobs[key]
            self._jobs[plan.run_id] = job
            threading.Thread(target=work, name=f"run {plan.run_id}", daemon=False).start()
        answered.wait()
        if job.error and not job.events:
            raise job.error

    def close(self) -> list[Job]:
        """Cancels the running jobs, and returns them so that the caller can wait for them."""
        with self._starting:
            self._is_closed = True
            running = [job for job in self._jobs.values() if not job.ended.is_set()]
        for job in running:
            job.run.cancel()
        return running
