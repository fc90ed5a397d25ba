"""The page /lineage, which draws the project's graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from streambuild.browsing.states import model_states
from streambuild.checks.status.sinks import read_sink_statuses
from streambuild.compiler.graph import Graph
from streambuild.concurrency import meanwhile
from streambuild.errors import StreamBuildError
from streambuild.server.graph_layout import NODE_HEIGHT, draw_models, draw_pipelines
from streambuild.server.visit import Visit, find, url
from streambuild.wording import counted

# With more models than this, the page opens on one node for each pipeline.
_MOST_MODELS = 150
_BY_URGENCY = (
    "error", "source_stalled", "source_held", "warning", "drifted", "edited", "not_built", "source_paused",
    "staged", "waiting",
)  # fmt: skip


@dataclass(frozen=True)
class _Label:
    # `model`, `source`, `sink` or `pipeline`.
    role: str
    glyph: str
    detail: str
    link: str
    # The models or the sink whose state it shows.
    members: Sequence[str] = ()
    tooltip: str = ""


def page(visit: Visit) -> Response:
    return visit.render("lineage.html", **_drawn(visit), marks={}, is_offline=False)


def panel(visit: Visit) -> Response:
    """The page's drawing again, now showing which models and sinks are not simply live."""
    try:
        workspace = visit.workspace
        sinks = meanwhile(lambda: read_sink_statuses(workspace) if visit.graph.sinks else {})
        states, is_offline = {name: state.word for name, state in model_states(workspace).items()}, False
        states |= {name: sink.standing for name, sink in sinks().items()}
    except StreamBuildError:
        states, is_offline = {}, True
    drawn = _drawn(visit)
    marks = {name: _mark(label.members, states) for name, label in drawn["labels"].items()}
    return visit.render("panels/graph.html", **drawn, marks=marks, is_offline=is_offline)


def _drawn(visit: Visit) -> dict[str, Any]:
    """The latest drawing is kept, since the panel asks for its page's one every few seconds."""
    asked = tuple(map(visit.text, ("focus", "pipeline", "direction", "find", "level")))
    kept = visit.snapshot.drawings
    if (drawn := kept.get(asked)) is None:
        kept.clear()
        drawn = kept[asked] = _draw(visit)
    return drawn


def _draw(visit: Visit) -> dict[str, Any]:
    graph, focus, pipeline = visit.graph, visit.text("focus"), visit.text("pipeline")
    direction = visit.choice("direction", "both", "upstream", "downstream")
    everything = {**graph.sources, **graph.models}
    shown = set(everything)
    if sought := visit.text("find").lower():
        shown = {name for name in everything if sought in name.lower()}
        best = [name for name in shown if name.lower() == sought] or list(shown)
        focus = best[0] if len(best) == 1 else focus
    if focus:
        find(everything, focus, "model or source")
        above = set() if direction == "downstream" else graph.upstream([focus])
        shown = above | (set() if direction == "upstream" else graph.downstream([focus]))
    elif pipeline:
        find(graph.pipelines, pipeline, "pipeline")
        members = [model for model in graph.models.values() if model.pipeline == pipeline]
        shown = {name for model in members for name in (model.name, *model.inputs)}
    level = None
    if not (focus or pipeline or sought):
        is_large = len(graph.models) > _MOST_MODELS and len(graph.pipelines) > 1
        level = visit.choice("level", "pipelines" if is_large else "models", "models", "pipelines")
    drawing = draw_pipelines(graph) if level == "pipelines" else draw_models(graph, shown)
    return {
        "drawing": drawing,
        "labels": {node.name: _label(graph, node.name or "", focus) for node in drawing.nodes},
        "node_height": NODE_HEIGHT,
        "focus": focus,
        "direction": direction,
        "level": level,
    }


def _label(graph: Graph, name: str, focus: str) -> _Label:
    """What a node shows and links to. A first click focuses on the node, and a second opens its page."""
    if name in graph.pipelines:
        pipeline = graph.pipelines[name]
        members = [model.name for model in graph.models.values() if model.pipeline == name]
        glyph = "lock" if pipeline.protection else "deployments" if pipeline.mode == "virtual" else "lineage"
        tooltip = pipeline.mode + ", protected" * bool(pipeline.protection)
        link = url("lineage", pipeline=name)
        return _Label("pipeline", glyph, counted(len(members), "model"), link, members, tooltip)
    if sink := graph.sinks.get(name):
        return _Label("sink", "sink", f"{sink.kind} sink", url("sinks", name), [name], sink.address)
    role = "model" if name in graph.models else "source"
    link = url(f"{role}s", name) if name == focus else url("lineage", focus=name)
    if role == "source":
        kind = graph.sources[name].kind
        return _Label(role, "file" if kind == "file" else "source", kind.replace("_", " "), link)
    model = graph.models[name]
    engine = model.storage.family.removesuffix("MergeTree") or "MergeTree" if model.storage else model.kind
    engine = model.schedule.in_words if model.schedule else engine
    return _Label(role, model.kind, engine, link, [name], model.description)


def _mark(models: Iterable[str], states: Mapping[str, str]) -> str | None:
    """The most urgent state that any of the models is in."""
    words = {states[name] for name in models if name in states}
    return next((word for word in _BY_URGENCY if word in words), None)
