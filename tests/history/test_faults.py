"""Kept history under kills, on shards and on Kafka."""

import time

import pytest

from tests.harness.kills import kill_points
from tests.harness.project import Project
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until
from tests.history.ledger import BY_ID, PARSED, Ledger, hour, lines


@pytest.mark.long
@pytest.mark.parametrize("change", ["range", "move"])
def test_a_kill_costs_no_row(project, change):
    ledger = Ledger(project, virtual=change == "move").start()
    ledger.set_mode("direct")
    ranged = ("--select", "parsed", "--keep-history", "--start-time", hour(180), "--end-time", hour(200))
    arguments = ranged if change == "range" else ("--changed",)
    for _ in kill_points(project, "build", "--auto-approve", *arguments, step=5):
        ledger.send([3, 190])
        project.run("doctor", "--fix")
        counts = "SELECT count(), uniqExact(id), (SELECT events FROM view__report) FROM tbl__parsed"
        assert project.rows(counts) == [(ledger.events,) * 3]
    ledger.assert_whole()


@pytest.mark.long
def test_all_shards_recompute_the_same_range(two_shards, tmp_path):
    with Project(tmp_path / "project", two_shards) as project:
        project.configure(target='cluster = "sandbox"')
        ledger = Ledger(project).start()
        first = project.clients[0]
        first.execute(f"DELETE FROM {first.database}.incoming WHERE id <= 180")
        ledger.scale(10)
        with traffic(project, ["SELECT count() FROM dist__parsed"], lambda: ledger.send([3, 3]), pause=0.2):
            plan = ledger.apply("--keep-history")
            for mode in ("virtual", "direct"):
                ledger.set_mode(mode)
                ledger.apply()
        assert "from 2026-03-08 13:00:00 UTC on (59 rows now)" in lines(plan)["parsed"]
        ledger.assert_whole()
        assert project.value("SELECT countIf(amount = 10) FROM dist__parsed WHERE id < 240") == 59


@pytest.mark.also_on_kafka
def test_a_kafka_model_keeps_what_its_landing_table_has_lost(project):
    project.with_stream().build()
    # The broker deletes what is older than a week, perhaps before it is read.
    sent_at = int(time.time() - 3 * 86400) * 1000
    project.produce([{"id": n, "key": n % 7, "amount": n} for n in range(50)], timestamp=sent_at)
    project.sent = 50
    project.assert_exact()
    project.execute("TRUNCATE TABLE raw__events")
    with traffic(project):
        project.edit(PARSED, "SELECT ", "SELECT 1::UInt8 AS is_new, ")
        project.build("--keep-history")
        project.edit(PARSED, BY_ID, 'order_by ["key", "id"]')
        project.build("--forward-only")
    assert project.rows("SELECT min(id) FROM tbl__parsed WHERE is_new") == [(50,)]
    counts = "SELECT count(), uniqExact(id), (SELECT events FROM view__report) FROM tbl__parsed"
    wait_until(lambda: project.rows(counts) == [(project.sent,) * 3])
    project.run("verify")
