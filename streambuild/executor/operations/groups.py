"""Sets where a Kafka source's consumer group stands, and records what it has read."""

import threading
from dataclasses import replace

from streambuild.catalog.details import ProgressDetails
from streambuild.errors import StreamBuildError
from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations import groups
from streambuild.planner.sources.progress import beginning_at, ending_at
from streambuild.sql import names
from streambuild.warehouse.arrivals import is_at_rest
from streambuild.warehouse.groups import SECONDS, find_offsets, move_group
from streambuild.warehouse.inspect import read_relations
from streambuild.warehouse.kafka import PartitionOffsets, read_offsets
from streambuild.warehouse.uncommitted import read_latest_time

_COMMIT_SECONDS = 60
# The shards share the group, and each runs in a thread of its own.
_starting = threading.Lock()


@perform.register
def start_group(operation: groups.StartGroup, run: StepRun) -> None:
    source, group = operation.source, operation.group
    with _starting:
        offsets = _offsets(operation)
        starts = {at.place: at.start for at in offsets}
        if offsets and all(at.committed is None for at in offsets):
            starts = find_offsets(source, group, offsets, source.start_from)
            move_group(source, group, starts)
    if operation.record:
        run.session.execute(operation.record(beginning_at(ProgressDetails(), starts)))


@perform.register
def await_commit(operation: groups.AwaitCommit, run: StepRun) -> None:
    if not run.session.wait_until(lambda: is_at_rest(run.client, operation.source), _COMMIT_SECONDS):
        raise StreamBuildError(
            f"The consumer of `{operation.source}` has not finished its last batch.",
            "`streambuild status` shows its errors. Then run the command again.",
        )


@perform.register
def record_end(operation: groups.RecordEnd, run: StepRun) -> None:
    ends = {
        at.place: max(at.committed or 0, operation.reached.get(at.place, 0)) for at in _offsets(operation)
    }
    sent_until = max(operation.progress.sent_until, read_latest_time(run.client, operation.source.name))
    run.session.execute(operation.record(replace(ending_at(operation.progress, ends), sent_until=sent_until)))


@perform.register
def move(operation: groups.MoveGroup, run: StepRun) -> None:
    try:
        move_group(operation.source, operation.group, operation.targets)
    except StreamBuildError as error:
        name = operation.source.name
        error.outcome = f"`{name}` stays paused. Seek again, or run `streambuild source resume {name}`."
        raise


@perform.register
def record_beginning(operation: groups.RecordBeginning, run: StepRun) -> None:
    (record,) = read_relations(run.client, [names.progress(operation.source.name)]).values()
    starts = {at.place: at.start for at in _offsets(operation)}
    run.session.execute(operation.record(beginning_at(record.details(ProgressDetails), starts)))


def _offsets(operation: groups.GroupOperation) -> list[PartitionOffsets]:
    return read_offsets(operation.source, operation.group, SECONDS, exact_lag=False)
