"""Moves a sink's capture to the table that is live after a step.

The capture moves while the source is held. So each new row passes it exactly once, and no replay does, since
replays fill tables that are not yet live.
"""

from collections.abc import Collection, Mapping, Sequence

from streambuild.catalog import Column, Relation, Storage
from streambuild.catalog.sinks import SinkDetails
from streambuild.compiler.sinks import Unsendable
from streambuild.frozen import frozen
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Action, Change
from streambuild.planner.refreshes import start_refreshes, stop_refreshes
from streambuild.planner.sinks.built import BuiltSink, built_sinks, recorded_shape
from streambuild.planner.steps import StepDraft
from streambuild.sql import outbox


@frozen
class Target:
    """The table that serves a model's readers after a step."""

    table: str
    columns: Sequence[Column]
    storage: Storage | None
    source: str | None
    # Set if the step swaps this work table in under that name.
    shadow: str | None = None

    @classmethod
    def of(cls, table: Relation) -> "Target":
        built = table.definition
        return cls(table.name, built.columns, built.storage, built.source)


def move_capture(
    draft: Draft,
    step: StepDraft,
    sink: BuiltSink,
    record: SinkDetails,
    target: Target | None,
    shapes: Collection[str],
) -> bool:
    """Call it once the switch is planned. `shapes` have an outbox by then. False if nothing changes."""
    capture, old = sink.part("capture"), sink.details("capture")
    statements = [draft.drop_view(capture.name)] if capture else []
    if target:
        hint = "Run `streambuild build --changed` with this sink in the project, or remove it with --prune."
        try:
            shape = recorded_shape(record, target.columns, target.storage)
        except Unsendable as fault:
            if old.table == target.table and sink.table and sink.table.marked.deployment:
                draft.notes.append(f"{sink.name} sends its present columns until its model is promoted.")
                return False
            draft.refuse(f"With {target.table}, the sink `{sink.name}` {fault.message}.", hint)
            return False
        if shape.id not in shapes:
            draft.refuse(
                f"The sink `{sink.name}` has not been built for the columns of {target.table}.", hint
            )
        if (old.table, old.shape) == (target.table, shape.id) and not target.shadow:
            return False
        details = SinkDetails(part="capture", table=target.table, shape=shape.id)
        create = draft.ddl.create_feed(
            sink.sql.name("capture"),
            sink.sql.name("outbox", shape.id),
            outbox.capture(draft.ddl.name(target.table), shape),
            draft.mark("sink", sink.name, details),
        )
        statements.append(Statement(create))
    # A first capture needs the hold too: a consumer would pass it by until its present batch ends.
    before = sink.table.built if sink.table else None
    draft.hold(step, [before.source if before else None, target.source if target else None])
    if target and not target.shadow and (table := draft.catalog.relations.get(target.table)):
        # A scheduled model has no source to hold.
        stops = stop_refreshes(draft, table)
        if stops and stops[0] not in step.checks:
            step.checks += stops
            step.after_release += start_refreshes(draft, stops)
    # Straight after the swap, and so before the new table is fed.
    shadow = target and target.shadow
    place = max((n for n, each in enumerate(step.switch, 1) if shadow and each.guard == shadow), default=0)
    step.switch[place:place] = statements
    return bool(statements)


def follow_deployment(
    draft: Draft, step: StepDraft, members: Mapping[str, Relation], leaving: Collection[str]
) -> None:
    """For a promotion or a rollback. `leaving` are the direct tables that it drops."""
    for sink in built_sinks(draft.catalog, draft.project).values():
        table = next((members[name] for name in sink.record.models if name in members), None)
        if table is None and not (
            sink.table and (sink.table.marked.deployment or sink.table.name in leaving)
        ):
            continue
        if move_capture(draft, step, sink, sink.record, Target.of(table) if table else None, sink.shapes):
            reason = f"sends the new rows of {table.name}" if table else STRANDED
            draft.changes.append(sink_change("update", sink.name, reason, sink.record.guarantee))


def disconnect_sinks(draft: Draft, step: StepDraft, doomed: Collection[str]) -> None:
    """For `destroy`, which drops these tables."""
    for sink in built_sinks(draft.catalog, draft.project).values():
        if sink.details("capture").table in doomed:
            move_capture(draft, step, sink, sink.record, None, ())
            draft.changes.append(sink_change("update", sink.name, STRANDED))


STRANDED = "its model goes, so it only delivers the rows that still wait"


def sink_change(action: Action, name: str, reason: str, guarantee: str = "", fingerprint: str = "") -> Change:
    return Change(
        action=action,
        kind="sink",
        name=name,
        relation="",
        reason=reason,
        delivery=guarantee or None,
        fingerprint=fingerprint,
    )
