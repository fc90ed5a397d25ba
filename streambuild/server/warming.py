"""Does beforehand the work that would otherwise make the first visit to a page slower than the next."""

import importlib
import threading
from contextlib import suppress

from streambuild.browsing.bounded import BoundedWorkspace
from streambuild.browsing.states import model_states
from streambuild.compiler.lineage import model_lineage
from streambuild.errors import StreamBuildError
from streambuild.server.visit import Site, load_templates

# The pages need no warehouse, so a silent one may keep them from being served for only this many seconds.
_PATIENCE = 5


def warm_up(site: Site) -> None:
    reading = threading.Thread(target=_read_definitions, args=[site], daemon=True)
    reading.start()
    load_templates()
    importlib.import_module("confluent_kafka")
    if (graph := site.project.snapshot().graph) and graph.models:
        # This loads sqlglot.
        model_lineage(graph, next(iter(graph.models)), into_json=True)
    reading.join(_PATIENCE)


def _read_definitions(site: Site) -> None:
    """Pages then ask for only the definitions that have changed. They also report any failure."""
    with suppress(StreamBuildError):
        if graph := site.project.snapshot().graph:
            model_states(BoundedWorkspace(graph, site.project.overrides, site.quick))
