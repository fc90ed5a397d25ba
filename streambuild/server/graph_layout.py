"""Places a graph left to right: a column for each step from the sources, and a lane for each pipeline."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean

from streambuild.compiler.graph import Edge, Graph

NODE_HEIGHT = 48
_ROW = NODE_HEIGHT + 22
_TRACK = 18
_COLUMN_GAP = 52
_LANE_GAP = 22
_LANE_PADDING = 14
_LANE_TITLE = 34
_MARGIN = 16
# Labels are set in a monospaced font, so that their width is known here.
_LETTER = 7.6
_NARROWEST = 150


@dataclass(eq=False)
class Node:
    """A box in the drawing. A node without a name only keeps room for edges that cross its column."""

    name: str | None
    lane: str | None
    column: int
    x: float = 0
    # The position of the node's middle, not of its top.
    y: float = 0
    width: float = 0
    before: list["Node"] = field(default_factory=list)
    after: list["Node"] = field(default_factory=list)

    @property
    def room(self) -> int:
        return _ROW if self.name else _TRACK


@dataclass(frozen=True)
class Lane:
    pipeline: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Drawing:
    nodes: list[Node]
    lanes: list[Lane]
    # Each edge with its SVG path.
    edges: list[tuple[Edge, str]]
    width: float
    height: float


def draw_models(graph: Graph, shown: Collection[str]) -> Drawing:
    lanes: dict[str, str | None] = {name: None for name in graph.sources if name in shown}
    lanes |= {name: model.pipeline for name, model in graph.models.items() if name in shown}
    # A sink is drawn wherever its model is.
    lanes |= {name: lanes[sink.model] for name, sink in graph.sinks.items() if sink.model in lanes}
    # Pipelines of one source are placed together, so that the edges from that source stay short.
    source_of = {model.pipeline: model.source for model in graph.models.values() if model.source}
    order = sorted(graph.pipelines, key=lambda name: source_of.get(name, "~"))
    edges = (*graph.edges, *graph.sink_edges)
    return _draw(lanes, [edge for edge in edges if {edge.upstream, edge.downstream} <= lanes.keys()], order)


def draw_pipelines(graph: Graph) -> Drawing:
    """Draws each pipeline as one node, with one edge from each source or other pipeline that it reads."""
    owner = {name: name for name in graph.sources} | {m.name: m.pipeline for m in graph.models.values()}
    edges: dict[tuple[str, str], Edge] = {}
    for edge in graph.edges:
        ends = owner[edge.upstream], owner[edge.downstream]
        if ends[0] != ends[1] and (ends not in edges or edge.kind == "driving"):
            edges[ends] = Edge(*ends, edge.kind)
    inputs: dict[str, set[str]] = {model.pipeline: set() for model in graph.models.values()}
    for upstream, downstream in edges:
        inputs[downstream].add(upstream)
    source_of = {model.pipeline: model.source for model in graph.models.values() if model.source}
    lanes: dict[str, str | None] = dict.fromkeys(graph.sources)
    while inputs:
        # Unlike models, pipelines may read each other in a cycle. One edge of the cycle then points
        # backwards.
        ready = [name for name, read in inputs.items() if read <= lanes.keys()] or [next(iter(inputs))]
        for name in ready:
            lanes[name] = source_of.get(name, "~")
            del inputs[name]
    drawing = _draw(lanes, list(edges.values()), [*graph.sources, "~"], title=0)
    return replace(drawing, lanes=[])


def _draw(
    lane_of: Mapping[str, str | None], edges: Sequence[Edge], order: Sequence[str], title: int = _LANE_TITLE
) -> Drawing:
    """`lane_of` lists each node after its inputs. Sources have no lane."""
    inputs = defaultdict(list)
    for edge in edges:
        inputs[edge.downstream].append(edge.upstream)
    first_column = 1 if None in lane_of.values() else 0
    nodes: dict[str, Node] = {}
    for name, lane in lane_of.items():
        columns = [nodes[each].column + 1 for each in inputs[name] if each in nodes]
        nodes[name] = Node(name, lane, max(columns, default=first_column) if lane else 0)
    tracks: dict[tuple[str, str | None, int], Node] = {}
    routes = [(edge, _route(edge, nodes, tracks)) for edge in edges]
    everything = [*nodes.values(), *tracks.values()]
    if not everything:
        return Drawing([], [], [], 0, 0)
    _set_columns(everything)
    members: dict[str | None, list[Node]] = defaultdict(list)
    for node in everything:
        members[node.lane].append(node)
    sources = members.pop(None, [])
    lanes, top = [], float(_MARGIN)
    for pipeline in filter(members.__contains__, order):
        lanes.append(_place_lane(pipeline, members[pipeline], top, title))
        top += lanes[-1].height + _LANE_GAP
    for source in sources:
        source.y = fmean(node.y for node in source.after) if source.after else top
    _spread(sources)
    overhang = max(0.0, _MARGIN + NODE_HEIGHT / 2 - min(node.y for node in everything))
    for source in sources:
        source.y += overhang
    return Drawing(
        sorted(nodes.values(), key=lambda node: (node.column, node.y)),
        lanes,
        [(edge, _path(route)) for edge, route in routes],
        max([*(lane.x + lane.width for lane in lanes), *(node.x + node.width for node in sources)]) + _MARGIN,
        max([top - _LANE_GAP, *(node.y + NODE_HEIGHT / 2 for node in sources)]) + _MARGIN,
    )


def _route(edge: Edge, nodes: dict[str, Node], tracks: dict[tuple[str, str | None, int], Node]) -> list[Node]:
    """The nodes that an edge passes through. Edges from one node into one lane share the unnamed ones."""
    start, end = nodes[edge.upstream], nodes[edge.downstream]
    between = [
        tracks.setdefault((edge.upstream, end.lane, column), Node(None, end.lane, column))
        for column in range(start.column + 1, end.column)
    ]
    route = [start, *between, end]
    for left, right in pairwise(route):
        if left not in right.before:
            left.after.append(right)
            right.before.append(left)
    return route


def _set_columns(nodes: Sequence[Node]) -> None:
    widths: dict[int, float] = defaultdict(lambda: _NARROWEST)
    for node in nodes:
        widths[node.column] = max(widths[node.column], round(len(node.name or "") * _LETTER) + 40)
    lefts = [float(_MARGIN + _LANE_PADDING)]
    for column in range(max(widths)):
        lefts.append(lefts[-1] + widths[column] + _COLUMN_GAP)
    for node in nodes:
        node.x, node.width = lefts[node.column], widths[node.column]


def _place_lane(pipeline: str, nodes: Sequence[Node], top: float, title: int) -> Lane:
    by_column: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        by_column[node.column].append(node)
    columns = [by_column[number] for number in sorted(by_column)]
    # Each sweep draws nodes level with their neighbours, which also undoes most crossings.
    for forwards in (True, False, True):
        for column in columns if forwards else reversed(columns):
            for node in column:
                near = [each.y for each in (node.before if forwards else node.after) if each.lane == pipeline]
                node.y = fmean(near) if near else node.y
            _spread(column)
    highest = min(node.y - (NODE_HEIGHT / 2 if node.name else 0) for node in nodes)
    for node in nodes:
        node.y = round(node.y - highest + top + title)
    named = [node for node in nodes if node.name]
    left = min(node.x for node in named) - _LANE_PADDING
    right = max(node.x + node.width for node in named) + _LANE_PADDING
    bottom = max(node.y + (NODE_HEIGHT / 2 if node.name else 0) for node in nodes) + _LANE_PADDING
    # The title and its marks may be wider than a lone node.
    return Lane(pipeline, left, top, max(right - left, len(pipeline) * _LETTER + 130), bottom - top)


def _spread(column: list[Node]) -> None:
    """Moves a column's nodes just far enough apart. Nodes that would overlap move as one block."""
    column.sort(key=lambda node: node.y)
    offsets = [0.0]
    for upper, lower in pairwise(column):
        offsets.append(offsets[-1] + (upper.room + lower.room) / 2)
    blocks: list[tuple[float, int]] = []
    for node, offset in zip(column, offsets, strict=False):
        total, count = node.y - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier_total, earlier_count = blocks.pop()
            total, count = total + earlier_total, count + earlier_count
        blocks.append((total, count))
    starts = (total / count for total, count in blocks for _ in range(count))
    for node, start, offset in zip(column, starts, offsets, strict=False):
        node.y = start + offset


def _path(route: Sequence[Node]) -> str:
    pieces = [f"M{route[0].x + route[0].width:.0f} {route[0].y:.0f}"]
    for left, right in pairwise(route):
        # The curve ends early, so that the arrowhead points straight in.
        start, end = left.x + left.width, right.x - 8
        middle = (start + end) / 2
        pieces.append(f"C{middle:.0f} {left.y:.0f} {middle:.0f} {right.y:.0f} {end:.0f} {right.y:.0f}")
        pieces.append(f"H{right.x - 1 if right.name else right.x + right.width:.0f}")
    return "".join(pieces)
