"""Signals, lost connections, restarts and rival writers."""

import os
import signal
import socket
from contextlib import contextmanager, suppress

import pytest

from streambuild.actions import runs
from streambuild.catalog import Mark
from streambuild.catalog.details import LockDetails
from streambuild.executor import lock
from streambuild.sql.names import LOCK
from streambuild.warehouse.failures import Unreachable
from tests.harness.interference import proxy
from tests.harness.kills import Doomed, kill_points
from tests.harness.project import Project
from tests.harness.servers import Servers
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

BUILD = ("build", "--auto-approve")
# At 100 rows, this would replay for minutes.
SLOW = 'SELECT id::UInt64 AS id, sleepEachRow(2)::UInt8 AS nap FROM __ref("parsed")'
SLOW_HEADER = 'order_by ["id"], execution_settings (replay (function_sleep_max_microseconds_per_block 0))'


def replays(project):
    mine = (
        f"query_kind = 'Insert' AND position(query, 'sleepEachRow') AND position(query, '{project.database}')"
    )
    return project.value(f"SELECT count() FROM system.processes WHERE {mine}")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_running_query_and_cleans_up(built, sent):
    before = built.tables()
    built.model("slow", SLOW, SLOW_HEADER)
    process = built.spawn(*BUILD)
    wait_until(lambda: replays(built) or process.poll() is not None)
    process.send_signal(sent)
    output = process.communicate()[0]
    assert process.returncode == 130, output
    assert "Interrupted" in output and "Traceback" not in output
    assert not replays(built)
    assert built.tables() == before
    assert runs.list_runs(built.workspace())[0].status == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize("adopted", [False, True])
def test_a_signal_inside_either_hold_releases_the_source(project, adopted):
    project.with_stream(adopted).build()
    with traffic(project):
        for at in ("ATTACH PARTITION", ["DETACH", "DETACH"], "EXCHANGE"):
            doomed = Doomed(project, BUILD, at, signal.SIGINT)
            # Past the commit point, it finishes the switch instead.
            assert doomed.wait() == (0 if at == "EXCHANGE" else 130), doomed.output
            project.assert_tidy()
    project.assert_exact()


@pytest.mark.slow
def test_the_next_build_ends_the_query_of_a_killed_one(built):
    built.model("slow", SLOW, SLOW_HEADER)
    process = built.spawn(*BUILD)
    wait_until(lambda: replays(built))
    process.kill()
    process.communicate()
    (built.root / "pipelines/pl__main/slow.sql").unlink()
    assert "Healed" in built.build()
    assert not replays(built)
    built.assert_exact()
    assert [run.status for run in runs.list_runs(built.workspace())][:3] == [
        "succeeded",
        "succeeded",
        "abandoned",
    ]


@pytest.mark.long
def test_a_first_build_killed_part_way_is_finished_by_the_next(servers, tmp_path):
    for at in ("CREATE MATERIALIZED VIEW", "RENAME", ["RENAME", "RENAME"], "_raw_message"):
        with Project(tmp_path / "project", servers) as project:
            project.with_stream().send(50)
            assert Doomed(project, BUILD, at).wait() == -signal.SIGKILL
            project.build("--changed")
            project.assert_exact()
            project.assert_tidy()


@pytest.mark.long
def test_a_kill_while_healing_is_healed_too(built):
    with traffic(built, pause=0.05):
        assert Doomed(built, BUILD, ["EXCHANGE", "EXCHANGE"]).wait() == -signal.SIGKILL
        assert "is held" in built.run("plan").output
        assert len(list(kill_points(built, *BUILD, "--changed", step=2))) > 3
    built.assert_exact()
    built.assert_tidy()


@contextmanager
def connection_that_drops(port, text):
    """Passes requests on, but hangs up instead of answering the first that holds `text`."""
    seen = []

    def is_first(data):
        if text in data:
            seen.append(data)
        return text in data and len(seen) == 1

    with proxy(port, drops_answer=is_first) as own_port:
        yield own_port, seen


def test_a_replay_whose_answer_is_lost_is_not_sent_again(built):
    before = built.tables()
    with connection_that_drops(built.client.connection.port, b"_part IN") as (port, seen):
        output = built.build("--port", port, code=1)
    assert len(seen) == 1
    assert "connection was lost" in output
    assert built.tables() == before
    built.assert_exact()


@pytest.mark.long
def test_a_swap_whose_answer_is_lost_is_finished_not_repeated(built):
    before = built.tables()
    with traffic(built), connection_that_drops(built.client.connection.port, b"EXCHANGE TABLES") as (port, _):
        assert "is now complete" in built.build("--port", port, code=1)
    assert all(built.tables()[name] != before[name] for name in ("tbl__parsed", "tbl__totals"))
    built.assert_exact()
    built.assert_tidy()


@pytest.mark.long
@pytest.mark.parametrize(
    ("adopted", "at"),
    [(True, "ATTACH PARTITION"), (True, ["EXCHANGE", "EXCHANGE"]), (False, "ATTACH PARTITION")],
)
def test_a_server_restart_in_a_hold_heals(own_sandbox, tmp_path, adopted, at):
    sandbox = own_sandbox()
    project = Project(tmp_path / "project", Servers.of(sandbox)).with_stream(adopted)
    project.build()
    project.send(100)
    project.assert_exact()
    doomed = Doomed(project, BUILD, at, signal.SIGSTOP).wait_until_stopped()
    project.send(100)
    engine = sandbox.folder / "shard0" / "pid"
    old = engine.read_text()
    os.kill(int(old), signal.SIGKILL)
    wait_until(lambda: engine.read_text() not in ("", old))

    def is_back():
        with suppress(Unreachable):
            return project.value("SELECT count() FROM tbl__parsed") == 100

    wait_until(is_back)
    project.send(100)
    assert doomed.resume() in (0, 1), doomed.output
    project.build("--changed")
    project.assert_exact()
    project.assert_tidy()


def test_a_second_build_is_told_who_holds_the_lock(built):
    first = Doomed(built, BUILD, "_part IN", signal.SIGSTOP).wait_until_stopped()
    output = built.build(code=1)
    assert f"process {first.process.pid}" in output and socket.gethostname() in output
    assert "has the lock" in built.run("plan").output
    assert first.resume() == 0
    built.assert_exact()


def test_a_lock_from_another_host_is_taken_over_once_its_heartbeat_is_missed(built, monkeypatch):
    assert lock.STALE_SECONDS + lock.HEARTBEAT_SECONDS <= 30
    who = {"command": "build", "user": "someone", "host": "elsewhere", "pid": 1, "machine": "elsewhere"}
    built.execute(
        built.client.ddl.create_record(
            LOCK, Mark("", "lock", "20260101T000000Z_a", details=LockDetails(**who))
        )
    )
    assert "by someone on elsewhere" in built.build(code=1)
    monkeypatch.setattr(lock, "STALE_SECONDS", 0)
    wait_until(lambda: not lock.read_holder(built.client).is_alive)
    built.build()
    built.assert_tidy()


@pytest.mark.long
def test_a_holder_that_lost_its_lock_stops(built, monkeypatch):
    first = Doomed(built, BUILD, "_part IN", signal.SIGSTOP).wait_until_stopped()
    monkeypatch.setattr(lock, "STALE_SECONDS", lock.HEARTBEAT_SECONDS)
    wait_until(lambda: not lock.read_holder(built.client).is_alive)
    built.build()
    after = built.tables()
    assert first.resume() == 1
    assert "lost its lock" in first.output
    assert built.tables() == after
    built.assert_exact()


def test_runs_and_their_steps_are_recorded_with_a_ttl(built):
    run_id = built.json(*BUILD)["run_id"]
    summary, events = runs.show_run(built.workspace(), run_id)
    assert (summary.command, summary.status) == ("build", "succeeded")
    assert "Replay parsed" in [event.message for event in events if event.kind == "step_finished"]
    assert " TTL " in built.value("SHOW CREATE _streambuild_runs").replace("\n", " ")
