"""Plans a take-over on one shard: its sources, the cutover, and the marks that make the tables ours."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from streambuild.catalog import Arrivals, Catalog, Definition, Mark, Relation
from streambuild.compiler.graph import Model
from streambuild.compiler.time_columns import time_column_of
from streambuild.planner.dependents import refuse_dependents
from streambuild.planner.draft import Draft
from streambuild.planner.history.choices import Choice
from streambuild.planner.history.division import Division
from streambuild.planner.history.records import with_kept_rows
from streambuild.planner.operations.base import Deferred
from streambuild.planner.operations.definitions import RecordDefinitions, Shadow
from streambuild.planner.plan import Change, Gate
from streambuild.planner.rebuild.closure import Closure
from streambuild.planner.rebuild.model_checks import check_model
from streambuild.planner.rebuild.shadows import column_to_cut, plain_definition, recomment
from streambuild.planner.request import Outside
from streambuild.planner.sources.adopted import plan_relay
from streambuild.planner.sources.managed import ManagedSource
from streambuild.planner.sources.tally import plan_tally
from streambuild.planner.take_over.cutover import Cutover
from streambuild.planner.take_over.matching import Handover, refuse_misfits
from streambuild.project.sources import AdoptedSource, KafkaSource
from streambuild.sql import names
from streambuild.sql.quoting import identifier
from streambuild.sql.stored import read_table
from streambuild.wording import counted


def plan_handover(draft: Draft, handover: Handover, others: Mapping[str, Model], outside: Outside) -> Catalog:
    """Returns a catalog in which the tables are models already, to plan the `others` on. Those are views."""
    refuse_misfits(draft, handover)
    _refuse_readers_of_views(draft, handover, others)
    draft.stop_if_refused()
    graph, models = draft.graph, handover.models
    setup, cutover, finish = map(draft.step, ("Prepare sources", "Take over", "Record the tables"))
    consumers = []
    for name in dict.fromkeys(model.driving or "" for model in models.values()):
        source = graph.sources.get(name)
        if isinstance(source, AdoptedSource):
            plan_relay(draft, source, models, setup, finish)
        elif isinstance(source, KafkaSource) and name in handover.consumers:
            consumers.append(managed := ManagedSource(draft, source, outside))
            draft.claim(names.feed(name), "ingest")
            if not managed.raw:
                managed.create_landing(setup, source.relation)
            plan_tally(draft, setup, source, covers_everything=True)
            managed.record(
                "create", f"lands {source.topics_in_words} from where the group {managed.group} stands"
            )
    draft.stop_if_refused()
    closure = Closure(draft, {**others, **models}, None)
    marks = {name: _mark(closure, model, handover.tables.get(name)) for name, model in models.items()}
    Cutover(closure, handover, consumers, marks).plan(cutover)
    finish.prepare.append(
        RecordDefinitions(tuple(_to_record(draft, models[name], marks[name]) for name in marks))
    )
    for model in models.values():
        check_model(closure, model)
    draft.protect(model.pipeline for model in models.values())
    _describe(draft, handover)
    return _afterwards(draft.catalog, handover, marks)


def _refuse_readers_of_views(draft: Draft, handover: Handover, others: Mapping[str, Model]) -> None:
    """A materialized view can be read like its table, but its name goes with it."""
    leaving = {view.place.name for view in handover.views.values()}
    gone = {view.place.name for view in handover.views.values() if view.target}
    refuse_dependents(draft, gone, leaving | {model.relation for model in others.values()})


def _mark(closure: Closure, model: Model, table: Relation | None) -> Mark:
    definition: Definition = plain_definition(closure, model)
    if table:
        definition = replace(definition, comments=read_table(table.statement).column_comments)
        division, choice = Division(time_column_of(model), None), Choice("forward_only")
        definition = with_kept_rows(
            replace(definition, history=choice.history), model, table, division, choice, Arrivals()
        )
    return Mark(closure.draft.project, "model", model.name, None, definition)


def _to_record(draft: Draft, model: Model, mark: Mark) -> Shadow:
    record = Deferred("its mark", partial(recomment, draft.ddl, model.relation))
    return Shadow(model.relation, names.feed(model.name), mark, record, model.file, column_to_cut(mark))


def _describe(draft: Draft, handover: Handover) -> None:
    for source, consumer in handover.consumers.items():
        reason = f"hand-written consumer; {names.kafka(source)} goes on in its group"
        draft.changes.append(
            Change(action="replace", kind="source", name=source, relation=consumer.name, reason=reason)
        )
    for name, model in handover.models.items():
        change = partial(Change, name=name, pipeline=model.pipeline, fingerprint=model.fingerprint)
        view, table = handover.views.get(name), handover.tables.get(name)
        rows = counted(table.rows or 0, "row") if table else ""
        if view:
            reason = f"hand-written view; {names.feed(name)} takes its place"
            if handover.is_inner(model):
                reason = f"hand-written view with an inner table; it becomes a table with the same {rows}"
            draft.changes.append(
                change(action="replace", kind="view", relation=view.place.name, reason=reason)
            )
        if table is None:
            reason = f"passes its rows on to {draft.graph.models[model.into or ''].relation}"
            draft.changes.append(
                change(action="create", kind="table", relation=model.relation, reason=reason)
            )
        elif not handover.is_inner(model):
            reason = f"taken over as it is, with its {rows}"
            draft.changes.append(
                change(action="update", kind="table", relation=model.relation, reason=reason)
            )
    if gone := [view.place.name for view in handover.views.values() if view.target]:
        draft.notes.append(
            f"A query that reads {', '.join(gone)} by that name must read the view's table from now on."
        )
    if defined := [
        view.place.name for view in handover.views.values() if " SQL SECURITY DEFINER " in view.statement
    ]:
        draft.warnings.append(
            f"The views that replace {', '.join(defined)} have no DEFINER. A user who inserts into "
            f"their inputs needs SELECT on {draft.catalog.database}.* from now on, or the insert fails."
        )
    for model in filter(handover.is_inner, handover.models.values()):
        if parent := draft.graph.models.get(model.driving or ""):
            draft.warnings.append(
                f"{model.relation} would miss rows that are inserted straight into {parent.relation} or "
                f"a model before it during the switch. Pause any such writer. Those of {model.source} go on."
            )
    adopted = draft.graph.sources_of(AdoptedSource)
    if written := sorted(
        {adopted[m.source].relation for m in handover.models.values() if m.source and m.source in adopted}
    ):
        draft.warnings.append(
            f"A user who inserts into {', '.join(written)} needs SELECT on StreamBuild's tables too, or each "
            f"insert fails. First run: GRANT SELECT ON {identifier(draft.catalog.database)}.* TO <that user>"
        )
    objects = counted(len(handover.views) + len(handover.consumers), "hand-written object")
    message = f"The build replaces {objects}, and takes over {counted(len(handover.tables), 'table')}."
    draft.gates.append(Gate("take_over", draft.catalog.database, message))


def _afterwards(catalog: Catalog, handover: Handover, marks: Mapping[str, Mark]) -> Catalog:
    gone = {view.place.name for view in handover.views.values()}
    relations = {name: relation for name, relation in catalog.relations.items() if name not in gone}
    for name, model in handover.models.items():
        table = handover.tables.get(name) or Relation(name="", engine="Null", columns=model.columns)
        relations[model.relation] = replace(table, name=model.relation, mark=marks[name])
    dependents = (it for it in catalog.dependents if it.database != catalog.database or it.name not in gone)
    return replace(catalog, relations=relations, dependents=tuple(dependents))
