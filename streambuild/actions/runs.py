"""Run history, and cancelling a run that another process is carrying out."""

from streambuild.events import Event
from streambuild.executor import history, lock
from streambuild.executor.history import RunDetails as RunDetails
from streambuild.executor.history import RunSummary as RunSummary
from streambuild.executor.history import actor_of as actor_of
from streambuild.workspace import Workspace


def list_runs(workspace: Workspace, limit: int = 50) -> list[RunSummary]:
    return history.read_runs(workspace.first_client, limit)


def show_run(workspace: Workspace, run_id: str) -> tuple[RunSummary, list[Event]] | None:
    client = workspace.first_client
    found = history.read_runs(client, 1, run_id)
    return (found[0], history.read_events(client, run_id)) if found else None


def cancel_run(workspace: Workspace, run_id: str) -> bool:
    return lock.request_cancel(workspace.clients[0], run_id)
