"""The models that one step rebuilds: what each is called before and after the switch, and its SQL in both."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from streambuild.catalog import Column, Relation, are_typed
from streambuild.compiler.graph import Model
from streambuild.planner.draft import Draft
from streambuild.planner.history.sameness import expires_no_later
from streambuild.planner.sources.columns import ColumnChanges
from streambuild.project.sources import KafkaSource
from streambuild.sql import names
from streambuild.sql.ddl import empty_select, insertable
from streambuild.sql.query import Binding, Query, Reference, joining_globally, subquery
from streambuild.sql.secrets import Reveal, hidden

# Gives the SQL that stands for a model or source.
Naming: TypeAlias = Callable[[str], str]


@dataclass
class Closure:
    draft: Draft
    # Each after its inputs.
    models: Mapping[str, Model]
    deployment: str | None
    # Those that exist by the time it runs.
    known_sources: Collection[str] = ()
    # File and PostgreSQL sources that this step replaces, to their work tables.
    source_shadows: dict[str, str] = field(default_factory=dict)
    # SQL that stands for such a source, or a new one, while nothing has been created.
    source_stand_ins: dict[str, Callable[[Reveal], str]] = field(default_factory=dict)
    # The file sources that this build reloads with a column less, or with one of another type.
    reshaped_files: Collection[str] = ()
    # The models whose next tables take rows over from their present ones.
    keeping: set[str] = field(default_factory=set)

    @property
    def tables(self) -> list[Model]:
        return [model for model in self.models.values() if model.storage]

    @property
    def streaming(self) -> list[Model]:
        return [model for model in self.models.values() if model.is_streaming]

    def final(self, name: str) -> str:
        if name in self.models:
            return names.staged(self.models[name].relation, self.deployment)
        source = self.draft.graph.sources.get(name)
        return source.relation if source else self.draft.layout.live[name].name

    def shadow(self, name: str) -> str:
        if name in self.models:
            return self.draft.work("table", name)
        return self.source_shadows.get(name) or self.final(name)

    def present_table(self, name: str) -> Relation | None:
        """Where a model's rows are before the build."""
        layout = self.draft.layout
        return layout.table_to_keep(self.models[name]) if name in self.models else layout.live.get(name)

    def expires_more(self, name: str) -> bool:
        """Whether this build gives a model a TTL that removes rows which its table has now."""
        model, table = self.models.get(name), self.present_table(name)
        old = table.built.storage if table and table.built else None
        return bool(model and model.storage and old and not expires_no_later(model.storage, old))

    def stream(self, name: str) -> str:
        """What the view of a model driven by `name` is attached to."""
        source = self.draft.graph.sources.get(name)
        return source.stream if source else self.final(name)

    def after(self, name: str) -> str:
        return self.draft.ddl.name(self.final(name))

    def during(self, name: str) -> str:
        return self.draft.ddl.name(self.shadow(name))

    def before(self, name: str, reveal: Reveal = hidden) -> str:
        """For checks, which create nothing."""
        if model := self.models.get(name):
            if are_typed(model.columns) and not model.parameters:
                return empty_select(model.columns)
            return subquery(self.render(model.query, partial(self.before, reveal=reveal)))
        source = self.draft.graph.sources.get(name)
        if source and source.is_stream and source.known_columns:
            return empty_select(source.known_columns)
        return self.source_stand_ins[name](reveal) if name in self.source_stand_ins else self.after(name)

    def columns(self, name: str) -> tuple[Column, ...]:
        """Of a stream source or a live model."""
        source = self.draft.graph.sources.get(name)
        if source is None:
            return self.draft.layout.live[name].columns
        table = self.draft.catalog.relations.get(source.relation)
        if table and isinstance(source, KafkaSource):
            # A typed column comes to the landing table only with `source update`.
            waiting = ColumnChanges(source.decoding.columns, table, None).added
            return tuple(column for column in source.known_columns if column not in waiting)
        return tuple(source.known_columns or (table.columns if table else ()))

    def render(self, query: Query, naming: Naming, driving: str | None = None) -> str:
        """`driving` is the SQL that stands for the untyped input."""
        graph, layout = self.draft.graph, self.draft.layout

        def bind(reference: Reference) -> Binding:
            name = reference.name
            table = driving if driving and reference.ref_type is None else naming(name)
            if name in graph.sources:
                return layout.bind_source(graph.sources[name], table, query)
            model = graph.models.get(name)
            alias = model.relation if model else layout.live[name].definition.relation
            return Binding(table, alias, False if table.startswith("(") else None, model.key if model else ())

        return query.render(bind)

    def whole_select(self, model: Model, relation_of: Callable[[str], str]) -> str:
        """The query of a scheduled model or a dictionary, which reads all shards."""
        layout = self.draft.layout
        if layout.graph.settings.cluster and any(map(layout.is_sharded, model.inputs)):
            return joining_globally(layout.across_shards(model.query, relation_of, self.models))
        return self.render(model.query, lambda name: self.draft.ddl.name(relation_of(name)))

    def live_select(self, model: Model) -> str:
        if model.schedule or model.dictionary:
            return insertable(self.whole_select(model, self.final), model.storage)
        driving = self.draft.ddl.name(self.stream(model.driving)) if model.driving else None
        return insertable(self.render(model.query, self.after, driving), model.storage)
