"""Plans the sinks of a build: first their parts, then their captures with the models, and last what goes."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from streambuild.catalog.sinks import Shape, SinkDetails
from streambuild.compiler.graph import Graph
from streambuild.compiler.selectors import select
from streambuild.compiler.sinks import Unsendable, shape_for
from streambuild.frozen import frozen
from streambuild.planner.draft import Draft
from streambuild.planner.operations.base import Statement
from streambuild.planner.plan import Gate
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.sinks.built import BuiltSink, built_sinks
from streambuild.planner.sinks.captures import STRANDED, Target, move_capture, sink_change
from streambuild.planner.sinks.parts import SinkParts, drop_parts
from streambuild.planner.steps import StepDraft
from streambuild.project.sinks import KafkaSink, Sink
from streambuild.sql.query import subquery
from streambuild.sql.quoting import literal
from streambuild.wording import counted

# The oldest that has been run. The sender needs a refreshable view that appends.
FIRST_VERSION = (25, 8)
FIRST_VERSION_WITH_MESSAGE_KEYS = (26, 7)


def _covered_sinks(graph: Graph, request: BuildRequest, rebuilt: Collection[str]) -> list[Sink]:
    """Those whose model is selected or rebuilt."""
    models = {*rebuilt, *(select(graph, request.select) if request.select else graph.models)}
    return [sink for sink in graph.sinks.values() if sink.model in models]


def record_of(sink: Sink, built: BuiltSink, renamed_from: str | None) -> SinkDetails:
    is_same = not {sink.model, renamed_from}.isdisjoint(built.record.models)
    former = (renamed_from, *built.record.models) if is_same else (renamed_from,)
    return SinkDetails(
        kind=sink.kind,
        destination=sink.destination,
        guarantee=sink.guarantee,
        models=tuple(dict.fromkeys(filter(None, (sink.model, *former)))),
        chosen=sink.columns,
        key=sink.key,
    )


@frozen
class SinkBuild:
    """One shard's part. Plan it after the models, although `setup` runs before them."""

    draft: Draft
    request: BuildRequest
    outside: Outside
    # Counted from 0.
    shard: int
    rebuilt: Collection[str]
    direct_closure: Closure
    setup: StepDraft
    direct: StepDraft
    removal: StepDraft

    def plan(self) -> None:
        draft = self.draft
        built = built_sinks(draft.catalog, draft.project)
        for sink in _covered_sinks(draft.graph, self.request, self.rebuilt):
            self._plan_sink(sink, built.pop(sink.name, BuiltSink(draft.catalog, sink.name, {})))
        for name, other in built.items():
            if name not in draft.graph.sinks and self.request.prune:
                self._remove(other)
                continue
            self._follow(other)
            if name not in draft.graph.sinks:
                state = "still sending" if other.part("capture") else "it takes no new rows"
                reason = f"no longer in the project, but {state}; --prune removes it"
                draft.changes.append(sink_change("keep", name, reason))

    def _plan_sink(self, sink: Sink, built: BuiltSink) -> None:
        draft, model = self.draft, self.draft.graph.models[sink.model]
        self._check(sink, built)
        record = record_of(sink, built, model.renamed_from)
        needed = {shape.id: shape for shape in self._needed_shapes(sink, record)}
        # The shape that is captured now gets rows until the switch.
        in_use = {built.details("capture").shape, *(key for key in built.shapes if built.backlog(key))}
        kept = {key: shape for key, shape in built.shapes.items() if key in in_use} | needed
        parts = SinkParts(draft, self.setup, sink, built, f"{draft.run_id}/{self.shard}/{sink.name}")
        parts.plan(record, kept, self.outside.secret_digests.get(sink.name))
        target, reasons = self._target(record), parts.reasons
        # Every shard has all rows of a model that no stream drives.
        is_copy = self.shard > 0 and not draft.layout.is_sharded(model.name)
        if move_capture(draft, self.direct, built, record, None if is_copy else target, kept):
            reasons.append("goes on with the new rows" if built.part("capture") else "starts again from now")
        if unused := built.shapes.keys() - kept.keys():
            drop_parts(draft, self.removal, built, unused)
            reasons.append("drops the outbox of its earlier columns")
        route = f"sends {model.name} to {sink.destination}"
        if not built.parts:
            start = "from now on" if target else "once that is promoted"
            change = sink_change(
                "create", sink.name, f"{route}, {start}", sink.guarantee, " ".join(parts.links)
            )
        else:
            reason = "; ".join(dict.fromkeys([route, *reasons]))
            change = sink_change(
                "update" if reasons else "keep", sink.name, reason, sink.guarantee, " ".join(parts.links)
            )
        draft.changes.append(change)
        if change.action != "keep":
            draft.protect([model.pipeline])
        self._add_remarks(sink, built)
        if isinstance(sink, KafkaSink) and parts.has_replaced_link and built.backlog():
            draft.notes.append(
                f"If a batch of {sink.name} is waiting for a silent broker, this waits with it, for up to "
                "five minutes. No source is held meanwhile."
            )

    def _check(self, sink: Sink, built: BuiltSink) -> None:
        draft, source = self.draft, self.draft.graph.models[sink.model].source
        has_key = isinstance(sink, KafkaSink) and sink.key
        first = FIRST_VERSION_WITH_MESSAGE_KEYS if has_key else FIRST_VERSION
        if draft.catalog.version < first:
            message = "The {}sink `{}` needs ClickHouse {}.{} or later; this is {}.{}."
            message = message.format(
                "`key` of the " if has_key else "", sink.name, *first, *draft.catalog.version
            )
            draft.refuse(message, "Upgrade the server.", sink.file, sink.line)
        if reason := draft.why_inexact(source or ""):
            message = f"The sink `{sink.name}` could skip rows in a build: {reason}."
            draft.refuse(message, "Give it `enabled: false` on this target.", sink.file, sink.line)
        if built.record.kind not in ("", sink.kind):
            message = (
                f"`{sink.name}` is built as a {built.record.kind} sink, and a sink cannot change its kind."
            )
            draft.refuse(message, "Give it another name. --prune removes the old one.", sink.file, sink.line)
        draft.stop_if_refused()

    def _add_remarks(self, sink: Sink, built: BuiltSink) -> None:
        draft, storage = self.draft, self.draft.graph.models[sink.model].storage
        if storage and storage.collapses and sink.kind != "postgres" and not built.parts:
            draft.notes.append(
                f"{sink.name} sends the rows of {sink.model} as they arrive, "
                f"before its {storage.family} merges them."
            )
        feed = draft.layout.feeds.get(built.table.name) if built.table else None
        if feed and any(change.action == "drop" and change.relation == feed.name for change in draft.changes):
            draft.warnings.append(
                f"{sink.name} gets no rows until you promote. `streambuild sink backfill` can then send them."
            )

    def _needed_shapes(self, sink: Sink, record: SinkDetails) -> Iterator[Shape]:
        """Also those of the deployments, so that a promotion or a rollback needs no secret."""
        draft, model = self.draft, self.draft.graph.models[sink.model]
        tables = [t for t in draft.catalog.marked("model", draft.project) if t.marked.name in record.models]
        if model.name in self.rebuilt or not tables:
            yield shape_for(sink, model.columns, model.storage)
        for table in tables:
            if table.marked.deployment or model.name not in self.direct_closure.models:
                with suppress(Unsendable):
                    yield shape_for(sink, table.definition.columns, table.definition.storage)

    def _target(self, record: SinkDetails) -> Target | None:
        closure, live = self.direct_closure, self.draft.layout.live
        for model in closure.models.values():
            # A new model may have taken one of the former names.
            if record.models[:1] in ((model.name,), (model.renamed_from,)):
                shadow = closure.shadow(model.name)
                return Target(model.relation, model.columns, model.storage, model.source, shadow)
        dropped = {change.relation for change in self.draft.changes if change.action == "drop"}
        dropped |= {model.relation for model in closure.models.values()}
        former = [name for name in record.models[1:] if name not in self.draft.graph.models]
        tables = (live[name] for name in (*record.models[:1], *former) if name in live)
        return next((Target.of(table) for table in tables if table.name not in dropped), None)

    def _follow(self, sink: BuiltSink) -> None:
        """For a sink that this build does not cover, but whose table it may replace or drop."""
        target = self._target(sink.record)
        if sink.part("capture") and move_capture(
            self.draft, self.direct, sink, sink.record, target, sink.shapes
        ):
            reason = "goes on with the new rows" if target else STRANDED
            self.draft.changes.append(sink_change("update", sink.name, reason, sink.record.guarantee))

    def _remove(self, sink: BuiltSink) -> None:
        """A sink with a backlog goes in two builds, so that it can deliver that first."""
        draft, backlog = self.draft, sink.backlog()
        draft.protect(relations=filter(None, [sink.table]))
        was_connected = move_capture(draft, self.direct, sink, sink.record, None, ())
        if was_connected and backlog:
            reason = "no longer in the project; it delivers what waits, and the next --prune removes it"
            draft.changes.append(sink_change("update", sink.name, reason))
            return
        if backlog:
            message = f"{counted(backlog, 'row')} of this sink never reached {sink.record.destination}."
            draft.gates.append(Gate("history_loss", sink.name, message))
        elif was_connected and not list(sink.missing_parts()):
            message = f"Rows reached {sink.name} meanwhile. Run this again once it has delivered them"
            check = f"SELECT throwIf(sum(rows) > 0, {literal(message)}) FROM {subquery(sink.sql.backlog)}"
            self.removal.prepare.append(Statement(check))
        drop_parts(draft, self.removal, sink)
        draft.changes.append(sink_change("drop", sink.name, "no longer in the project"))
