"""A model throws on a live message, so its batch is retried. Each way out counts it once, or says so."""

import time

import pytest

from streambuild.warehouse.arrivals import read_stalls
from tests.deployments.shop import TOTALS_FILE, Shop
from tests.harness.project import PARSED_FROM_KAFKA, event
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.long
ALL = ("--select", "source:events")


def make_fragile(project):
    project.edit(TOTALS_FILE, "sum(amount)", "sum(amount + throwIf(id = 25))")


def correct(project):
    project.edit(TOTALS_FILE, "= 25", "= 1e9")


def send(project, count, hours_ago):
    events = map(event, range(project.sent, project.sent + count))
    project.produce(events, partition=0, timestamp=int(time.time() - hours_ago * 3600) * 1000)
    project.sent += count


def stall(project):
    send(project, 20, hours_ago=3)
    project.wait_for_commits()
    # The server tells the times of views, commits and errors to the second.
    settled = project.value("SELECT now()")
    wait_until(lambda: project.value("SELECT now()") > settled)
    send(project, 10, hours_ago=1)
    wait_until(lambda: read_stalls(project.client))
    wait_until(lambda: project.value("SELECT count() > uniqExact(kafka_value) FROM raw__events"))


def test_a_bounded_replay_copies_nothing_of_a_batch_that_is_older_than_its_window(project):
    shop = Shop(project.with_stream(virtual=True))
    shop.policy("bounded-30m", "bounded-30m")
    make_fragile(project)
    shop.release()
    stall(project)
    correct(project)
    assert "before the messages that stall events" in shop.replays(*ALL)["parsed"]
    staged = shop.stage(*ALL)
    project.wait_for_commits()
    shop.assert_exact(staged)


def test_staging_waits_for_the_fix_of_a_direct_model(project):
    shop = Shop(project.with_stream())
    project.model("copy", PARSED_FROM_KAFKA, 'order_by ["id"]', "pl__copy")
    project.write("pipelines/pl__copy/pipeline.toml", 'mode = "virtual"')
    make_fragile(project)
    shop.release()
    stall(project)
    correct(project)
    assert "First build its fix with --select totals" in project.build(*ALL, code=1)
    project.build("--select", "totals")
    project.wait_for_commits()
    shop.release(*ALL)
    project.assert_exact()
    assert project.value("SELECT count() FROM tbl__copy") == 30


def test_a_new_consumer_does_not_hide_the_stall_of_the_old(project):
    make_fragile(project.with_stream())
    project.build()
    stall(project)
    correct(project)
    project.kafka_source(settings={"kafka_max_block_size": 1000})
    project.run("source", "update", "events", "--auto-approve")
    project.build(*ALL)
    project.wait_for_commits()
    project.assert_exact()


def test_doctor_remembers_a_stall_that_ended_with_its_deployment(project):
    shop = Shop(project.with_stream(virtual=True))
    shop.release()
    make_fragile(project)
    shop.stage()
    stall(project)
    shop.clean()
    project.wait_for_commits()
    correct(project)

    def cures():
        return [found["cure"] for found in project.json("doctor")["findings"] if found["kind"] == "not_fed"]

    # A commit in the second of the last error does not count as later than it.
    (cure,) = wait_until(lambda: project.send(1) or cures())
    assert "--select source:events --full-refresh`, then promote" in cure
    shop.release(*ALL, "--full-refresh")
    project.assert_exact()
    assert cures() == []


def test_a_stalled_source_is_cured_with_its_history_kept(project):
    make_fragile(project.with_stream())
    project.build()
    project.execute("INSERT INTO tbl__parsed VALUES (1000000, 0, 0, '2020-01-01')")
    stall(project)
    correct(project)
    assert "may count each retry" in project.build("--keep-history")
    project.wait_for_commits()
    assert project.value("SELECT count() FROM tbl__parsed WHERE id = 1000000") == 1
    project.assert_exact(
        "(SELECT * FROM tbl__parsed WHERE id < 1000000)",
        "(SELECT * REPLACE (events - (key = 0) AS events) FROM tbl__totals FINAL)",
    )
