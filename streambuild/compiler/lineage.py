"""Which input columns each output column is computed from. Analysis only: no build depends on it."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from streambuild.compiler.graph import Graph
from streambuild.sql.lexer import tokenize
from streambuild.sql.query import Binding, Reference


@dataclass(frozen=True, order=True)
class InputColumn:
    # A model or source. A table from outside the project goes by its own name.
    input: str
    column: str


@dataclass(frozen=True)
class ModelLineage:
    # Every output, in order. One that reads no column, such as `count()`, has no inputs.
    columns: Mapping[str, tuple[InputColumn, ...]]
    # Why the query could not be analysed; `columns` then names no inputs.
    unresolved: str | None = None


def project_lineage(graph: Graph) -> dict[str, Any]:
    """The content of target/column_lineage.json."""
    return {"models": {name: asdict(model_lineage(graph, name)) for name in graph.models}}


def model_lineage(graph: Graph, name: str) -> ModelLineage:
    import sqlglot
    from sqlglot.errors import SqlglotError

    from streambuild.compiler.column_tracing import Tracer

    model = graph.models[name]
    inputs = {f"_streambuild_input_{number}": read for number, read in enumerate(model.inputs)}
    tables = {read: table for table, read in inputs.items()}

    def bind(reference: Reference) -> Binding:
        # sqlglot would take a dictionary's name for a column, and knows no arguments of a table.
        table = tables[reference.name]
        if reference.is_looked_up or reference.arguments:
            table = f"(SELECT * FROM {table})"
        key = graph.models[reference.name].key if reference.is_looked_up else ()
        return Binding(table, _alias(graph, reference.name), final=False, key=key)

    known = {
        table: [
            column.name
            for column in (
                graph.models[read].columns if read in graph.models else graph.sources[read].known_columns
            )
        ]
        for table, read in inputs.items()
    }
    # sqlglot warns of syntax that it does not know, which would look like a warning about the project.
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    try:
        tree = sqlglot.parse_one(_without_comments(model.query.render(bind)), dialect="clickhouse")
        traced = Tracer(known).outputs(tree, [column.name for column in model.columns])
    except (SqlglotError, RecursionError):
        traced = None
    if traced is None:
        return ModelLineage({column.name: () for column in model.columns}, "sqlglot cannot parse its query")
    return ModelLineage(
        {
            output: tuple(sorted(InputColumn(inputs.get(table, table), column) for table, column in found))
            for output, found in traced.items()
        }
    )


def _without_comments(sql: str) -> str:
    """Removes the comments, because sqlglot does not know all of ClickHouse's kinds of comment."""
    tokens = tokenize(sql)
    return tokens[0].text + "".join(" " * (b.start > a.end) + b.text for a, b in pairwise(tokens))


def _alias(graph: Graph, name: str) -> str:
    source = graph.sources.get(name)
    return source.relation if source else graph.models[name].relation
