"""What pages say, read over plain HTTP."""

import html
import re
import shutil

import pytest

from streambuild.server.app import READS
from tests.harness.servers import REPOSITORY
from tests.sinks.outlets import declare, kafka_sink

MARKUP = "<img src=x onerror=alert(1)>"


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def every_path(model="parsed", source="events"):
    for route in READS:
        name = source if "/sources/" in route else "feed" if "/sinks/" in route else model
        path = re.sub(r"{.*?}", "nowhere", route.replace("{name}", name).replace("{action}", "build"))
        yield path
        if route in ("/models/{name}", "/sources/{name}"):
            yield from (f"{path}?tab={tab}" for tab in ("sql", "preview", "data", "messages", "rejected"))


def statuses(ui, **names):
    return {path: ui.request("GET", path).status for path in every_path(**names)}


def test_pages_need_no_warehouse_and_panels_say_that_it_is_down(project, ui, closed_port):
    declare(project.with_stream(), kafka_sink(project))
    project.edit(
        "streambuild_project.toml", f"port = {project.client.connection.port}", f"port = {closed_port}"
    )
    found = statuses(ui)
    assert found.pop("/nowhere") == 404
    assert {status for path, status in found.items() if not path.startswith("/panels")} == {200}
    assert set(found.values()) == {200, 503}
    assert "No answer from ClickHouse" in ui.get("/panels/overview", 503)
    assert "No warehouse" in ui.get("/panels/connection")
    assert 'data-name="totals"' in ui.get("/panels/lineage")
    assert "SummingMergeTree" in ui.get("/panels/models")


@pytest.mark.slow
def test_no_page_breaks_on_an_empty_an_unbuilt_or_a_dropped_database(project, ui):
    assert 500 not in statuses(ui).values()
    assert "No models yet" in ui.get("/models")
    project.with_stream(adopted=True)
    assert 500 not in statuses(ui).values()
    assert "Plan the first build" in ui.get("/panels/overview")
    project.send(1)
    project.build()
    assert 500 not in statuses(ui).values()
    assert "every model is live as written" in ui.get("/panels/overview")
    project.client.execute(f"DROP DATABASE {project.database} SYNC")
    assert "ClickHouse" in text_of(ui.get("/panels/connection"))


def test_landed_messages_stay_readable_without_the_broker(project, ui, closed_port):
    project.with_stream().kafka_source(broker_list=f"127.0.0.1:{closed_port}")
    project.build()
    project.execute("INSERT INTO raw__events (kafka_value, _replay_landed_at) VALUES ('{\"id\": 41}', now())")
    assert "Its lag is unknown" in ui.get("/panels/sources/events/health")
    assert '{"id": 41}' in text_of(ui.get("/panels/sources/events/messages"))
    assert "1 row in the last 1h" in ui.get("/panels/sources/events/throughput")


def test_a_project_that_never_compiled_shows_why_on_every_page(project, ui):
    project.with_stream().model("totals", "SELECT 1 FROM")
    assert 500 not in statuses(ui).values()
    assert "pipelines/pl__main/totals.sql:" in ui.get("/lineage", 422)


def test_a_lookup_file_is_noticed_when_it_appears_and_when_it_changes(project, ui):
    project.with_stream().write("lookups/other.csv", "")
    project.write(
        "sources/f.yml", "sources: [{name: f, kind: file, path: lookups/f.csv, columns: {a: String}}]"
    )
    assert "does not compile" in ui.get("/", 422)
    project.write("lookups/f.csv", "a\nx")
    assert "does not compile" not in ui.get("/")
    revision = ui.get("/revision")
    project.write("target/manifest.json", "{}")
    assert ui.get("/revision") == revision
    project.write("lookups/f.csv", "a\nxy")
    assert ui.get("/revision") != revision


def test_the_catalog_is_searched_by_column_and_description(project, ui):
    project.with_stream()
    project.edit("pipelines/pl__main/report.sql", "kind view", 'kind view, description "For the Board"')

    def found(words):
        return re.findall(r'href="/models/(\w+)"', ui.get("/models", q=words))

    assert found("amount") == ["parsed"]
    assert found("total BOARD") == ["report"]
    assert found("nothing") == []


def test_a_model_shows_its_sql_its_ddl_and_where_its_columns_come_from(project, ui):
    project.with_stream()
    assert "total UInt64 parsed .amount" in text_of(ui.get("/models/totals"))
    sql = text_of(ui.get("/models/totals", tab="sql"))
    assert '__ref ( "parsed" )' in sql
    assert "CREATE MATERIALIZED VIEW" in sql
    assert "Did you mean totals ?" in text_of(ui.get("/models/total", 404))


def test_an_authors_text_and_odd_names_stay_text(project, ui):
    project.with_stream(adopted=True)
    header = f'kind view, description "{MARKUP}", relation_name "odd"'
    project.model(
        "<b> #1?", f"-- {MARKUP}\nSELECT '{MARKUP}'::String AS `<img>` FROM __ref('parsed')", header
    )
    project.send(1)
    address = re.search(r'href="(/models/%3Cb[^"]+)"', ui.get("/models"))[1]
    paths = ["/models", "/lineage", address, f"{address}?tab=sql", f"/panels{address}/preview"]
    for path in [*paths, "/panels/plans/build"]:
        page = ui.get(path).replace('<img src="/static/icon.svg"', "")
        assert "&lt;img" in page
        assert "<img" not in page
    assert "<img src=x" not in ui.get("/lineage", 404, focus=MARKUP)


def test_every_page_of_the_example_renders(tmp_path, serve):
    root = shutil.copytree(
        REPOSITORY / "example_project", tmp_path / "shop", ignore=shutil.ignore_patterns(".*")
    )
    ui = serve(root)
    assert 500 not in statuses(ui, model="sales", source="products").values()
    assert "Start the sandbox" in ui.get("/panels/connection")
    assert not (root / ".streambuild").exists()


def test_a_postgres_source_has_its_pages_before_it_is_built(project, ui, closed_port):
    keys = f"host: 127.0.0.1, port: {closed_port}, database: crm, table: people, user: reader"
    project.write("sources/pg.yml", f"sources: [{{name: pg, kind: postgres, {keys}, refresh: 5 MINUTE}}]")
    project.model("people", 'SELECT id::UInt64 AS id FROM __source("pg")', 'order_by ["id"]')
    assert 500 not in statuses(ui, model="people", source="pg").values()
    assert "every 5 minutes, appending" in ui.get("/sources/pg")
    assert "has not been built" in ui.get("/panels/models/people/preview")
