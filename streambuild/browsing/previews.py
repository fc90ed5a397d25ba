"""What a model's page reads: its live rows, and a preview of what its edited SQL would give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest

from streambuild.browsing import statements
from streambuild.browsing.reading import read_cells
from streambuild.catalog import Column, are_typed
from streambuild.compiler.graph import Graph, Model
from streambuild.errors import Diagnostic, ProjectError, StreamBuildError
from streambuild.planner.difference import find_difference
from streambuild.planner.layout import Layout
from streambuild.project.sources import Source, StreamSource
from streambuild.sql.ddl import column_list
from streambuild.sql.parameters import find_parameters
from streambuild.sql.query import Binding, Reference, subquery
from streambuild.sql.quoting import identifier
from streambuild.warehouse.blame import blame_query
from streambuild.warehouse.client import Client
from streambuild.warehouse.failures import ServerError
from streambuild.warehouse.inspect import read_output_types
from streambuild.warehouse.syntax import is_syntax_error, syntax_errors
from streambuild.workspace import Workspace

SHOWN_ROWS = 50
SAMPLED_ROWS = 1000
_LONGEST_PREVIEW = 1 << 21


@dataclass(frozen=True)
class Sample:
    columns: tuple[Column, ...]
    rows: list[list[str | None]]
    # There were more rows than are shown.
    truncated: bool
    # How many shards were read. Their rows are listed together, without being merged.
    shards: int
    # For a preview: the sources that were sampled, and the inputs that were read whole.
    sampled: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    # The columns that the live model lacks. They come first, since they are what the edit is about.
    fresh: tuple[Column, ...] = ()


def live_rows(workspace: Workspace, name: str) -> Sample | None:
    """Some rows of a model or source, merged as readers see them. None if it is not built."""
    columns: tuple[Column, ...] = ()
    found: list[list[list[str | None]]] = []
    for client, layout in zip(workspace.clients, workspace.layouts(), strict=True):
        source = layout.graph.sources.get(name)
        relation = layout.catalog.relations.get(source.relation) if source else layout.live.get(name)
        if relation is None or (found and not layout.is_sharded(name)):
            continue
        if relation.built and (parameters := find_parameters(relation.built.query)):
            raise _takes_parameters(name, [parameter.name for parameter in parameters])
        storage = None if source else relation.definition.storage
        rows = client.ddl.name(relation.name) + (" FINAL" if storage and storage.collapses else "")
        spans_shards = not source and not storage and layout.graph.settings.cluster
        if spans_shards:
            rows = layout.bind_reader(Reference("ref", name, None, 0, 0)).sql
        columns = columns or relation.columns
        found.append(read_cells(client, rows, columns, SHOWN_ROWS + 1))
        if spans_shards:
            break
    return Sample(columns, *_from_each(found), len(found)) if found else None


def preview(workspace: Workspace, model: Model) -> Sample:
    """Runs the SQL as written, upstream edits included, on the rows that landed last. It writes nothing."""
    if model.parameters:
        raise _takes_parameters(model.name, list(model.parameters))
    layouts = workspace.layouts()
    live = layouts[0].live.get(model.name)
    outputs = _outputs(workspace.clients[0], layouts[0], model)
    known = (*live.definition.columns, *live.columns) if live else outputs
    fresh = tuple(column for column in outputs if column not in known)
    columns = tuple(dict.fromkeys([*fresh, *outputs]))
    found = []
    for client, layout in zip(workspace.clients, layouts, strict=True):
        query = _PreviewQuery(layout)
        try:
            found.append(read_cells(client, query.select(model), columns, SHOWN_ROWS + 1))
        except ServerError as error:
            raise ProjectError([_blame(client, layout.graph, model, error)]) from None
        if not layout.is_sharded(model.name):
            break
    sampled, whole = tuple(sorted(query.sampled)), tuple(sorted(query.whole))
    return Sample(columns, *_from_each(found), len(found), sampled, whole, fresh)


def _outputs(client: Client, layout: Layout, model: Model) -> tuple[Column, ...]:
    if are_typed(model.columns):
        return model.columns
    try:
        types = read_output_types(client, f"SELECT * FROM {_PreviewQuery(layout).select(model)}")
    except ServerError as error:
        raise ProjectError([_blame(client, layout.graph, model, error)]) from None
    return tuple(Column(*column) for column in types.items())


def _takes_parameters(view: str, parameters: Sequence[str]) -> StreamBuildError:
    arguments = ", ".join(f"{name} = ..." for name in dict.fromkeys(parameters))
    hint = f"""Run `streambuild query 'SELECT * FROM __ref("{view}")({arguments})'`."""
    return StreamBuildError(f"`{view}` takes parameters, so it has no rows of its own to show.", hint)


class NothingLanded(StreamBuildError):
    def __init__(self, source: str) -> None:
        super().__init__(f"The source `{source}` has not been built, so there are no rows to preview on.")
        self.source = source


class _PreviewQuery:
    """Writes one SELECT that computes a model from samples of its sources."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.sampled: set[str] = set()
        self.whole: set[str] = set()

    def select(self, model: Model) -> str:
        graph = self.layout.graph
        above = graph.upstream([model.name])
        edited = graph.downstream(
            name
            for name in above & graph.models.keys()
            if find_difference(self.layout, graph.models[name], self.layout.live.get(name))
        )
        # A driving input is computed from the sample. A side reference is computed only if its live table is
        # outdated.
        needed = {model.name}
        for each in reversed(list(graph.models.values())):
            if each.name in needed:
                needed |= {name for name in each.inputs if name == each.driving or name in edited}
        selects: dict[str, str] = {}

        def bind(reference: Reference, reader: Model) -> Binding:
            name = reference.name
            drives = name == reader.driving and reference.ref_type is None
            if name in graph.sources:
                return self._bind_source(graph.sources[name], reader, drives)
            if drives or name in edited:
                return Binding(selects[name], graph.models[name].relation, False, graph.models[name].key)
            self.whole.add(name)
            table = identifier(self.layout.catalog.database, self.layout.live[name].name)
            return Binding(table, graph.models[name].relation)

        for name, each in graph.models.items():
            if name in needed:
                selects[name] = subquery(each.query.render(partial(bind, reader=each)))
                if len(selects[name]) > _LONGEST_PREVIEW:
                    raise StreamBuildError("Too many edited models lead here to preview them in one query.")
        return selects[model.name]

    def _bind_source(self, source: Source, reader: Model, drives: bool) -> Binding:
        relation = self.layout.catalog.relations.get(source.relation)
        if relation is None:
            raise NothingLanded(source.name)
        table = self.layout.ddl.name(relation.name)
        if not drives:
            self.whole.add(source.name)
            return self.layout.bind_source(source, table, reader.query)
        self.sampled.add(source.name)
        order = source.arrival_order if isinstance(source, StreamSource) else ()
        columns = column_list(column.name for column in relation.columns)
        return self.layout.bind_source(
            source, statements.latest(table, order, SAMPLED_ROWS, columns), reader.query
        )


def _blame(client: Client, graph: Graph, model: Model, error: ServerError) -> Diagnostic:
    """Blames the nearest model whose SQL contains the name that the server complains of."""
    above = graph.upstream([model.name])
    suspects = [each for each in reversed(list(graph.models.values())) if each.name in above]
    if is_syntax_error(error) and (misparsed := syntax_errors(client, suspects)):
        return next(iter(misparsed.values()))
    found = [blame_query(error, "The preview fails", each) for each in suspects]
    return next((each for each in found if each.column), found[0])


def _from_each(shards: Sequence[list[list[str | None]]]) -> tuple[list[list[str | None]], bool]:
    """Takes a row from each shard in turn, so that all are shown. Also says whether rows were left out."""
    rows = [row for row in chain.from_iterable(zip_longest(*shards)) if row is not None]
    return rows[:SHOWN_ROWS], len(rows) > SHOWN_ROWS
