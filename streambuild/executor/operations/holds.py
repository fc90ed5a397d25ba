"""Holds and releases a source."""

import time

from streambuild.executor.barriers import await_older_inserts, await_running_inserts, await_starting_inserts
from streambuild.executor.operations.base import perform, perform_all
from streambuild.executor.step_run import StepRun
from streambuild.planner.operations.holds import (
    AwaitInserts,
    AwaitLull,
    AwaitOlderInserts,
    AwaitRest,
    Hold,
    IfConsuming,
    Release,
)
from streambuild.warehouse.consumers import await_rest, has_worked
from streambuild.warehouse.inspect import read_relations


@perform.register
def hold(operation: Hold, run: StepRun) -> None:
    if operation.source not in run.held_since:
        # A consumer that was resting at the hold before may be at work by now.
        if run.consuming.get(operation.source) is False:
            del run.consuming[operation.source]
        perform_all(operation.get_ready, run)
        run.held_since[operation.source] = time.monotonic()
        perform_all(operation.stop, run)


@perform.register
def release(operation: Release, run: StepRun) -> None:
    session, source = run.session, operation.source
    if operation.unless_stalled and source in run.stalls.sources:
        return
    with session.shielded():
        perform_all(operation.resume, run)
    if source in run.held_since:
        seconds = time.monotonic() - run.held_since.pop(source)
        session.run.emit("source_released", source, shard=session.shard, seconds=seconds)


@perform.register
def await_inserts(operation: AwaitInserts, run: StepRun) -> None:
    await_starting_inserts(run.session)


@perform.register
def await_lull(operation: AwaitLull, run: StepRun) -> None:
    await_running_inserts(run.session, operation.table)


@perform.register
def await_inserts_before_view(operation: AwaitOlderInserts, run: StepRun) -> None:
    if operation.view not in run.settled_views:
        for view in read_relations(run.client, [operation.view]).values():
            await_older_inserts(run.session, operation.table, view.age)
        run.settled_views.add(operation.view)


@perform.register
def await_resting_consumer(operation: AwaitRest, run: StepRun) -> None:
    await_rest(run.client, operation.source)


@perform.register
def if_consuming(operation: IfConsuming, run: StepRun) -> None:
    source = operation.source
    if source not in run.consuming:
        run.consuming[source] = has_worked(run.client, source, run.session.run.created)
    perform_all(operation.then if run.consuming[source] else operation.otherwise, run)
