"""One look at the project and its warehouse. Metrics and notifications are both made from these."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from streambuild.actions.runs import RunSummary, list_runs
from streambuild.api import Workspace
from streambuild.checks.status.report import Status
from streambuild.compiler.graph import Graph
from streambuild.errors import Diagnostic, StreamBuildError
from streambuild.watching.audit_history import StoredResult, read_latest_results

_MOST_RUNS = 1000


@dataclass(frozen=True)
class Reading:
    # The last version of the project that compiled, and the errors in the present one.
    graph: Graph
    problems: Sequence[Diagnostic]
    # When it ended, by this machine's clock, and how long it took.
    at: float = 0
    seconds: float = 0
    # Why ClickHouse, or its first shard, could not be read.
    outage: str | None = None
    status: Status | None = None
    # The latest result of each audit.
    audits: Mapping[str, StoredResult] = field(default_factory=dict)
    # The latest first.
    runs: Sequence[RunSummary] = ()


def take_reading(workspace: Workspace, problems: Sequence[Diagnostic]) -> Reading:
    started, reading = time.monotonic(), Reading(workspace.compiled, problems)
    try:
        reading = replace(reading, status=workspace.status())
        audits = read_latest_results(workspace)
        # Several projects may share a database, and with it the run history.
        own = (None, reading.graph.settings.name)
        runs = [run for run in list_runs(workspace, _MOST_RUNS) if run.details.project in own]
        reading = replace(reading, audits=audits, runs=runs)
    except StreamBuildError as error:
        reading = replace(reading, outage=error.diagnostics[0].message)
    return replace(reading, at=time.time(), seconds=time.monotonic() - started)
