"""Readable DDL for a source or model, as a first build creates it, but without marks and secrets."""

from streambuild.compiler.graph import Graph, Model
from streambuild.project.sources import Source
from streambuild.sql import names
from streambuild.sql.ddl import Ddl
from streambuild.sql.query import Binding, Reference


def refresh_schedule(graph: Graph, model: Model) -> str | None:
    source = graph.sources.get(model.driving or "")
    return source.refresh_schedule if source else None


def model_ddl(graph: Graph, model: Model) -> str:
    ddl = _ddl(graph)

    def bind(reference: Reference) -> Binding:
        source = graph.sources.get(reference.name)
        if source is None:
            return Binding(
                ddl.name(graph.models[reference.name].relation), graph.models[reference.name].relation
            )
        return Binding(
            source.listed_rows(ddl, drives=source.name == model.driving), source.relation, final=False
        )

    select = model.query.render(bind)
    note = "-- Virtual: a build appends the deployment's id to each name.\n" * (model.mode == "virtual")
    if model.storage is None:
        return note + _script(ddl.create_view(model.relation, select))
    return note + _script(
        ddl.create_table(model.relation, model.columns, model.storage, comments=model.column_descriptions),
        ddl.create_feed(
            names.feed(model.name), model.relation, select, refresh=refresh_schedule(graph, model)
        ),
    )


def source_ddl(graph: Graph, source: Source) -> str:
    return source.listing(_ddl(graph))


def _ddl(graph: Graph) -> Ddl:
    return Ddl(graph.settings.database or "default")


def _script(*statements: str) -> str:
    return "\n".join(f"{statement};\n" for statement in statements)
