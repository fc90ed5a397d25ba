"""The pages /sinks and /sinks/NAME."""

from contextlib import suppress

from starlette.responses import Response

from streambuild.checks.status.sinks import SinkStatus, read_sink_statuses
from streambuild.compiler.sinks import shape_for
from streambuild.errors import StreamBuildError
from streambuild.server.visit import Visit, find


def listing(visit: Visit) -> Response:
    return visit.render("sinks.html", sinks=visit.graph.sinks, states={})


def listing_panel(visit: Visit) -> Response:
    states: dict[str, SinkStatus] = {}
    # The list is useful without the states, and the sidebar says that the warehouse is down.
    with suppress(StreamBuildError):
        states = read_sink_statuses(visit.workspace)
    return visit.render("panels/sinks.html", sinks=states or visit.graph.sinks, states=states)


def page(visit: Visit, name: str) -> Response:
    sink = find(visit.graph.sinks, name, "sink")
    model = visit.graph.models[sink.model]
    return visit.render("sink.html", sink=sink, shape=shape_for(sink, model.columns, model.storage))


def health(visit: Visit, name: str) -> Response:
    find(visit.graph.sinks, name, "sink")
    return visit.render("panels/sink.html", status=read_sink_statuses(visit.workspace)[name])
