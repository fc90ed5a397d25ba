"""Whole journeys in Chromium, against the real server and ClickHouse."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from streambuild.sandbox import control
from tests.harness.servers import REPOSITORY
from tests.harness.waiting import wait_until
from tests.server.test_applying import SLOW

MARKUP = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def expect_run(page, status):
    expect(page.locator("#summary [role=status]")).to_have_text(status)


@pytest.fixture
def example(tmp_path):
    root = tmp_path / "shop"
    shutil.copytree(REPOSITORY / "example_project", root, ignore=shutil.ignore_patterns(".*"))
    control.start(control.project_folder(root), ends_with_caller=True)
    yield root
    control.stop(control.project_folder(root))


@pytest.mark.slow
def test_a_first_visit_leads_to_rows_and_survives_the_sandbox(example, serve, browse):
    page = browse(serve(example), "/")
    follow(page, "Plan the first build")
    page.get_by_label("to confirm pl__orders").fill("DEPLOY_ORDERS")
    press(page, "Build")
    press(page, "Feed sample events")
    follow(page, "Open daily_summary")
    expect(page.locator("#preview tbody")).to_contain_text("2026-03-0")
    control.stop(control.project_folder(example))
    expect(page.get_by_role("button", name="Start the sandbox")).to_be_visible()
    follow(page, "SQL")
    expect(page.locator("#authored")).to_contain_text("uniqExactMerge")


@pytest.mark.slow
def test_each_protected_pipeline_needs_its_own_confirmation(project, ui, browse):
    project.with_stream(adopted=True).send(20)
    project.model("copy", 'SELECT id::UInt64 AS id FROM __source("events")', 'order_by ["id"]', "pl__side")
    project.write(
        "pipelines/pl__main/pipeline.toml",
        '[protection]\nwarning = "Finance reads it."\nconfirmation = "MAIN"',
    )
    project.write("pipelines/pl__side/pipeline.toml", "[protection]")
    before = project.tables()
    page = browse(ui, "/plan")
    approval = page.locator("#approval")
    expect(approval).to_contain_text("Finance reads it.")
    expect(approval).to_contain_text("streambuild build --confirm MAIN --confirm pl__side")
    expect(approval.get_by_role("textbox")).to_have_count(2)

    page.get_by_label("to confirm pl__main").fill("main")
    page.get_by_label("to confirm pl__side").fill("pl__side")
    press(page, "Build")
    expect(page.locator("#refusal")).to_contain_text("pl__main is not confirmed")
    assert project.tables() == before

    page.get_by_label("Selection").fill("pipeline:pl__main")
    page.keyboard.press("Enter")
    expect(approval.get_by_role("textbox")).to_have_count(1)
    page.get_by_label("to confirm pl__main").fill("MAIN")
    page.keyboard.press("Enter")
    expect_run(page, "succeeded")
    expect(page.get_by_role("row", name="Replay parsed")).to_contain_text("20")
    project.assert_exact()
    assert "tbl__copy" not in project.tables()


@pytest.mark.slow
def test_promote_roll_back_and_clean_up(project, ui, browse):
    def rows():
        return project.value("SELECT count() FROM tbl__parsed")

    project.with_stream(adopted=True, virtual=True).send(20)
    project.build()
    page = browse(ui, "/deployments")
    follow(page, "Promote…")
    expect(page.locator("#readiness .badge").first).to_have_text("ready")
    press(page, "Promote")
    expect_run(page, "succeeded")
    assert rows() == 20

    project.edit("pipelines/pl__main/parsed.sql", '__source("events")', '__source("events") WHERE id < 4')
    project.build()
    follow(page, "Deployments")
    follow(page, "Promote…")
    expect(page.locator("#readiness")).to_contain_text("4 rows against 20 active")
    expect(page.locator("#comparison")).to_contain_text("WHERE id < 4")
    page.get_by_label("Promote it anyway").check()
    press(page, "Promote")
    expect_run(page, "succeeded")
    assert rows() == 4

    follow(page, "Deployments")
    follow(page, "Roll back…")
    press(page, "Roll back")
    expect_run(page, "succeeded")
    assert rows() == 20

    page.goto(f"{ui.address}/deployments/clean-up?retention_days=0&rollbacks=0")
    press(page, "Clean up")
    expect_run(page, "succeeded")
    assert len([name for name in project.tables() if name.startswith("tbl__parsed__")]) == 1
    assert rows() == 20


@pytest.mark.slow
def test_the_page_follows_the_files_and_keeps_the_last_good_graph(project, ui, browse):
    file = "pipelines/pl__main/totals.sql"
    project.with_stream(adopted=True).build()
    project.send(7)
    page = browse(ui, "/models/totals?tab=preview")
    expect(page.locator("#preview tbody tr")).to_have_count(7)
    project.edit(file, "AS total", "AS total, (sum(amount) + 9000)::UInt64 AS boosted")
    expect(page.locator("#preview")).to_contain_text("9006")
    expect(page.locator("#difference")).to_contain_text("+ boosted UInt64")

    page.keyboard.type("gl")
    totals = page.locator("#node-totals")
    expect(totals).to_contain_text("changed")
    page.keyboard.type("/tot")
    project.edit(file, '"parsed"', '"parsde"')
    expect(page.locator("#problems")).to_contain_text(f"{file}:4:")
    expect(totals).to_have_class(re.compile("match current"))
    project.edit(file, '"parsde"', '"parsed"')
    expect(page.locator("#problems")).to_have_count(0)
    expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#search")).to_have_value("tot")

    project.build("--changed")
    expect(totals).not_to_contain_text("changed")


def test_the_lineage_is_panned_zoomed_and_focused(project, ui, browse):
    project.with_stream()
    page = browse(ui, "/lineage")
    node = page.locator("#node-parsed")
    expect(node).to_contain_text("not built")
    start = node.bounding_box()
    node.hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2, start["y"] + 150, steps=4)
    page.mouse.up()
    assert node.bounding_box()["y"] > start["y"] + 100
    page.keyboard.press("+")
    assert node.bounding_box()["width"] > start["width"] * 1.2
    assert page.url.endswith("/lineage")
    page.keyboard.type("/totals\n")
    follow(page, "Downstream")
    expect(page.locator(".node")).to_have_count(2)
    follow(page, "Open model")
    expect(page.get_by_role("heading", level=1)).to_contain_text("totals")


def test_markup_in_a_message_stays_text(project, ui, browse):
    project.with_stream()
    project.model(
        "notes",
        "SELECT JSONExtractString(kafka_value, 'note')::String AS note FROM __source('events')",
        'order_by ["note"]',
    )
    project.build()
    project.produce([{"note": MARKUP}, MARKUP], key=MARKUP, headers={MARKUP: MARKUP})
    project.send(30)
    wait_until(lambda: project.value("SELECT count() FROM tbl__notes") == 31)
    page = browse(ui, "/sources/events?tab=messages")
    follow(page, "Older")
    expect(page.locator("summary")).to_have_count(7)
    page.get_by_label("JSON field").fill("note")
    page.get_by_label("Equals").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("summary")).to_have_count(1)
    page.locator("summary").click()
    expect(page.locator("#messages pre")).to_contain_text(MARKUP)
    expect(page.locator("#messages dl")).to_contain_text(f"{MARKUP}: {MARKUP}")
    expect(page.locator("main img, main script")).to_have_count(0)
    for path in ("/sources/events?tab=rejected", "/models/notes?tab=data"):
        page.goto(ui.address + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)


@pytest.mark.slow
def test_a_running_build_is_cancelled(project, ui, browse):
    project.with_stream(adopted=True).build()
    project.send(200)
    project.edit("pipelines/pl__main/parsed.sql", 'FROM __source("events")', SLOW)
    page = browse(ui, "/plan")
    press(page, "Build")
    expect(page.locator("#steps")).to_contain_text("Replay parsed")
    press(page, "Cancel")
    expect_run(page, "interrupted")
    project.assert_tidy()
    project.assert_exact()


def test_failing_tests_and_audits_show_their_rows(project, ui, browse):
    project.with_stream(adopted=True).build()
    project.send(20)
    project.write(
        "audits/small.sql", 'AUDIT (); SELECT id + 500 AS culprit FROM __ref("parsed") WHERE id = 17'
    )
    project.write(
        "tests/totals.sql",
        """TEST (); WITH __ref__parsed AS (SELECT 1 AS key, 111 AS amount),
        __expected__totals AS (SELECT 222 AS total) SELECT 1""",
    )
    page = browse(ui, "/quality")
    press(page, "Run tests")
    expect(page.locator("#tests tbody tr")).to_have_text(["missing222", "unexpected111"])
    press(page, "Run audits")
    expect(page.locator("#audits tbody")).to_have_text("517")
    project.edit("tests/totals.sql", "222", "111")
    expect(page.locator("#tests summary")).to_contain_text("not run")
    press(page, "Run tests")
    expect(page.locator("#tests summary")).to_contain_text("passed")
    follow(page, "Overview")
    expect(page.locator("#attention")).to_contain_text("1 audit failed")
