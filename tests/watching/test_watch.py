"""Scheduled audits, notifications and metrics, with the duties stepped by hand."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from streambuild.errors import StreamBuildError
from streambuild.watching import lease, webhooks
from tests.harness.interference import proxy
from tests.harness.waiting import wait_until
from tests.harness.watching import SECRET, Receiver, SteppedWatch, step
from tests.sinks.outlets import declare, kafka_sink

SMALL = "AUDIT (every 1h); SELECT id, 'private' AS note FROM __ref(\"parsed\") WHERE id >= 10"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def notifying(*receivers):
    """Each is a receiver, or a pair of one and more keys."""
    pairs = (each if isinstance(each, tuple) else (each, "") for each in receivers)
    return "".join(f'[[notifications]]\nurl = "{receiver.url}"\n{keys}\n' for receiver, keys in pairs)


def results(project):
    return [row[0] for row in project.rows("SELECT outcome FROM _streambuild_audits ORDER BY at")]


def make_an_hour_pass(project):
    """For the schedule. `at` is in the key, so the rows are written anew."""
    rows = project.client.raw(
        "SELECT * REPLACE (at - 3600 AS at) FROM _streambuild_audits",
        "Values",
        {"database": project.database},
    )
    project.execute("TRUNCATE TABLE _streambuild_audits")
    project.execute(f"INSERT INTO _streambuild_audits VALUES {rows.decode()}")


@pytest.mark.also_on_older
def test_two_servers_run_each_audit_once_and_report_each_change_once(project, receiver):
    project.with_stream(adopted=True).configure(notifying(receiver))
    project.write("audits/small.sql", SMALL)
    project.write("audits/by_hand.sql", 'AUDIT (severity warning); SELECT id FROM __ref("parsed")')
    project.build()
    reviewed = project.json("plan")["digest"]
    first, second = SteppedWatch(project.root), SteppedWatch(project.root)
    step(first, second)
    assert (results(project), receiver.news()) == (["passed"], [])
    assert [watch.metrics()["leader",] for watch in (first, second)] == [1, 0]
    # What a server stores changes no plan.
    assert project.json("plan")["digest"] == reviewed

    project.send(12)
    step(first)
    assert results(project) == ["passed"]
    make_an_hour_pass(project)
    step(second, first, second)
    assert (results(project), receiver.news()) == (["passed", "failed"], [("broken", "audit", "small")])
    assert receiver.bodies[0]["text"] == "Broken: audit small in shop (test)\nIt found 2 failing rows."
    metrics = second.metrics()
    assert (
        metrics["audit_violations", "small", "error"] == 2 and metrics["audit_failed", "small", "error"] == 1
    )
    assert (metrics["model_rows", "parsed"], metrics["source_rows", "events"]) == (12, 12)
    assert not any("by_hand" in key for key in metrics)

    # The other server takes over, and knows what the first has done. It reports a terminal's run.
    first.stop()
    project.build(code=1)
    step(second)
    ((event, topic, _),) = receiver.news()
    assert (event, topic, len(results(project))) == ("failed", "run", 2)
    assert "The audit small found 2 failing rows" in receiver.bodies[-1]["message"]
    assert "live tables are as they were" in receiver.bodies[-1]["message"]
    assert second.metrics()["last_run_failed", "build"] == 1

    # A rebuild makes the audit due at once.
    project.edit("pipelines/pl__main/parsed.sql", '("events")', '("events") WHERE id < 10')
    project.build()
    step(second)
    assert receiver.news() == [("recovered", "audit", "small")]
    assert second.metrics()["last_run_failed", "build"] == 0
    stored = str([project.rows(f"SELECT * FROM _streambuild_{log}") for log in ("audits", "notifications")])
    everything = stored + str([receiver.bodies, first.said, second.said])
    assert SECRET not in everything and "private" not in everything


@pytest.mark.also_on_older
def test_only_one_of_many_takes_the_lead_and_a_silent_leader_loses_it(project, monkeypatch):
    project.execute("SELECT 1")
    leases, together = [lease.Lease() for _ in range(4)], threading.Barrier(4)

    def contend(each):
        together.wait()
        each.keep(project.client, "shop")
        return each.is_held

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, leases)) == 1
    other, *_, leader = sorted(leases, key=lambda each: each.is_held)

    def silence():
        return lease._read_terms(project.client, "shop")[-1].silent_seconds

    wait_until(lambda: silence() >= 2)
    leader.keep(project.client, "shop")
    assert silence() < 2
    with monkeypatch.context() as patch:
        patch.setattr(lease, "_STALE_SECONDS", -1)
        other.keep(project.client, "shop")
    leader.keep(project.client, "shop")
    assert (other.is_held, leader.is_held, len(project.tables())) == (True, False, 1)
    leader.keep(project.client, "another project")
    assert leader.is_held


@pytest.mark.slow
def test_a_dead_receiver_holds_nothing_up_and_each_hears_what_it_asked_for(project, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "RETRY_PAUSES", (0, 0))
    with (
        Receiver() as silent,
        Receiver(503, 429) as flaky,
        Receiver(*[500] * 9) as dead,
        Receiver(404) as gone,
    ):
        silent.is_open.clear()
        picky = (receiver, 'on = ["audit", "project"]\nseverity = "warning"')
        project.with_stream(adopted=True).configure(notifying(silent, flaky, dead, gone, picky))
        project.write(
            "audits/a.sql",
            'AUDIT (name "<!here> é", severity warning, every 1h); SELECT 1 FROM __ref("report")',
        )
        project.build()
        project.execute("DROP VIEW mv__totals")
        watch = SteppedWatch(project.root)
        watch.keep_lease()
        watch.start_audits()
        wait_until(lambda: watch.read() or (receiver.bodies and watch.notifications.total() == 4))
        assert len(silent.bodies) == 1
        silent.is_open.set()
        step(watch)
        assert [len(each.bodies) for each in (silent, flaky, dead, gone)] == [1, 3, 3, 1]
        assert set(flaky.news()) == {("broken", "model", "totals")}
        assert len({body["id"] for body in flaky.bodies}) == 1
        assert receiver.news() == [("broken", "audit", "<!here> é")]
        assert receiver.bodies[0]["text"].startswith("Warning: audit &lt;!here&gt; é in shop")
        assert watch.metrics()["notifications_total", "failed"] == 2
        assert "Receiver 4 was not told of model totals (error): it answered 404." in watch.said

    # A server that starts on broken files knows no audits, and must not take that for a recovery.
    watch.stop()
    project.model("unfinished", "SELECT")
    restarted = SteppedWatch(project.root)
    step(restarted)
    assert receiver.news() == [("broken", "project", "shop")]
    assert restarted.metrics()["project_compiles",] == 0
    assert any("could not be reached (ConnectError)" in line for line in restarted.said)


@pytest.mark.long
def test_a_stall_a_pause_and_rejected_messages_show(project, receiver):
    project.with_stream().configure(notifying(receiver))
    project.edit(
        "pipelines/pl__main/parsed.sql",
        '("events")',
        """("events")
        WHERE toUInt8(if(JSONHas(kafka_value, 'secret'), JSONExtractString(kafka_value, 'secret'), '1'))""",
    )
    project.build()
    project.produce(["no JSON"])
    project.send(5)
    project.assert_exact()
    watch = SteppedWatch(project.root)
    project.run("source", "pause", "events", "--auto-approve")
    project.wait_for_commits()
    project.produce([{"secret": "private"}])
    step(watch)
    metrics = watch.metrics()
    shown = [
        metrics[f"source_{name}", "events"]
        for name in ("paused", "lag_messages", "rejected_messages", "held")
    ]
    assert (shown, receiver.news()) == ([1, 1, 1, 0], [])
    project.run("source", "resume", "events", "--auto-approve")
    assert wait_until(lambda: step(watch) or receiver.news()) == [("broken", "source", "events")]
    assert "Stalled: parsed throws" in receiver.bodies[0]["text"] and "private" not in str(receiver.bodies)
    assert watch.metrics()["source_stalled", "events"] == 1
    project.edit("pipelines/pl__main/parsed.sql", "toUInt8(", "toUInt8OrZero(")
    project.build()
    assert wait_until(lambda: step(watch) or receiver.news()) == [("recovered", "source", "events")]


@pytest.mark.slow
def test_an_outage_is_reported_by_the_leader_alone_and_recovers_nothing(project, receiver):
    project.with_stream(adopted=True).configure(notifying(receiver))
    project.build()
    project.execute("DROP VIEW mv__totals")
    port, is_down = project.client.connection.port, threading.Event()
    with proxy(port, drops_answer=lambda _: is_down.is_set()) as front:
        project.edit("streambuild_project.toml", f"port = {port}", f"port = {front}")
        watches = [SteppedWatch(project.root) for _ in range(2)]
        step(*watches)
        assert receiver.news() == [("broken", "model", "totals")]
        is_down.set()
        for watch in watches * 3:
            with suppress(StreamBuildError):
                watch.keep_lease()
            watch.read()
            watch.settle()
        assert receiver.news() == [("broken", "warehouse", "ClickHouse")]
        metrics = watches[0].metrics()
        assert metrics["warehouse_up",] == 0 and ("model_rows", "parsed") not in metrics
        is_down.clear()
        for watch in watches:
            wait_until(lambda watch=watch: watch.read() or watch.settle() or not watch.reading.outage)
        step(*watches)
        assert receiver.news() == [("recovered", "warehouse", "ClickHouse")]


@pytest.mark.long
def test_a_failed_refresh_recovers_only_once_one_has_succeeded(built, receiver):
    def refresh(mode):
        built.execute("TRUNCATE TABLE mode")
        built.execute(f"INSERT INTO mode VALUES ({mode})")
        built.execute("SYSTEM REFRESH VIEW mv__summary")

    built.configure(f"build.minimum_row_ratio = 1\n{notifying(receiver)}")
    built.execute("CREATE TABLE mode (n UInt8) ENGINE = MergeTree ORDER BY ()")
    # With 1 it fails, and with 2 it is slow.
    mode = f"(SELECT max(n) FROM {built.database}.mode)"
    sql = f"""SELECT id::UInt64 AS id FROM __ref("parsed")
        WHERE NOT throwIf(id = 0 AND {mode} = 1) AND sleepEachRow(if({mode} = 2, 1, 0)) = 0
        SETTINGS max_block_size = 1"""
    built.model("summary", sql, 'refresh "1 DAY", order_by ["id"]')
    for _ in range(2):
        built.build("--select", "summary")
    watch = SteppedWatch(built.root)
    refresh(1)
    assert wait_until(lambda: step(watch) or receiver.news()) == [("broken", "refresh", "summary")]
    assert watch.metrics()["refresh_failed", "summary"] == 1
    assert watch.metrics()["refresh_next_timestamp_seconds", "summary"] > watch.reading.at - 5
    refresh(2)
    wait_until(
        lambda: (
            built.value(f"SELECT status FROM system.view_refreshes WHERE database = '{built.database}'")
            == "Running"
        )
    )
    step(watch)
    assert receiver.news() == []
    built.execute("SYSTEM CANCEL VIEW mv__summary")
    refresh(0)
    assert wait_until(lambda: step(watch) or receiver.news()) == [("recovered", "refresh", "summary")]
    assert watch.metrics()["refresh_failed", "summary"] == 0


@pytest.mark.slow
def test_a_sink_that_cannot_deliver_is_reported_until_its_rows_have_left(built, receiver):
    built.configure(notifying(receiver))
    declare(built, kafka_sink(built))
    built.build("--changed")
    (sender,) = (name for name in built.tables() if "sender" in name)
    built.execute(f"SYSTEM STOP VIEW {sender}")
    built.send(5)
    watch = SteppedWatch(built.root)
    assert wait_until(lambda: step(watch) or receiver.news()) == [("broken", "sink", "feed")]
    metrics = watch.metrics()
    assert (metrics["sink_health", "feed"], metrics["sink_backlog_rows", "feed"]) == (2, 5)
    built.execute(f"SYSTEM START VIEW {sender}")
    assert wait_until(lambda: step(watch) or receiver.news()) == [("recovered", "sink", "feed")]
    metrics = watch.metrics()
    assert (metrics["sink_delivered_rows_total", "feed"], metrics["sink_backlog_age_seconds", "feed"]) == (
        5,
        0,
    )
