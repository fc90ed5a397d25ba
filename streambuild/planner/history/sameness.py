"""Tells whether a change to a model leaves the rows of its table as they are."""

from streambuild.catalog import Definition, Storage
from streambuild.compiler.graph import Graph, Model
from streambuild.planner.difference import column_changes, pending_backfills
from streambuild.sql.edits import same_query
from streambuild.sql.engines import may_keep_longer, same_expression
from streambuild.sql.references import parse_query


def renamed_inputs(graph: Graph, model: Model, built: Definition) -> dict[str, str]:
    """Each input that the table knows under another name, to that name."""
    inputs = (graph.models[name] for name in model.inputs if name in graph.models)
    return {read.name: read.renamed_from or "" for read in inputs if read.renamed_from in built.reads}


def gives_same_rows(graph: Graph, model: Model, built: Definition) -> bool:
    if pending_backfills(built, model):
        return False
    return built.fingerprint.startswith(model.fingerprint) or (
        not column_changes(built.columns, model.columns)
        and same_query(parse_query(built.query), model.query, renamed_inputs(graph, model, built))
    )


def has_same_keys(old: Storage, new: Storage) -> bool:
    def keys(storage: Storage) -> list[str]:
        return [storage.engine.removesuffix("()"), storage.partition_by or "", *storage.order_by]

    return len(old.order_by) == len(new.order_by) and all(map(same_expression, keys(old), keys(new)))


def expires_no_later(old: Storage, new: Storage) -> bool:
    """Whether the new TTLs remove every row and value that the old ones do."""
    pairs = [(old.ttl, new.ttl), *((ttl, new.column_ttls.get(name)) for name, ttl in old.column_ttls.items())]
    return not any(may_keep_longer(before or "", after or "") for before, after in pairs)
