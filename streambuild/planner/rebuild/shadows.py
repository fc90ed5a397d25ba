"""Plans one closure: shadows, checks, audits and the switch. Direct and virtual differ only in names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from streambuild.catalog import Column, Definition, Mark, Relation, are_typed
from streambuild.catalog.details import FeedDetails
from streambuild.compiler.graph import Model, reachable
from streambuild.planner.difference import column_diff, fingerprint, model_diff
from streambuild.planner.distributed import plan_distributed
from streambuild.planner.history.costs import check_kept_rows
from streambuild.planner.history.outline import Outline
from streambuild.planner.history.records import with_kept_rows
from streambuild.planner.operations.audits import AuditQuery
from streambuild.planner.operations.base import Deferred, ParallelGroup, Statement
from streambuild.planner.operations.definitions import Shadow
from streambuild.planner.operations.switches import Meet
from streambuild.planner.plan import Action, Change
from streambuild.planner.rebuild import dictionaries
from streambuild.planner.rebuild.closure import Closure, Naming
from streambuild.planner.rebuild.fills import Fills
from streambuild.planner.rebuild.history_guard import HistoryGuard
from streambuild.planner.rebuild.history_loss import skipped_rows
from streambuild.planner.rebuild.in_place import protection_of
from streambuild.planner.rebuild.model_checks import check_model
from streambuild.planner.rebuild.origins import keeps_emitted_rows
from streambuild.planner.rebuild.windows import choose_windows, with_outline
from streambuild.planner.repeats import deduplicating
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource
from streambuild.sql import names
from streambuild.sql.ddl import Ddl


class Rebuild:
    def __init__(
        self,
        closure: Closure,
        step: StepDraft,
        request: BuildRequest,
        outside: Outside,
        outlines: Mapping[str, Outline],
    ) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.ddl = closure.draft.ddl
        self.step = step
        self.outside = outside
        self.outlines = outlines
        usual = choose_windows(self.draft.layout, closure.models.values(), request)
        self.windows = {
            name: with_outline(self.draft.layout, model, usual[name], outlines[name])
            for name, model in closure.models.items()
        }
        closure.keeping = {name for name, window in self.windows.items() if window.division}
        self.fills = Fills(closure, step, self.windows)
        self.guard = HistoryGuard(self.fills, {name: outline.choice for name, outline in outlines.items()})
        self._marks: dict[str, Mark] = {}

    def prepare(self, reasons: dict[str, str]) -> None:
        closure, step = self.closure, self.step
        for model in closure.models.values():
            self._create_shadow(model)
        self.draft.hold(step, (model.source for model in closure.tables))
        for model in closure.tables:
            if keeping := self.fills.keeping(model):
                check_kept_rows(self.draft, model, keeping.old, keeping.division)
        self.draft.stop_if_refused()
        self.fills.plan()
        self.guard.checks.warn_of_repeats()
        skipped = skipped_rows(closure, self.fills.origins, self.windows)
        for model in closure.models.values():
            live = self.draft.layout.predecessor(model)
            mark = self._marks[model.name] = self._mark(model, live, skipped.get(model.name, 0))
            if model.storage:
                table = closure.shadow(model.name)
                record = Deferred("its mark", partial(recomment, self.ddl, table))
                view = self.draft.work("view", model.name)
                step.shadows.append(Shadow(table, view, mark, record, model.file, column_to_cut(mark)))
            elif model.dictionary:
                step.fill.append(Statement(self.ddl.remark(closure.shadow(model.name), mark)))
                # Once more, with the rows that its inputs have caught up on.
                step.checks.append(dictionaries.load_shadow(closure, model))
            assert mark.definition
            self.guard.protect(model, mark.definition, skipped.get(model.name, 0))
            check_model(closure, model)
            self._record(model, live, reasons[model.name])

    def _create_shadow(self, model: Model) -> None:
        closure, shadow = self.closure, self.closure.shadow(model.name)
        if model.dictionary:
            # Its view may read the shadows of other shards.
            self.step.prepare.append(Meet())
            dictionaries.create_shadow(closure, self.step, model)
            return
        if model.storage:
            storage = deduplicating(self.draft.layout, model, model.storage)
            create = self.ddl.create_table(shadow, model.columns, storage, comments=model.column_descriptions)
        else:
            create = self.ddl.create_view(shadow, closure.render(model.query, closure.during))
        self.step.prepare.append(
            Statement(create, file=model.file, parallel_group="tables" if model.storage else None)
        )

    def switch(self, reconnected: Sequence[Model] = (), may_stay: Collection[str] = ()) -> None:
        """Call once the views on the old tables are planned to be dropped.

        `reconnected` get only a view. The views in `may_stay` are not created if they are unchanged.
        """
        closure, draft, switch = self.closure, self.draft, self.step.switch
        switch += [
            replace(
                draft.swap_in(closure.shadow(model.name), closure.final(model.name)), parallel_group="swaps"
            )
            for model in closure.tables
        ]
        for model in closure.models.values():
            if model.dictionary:
                dictionaries.switch_dictionary(closure, self.step, model)
            elif not model.storage:
                create = partial(
                    self.ddl.create_view, select=closure.live_select(model), mark=self._marks[model.name]
                )
                switch += draft.put(closure.final(model.name), create)
                switch += draft.describe_columns(closure.final(model.name), _comments(model))
        # Children first, so that no row reaches a table that cannot yet pass it on.
        fed = [*closure.tables, *reconnected]
        in_order = [*(m for m in reversed(fed) if m.is_streaming), *(m for m in fed if m.schedule)]
        switch += [self._connect(model, may_stay) for model in in_order]
        switch += self.fills.inputs.after_switch
        for name, mark in self._marks.items():
            if mark.definition and not closure.deployment:
                plan_distributed(draft, self.step, name, mark.definition, closure=closure)

    def _connect(self, model: Model, may_stay: Collection[str]) -> Statement:
        closure = self.closure
        name = names.feed(model.name, closure.deployment)
        create = self.ddl.create_feed(
            name,
            closure.final(model.name),
            closure.live_select(model),
            feed_mark(closure, model),
            model.schedule,
            map(self._feed_of, self.draft.graph.scheduled_inputs(model)) if model.schedule else (),
        )
        needs_order = not model.is_streaming or self.draft.why_inexact(model.source or "")
        group: ParallelGroup | None = None if needs_order else "views"
        return Statement(
            create, file=model.file, parallel_group=group, renews=name if name in may_stay else None
        )

    def _feed_of(self, name: str) -> str:
        is_built = name in self.closure.models
        return names.feed(
            name, self.closure.deployment if is_built else self.draft.layout.live[name].marked.deployment
        )

    def _mark(self, model: Model, live: Relation | None, skipped: int) -> Mark:
        window, lookups = self.windows[model.name], self.outside.lookups
        arrivals = self.draft.catalog.arrivals_at(model.source)
        origin = self.fills.origins.get(model.name)
        definition = replace(
            plain_definition(self.closure, model),
            lookups={
                name: lookups[name].digest for name in model.inputs if name in lookups and model.is_streaming
            },
            windowed=window.drops_history or bool(window.seeded and live and live.definition.windowed),
            since=window.since,
            skipped=skipped,
            repeats=arrivals.repeated_rows,
            skipped_since=arrivals.missing(window.since) if window.since else 0,
            history=self.outlines[model.name].choice.history,
        )
        keeping = self.fills.keeping(model)
        if origin and not (keeping and keeping.division.span is None):
            definition = self._with_origin(definition, origin.name)
        if keeping and window.seeded:
            was_beyond = keeping.old.definition.beyond_source
            definition = replace(definition, beyond_source=definition.beyond_source or was_beyond)
        elif keeping and model.is_streaming:
            choice = self.outlines[model.name].choice
            definition = with_kept_rows(definition, model, keeping.old, keeping.division, choice, arrivals)
        return Mark(self.draft.project, "model", model.name, self.closure.deployment, definition)

    def _with_origin(self, definition: Definition, name: str) -> Definition:
        """A model that is filled from another has that one's past."""
        live = self.draft.layout.live.get(name)
        parent = self._marks[name].definition if name in self._marks else live.definition if live else None
        if parent is None:
            return definition
        is_merged = bool(parent.storage and (parent.storage.collapses or parent.storage.ttl))
        return replace(
            definition,
            beyond_source=parent.beyond_source or not parent.anchor,
            from_merged_rows=parent.from_merged_rows or is_merged,
        )

    def _record(self, model: Model, live: Relation | None, reason: str) -> None:
        taken = self.draft.catalog.relations.get(model.relation)
        action: Action = "stage" if self.closure.deployment else "replace" if live or taken else "create"
        edited = live is not None and not live.definition.fingerprint.startswith(model.fingerprint)
        old = (
            live.definition.columns
            if live
            else taken.columns
            if taken and are_typed(model.columns)
            else model.columns
        )
        window, origin = self.windows[model.name], self.fills.origins.get(model.name)
        self.draft.changes.append(
            Change(
                action=action,
                kind=model.kind,
                name=model.name,
                relation=model.relation,
                pipeline=model.pipeline,
                reason=reason,
                column_diff=column_diff(old, model.columns),
                sql_diff=model_diff(live.definition, model) if live and edited else (),
                replay=window.explanation,
                history=self.outlines[model.name].describe(
                    window.division, origin.name if origin else model.driving
                ),
                fingerprint=fingerprint(model),
            )
        )

    def audits(self, naming: Naming) -> list[AuditQuery]:
        """Those that read a model of the closure. `naming` gives the table to read for each."""
        closure, layout = self.closure, self.draft.layout
        views = {name: model.inputs for name, model in closure.models.items() if model.kind == "view"}
        queries = []
        for audit in self.draft.graph.audits:
            if closure.models.keys().isdisjoint(audit.inputs):
                continue
            absent = [
                name
                for name in audit.inputs
                if name not in closure.models
                and name not in layout.live
                and name not in closure.known_sources
            ]
            if audit.warmup or absent:
                why = f"`{absent[0]}` is not built" if absent else "it has a warm-up"
                self.draft.notes.append(f"The audit {audit.name} is not run by this build: {why}.")
                continue
            # Over several shards, a view is computed from its inputs.
            tables = {name: naming(name) for name in reachable(audit.inputs, views)}
            sql = audit.query.render(partial(layout.bind_reader, overrides=tables))
            spans_shards = self.draft.graph.settings.cluster is not None
            queries.append(AuditQuery(audit.name, sql, audit.severity, audit.file, audit.line, spans_shards))
        return queries


def _comments(model: Model) -> Mapping[str, str]:
    """Behind a star, a described column may not exist, and the switch must not fail on that."""
    named = {column.name for column in model.columns if model.takes_comments}
    return {name: text for name, text in model.column_descriptions.items() if name in named}


def plain_definition(closure: Closure, model: Model) -> Definition:
    """What a model's mark says, whichever way its table got its rows."""
    draft = closure.draft
    driver = draft.graph.sources.get(model.driving or "")
    return Definition(
        pipeline=model.pipeline,
        relation=model.relation,
        fingerprint=fingerprint(model),
        query=model.query.text,
        columns=model.columns,
        storage=model.storage,
        driving=model.driving,
        source=model.source,
        passed_times=model.passed_times,
        reads=_reads(closure, model),
        protection=protection_of(draft, model),
        built_at=draft.catalog.now,
        anchor=keeps_emitted_rows(model),
        gate=draft.relay_generation(driver) if isinstance(driver, AdoptedSource) else None,
        backfills=model.backfills,
        comments=_comments(model),
        dictionary=model.dictionary,
        entries=names.entries(model.name, draft.run_id) if model.dictionary else None,
    )


def feed_mark(closure: Closure, model: Model) -> Mark:
    details = FeedDetails(target=closure.final(model.name), reads=tuple(_reads(closure, model).values()))
    return Mark(closure.draft.project, "feed", model.name, closure.deployment, details=details)


def _reads(closure: Closure, model: Model) -> dict[str, str]:
    return {name: (closure.stream if name == model.driving else closure.final)(name) for name in model.inputs}


def column_to_cut(mark: Mark) -> Column | None:
    kept = mark.definition.kept if mark.definition else None
    if (
        not (mark.definition and kept)
        or kept.current is None
        or any(span.end is None for span in kept.current)
    ):
        return None
    return next((column for column in mark.definition.columns if column.name == kept.time_column), None)


def recomment(ddl: Ddl, table: str, comment: str) -> str:
    return ddl.alter(table, f"MODIFY COMMENT {comment}")
