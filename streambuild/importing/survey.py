"""Decides what each hand-written object becomes, and which are left alone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from streambuild.catalog import Dependent, Relation, engine_family
from streambuild.compiler.model_header import RESERVED_PREFIXES
from streambuild.importing.installation import Inexpressible, Installation
from streambuild.importing.kafka_tables import landed_values
from streambuild.sql.engines import keeps_rows_inside
from streambuild.sql.stored import Place, StoredView, places_named, read_table

# Applications insert into these, and a view on them sees those inserts.
_WRITTEN_TO = ("Null", "Memory", "Log", "TinyLog", "StripeLog", "Buffer", "Distributed")


@dataclass
class Survey:
    # The name of an object, to why it is left alone.
    left: dict[str, str]
    # The name of a table, or of a view with an inner table, to the materialized views that fill it.
    filled: dict[str, list[StoredView]] = field(default_factory=dict)
    # Plain views and dictionaries.
    readers: list[Relation] = field(default_factory=list)
    consumers: list[Relation] = field(default_factory=list)
    adopted: list[Place] = field(default_factory=list)


def take_survey(installation: Installation, failures: Mapping[str, str]) -> Survey:
    """`failures` are the objects that an earlier attempt could not write, with the reasons."""
    left = dict(failures)
    handwritten = [found for found in installation.relations.values() if not found.mark]
    # One object that stays keeps others with it, until nothing more changes.
    while more := {name: why for name, why in _obstacles(installation, left) if name not in left}:
        left |= more
    survey = Survey(left)
    for view in installation.views:
        if view.place.database == installation.database and view.place.name not in left:
            survey.filled.setdefault(view.fills.name, []).append(view)
    driving = {view.driving for views in survey.filled.values() for view in views if view.driving}
    survey.adopted += sorted(place for place in driving if place.database != installation.database)
    for relation in handwritten:
        name, is_read = relation.name, installation.here(relation.name) in driving
        if (
            name in survey.filled
            or name.startswith((".inner", "_streambuild"))
            or relation.engine == "MaterializedView"
        ):
            continue
        if relation.engine == "Kafka":
            survey.consumers += [relation] * (name not in left)
        elif relation.engine in ("View", "Dictionary"):
            survey.readers += [relation] * (name not in left)
        elif is_read or (name not in left and relation.engine.endswith("MergeTree")):
            survey.adopted.append(installation.here(name))
        else:
            left.setdefault(
                name, f"it is a {relation.engine} table that no imported view reads from or fills"
            )
    return survey


def _obstacles(installation: Installation, left: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    database, views = installation.database, installation.views

    def stays(view: StoredView) -> bool:
        return view.place.database != database or view.place.name in left

    for relation in installation.relations.values():
        place = installation.here(relation.name)
        if relation.mark or relation.name in left:
            continue
        fillers = [view for view in views if view.fills == place]
        readers = [view for view in views if view.driving == place]
        try:
            if relation.engine == "Kafka":
                landed_values(relation)
                if not readers:
                    raise Inexpressible("no view reads it, and a source would start to consume its topic")
            if other := next(filter(stays, fillers + readers * (relation.engine == "Kafka")), None):
                verb = "fills" if other in fillers else "reads"
                raise Inexpressible(f"the view {_spelling(other.place, database)}, which stays, {verb} it")
            if fillers:
                _require_table(installation, relation, fillers)
        except Inexpressible as reason:
            yield relation.name, str(reason)
    for view in views:
        try:
            if not stays(view):
                _require_view(installation, view, left)
        except Inexpressible as reason:
            yield view.place.name, str(reason)


def _require_table(installation: Installation, relation: Relation, fillers: list[StoredView]) -> None:
    table = installation.table_behind(relation.name) or relation
    if table.is_view or not keeps_rows_inside(table.engine_full if "Rocks" in table.engine else table.engine):
        raise Inexpressible(f"a model cannot have the engine {table.engine}")
    if table.engine.endswith("Log") and not fillers[0].refresh:
        raise Inexpressible(f"a {table.engine} table takes one writer at a time, and a take-over needs two")
    if relation.name.startswith(RESERVED_PREFIXES):
        raise Inexpressible("StreamBuild keeps such names for its own relations")
    if unsupported := read_table(table.statement).unsupported:
        raise Inexpressible(f"a model cannot have {unsupported[0]}")
    if len(fillers) > 1 and (table is not relation or any(view.refresh for view in fillers)):
        raise Inexpressible(
            "several views fill it, and one of them refreshes it or holds it as an inner table"
        )
    names = (installation.here(relation.name), installation.here(table.name))
    if table is not relation and any(view.driving in names for view in installation.views):
        raise Inexpressible("another materialized view reads its inner table")
    if table is not relation and len(_entrances(installation, fillers[0].driving)) > 1:
        raise Inexpressible("it has an inner table, and its rows come from several sources")
    if (
        table is not relation
        and not fillers[0].refresh
        and not engine_family(table.engine).endswith("MergeTree")
    ):
        raise Inexpressible(f"its inner table is a {table.engine} table, whose rows cannot be linked")


def _entrances(installation: Installation, table: Place | None) -> set[Place]:
    """Where the rows begin that materialized views bring to the table."""
    found, seen, pending = set(), set(), [table]
    while pending:
        if (place := pending.pop()) and place not in seen:
            seen.add(place)
            inputs = [view.driving for view in installation.views if view.fills == place and view.driving]
            found |= set() if inputs else {place}
            pending += inputs
    return found


def _require_view(installation: Installation, view: StoredView, left: Mapping[str, str]) -> None:
    database, target = installation.database, installation.find(view.fills)
    if view.fills.database != database:
        raise Inexpressible(f"it fills {view.fills}, and a project writes to one database")
    if target is None or target.mark:
        raise Inexpressible(f"its table {view.fills.name} {'is a model already' if target else 'is missing'}")
    if view.fills.name in left:
        raise Inexpressible(f"its table {view.fills.name} stays")
    if "[HIDDEN]" in view.select:
        raise Inexpressible("the server hides a part of its query")
    if reader := _reader_by_name(installation, view, left):
        raise Inexpressible(f"{reader}, which stays, reads it by its name")
    if view.refresh:
        return
    driving = view.driving and installation.find(view.driving)
    if not (view.driving and driving):
        raise Inexpressible("it reads no table that exists")
    name, is_here = _spelling(view.driving, database), view.driving.database == database
    if driving.engine == "Kafka":
        if not is_here or driving.name in left:
            raise Inexpressible(f"its Kafka table {name} {'stays' if is_here else 'is in another database'}")
    elif any(other.fills == view.driving and other.refresh for other in installation.views):
        raise Inexpressible(f"it reads {name}, which a refreshable view fills")
    elif not (
        driving.engine.endswith("MergeTree") or driving.engine in _WRITTEN_TO
    ) or driving.name.startswith("."):
        raise Inexpressible(f"it reads {name}, a {driving.engine}, which cannot drive a model")


def _reader_by_name(installation: Installation, view: StoredView, left: Mapping[str, str]) -> str | None:
    """The name of a view with TO goes in a take-over."""
    for other in installation.catalog.dependents if view.target else ():
        place = Place(other.database, other.name)
        stays = other.database != installation.database or other.name in left
        if stays and place != view.place and _names(other, view.place):
            return _spelling(place, installation.database)
    return None


def _names(dependent: Dependent, place: Place) -> bool:
    """A dictionary names its table inside a string."""
    in_a_string = not dependent.select and re.search(rf"\b{re.escape(place.name)}\b", dependent.statement)
    return bool(in_a_string) or place in places_named(dependent.statement)


def _spelling(place: Place, database: str) -> str:
    return place.name if place.database == database else str(place)
