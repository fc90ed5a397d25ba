"""Plans one closure: shadows, checks, audits and the switch. Direct and virtual differ only in names."""

from dataclasses import asdict, replace
from functools import partial

from streambuild.catalog import Definition, Mark, Relation
from streambuild.catalog.details import FeedDetails
from streambuild.compiler.graph import Model
from streambuild.compiler.listing import refresh_schedule
from streambuild.planner.difference import column_diff, fingerprint, sql_diff
from streambuild.planner.distributed import plan_distributed
from streambuild.planner.draft import Draft
from streambuild.planner.operations.audits import AuditQuery
from streambuild.planner.operations.base import Deferred, Statement
from streambuild.planner.operations.definitions import Shadow
from streambuild.planner.plan import Action, Change, Gate
from streambuild.planner.rebuild.closure import Closure, Naming
from streambuild.planner.rebuild.fills import Fills
from streambuild.planner.rebuild.history_checks import HistoryChecks
from streambuild.planner.rebuild.history_loss import skipped_rows, weigh_loss
from streambuild.planner.rebuild.model_checks import check_model
from streambuild.planner.rebuild.origins import keeps_emitted_rows
from streambuild.planner.rebuild.windows import Window, choose_windows
from streambuild.planner.repeats import deduplicating
from streambuild.planner.request import BuildRequest, Outside
from streambuild.planner.steps import StepDraft
from streambuild.project.sources import AdoptedSource
from streambuild.sql import names
from streambuild.sql.ddl import Ddl


class Rebuild:
    def __init__(self, closure: Closure, step: StepDraft, request: BuildRequest, outside: Outside) -> None:
        self.closure = closure
        self.draft = closure.draft
        self.ddl = closure.draft.ddl
        self.step = step
        self.outside = outside
        self.windows = choose_windows(self.draft.layout, closure.models.values(), request)
        self.fills = Fills(closure, step, self.windows)
        self.checks = HistoryChecks(closure, step, self.fills.origins)
        # Model to the rows of its source that it would stop reflecting.
        self.lost: dict[str, int] = {}
        self._marks: dict[str, Mark] = {}

    def prepare(self, reasons: dict[str, str]) -> None:
        closure, step = self.closure, self.step
        for model in closure.tables:
            assert model.storage
            create = self.ddl.create_table(
                closure.shadow(model.name),
                model.columns,
                deduplicating(self.draft.layout, model, model.storage),
            )
            step.prepare.append(Statement(create, file=model.file))
        self.draft.hold(step, (model.source for model in closure.tables))
        self.fills.plan()
        self.checks.warn_of_repeats()
        skipped = skipped_rows(closure, self.fills.origins, self.windows)
        for model in closure.models.values():
            live = self.predecessor(model)
            mark = self._marks[model.name] = self._mark(model, live, skipped.get(model.name, 0))
            if model.storage:
                table = closure.shadow(model.name)
                record = Deferred("its mark", partial(_recomment, self.ddl, table))
                step.shadows.append(
                    Shadow(table, self.draft.work("view", model.name), mark, record, model.file)
                )
            else:
                # Only to have the server accept it on the new tables.
                view = self.ddl.create_view(
                    closure.shadow(model.name), closure.render(model.query, closure.during)
                )
                step.fill.append(Statement(view, file=model.file))
            self._guard_history(model, live, skipped.get(model.name, 0))
            check_model(closure, model)
            self._record(model, live, reasons[model.name])

    def switch(self) -> None:
        """Call once the views on the old tables are planned to be dropped."""
        closure, draft, switch = self.closure, self.draft, self.step.switch
        switch += [
            draft.swap_in(closure.shadow(model.name), closure.final(model.name)) for model in closure.tables
        ]
        for model in closure.models.values():
            if not model.storage:
                create = partial(
                    self.ddl.create_view, select=closure.live_select(model), mark=self._marks[model.name]
                )
                switch += draft.put(closure.final(model.name), create)
        # Children first, so that no row reaches a table that cannot yet pass it on.
        switch += [Statement(self.create_feed(model), file=model.file) for model in reversed(closure.tables)]
        switch += self.fills.inputs.after_switch
        for name, mark in self._marks.items():
            if mark.definition and not closure.deployment:
                plan_distributed(draft, self.step, name, mark.definition)

    def create_feed(self, model: Model) -> str:
        closure = self.closure
        details = FeedDetails(target=closure.final(model.name), reads=tuple(self._reads(model).values()))
        mark = Mark(self.draft.project, "feed", model.name, closure.deployment, details=details)
        name = names.feed(model.name, closure.deployment)
        return self.ddl.create_feed(
            name,
            closure.final(model.name),
            closure.live_select(model),
            mark,
            refresh_schedule(self.draft.graph, model),
        )

    def predecessor(self, model: Model) -> Relation | None:
        """A renamed model that keeps its relation name succeeds the table of that name."""
        holder = self.draft.catalog.relations.get(model.relation)
        if model.mode == "direct" and holder and self.draft.owns(holder) and holder.marked.definition:
            return holder
        return self.draft.layout.live.get(model.name)

    def _reads(self, model: Model) -> dict[str, str]:
        return {
            name: (self.closure.stream if name == model.driving else self.closure.final)(name)
            for name in model.inputs
        }

    def _mark(self, model: Model, live: Relation | None, skipped: int) -> Mark:
        window, lookups = self.windows[model.name], self.outside.lookups
        arrivals = self.draft.catalog.arrivals_at(model.source)
        driver = self.draft.graph.sources.get(model.driving or "")
        definition = Definition(
            pipeline=model.pipeline,
            relation=model.relation,
            fingerprint=fingerprint(self.draft.graph, model),
            query=model.query.text,
            columns=model.columns,
            storage=model.storage,
            driving=model.driving,
            source=model.source,
            passed_times=model.passed_times,
            reads=self._reads(model),
            lookups={
                name: lookups[name].digest for name in model.inputs if name in lookups and model.storage
            },
            protection=_protection(self.draft, model),
            built_at=self.draft.catalog.now,
            anchor=keeps_emitted_rows(model),
            windowed=window.drops_history or bool(window.seeded and live and live.definition.windowed),
            since=window.since,
            skipped=skipped,
            repeats=arrivals.repeated_rows,
            skipped_since=arrivals.missing(window.since) if window.since else 0,
            gate=self.draft.relay_generation(driver) if isinstance(driver, AdoptedSource) else None,
        )
        return Mark(self.draft.project, "model", model.name, self.closure.deployment, definition)

    def _guard_history(self, model: Model, live: Relation | None, skipped: int) -> None:
        wanted, taken = self._marks[model.name].definition, self.draft.catalog.relations.get(model.relation)
        assert wanted
        if live:
            self._weigh_history(model, live, skipped)
        if (old := live or taken) and old.additions:
            self.draft.warnings.append(
                f"The new table of {model.name} will lack what was added to {old.name} by hand: "
                f"{', '.join(old.additions)}."
            )
        if model.name in self.lost:
            return
        self.checks.compare_with_parent(model, skipped)
        # A staged table replaces nothing until it is promoted, and is proved then.
        if live and not self.closure.deployment:
            self.checks.replace_own(model, live, wanted)
        elif taken and not (self.closure.deployment or self.draft.owns(taken)):
            self.checks.take_over(model, taken, wanted)

    def _weigh_history(self, model: Model, live: Relation, skipped: int) -> None:
        loss = weigh_loss(self.closure, model, live, skipped, self.windows[model.name])
        if loss is None:
            return
        self.lost[model.name], message = loss
        if self.closure.deployment:
            self.draft.warnings.append(
                f"{model.name}: {message} The deployment will not be ready to promote."
            )
        else:
            self.draft.gates.append(Gate("history_loss", model.name, message))

    def _record(self, model: Model, live: Relation | None, reason: str) -> None:
        taken = self.draft.catalog.relations.get(model.relation)
        action: Action = "stage" if self.closure.deployment else "replace" if live or taken else "create"
        edited = live is not None and not live.definition.fingerprint.startswith(model.fingerprint)
        old = live.definition.columns if live else taken.columns if taken else model.columns
        window = self.windows.get(model.name, Window())
        self.draft.changes.append(
            Change(
                action=action,
                kind=model.kind,
                name=model.name,
                relation=model.relation,
                pipeline=model.pipeline,
                reason=reason,
                column_diff=column_diff(old, model.columns),
                sql_diff=sql_diff(live.definition, model.query.text, model.storage)
                if live and edited
                else (),
                replay=window.explanation,
                fingerprint=fingerprint(self.draft.graph, model),
            )
        )

    def audits(self, naming: Naming) -> list[AuditQuery]:
        """Those that read a model of the closure. `naming` gives the table to read for each."""
        closure, layout = self.closure, self.draft.layout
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
            behind = (closure.models[name].inputs for name in audit.inputs if name in closure.models)
            tables = {name: naming(name) for name in set(audit.inputs).union(*behind)}
            sql = audit.query.render(partial(layout.bind_reader, overrides=tables))
            spans_shards = self.draft.graph.settings.cluster is not None
            queries.append(AuditQuery(audit.name, sql, audit.severity, audit.file, audit.line, spans_shards))
        return queries


def record_protection(draft: Draft, step: StepDraft, model: Model, live: Relation) -> None:
    """Keeps an unchanged model's mark up to date, so that its protection outlives the folder."""
    current = replace(live.definition, pipeline=model.pipeline, protection=_protection(draft, model))
    if current != live.definition:
        step.prepare.append(Statement(draft.ddl.remark(live.name, replace(live.marked, definition=current))))
        if current.pipeline != live.definition.pipeline:
            draft.protect(relations=[live])
        reason = "its pipeline and protection are recorded; no rows change"
        draft.changes.append(
            Change(
                action="update",
                kind=model.kind,
                name=model.name,
                relation=live.name,
                pipeline=model.pipeline,
                reason=reason,
            )
        )


def _recomment(ddl: Ddl, table: str, comment: str) -> str:
    return ddl.alter(table, f"MODIFY COMMENT {comment}")


def _protection(draft: Draft, model: Model) -> dict[str, str] | None:
    protection = draft.graph.pipelines[model.pipeline].protection
    return asdict(protection) if protection else None
