"""Decides where `erase` looks for a person's rows on one shard, and what it cannot reach."""

from collections.abc import Iterable, Iterator, Mapping

from streambuild.catalog import Relation
from streambuild.compiler.graph import reachable
from streambuild.frozen import frozen
from streambuild.planner.erasure.records import not_erased
from streambuild.planner.erasure.residue import recomputed_from, ways_to
from streambuild.planner.layout import Layout
from streambuild.planner.sinks.built import built_sinks
from streambuild.project.sources import AdoptedSource, KafkaSource, StreamSource
from streambuild.sql import outbox, replay
from streambuild.sql.column_types import base_type
from streambuild.sql.quoting import identifier
from streambuild.sql.removal import Person

_HOLDS_ROWS = ("landing", "retired", "lookup", "model")
_MANY_VALUES = ("Array", "Map", "Tuple", "Nested", "AggregateFunction")


@frozen
class Place:
    table: Relation
    # SQL for a row's identifier, and the condition for the person's rows.
    expression: str
    condition: str
    # Set for a stream's own table.
    source: StreamSource | None = None
    # For a sink's outbox, whose rows are packed in arrays: the condition for one element of those.
    packed: str | None = None

    @property
    def name(self) -> str:
        """Two sources may adopt one table."""
        return self.source.stream if isinstance(self.source, AdoptedSource) else self.table.name


class Search:
    def __init__(self, layout: Layout, person: Person) -> None:
        self.layout = layout
        self.person = person
        self.places: dict[str, Place] = {}
        # Each is a sentence.
        self.out_of_reach: list[str] = []
        relations = layout.catalog.relations
        adopted = layout.graph.sources_of(AdoptedSource).values()
        for source in (source for source in adopted if source.relation in relations):
            self._search_adopted(source, relations[source.relation])
        for table in relations.values():
            mark = table.mark if table.mark and table.mark.project == layout.project else None
            if table.is_view or table.is_work or table.name in (source.relation for source in adopted):
                continue
            if mark and mark.role in _HOLDS_ROWS:
                self._search_own(table)
            elif not mark and self._type_in(table) and table.engine not in ("Null", "Kafka"):
                self.out_of_reach.append(
                    f"{table.name} has `{person.identifier}`, but is not this project's."
                )
        self.out_of_reach += [*self._models_without_the_column(), *self._origins()]
        self._search_sinks()

    def count(self, place: Place) -> str:
        if place.packed:
            return (
                f"SELECT sum(arrayCount({outbox.ROW} -> {place.packed}, rows)) FROM {self._name(place.table)}"
            )
        conditions = [place.condition]
        if isinstance(place.source, AdoptedSource):
            conditions += not_erased(self.layout.catalog, place.source.name, place.table)
        return f"SELECT count() FROM {self._name(place.table)} WHERE {' AND '.join(conditions)}"

    def count_returning(self, place: Place) -> tuple[str, bool] | None:
        """A query for the rows that a rebuild would bring back, and whether a join may give them."""
        ways = ways_to(self.layout, place.table) if place.table.built else []
        if not ways:
            return None
        way, origin = ways[0], ways[0].origin
        kept = [f"NOT {found.condition}"] if (found := self.places.get(way.source.stream)) else []
        rows = replay.rows_where(self._name(origin), (column.name for column in origin.columns), kept)
        joins = any(len(table.definition.reads) > 1 for table in way.path)
        return f"SELECT count() FROM ({recomputed_from(way, rows)}) WHERE {place.condition}", joins

    def _add(self, table: Relation, source: StreamSource | None) -> bool:
        """Without an identifier, a column of that name will do."""
        name = self.person.identifier
        column = identifier(name) if self._type_in(table) else None
        if expression := source.identifiers.get(name, column) if source else column:
            place = Place(table, expression, self.person.matches(expression), source)
            self.places[place.name] = place
        return bool(expression)

    def _search_adopted(self, source: AdoptedSource, table: Relation) -> None:
        left_out = " Builds leave the person's rows out from now on. Have its owner delete them."
        self.out_of_reach.append(
            f"{table.name} is adopted, and StreamBuild never alters it.{left_out * self._add(table, source)}"
        )

    def _search_own(self, table: Relation) -> None:
        name, type_ = self.person.identifier, self._type_in(table)
        if table.marked.role in ("landing", "retired"):
            if not self._add(table, self.layout.graph.sources_of(KafkaSource).get(table.marked.name)):
                self.out_of_reach.append(
                    f"{table.name} is not searched, because its source has no identifier `{name}`."
                )
        elif type_ and base_type(type_) in _MANY_VALUES:
            self.out_of_reach.append(
                f"In {table.name}, `{name}` is {type_}, which may hold other people too."
            )
        elif type_ and not table.engine.endswith(("MergeTree", "Memory")):
            self.out_of_reach.append(f"{table.name} is a {table.engine} table, from which no row is deleted.")
        else:
            self._add(table, None)

    def _search_sinks(self) -> None:
        models, name = self.layout.catalog.marked("model", self.layout.project), self.person.identifier
        reached = self._reached(self._readers(models))
        for sink in built_sinks(self.layout.catalog, self.layout.project).values():
            is_reached = bool(sink.table and sink.table.name in reached)
            lacks_column = False
            for shape in sink.shapes.values():
                type_ = next((column.type for column in shape.columns if column.name == name), None)
                if type_ is None or base_type(type_) in _MANY_VALUES:
                    lacks_column = True
                    continue
                is_reached, value = True, outbox.field(shape, name)
                table, packed = sink.parts["outbox", shape.id], self.person.matches(value)
                condition = f"arrayExists({outbox.ROW} -> {packed}, rows)"
                self.places[table.name] = Place(table, value, condition, packed=packed)
            if is_reached:
                waiting = (
                    f" Rows that wait there without a column `{name}` will still be sent." * lacks_column
                )
                self.out_of_reach.append(
                    f"The sink {sink.name} sends rows to {sink.record.destination}. "
                    f"Erase the person there too.{waiting}"
                )

    def _reached(self, readers: Mapping[str, list[str]]) -> set[str]:
        return reachable({*self.places, *(place.table.name for place in self.places.values())}, readers)

    @staticmethod
    def _readers(models: Iterable[Relation]) -> dict[str, list[str]]:
        readers: dict[str, list[str]] = {}
        for table in models:
            for read in table.definition.reads.values():
                readers.setdefault(read, []).append(table.name)
        return readers

    def _models_without_the_column(self) -> Iterator[str]:
        """Of those that read the person's rows, at first hand or not."""
        models = {table.name: table for table in self.layout.catalog.marked("model", self.layout.project)}
        readers = self._readers(models.values())
        reached = self._reached(readers)
        for table in (table for name, table in models.items() if name in reached):
            schedule = table.definition.schedule
            if (schedule or table.definition.dictionary) and (kept := self._kept_inputs(table)):
                yield f"{table.name} reads {kept[0]}, so each refresh may bring the person's rows back."
            if table.is_view or self._type_in(table) or (schedule and not schedule.appends):
                continue
            if schedule:
                yield f"{table.name} has no column `{self.person.identifier}`, so its appended rows stay."
                continue
            yield (
                f"{table.name} has no column `{self.person.identifier}`, so it keeps what the person's rows "
                f"added to it. `streambuild build --select {table.marked.name}` recomputes it without them."
            )
            for child in (models[name] for name in readers.get(table.name, ()) if name in self.places):
                yield (
                    f"{table.name} feeds {child.name}. If their source has lost history, a rebuild of "
                    f"`{child.marked.name}` alone may take the person's rows from it."
                )

    def _kept_inputs(self, table: Relation) -> list[str]:
        """The adopted tables that it reads, directly or through views. Nothing is deleted from those."""
        graph = self.layout.graph
        views = {name: model.inputs for name, model in graph.models.items() if model.kind == "view"}
        read = reachable(table.definition.reads, views)
        return [source.relation for name, source in graph.sources_of(AdoptedSource).items() if name in read]

    def _origins(self) -> Iterator[str]:
        marks = [place.table.mark for place in self.places.values() if place.table.mark]
        read = {mark.definition.source if mark.definition else mark.name for mark in marks}
        for source in (source for name, source in self.layout.graph.sources.items() if name in read):
            if isinstance(source, KafkaSource):
                yield f"The broker keeps {source.topics_in_words}. Its unread messages will still land."
            elif not source.is_stream:
                yield f"{source.origin} is read by `{source.name}`, whose next load brings the rows back."

    def _type_in(self, table: Relation) -> str | None:
        return next((column.type for column in table.columns if column.name == self.person.identifier), None)

    def _name(self, table: Relation) -> str:
        return self.layout.ddl.name(table.name)
