"""What a deploy from CI relies on: a reviewed plan, a queue, a floor for rows, and hooks."""

import os
import re
import shlex

import pytest

from streambuild.cli.plan_markdown import plan_markdown
from streambuild.executor.lock import Lock
from streambuild.planner.plan import Change, Gate, Plan
from tests.harness.interference import before
from tests.harness.project import Project

PARSED = "pipelines/pl__main/parsed.sql"
HOOKS = 'hooks.after_build = ["hooks/log.sql"]'
LOG = """CREATE TABLE IF NOT EXISTS log (rows UInt64) ENGINE = MergeTree ORDER BY ();
    INSERT INTO log SELECT count() FROM __ref("parsed")"""


def test_only_the_reviewed_plan_is_built(built):
    def digest(*options):
        return built.json("plan", "--changed", *options)["digest"]

    built.edit(PARSED, "amount::UInt64", "(amount * 2)::UInt64")
    # Another process, as in CI, in which sets have another order.
    with built.spawn("plan", "--changed", "--markdown", env={**os.environ, "PYTHONHASHSEED": "7"}) as plan:
        comment = plan.communicate()[0]
    assert "| replace | `tbl__parsed` |" in comment and re.search(r"```diff\n(.*\n)*\+.*amount \* 2", comment)
    _, _, *reviewed = shlex.split(re.search(r"```sh\n(.*)", comment)[1])
    built.send(10)
    others = [
        digest(*words.split())
        for words in ("--start-time=-1h", "--start-time=-2h", "--forward-only", "--keep-history")
    ]
    built.write("audits/new.sql", 'AUDIT (); SELECT 1 FROM __ref("parsed") WHERE 0')
    assert len({reviewed[-1], *others, digest()}) == 6
    tables = built.tables()
    refusal = built.json("build", "--auto-approve", *reviewed, code=1)
    assert (
        refusal["status"] == "refused"
        and "not the one that was reviewed" in refusal["diagnostics"][0]["message"]
    )
    # A variable that CI has left empty must not switch the check off.
    built.build("--expect-plan", "", code=2)
    assert built.tables() == tables
    (built.root / "audits/new.sql").unlink()
    built.build(*reviewed)
    assert "It has nothing to do" in built.build(*reviewed, code=1)


def test_the_digest_covers_a_new_sources_topic(project):
    digests = set()
    for topic in (project.topic, f"{project.topic}_2"):
        project.kafka_source(topic=topic)
        project.model("parsed", 'SELECT 1::UInt8 AS id FROM __source("events")', 'order_by ["id"]')
        digests.add(project.json("plan")["digest"])
    assert len(digests) == 2


def test_markdown_keeps_text_as_text_and_fits_a_comment():
    odd = Change(
        action="drop",
        kind="table",
        name="a",
        relation="a|b",
        reason="<b>@team *x* `c|d`\n#",
        sql_diff=("+```",),
    )
    many = [
        Change(action="create", kind="table", name="m", relation=f"tbl__{n}", reason="new")
        for n in range(3000)
    ]
    gate = Gate("history_loss", "a", "It loses rows.")
    plan = Plan(
        command="build", project="p", target="t", database="d", run_id="", changes=(odd,), gates=(gate,)
    )
    text = plan_markdown(plan, "", verbose=False)
    assert "| **drop** | `a\\|b` | \\<b\\>@&#8203;team \\*x\\* `c\\|d` # |" in text
    assert "````diff\n+```\n````" in text
    plan = Plan(**{**vars(plan), "changes": tuple(many)})
    text = plan_markdown(plan, "", verbose=False)
    assert len(text) < 65_536 and "too short for the whole plan" in text
    assert "`--allow-history-loss`" in text and text.endswith(f"`{plan.digest}`")


@pytest.mark.slow
def test_a_build_queues_behind_another_run_and_then_plans(project):
    project.with_stream(adopted=True)
    lock = Lock(project.client, "20260101T000000Z_other", "build")
    lock.acquire()
    assert "holds the lock" in project.build("--wait-for-lock", "1s", code=1)
    with project.spawn("build", "--auto-approve", "--wait-for-lock", "5m") as build:
        try:
            assert "Waiting: `streambuild build` by" in build.stdout.readline()
        finally:
            lock.release(project.client.execute)
        assert "Done in" in build.stdout.read()
    project.assert_tidy()


@pytest.mark.also_on_older
def test_a_table_that_would_shrink_stops_the_build_before_the_swap(built):
    built.configure("build.minimum_row_ratio = 1")
    # Neither rows that come meanwhile nor unmerged ones count as a loss.
    built.send(5)
    with before("MODIFY COMMENT", lambda: built.send(5)):
        assert "less than 100% of its rows" in built.build()
    built.configure("build.minimum_row_ratio = 1", "build.minimum_row_ratio = 0.5")
    built.edit(PARSED, '("events")', '("events") WHERE id < 20')
    tables = built.tables()
    output = built.build(code=1)
    assert f"`parsed` would shrink from {built.sent} to 20 rows" in output and "`totals` would" not in output
    assert "live tables are as they were" in output and built.tables() == tables
    built.assert_exact()
    built.build("--allow-shrinking")
    assert built.value("SELECT count() FROM tbl__parsed") == 20


@pytest.mark.also_on_older
def test_hooks_run_after_a_build_and_a_failed_one_runs_again(project):
    def logged():
        return project.value("SELECT count() FROM log")

    project.with_stream(adopted=True).configure(HOOKS)
    project.write("hooks/log.sql", LOG)
    project.send(10)
    assert (
        f"FROM `{project.database}`.`tbl__parsed`"
        in project.run("plan", "--verbose").output.partition("Hook hooks/log.sql:2")[2]
    )
    project.build()
    assert project.rows("SELECT rows FROM log") == [(10,)]
    assert "Nothing to do" in project.build("--changed") and logged() == 1

    project.execute("RENAME TABLE log TO away")
    project.execute("CREATE VIEW log AS SELECT 1")
    project.edit(PARSED, '("events")', '("events") WHERE id < 4')
    failure = project.json("build", "--changed", "--auto-approve", code=1)
    assert (failure["diagnostics"][0]["file"], failure["diagnostics"][0]["line"]) == ("hooks/log.sql", 2)
    assert "is not undone" in failure["outcome"] and project.value("SELECT count() FROM tbl__parsed") == 4
    project.assert_tidy()
    project.execute("EXCHANGE TABLES log AND away")
    changes = project.json("build", "--changed", "--auto-approve")["plan"]["changes"]
    assert ([(change["action"], change["name"]) for change in changes], logged()) == (
        [("run", "hooks/log.sql")],
        2,
    )


@pytest.mark.slow
def test_a_hook_on_a_virtual_model_waits_for_the_promotion(project):
    project.with_stream(adopted=True, virtual=True).configure(HOOKS)
    project.write("hooks/log.sql", LOG)
    project.send(10)
    plan = project.json("build", "--auto-approve")["plan"]
    assert "The hook at hooks/log.sql:2 waits until `parsed` is live." in plan["notes"]
    assert project.rows("SELECT rows FROM log") == []
    project.run("deployment", "promote", plan["deployment_id"], "--auto-approve")
    assert project.rows("SELECT rows FROM log") == [(10,)]
    assert project.json("plan", "--changed")["empty"]


@pytest.mark.long
def test_shards_are_counted_together_and_each_runs_the_hooks(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.with_stream(adopted=True).configure(f"{HOOKS}\nbuild.minimum_row_ratio = 0.6")
        project.write("hooks/log.sql", LOG)
        project.send(30)
        project.clients[1].execute(
            f"INSERT INTO {project.database}.incoming (id) SELECT number + 30 FROM numbers(10)"
        )
        project.build()
        assert [project.value("SELECT rows FROM log", shard) for shard in (0, 1)] == [30, 10]
        project.edit(PARSED, '("events")', '("events") WHERE id >= 20')
        assert "would shrink from 40 to 20 rows" in project.build(code=1)
        project.assert_tidy()
        project.edit(PARSED, "id >= 20", "id < 30")
        project.build()
        assert project.value("SELECT count() FROM tbl__parsed", 1) == 0


@pytest.mark.also_on_older
def test_a_hook_and_a_query_may_write_a_time_in_iso_form(project):
    project.model("one", "SELECT 1::UInt8 AS one", "kind view")
    project.execute("CREATE TABLE log (at DateTime('UTC')) ENGINE = MergeTree ORDER BY at")
    project.write("hooks/log.sql", "INSERT INTO log VALUES ('2024-01-01T10:00:00+02:00')")
    project.configure(HOOKS)
    project.build()
    typed = "SELECT at FROM format(CSV, 'at DateTime', '2024-01-01T08:00:00Z')"
    assert project.json("query", f"SELECT count() FROM log WHERE at IN ({typed})")["rows"] == [[1]]
