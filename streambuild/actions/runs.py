"""Run history, and cancelling a run that another process is carrying out."""

from streambuild.events import Event
from streambuild.executor import history, lock
from streambuild.executor.history import RunDetails as RunDetails
from streambuild.executor.history import RunSummary as RunSummary
from streambuild.executor.history import actor_of as actor_of
from streambuild.executor.journal import read_journal
from streambuild.executor.run import TOO_LATE as TOO_LATE
from streambuild.workspace import Workspace


def list_runs(workspace: Workspace, limit: int = 50) -> list[RunSummary]:
    return history.read_runs(workspace.first_client, limit)


def show_run(workspace: Workspace, run_id: str) -> tuple[RunSummary, list[Event]] | None:
    client = workspace.first_client
    found = history.read_runs(client, 1, run_id)
    return (found[0], history.read_events(client, run_id)) if found else None


def cancel_run(workspace: Workspace, run_id: str) -> bool:
    return lock.request_cancel(workspace.clients[0], run_id)


def is_switching(workspace: Workspace) -> bool:
    """Whether the present run has passed the commit point of a step."""
    journals = map(read_journal, workspace.clients, workspace.catalogs())
    return any(journal and journal.decides for journal in journals)
