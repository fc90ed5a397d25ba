"""Writes the files for what StreamBuild has built itself, from the marks on its relations."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from streambuild.catalog import Relation
from streambuild.catalog.details import Deployment, FeedDetails, FileDetails, StreamDetails, TallyDetails
from streambuild.compiler.declared_columns import added_output
from streambuild.importing.handwritten import Piece
from streambuild.importing.headers import table_header
from streambuild.importing.installation import Inexpressible, Installation
from streambuild.importing.kafka_tables import kafka_entry
from streambuild.importing.references import Input
from streambuild.project.writing import Word, model_file, source_file
from streambuild.sql import names
from streambuild.sql.engines import engine_ttl
from streambuild.sql.stored import Place
from streambuild.warehouse.client import READ_ONLY


class Built:
    """The project that has the most models in the database, if any has."""

    def __init__(self, installation: Installation, failures: Mapping[str, str]) -> None:
        self.installation = installation
        catalog = installation.catalog
        projects = Counter(relation.marked.project for relation in catalog.marked("model"))
        self.project = next((name for name, _ in projects.most_common(1)), None)
        self.left = {
            relation.name: f"it belongs to the project `{relation.marked.project}`"
            for relation in catalog.marked("model")
            if relation.marked.project != self.project
        }
        self.models = [table for table in self._live() if table.name not in failures]
        roles: tuple[Any, ...] = ("kafka", "stream", "lookup") if self.project else ()
        read = {name for table in self.models for name in table.definition.reads}
        marked = (found for role in roles for found in catalog.marked(role, self.project))
        self.sources = [found for found in marked if found.name not in failures and found.marked.name in read]
        self.left |= {
            link.name: "an import does not read PostgreSQL sources" for link in catalog.marked("postgres")
        }
        self.left |= {part.marked.name: "an import does not read sinks" for part in catalog.marked("sink")}

    def _live(self) -> list[Relation]:
        catalog = self.installation.catalog
        records = (record.details(Deployment) for record in catalog.marked("deployment", self.project))
        # Where nothing was promoted yet, the latest deployment is all that there is.
        active = max(records, key=lambda found: (found.promotion, found.created_at), default=Deployment())
        tables = catalog.marked("model", self.project) if self.project else ()
        return [
            table for table in tables if not table.marked.deployment or table.name in active.members.values()
        ]

    @property
    def inputs(self) -> dict[Place, Input]:
        here, found = self.installation.here, {}
        for table in self.models:
            built = table.definition
            found[here(built.relation)] = Input(table.marked.name, built.kind, built.relation)
        for source in self.sources:
            name, relayed = source.marked.name, source.details(StreamDetails).table_name
            place = Place(*self.installation.client.ddl.locate(relayed or names.raw(name)))
            found[place] = Input(name, "adopted", place.name)
        return found

    def pieces(self) -> Iterator[Piece]:
        for source in self.sources:
            try:
                yield Piece(source.name, source.marked.name, source_file(self._entry(source)), is_source=True)
            except Inexpressible as reason:
                self.left[source.name] = str(reason)
        yield from map(self._model, self.models)

    def other_files(self) -> Iterator[tuple[str, str]]:
        """The rows of its file sources, and the settings of its pipelines."""
        client = self.installation.client
        for source in (source for source in self.sources if source.marked.role == "lookup"):
            rows = client.raw(f"SELECT * FROM {client.ddl.name(source.name)}", "JSONEachRow", READ_ONLY)
            yield _lookup_path(source), rows.decode(errors="replace")
        for table in {table.definition.pipeline: table for table in self.models}.values():
            lines = ['mode = "virtual"'] if table.marked.deployment else []
            if protection := table.definition.protection:
                lines += [
                    "[protection]",
                    *(f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in protection.items()),
                ]
            if lines:
                yield f"pipelines/{table.definition.pipeline}/pipeline.toml", "\n".join(lines) + "\n"

    def _entry(self, source: Relation) -> dict[str, Any]:
        name, relations = source.marked.name, self.installation.relations
        if source.marked.role == "lookup":
            columns = {column.name: column.type for column in source.details(FileDetails).loaded}
            return {"name": name, "kind": "file", "path": _lookup_path(source), "columns": columns}
        tally, raw = relations.get(names.tally(name)), relations.get(names.raw(name))
        boundary: dict[str, Any] = {"mode": tally.details(TallyDetails).mode if tally else "offsets"}
        if source.marked.role == "kafka":
            ttl = engine_ttl(raw.engine_full) if raw else None
            return kafka_entry(name, source) | {"replay_boundary": boundary, "retention": None, "ttl": ttl}
        stream = source.details(StreamDetails)
        database, table = names.split_elsewhere(stream.table_name) or (None, stream.table_name)
        boundary |= {"columns": dict(stream.roles)} if stream.roles else {}
        return {
            "name": name,
            "kind": "stream_table",
            "database": database,
            "table_name": table,
            "replay_boundary": boundary,
        }

    def _model(self, table: Relation) -> Piece:
        built, name = table.definition, table.marked.name
        select, storage, comments = built.query, built.storage, built.comments or {}
        header: dict[str, Any] = {"relation_name": built.relation if built.relation != name else None}
        if pipe := self.installation.relations.get(names.pipe(name)):
            header["into"] = self.installation.relations[pipe.details(FeedDetails).target].marked.name
        elif storage:
            # The stored query also selects the columns that the header declares.
            expressions, outputs = {**storage.defaults, **storage.materialized, **storage.aliases}, set()
            for column in built.columns:
                added = added_output(column, expressions.get(column.name))
                outputs |= {column.name} if added not in select else set()
                select = select.replace(added, "")
            header |= {
                **(
                    {"refresh": schedule.interval, "append": schedule.appends}
                    if (schedule := built.schedule)
                    else {}
                ),
                "history": None if built.schedule else Word("forward_only"),
                **table_header(built.columns, storage, comments, outputs),
            }
        elif dictionary := built.dictionary:
            header |= {"kind": Word("dictionary"), "relation_name": built.relation, "key": dictionary.key}
            header |= {"layout": dictionary.layout, "lifetime": Word(dictionary.lifetime)}
        else:
            header |= {
                "kind": Word("view"),
                "columns": {key: {"description": text} for key, text in comments.items()},
            }
        return Piece(
            table.name, name, model_file(header, select), inputs=tuple(built.reads), pipeline=built.pipeline
        )


def _lookup_path(source: Relation) -> str:
    return f"lookups/{source.marked.name}.jsonl"
