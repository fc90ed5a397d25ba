"""Writes the files for the hand-written objects that a survey has chosen."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from streambuild.catalog import Relation
from streambuild.frozen import frozen
from streambuild.importing.headers import table_header
from streambuild.importing.installation import Inexpressible, Installation
from streambuild.importing.kafka_tables import kafka_entry
from streambuild.importing.outputs import has_star, with_casts, without_star
from streambuild.importing.references import Input, reading_landed, with_references, without_error_filter
from streambuild.importing.refreshed import read_dictionary, schedule_keys
from streambuild.importing.survey import Survey
from streambuild.project.writing import Word, model_file, plain_name, source_file
from streambuild.sql import names
from streambuild.sql.column_types import base_type
from streambuild.sql.expressions import column_names
from streambuild.sql.lexer import nest, tokenize
from streambuild.sql.parameters import find_parameters
from streambuild.sql.references import parse_query
from streambuild.sql.stored import Place, StoredView, read_table


@frozen
class Piece:
    """One source or model of the project."""

    # The object to leave alone if this does not compile.
    subject: str
    name: str
    text: str
    is_source: bool = False
    # The sources and models that it reads, the driving one first.
    inputs: tuple[str, ...] = ()
    pipeline: str | None = None


class Writer:
    def __init__(self, installation: Installation, survey: Survey, known: dict[Place, Input]) -> None:
        """`known` has the sources and models that StreamBuild has built already."""
        self.installation = installation
        self.survey = survey
        self.inputs = dict(known)
        # The objects that could not be written, with the reasons.
        self.failures: dict[str, str] = {}
        self._taken = {input.name.lower() for input in known.values()}
        here = installation.here
        for name, views in survey.filled.items():
            input = self.inputs[here(name)] = Input(self._free(name), "table", name)
            # A view with TO can be read like its table.
            self.inputs |= {view.place: input for view in views}
        for reader in survey.readers:
            kind: Any = reader.engine.lower()
            self.inputs[here(reader.name)] = Input(self._free(reader.name), kind, reader.name)
        for place in survey.adopted:
            self.inputs[place] = Input(self._free(place.name, str(place)), "adopted", place.name)
        for table in survey.consumers:
            stem = re.sub(r"^kafka_+|_+(kafka|queue)$", "", table.name)
            name = self._free(stem, f"{stem}_topic")
            self.inputs[here(table.name)] = Input(name, "kafka", names.raw(name))

    def pieces(self) -> list[Piece]:
        survey, found = self.survey, []
        jobs: list[tuple[str, Callable[[], Piece]]] = [
            *((table.name, partial(self._consumer, table)) for table in survey.consumers),
            *((place.name, partial(self._adopted, place)) for place in survey.adopted),
            *((reader.name, partial(self._reader, reader)) for reader in survey.readers),
            *(
                (v.place.name, partial(self._model, v, views[0]))
                for views in survey.filled.values()
                for v in views
            ),
        ]
        for subject, write in jobs:
            try:
                found.append(write())
            except Inexpressible as reason:
                self.failures[subject] = str(reason)
        return found

    def _free(self, *wishes: str, is_table: bool = False) -> str:
        """Names may not differ only in case, since they name files too."""
        first = plain_name(wishes[0])
        numbered = (
            f"{first}_{number}"
            for number in range(2, len(self._taken) + len(self.installation.relations) + 3)
        )
        for name in (*map(plain_name, wishes), *numbered):
            needed = [names.feed(name), names.raw(name), names.stream(name), *[name] * is_table]
            # An attempt that was cut short may have left the relations of a source.
            holders = (self.installation.relations.get(each) for each in needed)
            if name.lower() not in self._taken and not any(it and not it.mark for it in holders):
                break
        self._taken.add(name.lower())
        return name

    def _consumer(self, table: Relation) -> Piece:
        name = self.inputs[self.installation.here(table.name)].name
        return Piece(table.name, name, source_file(kafka_entry(name, table)), is_source=True)

    def _adopted(self, place: Place) -> Piece:
        name, table = self.inputs[place].name, self.installation.find(place)
        assert table
        time = next(_times(table), None)
        entry = {
            "name": name,
            "kind": "stream_table",
            "database": place.database if place.database != self.installation.database else None,
            "table_name": place.name,
            "replay_boundary": {"mode": "timestamp", "columns": {"_replay_timestamp": time}}
            if time
            else {"mode": "none"},
        }
        return Piece(place.name, name, source_file(entry), is_source=True)

    def _reader(self, relation: Relation) -> Piece:
        installation, input = self.installation, self.inputs[self.installation.here(relation.name)]
        if relation.engine == "Dictionary":
            return self._dictionary(relation, input.name)
        if "[HIDDEN]" in relation.select:
            raise Inexpressible("the server hides a part of its query")
        if "SQL SECURITY" in relation.statement.partition(" AS ")[0].replace("SQL SECURITY INVOKER", ""):
            raise Inexpressible("it runs with its definer's rights, which a model's view does not")
        select = installation.formatted(relation.select)
        if has_star(nest(tokenize(select))) and not find_parameters(select):
            select = without_star(installation, select)
        header = {"kind": Word("view"), **_identity(input.name, relation)}
        return self._piece(
            relation.name, input.name, header, with_references(select, self.inputs, None), None
        )

    def _dictionary(self, relation: Relation, name: str) -> Piece:
        installation = self.installation
        keys, columns, select = read_dictionary(relation, installation.database)
        if not {column.name for column in columns} <= dict(installation.outputs(select)).keys():
            raise Inexpressible("its query's outputs do not have the names of its columns")
        select = with_casts(installation, installation.formatted(select), columns)
        header = {**keys, **_identity(name, relation), "relation_name": relation.name}
        return self._piece(relation.name, name, header, with_references(select, self.inputs, None), None)

    def _model(self, view: StoredView, first: StoredView) -> Piece:
        """`first` is the view whose model describes the table that they all fill."""
        installation, owner = self.installation, self.inputs[view.fills]
        holder, table = installation.relations[view.fills.name], installation.table_behind(view.fills.name)
        driver = installation.find(view.driving) if view.driving else None
        assert table
        stored, select = read_table(table.statement), installation.formatted(view.select)
        is_kafka = driver is not None and driver.engine == "Kafka"
        select = without_error_filter(select) if is_kafka else select
        given = dict(installation.outputs(select)).keys() - stored.storage.aliases.keys()
        outputs = [column for column in stored.columns if column.name in given]
        if overridden := given & stored.storage.materialized.keys():
            raise Inexpressible(f"it writes the MATERIALIZED column `{min(overridden)}`")
        if not outputs:
            raise Inexpressible(f"none of its outputs is a column of {holder.name}")
        select = with_references(with_casts(installation, select, outputs), self.inputs, view.driving)
        driving = self.inputs[view.driving] if view.driving else None
        select = reading_landed(select, driver, driving) if driver and driving and is_kafka else select
        if view is not first:
            assert driving
            name = self._free(f"{owner.name}_from_{driving.name}", is_table=True)
            header = {"into": owner.name, "description": installation.relations[view.place.name].comment}
            return self._piece(view.place.name, name, header, select, driving)
        header = {
            **_identity(owner.name, holder),
            **(schedule_keys(view) if view.refresh else {"history": Word("forward_only")}),
            **table_header(stored.columns, stored.storage, stored.column_comments, given),
        }
        return self._piece(view.place.name, owner.name, header, select, driving)

    def _piece(
        self, subject: str, name: str, header: dict[str, Any], select: str, driving: Input | None
    ) -> Piece:
        read = [reference.name for reference in parse_query(select).references]
        return Piece(
            subject, name, model_file(header, select), inputs=(*([driving.name] if driving else []), *read)
        )


def _identity(model: str, relation: Relation) -> dict[str, Any]:
    return {
        "description": relation.comment,
        "relation_name": relation.name if relation.name != model else None,
    }


def _times(table: Relation) -> Iterator[str]:
    """The columns that can be an adopted table's replay time. Those in its keys come first."""
    keys = column_names(", ".join(filter(None, (table.partition_key, table.sorting_key))))
    times = (column.name for column in table.columns if base_type(column.type) in ("DateTime", "DateTime64"))
    return iter(
        sorted((name for name in times if name not in table.aliases), key=lambda name: name not in keys)
    )
