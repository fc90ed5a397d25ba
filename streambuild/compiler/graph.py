"""The compiled project: sources, models and the edges between them, by logical name."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Literal, TypeVar

from streambuild.catalog import Column, Dictionary, ModelKind, Schedule, Storage
from streambuild.errors import Diagnostic
from streambuild.frozen import frozen
from streambuild.project.pipelines import Pipeline
from streambuild.project.settings import History, Mode, ReplayPolicy, Settings, Severity
from streambuild.project.sinks import Sink
from streambuild.project.sources import Source
from streambuild.sql.query import Query, Reference
from streambuild.sql.quoting import Scalar, identifier

Kind = TypeVar("Kind")


@frozen
class Edge:
    upstream: str
    downstream: str
    kind: Literal["driving", "reference", "mutable", "view", "sink", "into"]


@frozen(kw_only=True)
class Model:
    name: str
    pipeline: str
    mode: Mode
    kind: ModelKind
    # The name that readers use.
    relation: str
    file: str
    # The whole file as written, and the line of it on which `query.text` starts.
    authored: str
    query_line: int
    # The file's line for each line of `query.text`; empty when they simply follow `query_line`.
    query_lines: tuple[int, ...] = ()
    query: Query
    columns: tuple[Column, ...]
    # None for a view or a dictionary.
    storage: Storage | None
    # From its header, or from the PostgreSQL source that drives it.
    schedule: Schedule | None = None
    dictionary: Dictionary | None = None
    # Those of a view, to their types.
    parameters: Mapping[str, str] = field(default_factory=dict)
    # A table model's driving input, and the source at the top of that chain.
    driving: str | None
    source: str | None
    # A digest of the kind, relation, query, columns and storage. It ignores spacing, comments and the case of
    # keywords.
    fingerprint: str
    # The query has GROUP BY or an aggregate function on the path of its driving rows.
    aggregates: bool = False
    # Which of `_replay_timestamp` and `_replay_landed_at` the model passes on from its driving input. The
    # output must have the same name, be a DateTime or DateTime64, and change nothing but NULLs.
    passed_times: tuple[str, ...] = ()
    history: History = "replay"
    # As the header gives it. `time_columns.py` infers one where it does not.
    time_column: str | None = None
    # The model whose table gets its rows, and for that model, the others that fill its table.
    into: str | None = None
    fillers: tuple[str, ...] = ()
    # The model whose table it takes over.
    renamed_from: str | None = None
    # Both by column: its name in the old table, and the SQL over that table that kept rows get for it.
    column_renames: Mapping[str, str] = field(default_factory=dict)
    column_backfills: Mapping[str, str] = field(default_factory=dict)
    replay_anchor: Literal["auto", "never"] = "auto"
    replay_policy: ReplayPolicy = field(default_factory=ReplayPolicy)
    replay_settings: Mapping[str, Scalar] = field(default_factory=dict)
    description: str = ""
    column_descriptions: Mapping[str, str] = field(default_factory=dict)
    # The model's own tags and its pipeline's.
    tags: tuple[str, ...] = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reference.name for reference in self.query.references))

    @property
    def is_streaming(self) -> bool:
        """Whether its query runs on each insert."""
        return self.kind == "table" and self.schedule is None

    @property
    def takes_comments(self) -> bool:
        """Whether ClickHouse can store its columns' descriptions."""
        return not (self.dictionary or self.parameters)

    @property
    def key(self) -> tuple[str, ...]:
        """That of a dictionary, and empty for any other model."""
        return self.dictionary.key if self.dictionary else ()

    @property
    def inserted(self) -> list[str]:
        """The columns that its table does not compute for itself."""
        return [column.name for column in self.columns if not self.storage or self.storage.takes(column.name)]

    @property
    def backfills(self) -> dict[str, str]:
        """A rename is a backfill from the old name."""
        return {**{new: identifier(old) for new, old in self.column_renames.items()}, **self.column_backfills}

    def line_at(self, offset: int) -> int:
        """The line of the file that an offset in `query.text` came from, allowing for expanded macros."""
        index = self.query.text.count("\n", 0, offset)
        return self.query_lines[index] if self.query_lines else self.query_line + index


@frozen(kw_only=True)
class Audit:
    """Each row that the query returns is a violation."""

    name: str
    query: Query
    severity: Severity
    warmup: int
    file: str
    line: int
    description: str = ""
    # Seconds between its runs under `serve`. None if it is not scheduled.
    every: int | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(reference.name for reference in self.query.references))


@frozen
class Hook:
    """One statement of a file in `[hooks] after_build`."""

    query: Query
    file: str
    line: int


@frozen
class Comparison:
    """Passes when two self-contained SELECTs give the same rows, in the columns that `expected` has."""

    # The name of the tested model, or `macro` in a macro test.
    name: str
    actual: str
    expected: str
    # The model's columns, whose types the expected rows are cast to. Empty in a macro test.
    columns: tuple[Column, ...] = ()


@frozen
class Assertion:
    """Passes when a self-contained SELECT returns no rows."""

    name: str
    sql: str


@frozen(kw_only=True)
class SqlTest:
    name: str
    file: str
    line: int
    # The real models that it expects rows of, or that its assertions read.
    models: tuple[str, ...]
    cases: tuple[Comparison | Assertion, ...]


@frozen
class Graph:
    settings: Settings
    sources: Mapping[str, Source]
    # Only enabled pipelines and models. Every model comes after all of its inputs.
    pipelines: Mapping[str, Pipeline]
    models: Mapping[str, Model]
    audits: tuple[Audit, ...] = ()
    # Maps each disabled model to its pipeline.
    disabled: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[Diagnostic, ...] = ()
    tests: tuple[SqlTest, ...] = ()
    # If the graph has only settings and sources, the errors that caused that. See `compile_for_recovery`.
    errors: tuple[Diagnostic, ...] = ()
    # Only enabled sinks.
    sinks: Mapping[str, Sink] = field(default_factory=dict)
    hooks: tuple[Hook, ...] = ()

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        edges = (
            Edge(reference.name, name, _kind_of_edge(model, reference))
            for name, model in self.models.items()
            for reference in model.query.references
        )
        fills = (Edge(name, model.into, "into") for name, model in self.models.items() if model.into)
        return tuple(dict.fromkeys([*edges, *fills]))

    @property
    def sink_edges(self) -> list[Edge]:
        return [Edge(sink.model, name, "sink") for name, sink in self.sinks.items()]

    @cached_property
    def readers(self) -> Mapping[str, list[str]]:
        readers: dict[str, list[str]] = {}
        for model in self.models.values():
            for name in model.inputs:
                readers.setdefault(name, []).append(model.name)
        return readers

    def sources_of(self, kind: type[Kind]) -> dict[str, Kind]:
        """The sources of one kind, for a feature that only that kind has, such as Kafka's offsets."""
        return {name: source for name, source in self.sources.items() if isinstance(source, kind)}

    def scheduled_inputs(self, model: Model) -> list[str]:
        """The scheduled models that it reads, directly or through views and dictionaries."""
        through = {name: each.inputs for name, each in self.models.items() if not each.storage}
        read = reachable(model.inputs, through)
        return sorted(name for name in read if name in self.models and self.models[name].schedule)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """The names and every model that reads them, through edges of any kind."""
        return reachable(names, self.readers)

    def upstream(self, names: Iterable[str]) -> set[str]:
        """The names and every model and source that they read."""
        return reachable(names, {name: model.inputs for name, model in self.models.items()})


def _kind_of_edge(model: Model, reference: Reference) -> Literal["driving", "reference", "mutable", "view"]:
    if model.kind == "view":
        return "view"
    return reference.ref_type or ("driving" if reference.name == model.driving else "reference")


def reachable(start: Iterable[str], neighbours: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        for name in neighbours.get(pending.pop(), ()):
            if name not in found:
                found.add(name)
                pending.append(name)
    return found
