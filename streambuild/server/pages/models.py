"""/models and /models/<name>."""

from collections.abc import Mapping
from contextlib import suppress

from starlette.responses import Response

from streambuild.browsing import previews
from streambuild.browsing.states import ModelState, model_states
from streambuild.browsing.states import difference as difference_of
from streambuild.compiler.graph import Model
from streambuild.compiler.lineage import model_lineage
from streambuild.compiler.listing import model_ddl
from streambuild.errors import StreamBuildError
from streambuild.server.visit import Visit, find


def catalog(visit: Visit) -> Response:
    return visit.render("models.html", models=_matching(visit), states={})


def catalog_panel(visit: Visit) -> Response:
    states: Mapping[str, ModelState] = {}
    # The list of models is useful without their states, and the sidebar says that the warehouse is down.
    with suppress(StreamBuildError):
        states = model_states(visit.workspace)
    return visit.render("panels/catalog.html", models=_matching(visit), states=states)


def page(visit: Visit, name: str) -> Response:
    model, graph = _model(visit, name), visit.graph
    tab = visit.choice("tab", "overview", "sql", "preview", "data")
    return visit.render(
        "model.html",
        model=model,
        tab=tab,
        ddl=model_ddl(graph, model),
        lineage=model_lineage(graph, name, into_json=True) if tab == "overview" else None,
        audits=visit.site.verdicts.of_audits(audit for audit in graph.audits if name in audit.inputs),
        tests=visit.site.verdicts.of_tests(test for test in graph.tests if name in test.models),
        warnings=[warning for warning in graph.warnings if warning.file == model.file],
    )


def standing(visit: Visit, name: str) -> Response:
    model = _model(visit, name)
    return visit.render("panels/standing.html", status=model_states(visit.workspace, name)[model.name])


def difference(visit: Visit, name: str) -> Response:
    model = _model(visit, name)
    return visit.render(
        "panels/difference.html", model=model, difference=difference_of(visit.workspace, model)
    )


def preview(visit: Visit, name: str) -> Response:
    try:
        sample = previews.preview(visit.workspace, _model(visit, name))
    except previews.NothingLanded as error:
        return visit.render("panels/preview.html", unbuilt=error.source)
    return visit.render(
        "panels/preview.html", unbuilt=None, sample=sample, sampled_rows=previews.SAMPLED_ROWS
    )


def rows(visit: Visit, name: str) -> Response:
    find({**visit.graph.sources, **visit.graph.models}, name, "model or source")
    return visit.render("panels/rows.html", name=name, sample=previews.live_rows(visit.workspace, name))


def _model(visit: Visit, name: str) -> Model:
    if name in visit.graph.disabled:
        raise StreamBuildError(f"`{name}` is disabled.", "Turn `enabled` on in its header or pipeline.toml.")
    return find(visit.graph.models, name, "model")


def _matching(visit: Visit) -> list[Model]:
    """The models that have every word of the search in their names, description, tags or columns."""
    words = visit.text("q").lower().split()

    def matches(model: Model) -> bool:
        columns = (column.name for column in model.columns)
        about = [model.name, model.relation, model.pipeline, model.description, *model.tags, *columns]
        text = " ".join([*about, *model.column_descriptions.values()]).lower()
        return all(word in text for word in words)

    return sorted(
        filter(matches, visit.graph.models.values()), key=lambda model: (model.pipeline, model.name)
    )
