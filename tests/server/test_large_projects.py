"""What keeps the pages of a large project quick."""

import http.client
import re

from streambuild.api import Workspace
from streambuild.browsing import reading
from streambuild.server import visit
from streambuild.server.warming import warm_up
from streambuild.warehouse import relation_cache
from streambuild.warehouse.client import Client
from streambuild.warehouse.inspect import read_relations
from tests.harness.waiting import wait_until


def test_a_long_list_of_models_is_cut_and_says_so(project, ui, monkeypatch):
    def listed(page):
        return re.findall(r'href="/models/(\w+)"', page)

    project.with_stream()
    assert "Show all" not in ui.get("/models")
    monkeypatch.setattr(visit, "_MOST_LISTED", 2)
    for path in ("/models", "/panels/models"):
        page = ui.get(path, q="main")
        assert listed(page) == ["parsed", "report"]
        assert 'The first 2 of 3 models. <a href="/models?q=main&amp;all=1">' in page
        page = ui.get(path, q="main", all=1)
        assert listed(page) == ["parsed", "report", "totals"]
        assert "Show all" not in page


def test_a_cut_list_of_audits_starts_with_those_that_failed(project, ui, monkeypatch):
    def listed(page):
        return re.findall(r'<details id="audits:audits/(\w+)', page)

    project.with_stream(adopted=True)
    for name in "abc":
        project.write(f"audits/{name}.sql", 'AUDIT ();\nSELECT * FROM __ref("parsed") WHERE 0')
    project.send(1)
    project.build()
    project.edit("audits/c.sql", "WHERE 0", "WHERE 1")
    assert ui.post("/actions/check/audits").status == 204
    monkeypatch.setattr(visit, "_MOST_LISTED", 2)
    page = ui.get("/panels/audits")
    assert listed(page) == ["c", "a"]
    assert "2 passed" in page
    assert "The first 2 of 3 audits." in page
    assert 'data-panel="/panels/audits?all=1"' in ui.get("/quality", all=1)
    assert listed(ui.get("/panels/audits", all=1)) == ["c", "a", "b"]


def test_a_plan_stops_when_its_reader_leaves(project, ui, monkeypatch):
    def leave_and_check(workspace, plan):
        """The checks are most of a large plan's queries, and several threads send them."""
        browser.close()
        assert workspace.left.wait(60)
        for method in ("raw", "execute"):
            patch.setattr(Client, method, lambda _, sql, *rest: sent.append(sql))
        try:
            return checked(workspace, plan)
        except Exception as error:
            endings.append(type(error))
            raise

    project.with_stream(adopted=True)
    sent, endings, checked = [], [], Workspace.checked
    browser = http.client.HTTPConnection("127.0.0.1", ui.port)
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "checked", leave_and_check)
        browser.request("GET", "/panels/plans/build")
        wait_until(lambda: endings)
    assert (endings, sent) == ([reading.Unwanted], [])
    assert "to create" in ui.get("/panels/plans/build")


def test_after_warming_up_a_page_reads_no_definition_and_still_sees_a_change(project, ui, monkeypatch):
    project.with_stream(adopted=True)
    project.build()
    # A definition is kept only once the second in which it changed is over.
    wait_until(lambda: all(each.age >= 2 for each in read_relations(project.client).values()))
    warm_up(ui.site)
    asked = []
    monkeypatch.setattr(
        relation_cache,
        "read_relations",
        lambda client, names: asked.extend(names) or read_relations(client, names),
    )
    assert ui.get("/panels/models").count(">live<") == 3
    assert asked == []
    project.execute("ALTER TABLE tbl__totals ADD COLUMN by_hand UInt8")
    assert ui.get("/panels/models").count(">changed<") == 1
    assert asked == ["tbl__totals"]


def test_a_warehouse_that_is_down_does_not_fail_the_warming_up(project, ui, closed_port):
    port = project.client.connection.port
    project.with_stream().edit("streambuild_project.toml", f"port = {port}", f"port = {closed_port}")
    warm_up(ui.site)
    assert "No warehouse" in ui.get("/panels/connection")
