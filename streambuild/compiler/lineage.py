"""Which input columns each output column is computed from. Analysis only: no build depends on it."""

import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from streambuild.compiler.graph import Graph
from streambuild.frozen import frozen
from streambuild.sql.lexer import key_at, tokenize
from streambuild.sql.query import Binding, Reference

_READS_A_PATH = re.compile(
    r"JSON(Extract\w*|Has|Length|Type|_VALUE|_QUERY|_EXISTS)|(simpleJSON|visitParam)(Extract\w+|Has)|tupleElement"
)


@dataclass(frozen=True, order=True)
class InputColumn:
    # A model or source. A table from outside the project goes by its own name.
    input: str
    column: str


@dataclass(frozen=True, order=True)
class InputField(InputColumn):
    # Into the column's JSON, such as `$.items[0].sku`.
    path: str


@frozen
class ModelLineage:
    # Every output, in order. One that reads no column, such as `count()`, has no inputs.
    columns: Mapping[str, tuple[InputColumn, ...]]
    # Why the query could not be analysed; `columns` then names no inputs.
    unresolved: str | None = None


def project_lineage(graph: Graph) -> dict[str, Any]:
    """The content of target/column_lineage.json."""
    return {"models": {name: asdict(model_lineage(graph, name)) for name in graph.models}}


def model_lineage(graph: Graph, name: str, *, into_json: bool = False) -> ModelLineage:
    import sqlglot
    from sqlglot.errors import SqlglotError

    from streambuild.compiler.column_tracing import JSON_PREFIX, Tracer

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
        tree = sqlglot.parse_one(
            _prepared(model.query.render(bind), JSON_PREFIX * into_json), dialect="clickhouse"
        )
        traced = Tracer(known).outputs(tree, [column.name for column in model.columns])
    except (SqlglotError, RecursionError):
        traced = None
    if traced is None:
        return ModelLineage({column.name: () for column in model.columns}, "sqlglot cannot parse its query")

    def origin(table: str, column: str, path: str) -> InputColumn:
        read = inputs.get(table, table)
        return InputField(read, column, path) if into_json else InputColumn(read, column)

    return ModelLineage(
        {output: tuple(sorted({origin(*each) for each in found})) for output, found in traced.items()}
    )


def _prepared(sql: str, prefix: str) -> str:
    """Removes the comments, not all kinds of which sqlglot knows, and marks the functions that read JSON."""
    tokens = tokenize(sql)
    return "".join(
        " " * (token.start > tokens[index - 1].end)
        + prefix * (key_at(tokens, index + 1) == "(" and bool(_READS_A_PATH.fullmatch(token.text)))
        + token.text
        for index, token in enumerate(tokens)
    )


def _alias(graph: Graph, name: str) -> str:
    source = graph.sources.get(name)
    return source.alias if source else graph.models[name].relation
