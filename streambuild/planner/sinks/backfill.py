"""Plans `sink backfill`, which puts a model's stored rows into a sink's outbox: all of them, or none."""

from collections.abc import Sequence

from streambuild.catalog import Catalog, Relation, Storage
from streambuild.catalog.spans import Span
from streambuild.compiler.graph import Graph, Model
from streambuild.compiler.time_columns import time_column_of
from streambuild.errors import StreamBuildError
from streambuild.planner.draft import Draft, assemble
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Gate, Plan
from streambuild.planner.sinks.built import BuiltSink, built_sinks
from streambuild.planner.sinks.captures import sink_change
from streambuild.planner.steps import StepDraft
from streambuild.project.sinks import Sink
from streambuild.sql import outbox
from streambuild.sql.ddl import Ddl, column_list, settings_clause
from streambuild.sql.quoting import identifier
from streambuild.sql.times import within
from streambuild.wording import counted

# Each block is packed in memory, and one thread keeps them in order.
_IN_SMALL_BLOCKS = {
    "max_insert_threads": 1,
    "min_insert_block_size_rows": 65_536,
    "min_insert_block_size_bytes": 32 << 20,
    "max_bytes_before_external_sort": 256 << 20,
}


def connected_sinks(graph: Graph, catalogs: Sequence[Catalog], sink: Sink) -> list[BuiltSink | None]:
    """One for each shard. None on a shard that leaves the sending to another."""
    found = [built_sinks(catalog, graph.settings.name).get(sink.name) for catalog in catalogs]
    tables = [built.table for built in found if built and built.table]
    if not tables or any(not built or list(built.missing_parts()) for built in found):
        raise StreamBuildError(
            f"The sink `{sink.name}` is not connected to a live model.",
            f"Run `streambuild build --changed`, and promote `{sink.model}` if it is virtual.",
        )
    if any(
        built and (built.record.destination, built.record.models[0]) != (sink.destination, sink.model)
        for built in found
    ):
        raise StreamBuildError(
            f"The sink `{sink.name}` has changed since it was built.",
            "Run `streambuild build --changed` first.",
        )
    return [built if built and built.table else None for built in found]


def history_of(ddl: Ddl, table: Relation, model: Model, span: Span) -> str:
    """The FROM and WHERE of a query for the rows to send."""
    storage = table.definition.storage
    rows = ddl.name(table.name) + " FINAL" * bool(storage and storage.collapses)
    if span == Span():
        return rows
    column = time_column_of(model)
    if column is None or column not in table.definition.columns:
        raise StreamBuildError(
            f"{table.name} has no time column, so its rows cannot be chosen by time.",
            f"Name one with `time_column` in the header of `{model.name}`, or send all rows.",
        )
    return f"{rows} WHERE {within(column, span)}"


def plan_backfill(
    graph: Graph, catalogs: Sequence[Catalog], sink: Sink, span: Span, rows: int, run_id: str
) -> Plan:
    drafts = [Draft(graph, catalog, run_id) for catalog in catalogs]
    model = graph.models[sink.model]
    column = time_column_of(model)
    chosen = f" where {column.name} is {span}" if column and span != Span() else ""
    for draft, built in zip(drafts, connected_sinks(graph, catalogs, sink), strict=True):
        step = draft.step(f"Queue the rows of {model.name} for {sink.name}")
        if not rows:
            draft.notes.append(f"{model.name} has no rows{chosen}.")
            continue
        if built:
            _write_step(draft, step, built, model, span)
        what = f"{counted(rows, 'row')} of {model.name}{chosen} to {sink.destination}"
        draft.changes.append(sink_change("update", sink.name, f"sends {what}", sink.guarantee, str(span)))
        message = f"This sends {what}, also those that it has sent before. That cannot be undone."
        draft.gates.append(Gate("sink", sink.name, message, sink.name))
        draft.notes.append(
            "The command ends once the rows are queued. `streambuild status` shows the backlog."
        )
    return assemble("sink backfill", drafts)


def _write_step(draft: Draft, step: StepDraft, sink: BuiltSink, model: Model, span: Span) -> None:
    assert sink.table
    ddl, shape = draft.ddl, sink.shapes[sink.details("capture").shape]
    entrance, chunks, packer = (
        draft.work(f"sink_{each}", sink.name) for each in ("rows", "chunks", "packer")
    )
    columns = column_list(column.name for column in shape.columns)
    select = f"SELECT {columns} FROM {history_of(ddl, sink.table, model, span)}"
    if shape.kind == "postgres":
        # Newer rows wait behind these, or a stored row could overwrite its own successor.
        step.prepare.append(Statement(ddl.create_view(draft.work(outbox.PAUSE, sink.name), "SELECT 1")))
        if (time := time_column_of(model)) and time in sink.table.definition.columns:
            select += f" ORDER BY {identifier(time.name)}"
    pack = outbox.capture(ddl.name(entrance), shape, f"toDateTime({draft.catalog.now})")
    step.prepare += [
        Statement(ddl.create_table(entrance, shape.columns, Storage("Null"))),
        Statement(ddl.create_table(chunks, outbox.outbox_columns(shape), outbox.OUTBOX_STORAGE)),
        Statement(ddl.create_feed(packer, chunks, pack)),
        Statement(
            f"INSERT INTO {ddl.name(entrance)} ({columns})\n{select}\n{settings_clause(_IN_SMALL_BLOCKS)}",
            slow=True,
        ),
    ]
    move = ddl.alter(chunks, f"MOVE PARTITION tuple() TO TABLE {sink.sql.table('outbox', shape.id)}")
    step.switch.append(Statement(move, guard=chunks))
