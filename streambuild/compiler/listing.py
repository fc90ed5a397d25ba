"""Readable DDL for a source or model, as a first build creates it, but without marks and secrets."""

from streambuild.compiler.graph import Graph, Model
from streambuild.project.sources import Source
from streambuild.sql import names
from streambuild.sql.ddl import Ddl, insertable
from streambuild.sql.query import Binding, Reference


def model_ddl(graph: Graph, model: Model) -> str:
    ddl = _ddl(graph)

    def bind(reference: Reference) -> Binding:
        source = graph.sources.get(reference.name)
        if source is None:
            return Binding(
                ddl.name(graph.models[reference.name].relation), graph.models[reference.name].relation
            )
        if reference.with_rejected:
            return Binding(ddl.name(source.relation), source.relation, final=False)
        return Binding(
            source.listed_rows(ddl, drives=source.name == model.driving), source.alias, final=False
        )

    select = model.query.render(bind)
    note = "-- Virtual: a build appends the deployment's id to each name.\n" * (model.mode == "virtual")
    if model.dictionary:
        entries = names.entries(model.name, "_build")
        create = ddl.create_dictionary(model.relation, model.columns, model.dictionary, entries)
        return note + _script(ddl.create_view(entries, select), create)
    if model.storage is None:
        return note + _script(ddl.create_view(model.relation, select))
    rows, owners = insertable(select, model.storage), [graph.models[model.into]] if model.into else []
    pipes = (ddl.create_pipe(model.name, model.relation, owner.relation) for owner in owners)
    after = map(names.feed, graph.scheduled_inputs(model)) if model.schedule else ()
    return note + _script(
        ddl.create_table(model.relation, model.columns, model.storage, comments=model.column_descriptions),
        ddl.create_feed(names.feed(model.name), model.relation, rows, schedule=model.schedule, after=after),
        *pipes,
    )


def source_ddl(graph: Graph, source: Source) -> str:
    return source.listing(_ddl(graph))


def _ddl(graph: Graph) -> Ddl:
    return Ddl(graph.settings.database or "default")


def _script(*statements: str) -> str:
    return "\n".join(f"{statement};\n" for statement in statements)
