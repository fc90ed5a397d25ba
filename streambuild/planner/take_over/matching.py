"""Finds the hand-written tables, views and consumers that a project's models and sources stand for."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from streambuild.catalog import Relation, Storage
from streambuild.compiler.graph import Graph, Model, reachable
from streambuild.planner.draft import Draft
from streambuild.planner.request import BuildRequest
from streambuild.planner.sources.drift import consumer_settings
from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.sql.ddl import storage_lines
from streambuild.sql.engines import same_expression
from streambuild.sql.stored import (
    ADDED_SETTINGS,
    Place,
    StoredView,
    handwritten_views,
    inner_table,
    read_table,
)


@dataclass
class Handover:
    """What one shard hands over. All but `consumers` are by the name of the model."""

    # Each after its inputs.
    models: dict[str, Model] = field(default_factory=dict)
    # The table that holds its rows, which may be a view's inner table. A model with `into` has none.
    tables: dict[str, Relation] = field(default_factory=dict)
    # The view whose work it goes on with. A model that joins others in a table may have none.
    views: dict[str, StoredView] = field(default_factory=dict)
    # Source to the Kafka table that reads its topics in its group.
    consumers: dict[str, Relation] = field(default_factory=dict)

    def is_inner(self, model: Model) -> bool:
        return model.name in self.tables and self.tables[model.name].name != model.relation


def find_handover(draft: Draft, request: BuildRequest, selected: Collection[str]) -> Handover:
    """Empty unless a forward-only model has the name of a table that a hand-written view fills like it."""
    graph, catalog = draft.graph, draft.catalog
    views = handwritten_views(draft.catalog)
    consumers = dict(_consumers(draft)) if views else {}
    found = Handover()
    for model in graph.models.values() if views else ():
        holder = catalog.relations.get(model.relation)
        is_kept = (request.history or model.history) == "forward_only"
        if not (holder and holder.mark is None and model.is_streaming and model.mode == "direct" and is_kept):
            continue
        unclaimed = [
            view
            for view in views
            if view.fills == (catalog.database, holder.name) and view.place.database == catalog.database
        ]
        sharing = [graph.models[name] for name in (model.name, *model.fillers)]
        claimed = {}
        for each in sharing:
            read = _old_input(draft, each, consumers)
            if view := next((view for view in unclaimed if view.driving == read), None):
                claimed[each.name] = view
                unclaimed.remove(view)
        if claimed:
            inner = inner_table(holder.name, holder.uuid, catalog.relations)
            found.tables[model.name] = catalog.relations[inner] if inner else holder
            found.models |= {each.name: each for each in sharing}
            found.views |= claimed
    return _narrowed(draft, replace(found, consumers=consumers), selected)


def _consumers(draft: Draft) -> Iterator[tuple[str, Relation]]:
    catalog = draft.catalog
    tables = [table for table in catalog.relations.values() if table.engine == "Kafka" and not table.mark]
    for name, source in draft.graph.sources_of(KafkaSource).items():
        kafka, raw = map(catalog.relations.get, (names.kafka(name), names.raw(name)))
        if (kafka and kafka.mark) or (raw and not draft.owns(raw)):
            continue
        for table in tables:
            live = consumer_settings(table)
            reads_alike = live.get("kafka_topic_list") == source.topic
            if reads_alike and live.get("kafka_group_name") == source.group(catalog.database):
                yield name, table


def _old_input(draft: Draft, model: Model, consumers: dict[str, Relation]) -> Place:
    name, graph = model.driving or "", draft.graph
    relation = (
        consumers[name].name
        if name in consumers
        else (graph.sources.get(name) or graph.models[name]).relation
    )
    return Place(*draft.ddl.locate(relation))


def _narrowed(draft: Draft, found: Handover, selected: Collection[str]) -> Handover:
    """What the selection needs. A source or a table is handed over with all of its models."""
    ties: dict[str, list[str]] = {name: list(model.inputs) for name, model in draft.graph.models.items()}
    for name, model in found.models.items():
        ties[name] += filter(None, [model.into, *model.fillers])
        ties.setdefault(model.source or "", []).append(name)
    needed = reachable(selected, ties)
    models = {
        name: model for name, model in draft.graph.models.items() if name in found.models and name in needed
    }
    driving = {model.driving for model in models.values()}
    return Handover(
        models,
        {name: table for name, table in found.tables.items() if name in models},
        {name: view for name, view in found.views.items() if name in models},
        {name: table for name, table in found.consumers.items() if name in driving},
    )


def refuse_misfits(draft: Draft, handover: Handover) -> None:
    """Refuses whatever would make a row go missing or count twice, or a table differ from its model."""
    catalog, database = draft.catalog, draft.catalog.database
    if catalog.replicas > 1 or catalog.cloud or any(table.replicas > 1 for table in handover.tables.values()):
        draft.refuse(
            "The hand-written tables have several replicas, and a take-over changes the views of only one.",
            "Build the models under new names beside them, and move the readers over.",
        )
    consumers = {Place(database, table.name) for table in handover.consumers.values()}
    tables = {Place(database, model.relation) for model in handover.models.values()}
    for view in handwritten_views(draft.catalog):
        if view not in handover.views.values() and (view.fills in tables or view.driving in consumers):
            what = f"fills {view.fills.name} too" if view.fills in tables else f"reads {view.driving} too"
            draft.refuse(
                f"{view.place} {what}, and no model takes its place.",
                "Write a model with `history forward_only` for it, or drop that view first.",
            )
    for model in handover.models.values():
        _refuse_missing_inputs(draft, handover, model)
        if catalog.has(names.feed(model.name)):
            draft.refuse(
                f"The name {names.feed(model.name)} is taken.", "Rename the model's file.", model.file
            )
    for name, table in handover.tables.items():
        model = handover.models[name]
        if difference := next(_differences(model, table), None):
            draft.refuse(
                f"`{name}` differs from the table {model.relation}, which a take-over leaves as it is: "
                f"{difference}.",
                "Take it over as it is. Then make the change, which keeps the rows too.",
                model.file,
            )
        if table.engine.endswith("Log"):
            draft.refuse(
                f"{model.relation} is a {table.engine} table. It takes one writer at a time, so an "
                "insert would fail while it has both the old view and the new.",
                "Leave this model out, or move the rows to a MergeTree table first.",
                model.file,
            )
        is_read = any(name == other.driving for other in handover.models.values())
        can_stop = model.source in handover.consumers or model.source not in draft.graph.sources_of(
            KafkaSource
        )
        # Only one source is stopped while its name passes to a table.
        can_stop = can_stop and len(_sources_behind(draft.graph, model)) < 2
        if handover.is_inner(model) and (is_read or model.fillers or not can_stop):
            draft.refuse(
                f"{model.relation} is a view with an inner table, which cannot be taken over in this place.",
                "Leave out the models that it drives or that fill it too, and add them in a later build.",
                model.file,
            )


def _sources_behind(graph: Graph, model: Model) -> set[str]:
    inflows = {name: [*filter(None, [each.driving]), *each.fillers] for name, each in graph.models.items()}
    return reachable([model.name], inflows) & graph.sources.keys()


def _refuse_missing_inputs(draft: Draft, handover: Handover, model: Model) -> None:
    graph = draft.graph
    for name in model.inputs:
        is_built = name in handover.models or name in handover.consumers or name in draft.layout.live
        needs_building = name == model.driving and name in graph.models
        if not is_built and (
            needs_building or not draft.catalog.has((graph.sources.get(name) or graph.models[name]).relation)
        ):
            draft.refuse(
                f"`{model.name}` reads `{name}`, which is neither built nor taken over with it.",
                "Take the model over as it is, and add that input afterwards.",
                model.file,
            )


def _differences(model: Model, table: Relation) -> Iterator[str]:
    assert model.storage
    stored = read_table(table.statement)
    yield from (f"it has {what}" for what in stored.unsupported)
    wanted, live = (
        [f"{column.name} {column.type}" for column in columns] + _lines(storage)
        for columns, storage in ((model.columns, model.storage), (stored.columns, stored.storage))
    )
    for ours, theirs, whose in ((live, wanted, "only the table"), (wanted, live, "only the model")):
        for line in Counter(ours) - Counter(theirs):
            if not any(same_expression(line, other) for other in theirs):
                yield f"{whose} has `{line}`"
    if [column.name for column in model.columns] != [column.name for column in stored.columns]:
        yield "their columns are in another order"


def _lines(storage: Storage) -> list[str]:
    settings = (
        f"{name} = {value}" for name, value in storage.settings.items() if ADDED_SETTINGS.get(name) != value
    )
    return [*storage_lines(replace(storage, settings={})), *settings]
