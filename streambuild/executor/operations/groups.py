"""Sets where a Kafka source's consumer group stands."""

import threading

from streambuild.executor.operations.base import perform
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.groups import StartGroup
from streambuild.warehouse.groups import SECONDS, find_offsets, move_group
from streambuild.warehouse.kafka import read_offsets

# The shards share the group, and each runs in a thread of its own.
_starting = threading.Lock()


@perform.register
def start_group(operation: StartGroup, run: StepRun) -> None:
    source, group = operation.source, operation.group
    with _starting:
        offsets = read_offsets(source, group, SECONDS, exact_lag=False)
        if offsets and all(at.committed is None for at in offsets):
            move_group(source, group, find_offsets(source, group, offsets, source.start_from))
