"""Where a project's models and sources are in one catalog, and how queries read them there."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from streambuild.catalog import Catalog, Column, Relation
from streambuild.catalog.details import Deployment, FeedDetails, IngestDetails, StreamDetails
from streambuild.compiler.graph import Graph, Model, reachable
from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.project.sources import AdoptedSource, Source
from streambuild.sql import landing, names
from streambuild.sql.ddl import Ddl
from streambuild.sql.query import Binding, Query, Reference, subquery
from streambuild.sql.quoting import literal
from streambuild.sql.references import names_read, parse_query


class Layout:
    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self.graph = graph
        self.catalog = catalog
        self.project = graph.settings.name
        self.ddl = Ddl(catalog.database)

    @cached_property
    def deployments(self) -> dict[str, Deployment]:
        """Oldest first."""
        found = [record.details(Deployment) for record in self.catalog.marked("deployment", self.project)]
        return {deployment.id: deployment for deployment in sorted(found, key=lambda d: (d.created_at, d.id))}

    @cached_property
    def active(self) -> Deployment | None:
        published = (deployment for deployment in self.deployments.values() if deployment.promotion)
        return max(published, key=lambda deployment: deployment.promotion, default=None)

    @property
    def active_members(self) -> Mapping[str, str]:
        """Model to the name of its relation in the active deployment."""
        return self.active.members if self.active else {}

    @property
    def active_tables(self) -> dict[str, Relation]:
        """Those of them that still exist."""
        return self.members(self.active) if self.active else {}

    @property
    def removed_members(self) -> dict[str, Relation]:
        """Those of them whose models have left the project."""
        known = {*self.graph.models, *self.graph.disabled}
        return {name: table for name, table in self.active_tables.items() if name not in known}

    @cached_property
    def direct(self) -> list[Relation]:
        """Every direct model's table or view, those that the project has dropped included."""
        return [found for found in self.catalog.marked("model", self.project) if not found.marked.deployment]

    @cached_property
    def live(self) -> dict[str, Relation]:
        """Model to the relation that serves its readers now."""
        by_age = sorted(self.direct, key=lambda relation: relation.definition.built_at)
        live = {relation.marked.name: relation for relation in by_age}
        for relation in self.direct:
            wanted = self.graph.models.get(relation.marked.name)
            if wanted and wanted.relation == relation.name:
                live[wanted.name] = relation
        return live | self.active_tables

    @cached_property
    def feeds(self) -> dict[str, Relation]:
        """A model's table to the view that fills it."""
        return {view.details(FeedDetails).target: view for view in self.catalog.marked("feed", self.project)}

    @cached_property
    def pipes(self) -> dict[str, Relation]:
        """A model that was built with `into`, to the view that passes its rows on."""
        return {view.marked.name: view for view in self.catalog.marked("pipe", self.project)}

    def pipes_into(self, table: str) -> list[Relation]:
        return [view for view in self.pipes.values() if view.details(FeedDetails).target == table]

    def predecessor(self, model: Model) -> Relation | None:
        """What a build of the model replaces. A renamed model that keeps its relation name succeeds that."""
        holder = self.catalog.relations.get(model.relation)
        if model.mode == "direct" and holder and holder.built and holder.marked.project == self.project:
            return holder
        return self.live_of(model)

    def live_of(self, model: Model) -> Relation | None:
        """Under its name or, until it has been built with that, under its former name."""
        return self.live.get(model.name) or self.live.get(model.renamed_from or "")

    def table_to_keep(self, model: Model) -> Relation | None:
        """The table whose rows are the model's history. One that is taken over comes without its mark."""
        holder = self.catalog.relations.get(model.relation)
        if live := self.live_of(model):
            return live
        if holder and not (holder.mark and holder.mark.project == self.project):
            return replace(holder, mark=None)
        return holder if holder and holder.built and holder.marked.name not in self.graph.models else None

    def members(self, deployment: Deployment) -> dict[str, Relation]:
        """Those that still exist."""
        found = ((model, self.catalog.relations.get(name)) for model, name in deployment.members.items())
        return {model: relation for model, relation in found if relation and relation.mark}

    def readers_of(self, relations: Iterable[str]) -> Iterator[Relation]:
        """The live models, of any deployment, that read one of these."""
        read = set(relations)
        models = self.catalog.marked("model", self.project)
        return (model for model in models if not read.isdisjoint(model.definition.reads.values()))

    def deployment(self, deployment_id: str) -> Deployment:
        if deployment_id not in self.deployments:
            hint = (
                did_you_mean(deployment_id, self.deployments) or "`streambuild deployment list` shows them."
            )
            raise StreamBuildError(f"There is no deployment `{deployment_id}`.", hint)
        return self.deployments[deployment_id]

    def is_flowing(self, source: str) -> bool:
        entrances = (names.kafka(source), names.stream(source))
        return self.catalog.has(names.feed(source)) and any(map(self.catalog.has, entrances))

    def is_paused(self, source: str) -> bool:
        ingest = self.catalog.relations.get(names.feed(source))
        return bool(ingest and ingest.details(IngestDetails).paused_query)

    def is_held(self, source: str) -> bool:
        return names.feed(source) in self.catalog.detached

    def relay_generation(self, source: AdoptedSource) -> str | None:
        """Names an unbroken life of the relay. None while it is missing or no longer fits its table."""
        stream, table = map(self.catalog.relations.get, (names.stream(source.name), source.relation))
        if not (stream and stream.mark and table and self.catalog.has(names.feed(source.name))):
            return None
        details = stream.details(StreamDetails)
        carried = {column for column in stream.columns if column.name in details.columns}
        fits = details.table_uuid == table.uuid and carried <= set(table.columns)
        return details.generation if fits else None

    def lost_its_relay(self, live: Relation) -> bool:
        """True only at the top of a chain, so that a gap is reported once."""
        return bool(live.definition.gate) and self.may_have_gap(live)

    def may_have_gap(self, live: Relation) -> bool:
        """Whether the relay of its adopted source has been broken since the top of its chain was built."""
        built = live.definition
        source = self.graph.sources.get(built.source or "")
        if not isinstance(source, AdoptedSource):
            return False
        while built.driving != built.source:
            parent = self.catalog.relations.get(built.reads[built.driving or ""])
            if not (parent and parent.mark and parent.mark.definition):
                return False
            built = parent.definition
        return built.gate != self.relay_generation(source)

    def adopted_columns(self, source: AdoptedSource, queries: Iterable[Query] | None = None) -> list[Column]:
        """The columns that the queries may read, and those with a role. All, without queries."""
        table = self.catalog.relations.get(source.relation)
        columns = list(table.columns) if table else []
        if queries is None:
            return columns
        wanted = set(source.roles.values())
        for query in queries:
            mentioned = names_read(query)
            if mentioned is None:
                return columns
            wanted |= mentioned
        # A Nested column is stored as `name.field`.
        return [column for column in columns if column.name in wanted or column.name.split(".")[0] in wanted]

    def bind_source(self, source: Source, table: str, query: Query | None = None) -> Binding:
        """`table` is SQL: the source's own table or anything with its columns."""
        if isinstance(source, AdoptedSource):
            columns = self.adopted_columns(source, [query] if query else None)
            rows = landing.adopted_rows(table, (column.name for column in columns), source.roles)
            return Binding(rows, source.table_name, final=False)
        reads_all = query and any(it.with_rejected and it.name == source.name for it in query.references)
        return Binding(table if reads_all else source.readable_rows(table), source.relation, final=False)

    def bind_reader(self, reference: Reference, overrides: Mapping[str, str] | None = None) -> Binding:
        """For queries and audits: live tables, or `overrides` (logical name to relation), on all shards."""
        name = reference.name
        known = self.graph.sources if reference.function == "source" else self.graph.models
        if name not in known:
            problem = "is disabled" if name in self.graph.disabled else "is not in the project"
            kind = "source" if reference.function == "source" else "model"
            raise StreamBuildError(f"The {kind} `{name}` {problem}.", did_you_mean(name, known))
        source = self.graph.sources.get(name)
        live = source.relation if source else self.live[name].name if name in self.live else ""
        relation = overrides[name] if overrides and name in overrides else live
        if not (overrides and name in overrides) and not self.catalog.has(live):
            staged = [
                found.id
                for found in self.deployments.values()
                if name in found.members and not found.promotion
            ]
            if staged:
                hint = f"Publish it with `streambuild deployment promote {staged[-1]}`."
                raise StreamBuildError(f"`{name}` is staged, but not live.", hint)
            raise StreamBuildError(
                f"`{name}` has not been built in {self.catalog.database}.", "Run `streambuild build`."
            )
        given = overrides or {}
        return self._bind_whole(
            reference, relation, lambda read: given.get(read) or self._relation_of(read), ()
        )

    def _relation_of(self, name: str) -> str:
        source = self.graph.sources.get(name)
        return source.relation if source else self.live[name].name

    def across_shards(self, query: Query, naming: Callable[[str], str], planned: Container[str] = ()) -> str:
        """A query over the rows of all shards together. `naming` gives the relation of each input.

        The models in `planned` count as they are written, and not as they were built.
        """
        return query.render(lambda read: self._bind_whole(read, naming(read.name), naming, planned))

    def _bind_whole(
        self, reference: Reference, relation: str, naming: Callable[[str], str], planned: Container[str]
    ) -> Binding:
        """On one shard a view gives only that shard's totals, so its query takes its place."""
        name, found = reference.name, self.catalog.relations.get(relation)
        model, built = self.graph.models.get(name), found.built if found and name not in planned else None
        if self.graph.settings.cluster and self.is_sharded(name):
            if built and built.kind == "view":
                select = self.across_shards(parse_query(built.query), built.reads.__getitem__)
                return Binding(subquery(select), built.relation, final=False)
            if model and not built and model.kind == "view":
                return Binding(
                    subquery(self.across_shards(model.query, naming, planned)), model.relation, final=False
                )
        return self._bind_relation(reference, relation)

    def _bind_relation(self, reference: Reference, relation: str) -> Binding:
        source, model = self.graph.sources.get(reference.name), self.graph.models.get(reference.name)
        table = self.ddl.name(relation)
        if (cluster := self.graph.settings.cluster) and self.is_sharded(reference.name):
            table = f"cluster({', '.join(map(literal, (cluster, *self.ddl.locate(relation))))})"
            if not reference.in_from:
                table = f"(SELECT * FROM {table})"
        if source:
            return self.bind_source(
                source, table, Query("*", (reference,)) if reference.with_rejected else None
            )
        return Binding(table, model.relation if model else relation)

    def is_sharded(self, name: str) -> bool:
        """Streams are split. Each shard has the whole of a file, a scheduled model or a dictionary."""
        return name in self._streamed

    @cached_property
    def _streamed(self) -> set[str]:
        """What has left the project can still be read or rolled back to, and is judged as it was built."""
        sources, models = self.graph.sources, self.graph.models
        streams = {name for name, source in sources.items() if source.is_stream}
        entrances = (
            *self.catalog.marked("landing", self.project),
            *self.catalog.marked("stream", self.project),
        )
        streams |= {found.marked.name for found in entrances} - sources.keys() - models.keys()
        origins: dict[str, Iterable[str | None]] = {
            found.marked.name: found.definition.reads
            if found.definition.kind == "view"
            else [found.definition.source]
            for found in self.catalog.marked("model", self.project)
            if found.marked.name not in sources
        }
        origins |= {
            name: model.inputs if model.kind == "view" else [model.source] for name, model in models.items()
        }
        followers: dict[str, list[str]] = {}
        for name, inputs in origins.items():
            for origin in filter(None, inputs):
                followers.setdefault(origin, []).append(name)
        return reachable(streams, followers)
