"""A page states nothing false or stale. These read pages over plain HTTP."""

import re
from types import SimpleNamespace

import pytest

from streambuild.catalog import Column
from streambuild.deployments.table_totals import read_totals
from streambuild.executor.run import TOO_LATE
from streambuild.sandbox import control
from tests.harness.interference import before
from tests.harness.waiting import wait_until
from tests.server.test_applying import apply, digest_of, ending_of
from tests.server.test_pages import text_of
from tests.sinks.outlets import declare, kafka_sink

PARSED = "pipelines/pl__main/parsed.sql"


def marks_of(page):
    """Each step of a run's page, with the state that its icon stands for."""
    return {
        text_of(title): state
        for state, title in re.findall(r'(?s)aria-label="(\w+)">.*?</svg></span>(.*?)</td>', page)
    }


def words_of(ui):
    """What the Models page and the lineage say of each model."""
    listed = re.findall(r'(?s)href="/models/(\w+)".*?class="badge \w+">(.*?)<', ui.get("/panels/models"))
    nodes = re.findall(r'(?s)class="node model.*?data-name="(\w+)"(.*?)</a>', ui.get("/panels/lineage"))
    assert {name: (re.findall("<tspan>(.*?)<", body) or ["live"])[0] for name, body in nodes} == dict(listed)
    return dict(listed)


def test_a_run_keeps_its_audits_outcome_and_selection_after_a_restart(built, ui, serve):
    built.write(
        "audits/bad.sql",
        'AUDIT (); SELECT toDecimal64(id + 1.5, 2) AS price FROM __ref("parsed") WHERE id = 0',
    )
    built.write("audits/meh.sql", 'AUDIT (severity warning); SELECT id FROM __ref("parsed")')
    built.write("audits/fine.sql", 'AUDIT (); SELECT id FROM __ref("parsed") WHERE 0')
    asked = {"select": "parsed", "full_refresh": 1}
    answer = ui.post(
        "/actions/apply/build", digest=digest_of(ui.get("/panels/plans/build", **asked)), **asked
    )
    ending_of(ui, answer)
    for server in (ui, serve(built.root)):
        page = server.get("/panels" + answer.headers["location"])
        marks = marks_of(page)
        assert [marks[f"Audit {name}"] for name in ("bad", "meh", "fine")] == [
            "failed",
            "warning",
            "finished",
        ]
        for said in (
            "Selection --select parsed --full-refresh",
            "To replace parsed , totals",
            "audits/bad.sql",
            "live tables are as they were",
        ):
            assert said in text_of(page)

    # A result is about the tables that it read.
    assert ui.post("/actions/check/audits").status == 204
    assert "<td>1.50</td>" in ui.get("/panels/audits") and "1 audit failed" in ui.get("/panels/overview")
    built.edit(PARSED, '("events")', '("events") WHERE id > 0')
    built.build()
    audits = text_of(ui.get("/panels/audits"))
    assert "3 outdated" in audits and "outdated bad failed before its tables were replaced" in audits
    assert "audit failed" not in ui.get("/panels/overview")


def test_no_check_passes_while_a_file_does_not_compile(project, ui):
    project.with_stream()
    test = """TEST (); WITH __ref__parsed AS (SELECT 1 AS key, 111 AS amount),
        __expected__totals AS (SELECT 111 AS total) SELECT 1"""
    project.write("tests/totals.sql", test)
    assert ui.post("/actions/check/tests").status == 204 and "1 passed" in ui.get("/quality")
    project.write("tests/unfinished.sql", "TEST (); WITH (")
    for kind in ("tests", "audits"):
        refusal = ui.post(f"/actions/check/{kind}")
        assert (refusal.status, "tests/unfinished.sql" in refusal.text) == (422, True)
    page = ui.get("/quality")
    assert "from the last version that compiled" in page and re.search(
        "<button disabled[^>]*>Run tests", page
    )


@pytest.mark.parametrize("from_terminal", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_cancel_after_the_commit_point_is_told_that_it_is_too_late(built, ui, from_terminal):
    answers = []

    def cancel():
        run_id = re.search(r'href="/runs/(\w+)"', ui.get("/panels/connection"))[1]
        answers.extend([run_id, ui.post(f"/actions/cancel/{run_id}").text])
        wait_until(lambda: TOO_LATE in ui.get(f"/panels/runs/{run_id}"))

    # The first to mention it is the commit itself.
    with before("EXCHANGE", cancel, skip=1):
        ending = built.build() if from_terminal else ending_of(ui, apply(ui))
    assert TOO_LATE in answers[1] and ending.count(TOO_LATE) == 1
    assert "succeeded" in ui.get(f"/panels/runs/{answers[0]}")
    built.assert_exact()


@pytest.mark.slow
def test_deployments_are_described_as_they_are_now_and_roll_back_without_compiling(project, ui, serve):
    def stage():
        run = project.json("build", "--auto-approve")
        return run["run_id"], run["plan"]["deployment_id"]

    def standing(run_id):
        return text_of(ui.get(re.search(r'data-panel="(.*?)"', ui.get(f"/panels/runs/{run_id}"))[1]))

    project.with_stream(adopted=True, virtual=True).send(10)
    first_run, first = stage()
    assert "is staged, not live" in standing(first_run)
    plan = ui.get("/panels/plans/build")
    assert "1 staged deployment still" in plan and "retained" not in plan
    assert "None. Your file is as" in ui.get("/panels/models/parsed/difference")
    project.edit(PARSED, '("events")', '("events") WHERE id < 8')
    difference = text_of(ui.get("/panels/models/parsed/difference"))
    assert (
        f"changed since {first} was staged" in difference
        and '+FROM __source("events") WHERE id < 8' in difference
    )
    assert words_of(ui) == {"parsed": "changed since staged", "totals": "staged", "report": "staged"}

    promotion = project.json("deployment", "promote", first, "--auto-approve")["run_id"]
    assert "readers see it now" in standing(first_run)
    project.run("deployment", "promote", stage()[1], "--auto-approve")
    assert "another has taken its place" in standing(promotion)

    project.model("unfinished", "SELECT")
    restarted = serve(project.root)
    for server in (ui, restarted):
        assert "Roll back…" in server.get("/panels/deployments")
        assert 'data-panel="/panels/deployments/' in server.get(f"/deployments/{first}")
        assert "unknown until the project compiles" in server.get(
            f"/panels/deployments/{first}/readiness", 422
        )
        review = server.get("/panels/plans/rollback", id=first)
        assert "disabled" not in review
    assert "data-barred" in ui.get("/panels/plans/build", select="parsed")
    answer = restarted.post("/actions/apply/rollback", id=first, digest=digest_of(review))
    assert "succeeded" in ending_of(restarted, answer)
    assert project.value("SELECT count() FROM tbl__parsed") == 10


@pytest.mark.also_on_older
def test_messages_are_found_as_people_ask_for_them_and_values_are_shown_whole(project, ui):
    def offsets(**filters):
        page = ui.get("/panels/sources/events/messages", **filters)
        return sorted(map(int, re.findall(r'id="message-\d+-0-(\d+)-', page)))

    project.with_stream().kafka_source(retention={"duration": "3650d"})
    outputs = "toDecimal64(id, 2)::Decimal(9, 2) AS price, if(id > 0, NULL, 1)::Nullable(Decimal32(3)) AS tax"
    project.model("priced", f'SELECT id::UInt64 AS id, {outputs} FROM __ref("parsed")', 'order_by ["id"]')
    project.build()
    assert "data-final" not in ui.get("/panels/sources/events/messages")
    project.execute("""INSERT INTO raw__events (kafka_key, kafka_value, kafka_error, _replay_offset,
            _replay_timestamp, _replay_landed_at)
        SELECT ['k', 'k ', 'other'][number % 3 + 1], concat('{"id":', toString(number), ',"a":[{"b":"x"}]}'),
            if(number >= 3, 'unreadable', ''), number,
            toDateTime('2026-03-01 11:59:30', 'UTC') + number * 6 * 3600, now()
        FROM numbers(6)""")
    assert offsets(until="2026-03-01") == [0, 1, 2]
    assert offsets(until="2026-03-01 17:59") == [0, 1] and offsets(until="2026-03-01 17:59:29") == [0]
    assert offsets(key="k") == [0, 3] and offsets(key="k ") == [0, 1, 3, 4]
    assert offsets(field="$.id ", value="2 ") == [2] and len(offsets(field="$['a'][0].b", value=" x")) == 6
    assert "the last at partition 0, offset 5" in ui.get("/panels/sources/events/health")
    for path in ("/panels/rows/priced", "/panels/models/priced/preview"):
        assert "0 0.00 1.000 1 1.00 NULL" in text_of(ui.get(path)) or "1 1.00 NULL 0 0.00 1.000" in text_of(
            ui.get(path)
        )

    totals = read_totals(project.clients, "tbl__priced", [Column("price", "Decimal(9, 2)")], ["price"])
    assert totals.columns["price"].total == "3.00"

    # What is not read again by itself says how old it is.
    for path in (
        "rows/priced",
        "models/priced/preview",
        "sources/events/messages",
        "sources/events/messages?tab=rejected",
    ):
        assert re.search(r"Read <time[^>]* data-at.*data-reload", ui.get(f"/panels/{path}"))
    for page in (
        "/models",
        "/lineage",
        "/quality",
        "/sources/events?tab=rejected",
        "/models/priced?tab=data",
    ):
        assert 'data-every="0"' not in ui.get(page)
    # The third of the first steps can be taken only now.
    assert "Open report" in ui.get("/panels/overview")
    project.kafka_source(retention={"duration": "400d"})
    assert "ttl: 3,650 days after a message was sent -> 400 days" in text_of(
        ui.get("/panels/sources/events/health")
    )
    project.edit(PARSED, '("events")', '("events") WHERE id > 0')
    assert "Get started" not in ui.get("/panels/overview")


@pytest.mark.long
def test_no_model_is_live_while_its_source_is_stalled_or_paused(project, ui):
    project.with_stream()
    project.edit(PARSED, '("events")', """("events") WHERE NOT throwIf(JSONHas(kafka_value, 'bad'))""")
    declare(project, kafka_sink(project))
    project.build()
    assert set(words_of(ui).values()) == {"live"}
    project.execute(f"SYSTEM STOP VIEW {next(name for name in project.tables() if 'sender' in name)}")
    assert "node sink marked bad" in " ".join(ui.get("/panels/lineage").split())
    project.run("source", "pause", "events", "--auto-approve")
    assert words_of(ui)["totals"] == "source paused" and "It is paused" in ui.get("/panels/overview")
    project.run("source", "resume", "events", "--auto-approve")
    project.produce([{"bad": 1}])
    wait_until(lambda: "stalls events" in ui.get("/panels/models/parsed/standing"))
    words = words_of(ui)
    assert (words["parsed"], words["totals"]) == ("error", "source stalled")
    assert "badge good" not in ui.get("/panels/models/parsed/standing") + ui.get(
        "/panels/models/parsed/difference"
    )


def test_the_ddl_names_the_sandboxs_broker(project, ui, monkeypatch, closed_port):
    project.with_stream().kafka_source(broker_list=f"127.0.0.1:{closed_port}")
    assert f"127.0.0.1:{closed_port}" in ui.get("/sources/events", tab="sql")
    project.configure(target="sandbox = true")
    assert "<the sandbox" in text_of(ui.get("/sources/events", tab="sql"))
    # The tests' own sandbox stands in for the project's.
    running = SimpleNamespace(broker=project.servers.broker, registry=project.servers.registry)
    monkeypatch.setattr(control, "find", lambda _: running)
    page = ui.get("/sources/events", tab="sql")
    assert project.servers.broker in page and f":{closed_port}" not in page
