"""Decides where `erase` looks for a person's rows on one shard, and what it cannot reach."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from streambuild.catalog import Relation
from streambuild.planner.erasure.records import not_erased
from streambuild.planner.erasure.residue import recomputed_from, ways_to
from streambuild.planner.layout import Layout
from streambuild.project.sources import AdoptedSource, KafkaSource, StreamSource
from streambuild.sql import replay
from streambuild.sql.column_types import base_type
from streambuild.sql.quoting import identifier
from streambuild.sql.removal import Person

_HOLDS_ROWS = ("landing", "retired", "lookup", "model")
_MANY_VALUES = ("Array", "Map", "Tuple", "Nested", "AggregateFunction")


@dataclass(frozen=True)
class Place:
    table: Relation
    # For the person's rows.
    condition: str
    # Set for a source's own table, if the source says how to find them.
    source: StreamSource | None = None


@dataclass
class Search:
    layout: Layout
    person: Person
    places: dict[str, Place] = field(default_factory=dict)
    # Each is a sentence.
    out_of_reach: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        relations = self.layout.catalog.relations
        adopted = self.layout.graph.sources_of(AdoptedSource).values()
        for source in (source for source in adopted if source.relation in relations):
            self._search_adopted(source, relations[source.relation])
        for table in relations.values():
            mark = table.mark if table.mark and table.mark.project == self.layout.project else None
            if table.is_view or table.is_work or table.name in (source.relation for source in adopted):
                continue
            if mark and mark.role in _HOLDS_ROWS:
                self._search_own(table)
            elif not mark and self._type_in(table) and table.engine not in ("Null", "Kafka"):
                self.out_of_reach.append(
                    f"{table.name} has `{self.person.identifier}`, but is not this project's."
                )
        self.out_of_reach += self._origins()

    def count(self, place: Place) -> str:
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
        kept = [f"NOT {self.places[origin.name].condition}"] if origin.name in self.places else []
        rows = replay.rows_where(self._name(origin), (column.name for column in origin.columns), kept)
        joins = any(len(table.definition.reads) > 1 for table in way.path)
        return f"SELECT count() FROM ({recomputed_from(way, rows)}) WHERE {place.condition}", joins

    def _search_adopted(self, source: AdoptedSource, table: Relation) -> None:
        left_out = ""
        if expression := source.identifiers.get(self.person.identifier):
            self.places[table.name] = Place(table, self.person.matches(expression), source)
            left_out = " Builds leave the person's rows out from now on. Have its owner delete them."
        self.out_of_reach.append(f"{table.name} is adopted, and StreamBuild never alters it.{left_out}")

    def _search_own(self, table: Relation) -> None:
        name, role, type_ = self.person.identifier, table.marked.role, self._type_in(table)
        source = self.layout.graph.sources.get(table.marked.name) if role in ("landing", "retired") else None
        if isinstance(source, KafkaSource) and name in source.identifiers:
            self.places[table.name] = Place(table, self.person.matches(source.identifiers[name]), source)
        elif not type_ and role == "model":
            self.out_of_reach.append(
                f"{table.name} has no column `{name}`, so it keeps what the person's rows added to it. "
                f"`streambuild build --select {table.marked.name}` recomputes it without them."
            )
            self.out_of_reach += (
                f"{table.name} feeds {child.name}. If their source has lost history, a rebuild of "
                f"`{child.marked.name}` alone may take the person's rows from it."
                for child in self.layout.readers_of([table.name])
                if child.definition.storage
                and child.definition.driving == table.marked.name
                and self._type_in(child)
            )
        elif not type_ and role != "lookup":
            self.out_of_reach.append(f"{table.name} is not searched: its source has no identifier `{name}`.")
        elif type_ and base_type(type_) in _MANY_VALUES:
            self.out_of_reach.append(
                f"In {table.name}, `{name}` is {type_}, which may hold other people too."
            )
        elif type_ and not table.engine.endswith(("MergeTree", "Memory")):
            self.out_of_reach.append(f"{table.name} is a {table.engine} table, from which no row is deleted.")
        elif type_:
            self.places[table.name] = Place(table, self.person.matches(identifier(name)))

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
        return identifier(self.layout.catalog.database, table.name)
