import random
import re
from itertools import combinations

from streambuild.server.graph_layout import NODE_HEIGHT, draw_models, draw_pipelines


def write_tangle(project, pipelines, size):
    """Random trees, with side references that also run between pipelines in both directions."""
    chance, written = random.Random(7), {number: [] for number in range(pipelines)}
    project.kafka_source()
    for place in range(size):
        for number, own in written.items():
            sql = 'SELECT kafka_offset::Int64 AS id FROM __source("events")'
            if own:
                sql = f'SELECT a.id::Int64 AS id FROM __ref("{chance.choice(own)}") AS a'
            if own and chance.random() < 0.2:
                other = chance.choice(chance.choice(written))
                sql += f' JOIN __ref("{other}", ref_type="reference") AS b ON a.id = b.id'
            own.append(f"m{number}_{place}{'_long' * chance.randrange(4)}")
            project.model(own[-1], sql, 'order_by ["id"]', f"pl__{number}")


def names_in(page):
    return set(re.findall(r'data-name="([^"]+)"', page))


def test_nodes_never_overlap_and_lie_in_their_pipeline_right_of_their_inputs(project):
    write_tangle(project, 5, 30)
    graph = project.workspace().compiled
    drawing = draw_models(graph, {*graph.sources, *graph.models})
    nodes = {node.name: node for node in drawing.nodes}
    lanes = {lane.pipeline: lane for lane in drawing.lanes}
    assert len(drawing.edges) == len(graph.edges)
    for edge in graph.edges:
        assert nodes[edge.upstream].x + nodes[edge.upstream].width < nodes[edge.downstream].x
    for name, model in graph.models.items():
        node, lane = nodes[name], lanes[model.pipeline]
        assert lane.x < node.x < node.x + node.width < lane.x + lane.width <= drawing.width
        assert lane.y < node.y - NODE_HEIGHT / 2 < node.y + NODE_HEIGHT / 2 < lane.y + lane.height
    for first, second in combinations(drawing.lanes, 2):
        assert first.y + first.height < second.y
    collapsed = draw_pipelines(graph).nodes
    assert {node.name for node in collapsed} == {"events", *graph.pipelines}
    for first, second in [*combinations(drawing.nodes, 2), *combinations(collapsed, 2)]:
        assert first.x != second.x or abs(first.y - second.y) > NODE_HEIGHT


def test_a_thousand_models_open_by_pipeline_and_can_be_searched(project, ui):
    write_tangle(project, 50, 20)
    assert len(names_in(ui.get("/lineage"))) == 51
    assert len(names_in(ui.get("/lineage", level="models"))) == 1001
    assert len(names_in(ui.get("/lineage", find="M33_"))) == 20
    assert len([name for name in names_in(ui.get("/lineage", pipeline="pl__7")) if "m7_" in name]) == 20


def test_focus_follows_one_direction_or_both(project, ui):
    project.with_stream().model("aside", 'SELECT id::UInt64 AS id FROM __ref("parsed")', 'order_by ["id"]')

    def shown(direction):
        return names_in(ui.get("/lineage", focus="totals", direction=direction))

    assert shown("upstream") == {"events", "parsed", "totals"}
    assert shown("downstream") == {"totals", "report"}
    assert shown("both") == {"events", "parsed", "totals", "report"}
