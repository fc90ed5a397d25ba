import pytest

from streambuild.compiler.selectors import select
from streambuild.errors import StreamBuildError

VIEW = "kind view"


def joining(reference):
    return f'__source("events") JOIN {reference} USING kafka_key'


@pytest.fixture
def shop(project):
    project.users().table("deep/er/z_orders").table("items", '__ref("z_orders")', "order_by [], tags [money]")
    project.table("tiers", '__ref("items"), __ref("users", ref_type="reference")', pipeline="pl__next")
    project.table("report", '__ref("tiers"), __source("rates"), __source("crm")', VIEW, "pl__views")
    return project.table("off", '__ref("unfinished"', "enabled false")


def test_ref_reads_a_source_exactly_as_source_does(shop):
    def facts():
        graph = shop.compile()
        return graph.edges, [(it.name, it.source, it.fingerprint) for it in graph.models.values()]

    before = facts()
    for path in shop.root.glob("pipelines/**/*.sql"):
        path.write_text(path.read_text().replace("__source(", "__ref("))
    assert facts() == before


def test_order_sources_and_edges(shop):
    graph = shop.compile()
    assert [(name, model.source, model.relation) for name, model in graph.models.items()] == [
        ("z_orders", "events", "tbl__z_orders"),
        ("items", "events", "tbl__items"),
        ("users", "signups", "tbl__users"),
        ("tiers", "events", "tbl__tiers"),
        ("report", None, "view__report"),
    ]
    assert {edge.upstream: edge.kind for edge in graph.edges if edge.downstream == "tiers"} == {
        "items": "driving",
        "users": "reference",
    }
    assert (graph.disabled, graph.warnings) == ({"off": "pl__main"}, ())


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        (["items"], "items"),
        (["model:items+"], "items tiers report"),
        (["+items"], "items z_orders events"),
        (["+tiers+"], "events signups z_orders items users tiers report"),
        (["pl__main"], "z_orders items"),
        (["pipeline:pl__users+"], "users tiers report"),
        (["source:events"], "events z_orders items tiers"),
        (["rates"], "rates"),
        (["rates+"], "rates report"),
        (["tag:money, users report", "tiers"], "items users report tiers"),
        ([], ""),
    ],
)
def test_selectors(shop, selectors, expected):
    assert select(shop.compile(), selectors) == set(expected.split())


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("itmes", "Did you mean `items`?"),
        ("tag:mony", "Did you mean `money`?"),
        ("model:events", "Did you mean `source:events`?"),
        ("modle:items", "Did you mean `model`?"),
        ("off", "is disabled"),
        (" ", "has no name"),
    ],
)
def test_bad_selectors(shop, selector, expected):
    with pytest.raises(StreamBuildError) as raised:
        select(shop.compile(), [selector])
    assert expected in str(raised.value)


def test_a_disabled_pipeline_is_left_out(shop):
    graph = shop.write("pipelines/pl__views/pipeline.toml", "enabled = false").compile()
    assert graph.disabled["report"] == "pl__views"
    assert "pl__views" not in graph.pipelines
    with pytest.raises(StreamBuildError, match="is disabled"):
        select(graph, ["pl__views"])


@pytest.mark.parametrize(
    ("name", "reads", "header", "expected"),
    [
        ("items", '__source("events")', "", "already that of the model in"),
        ("events", '__source("events")', "", "already that of the source"),
        ("pl__main", '__source("events")', "", "already that of a pipeline"),
        ("m", '__source("event")', "", "Did you mean `events`?"),
        ("m", '__ref("item")', "", "Did you mean `items`?"),
        ("m", '__ref("event")', "", "Did you mean `events`?"),
        ("m", '__source("items")', "", 'Write __ref("items")'),
        ("m", '__ref("off")', "", "`off` is disabled"),
        ("m", '__ref("m")', "", "cycle: m -> m"),
        ("m", '__ref("report")', "", "a streaming model cannot read a view"),
        ("m", '__ref("items", ref_type="reference")', VIEW, "without ref_type"),
        ("m", '__source("events")', "order_by [], relation_name tbl__items", "already that of the model"),
        ("m", '__source("events")', "order_by [], relation_name old_orders", "`legacy` adopts"),
        ("m", '__source("rates")', "", "is a file"),
        ("m", joining('__source("crm", ref_type="reference")'), "", "a streaming model cannot join it"),
    ],
)
def test_mistakes(shop, name, reads, header, expected):
    error = shop.table(name, reads, header or "order_by []", "pl__zed").error()
    assert expected in str(error)
    assert error.file == f"pipelines/pl__zed/{name}.sql"


def test_a_pipeline_has_one_source(shop):
    assert "several sources" in shop.table("m", '__ref("users")').error().message


def test_a_cycle_through_a_reference(shop):
    error = shop.table("deep/er/z_orders", joining('__ref("tiers", ref_type="reference")')).error()
    assert "z_orders -> tiers -> items -> z_orders" in error.message


@pytest.mark.parametrize("virtual", ["pl__main", "pl__other"])
def test_no_reference_crosses_the_mode_boundary(project, virtual):
    project.table("a").table("b", pipeline="pl__other").write(
        f"pipelines/{virtual}/pipeline.toml", 'mode="virtual"'
    )
    assert {model.mode for model in project.compile().models.values()} == {"direct", "virtual"}
    assert "mode boundary" in project.table("b", '__ref("a")', pipeline="pl__other").error().hint


def test_reference_scope(project):
    scope = '[dependencies]\nmodel_reference_scope = "pipeline"\n'
    project.table("a").table("b", '__ref("a")').table("c", '__ref("b")', pipeline="pl__other")
    allowance = '{ upstream_pipeline = "pl__main", downstream_pipeline = "pl__other" }'
    assert allowance in project.configure(scope).error().hint
    assert (
        "c" in project.configure(f"{scope}allowed_cross_pipeline_references = [{allowance}]").compile().models
    )


@pytest.mark.parametrize(
    ("source", "engine", "final", "twice"),
    [
        ("crm", "MergeTree", "FINAL", True),
        ("crm", "ReplacingMergeTree", "", True),
        ("crm", "ReplacingMergeTree", "FINAL", False),
        ("crm_now", "MergeTree", "", False),
    ],
)
def test_a_join_to_appended_postgres_rows(project, source, engine, final, twice):
    project.table(
        "copy", f'__source("{source}") LIMIT 5', f"order_by [kafka_key], engine {engine}", "pl__crm"
    )
    project.table("m", joining(f'__ref("copy", ref_type="reference") {final}'))
    if twice:
        assert "twice" in project.error().message
    else:
        assert project.compile().warnings == ()


def test_a_postgres_model_drives_nothing_and_is_direct(project):
    project.table("copy", '__source("crm_now")').table("next", '__ref("copy")')
    project.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
    virtual, driven = project.errors()
    assert "virtual pipeline" in virtual.message
    assert "cannot drive" in driven.message


def test_every_mistake_at_once_and_each_only_once(project):
    project.model("a", 'SELECT x AS y,\n  z::Int8 FROM __source("evnts")', "engin Log, order_by [y]")
    project.write("pipelines/pl__main/b.sql", "SELECT 1").table("c", '__ref("a")').table("d", '__ref("b")')
    assert [(error.location.rpartition("/")[2], error.excerpt[:8]) for error in project.errors()] == [
        ("a.sql:1:8", "MODEL (e"),
        ("a.sql:2:8", "SELECT x"),
        ("a.sql:3:16", "  z::Int"),
        ("b.sql:1:1", "SELECT 1"),
    ]


@pytest.mark.slow
def test_a_chain_2000_models_deep(project):
    for number in range(2000):
        project.table(f"m{number:04}", f'__ref("m{number + 1:04}")')
    graph = project.table("m2000").compile()
    assert list(graph.models)[::2000] == ["m2000", "m0000"]
    assert len(select(graph, ["+m0000"])) == 2002
    assert "..." in project.table("m2000", '__ref("m0000")').error().message
