"""The server's side of Build: it plans again, and trusts nothing that the page checks."""

import re
import signal
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest

from tests.harness.waiting import wait_until
from tests.server.test_pages import text_of

SLOW = """FROM __source("events") WHERE sleepEachRow(0.5) = 0
    SETTINGS function_sleep_max_microseconds_per_block = 0"""


def digest_of(page):
    return re.search(r'name="digest" value="(\w+)"', page)[1]


def apply(ui, **answers):
    return ui.post("/actions/apply/build", digest=digest_of(ui.get("/panels/plans/build")), **answers)


def ending_of(ui, answer):
    assert answer.status == 204, answer.text
    panel = "/panels" + answer.headers["location"]
    wait_until(lambda: "data-final" in ui.get(panel))
    return text_of(ui.get(panel))


def test_a_plan_that_is_not_the_one_shown_is_refused(project, ui):
    project.with_stream(adopted=True).build()
    shown = digest_of(ui.get("/panels/plans/build"))
    before = project.tables()
    project.edit("pipelines/pl__main/totals.sql", "GROUP BY", "WHERE id > 1 GROUP BY")
    assert ui.post("/actions/apply/build", digest=shown).status == 409
    shown = digest_of(ui.get("/panels/plans/build"))
    assert ui.post("/actions/apply/build", digest=shown, select="report").status == 409
    project.model("unfinished", "SELECT")
    assert "unfinished.sql" in ui.post("/actions/apply/build", digest=shown).text
    assert project.tables() == before

    (project.root / "pipelines/pl__main/unfinished.sql").unlink()
    project.build("--select", "report")
    assert ui.post("/actions/apply/build", digest=shown).status == 409


def test_lost_history_comes_first_and_needs_consent(project, ui):
    project.with_stream(adopted=True).build()
    project.send(10)
    project.execute("TRUNCATE TABLE incoming")
    plan = text_of(ui.get("/panels/plans/build"))
    assert plan.startswith("History would be lost")
    assert "streambuild build" in plan and "build --allow-history-loss" not in plan
    assert "Tick its box" in apply(ui).text
    assert "tick Keep history" in plan
    assert "keeps 10 rows" in text_of(ui.get("/panels/plans/build", keep_history="on"))
    assert project.value("SELECT count() FROM tbl__parsed") == 10
    assert "succeeded" in ending_of(ui, apply(ui, **{"gate-history_loss": "accepted"}))
    assert project.value("SELECT count() FROM tbl__parsed") == 0


def test_a_failed_run_says_why_and_what_became_of_the_tables(project, ui):
    project.with_stream(adopted=True).build()
    project.send(3)
    project.write("audits/none.sql", 'AUDIT (); SELECT id FROM __ref("parsed")')
    ending = ending_of(ui, apply(ui))
    assert "failed" in ending
    assert "audits/none.sql" in ending
    assert "live tables are as they were" in ending
    assert "The last build failed" in ui.get("/panels/overview")
    project.assert_tidy()


def test_a_terminals_run_is_listed_blocks_a_second_and_can_be_cancelled(project, ui):
    project.with_stream(adopted=True).build()
    project.send(200)
    project.edit("pipelines/pl__main/parsed.sql", 'FROM __source("events")', SLOW)
    with project.spawn("build", "--auto-approve") as build:
        run_id = wait_until(lambda: re.search(r'href="/runs/(\w+)"', ui.get("/panels/connection")))[1]
        try:
            wait_until(lambda: "Replay parsed" in ui.request("GET", f"/panels/runs/{run_id}").text)
            assert "holds the lock" in ui.post("/actions/apply/build", digest="any").text
        finally:
            assert ui.post(f"/actions/cancel/{run_id}").status == 200
            build.communicate()
    assert build.returncode == 130
    assert "interrupted" in ui.get("/panels/runs")
    assert "not running" in ui.post(f"/actions/cancel/{run_id}").text


def test_stopping_the_command_cancels_its_run_cleanly(project):
    project.with_stream(adopted=True).build()
    project.send(200)
    project.edit("pipelines/pl__main/parsed.sql", 'FROM __source("events")', SLOW)
    with project.spawn("dev", "--ui-port", "0") as dev:
        try:
            address = next(found[0] for line in dev.stdout if (found := re.search(r"http://[\d.:]+", line)))

            def read(path):
                return urlopen(address + path).read().decode()

            token = {"x-streambuild-token": re.search(r'data-token="([^"]+)"', read("/"))[1]}
            form = urlencode({"digest": digest_of(read("/panels/plans/build"))}).encode()
            run = urlopen(Request(f"{address}/actions/apply/build", form, token)).headers["location"]
            wait_until(lambda: "Replay parsed" in read(f"/panels{run}"))
        finally:
            dev.send_signal(signal.SIGTERM)
        output = dev.stdout.read()
    assert (dev.returncode, "Cancelling build" in output, "Traceback" in output) == (0, True, False)
    project.assert_tidy()
    project.assert_exact()


def test_a_table_of_someone_else_is_taken_over_only_with_its_box_ticked(project, ui):
    project.with_stream(adopted=True).send(10)
    project.execute("CREATE TABLE tbl__parsed ENGINE = MergeTree ORDER BY id AS SELECT 77::UInt64 AS id")
    before = project.tables()
    plan = text_of(ui.get("/panels/plans/build"))
    assert "was not created by this project" in plan and "build --take-over" not in plan
    for answers in ({}, {"gate-take_over": "no"}, {"gate-history_loss": "accepted"}):
        refusal = apply(ui, **answers)
        assert (refusal.status, "tbl__parsed is not confirmed" in text_of(refusal.text)) == (422, True)
    assert project.tables() == before
    both = {"gate-take_over": "accepted", "gate-history_loss": "accepted"}
    assert "succeeded" in ending_of(ui, apply(ui, **both))
    project.assert_exact()


@pytest.mark.long
def test_promoting_over_a_table_of_someone_else_needs_the_same_box(project, ui):
    def promote(**answers):
        digest = digest_of(ui.get("/panels/plans/promote", id=staged))
        return ui.post("/actions/apply/promote", digest=digest, id=staged, **answers)

    project.with_stream(adopted=True, virtual=True).send(10)
    project.execute("CREATE TABLE tbl__parsed ENGINE = MergeTree ORDER BY id AS SELECT 77::UInt64 AS id")
    staged = project.json("build", "--auto-approve")["plan"]["deployment_id"]
    assert "Take it over" in ui.get("/panels/plans/promote", id=staged)
    assert "Tick its box" in promote().text
    assert project.rows("SELECT id FROM tbl__parsed") == [(77,)]
    both = {"gate-take_over": "accepted", "gate-not_ready": "accepted"}
    assert "succeeded" in ending_of(ui, promote(**both))
    project.assert_exact()


def test_a_production_target_is_marked_and_only_the_command_can_destroy_it(project, serve):
    project.with_stream(adopted=True).configure(target="production = true")
    ui = serve(project.root)
    assert "Target test production" in text_of(ui.get("/"))
    assert "succeeded" in ending_of(ui, apply(ui))
    before = project.tables()
    ui.get("/panels/plans/destroy", status=404, select="parsed+")
    confirmed = {"select": "parsed+", "gate-production-test": "PRODUCTION"}
    assert ui.post("/actions/apply/destroy", **confirmed).status == 404
    assert project.tables() == before
