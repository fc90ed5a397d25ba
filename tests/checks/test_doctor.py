import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from streambuild.project.settings import Connection
from streambuild.sandbox import engine
from streambuild.sandbox.ports import reserved_port
from tests.harness.kills import Doomed
from tests.harness.project import Project
from tests.harness.servers import Servers
from tests.harness.waiting import wait_until

BUILD = ["build", "--auto-approve"]


def findings(project, *arguments, code=1):
    report = project.json("doctor", *arguments, code=code)
    assert all(found["cure"] for found in report["findings"])
    return [(found["kind"], found["subject"]) for found in report["findings"]]


def publish(project):
    staged = project.json(*BUILD, "--full-refresh")["plan"]["deployment_id"]
    project.run("deployment", "promote", staged, "--auto-approve")
    return staged


@pytest.mark.slow
def test_a_run_killed_in_its_switch_is_found_and_finished(shop):
    shop.build()
    assert findings(shop, code=0) == []
    assert Doomed(shop, BUILD, "EXCHANGE").wait() == -signal.SIGKILL
    shop.send(10)
    before = shop.tables()
    assert [kind for kind, _ in findings(shop)] == ["stale_lock", "held_source", "leftovers"]
    assert shop.tables() == before
    output = shop.run("doctor", "--fix").stdout
    assert "release the held source" in output and "Found nothing wrong" in output
    shop.assert_tidy()
    shop.assert_exact()


def test_a_live_run_is_left_alone(shop):
    shop.build()
    running = Doomed(shop, BUILD, "EXCHANGE", signal.SIGSTOP).wait_until_stopped()
    try:
        report = shop.json("doctor", "--fix")
        status = shop.json("status")
    finally:
        assert running.resume() == 0
    assert (report["findings"], report["applied"]) == ([], []) and "is running" in report["notes"][0]
    assert status["sources"][0]["held"] and "streambuild build" in status["running"]


@pytest.mark.long
def test_a_view_without_a_target_is_dropped_so_that_inserts_work_again(shop):
    shop.build()
    shop.execute("CREATE TABLE copy (id UInt64) ENGINE = Memory")
    shop.execute("CREATE MATERIALIZED VIEW theirs TO copy AS SELECT id FROM tbl__parsed")
    shop.execute("DROP TABLE copy, tbl__totals")
    theirs = ("view_without_target", f"{shop.database}.theirs")
    assert findings(shop) == [
        ("view_without_target", "mv__totals"),
        ("missing_input", "view__report"),
        theirs,
    ]
    assert findings(shop, "--fix") == [("missing_input", "view__report"), theirs]
    shop.execute("DROP TABLE theirs")
    shop.send(5)
    shop.build("--select", "totals")
    shop.assert_exact()
    assert findings(shop, code=0) == []


@pytest.mark.long
def test_stable_views_are_restored_or_their_cure_is_named(shop):
    shop.write("pipelines/pl__main/pipeline.toml", 'mode = "virtual"')
    first, second = publish(shop), publish(shop)
    shop.execute("DROP TABLE tbl__parsed")
    assert findings(shop) == [("stable_view", "tbl__parsed")]
    assert findings(shop, "--fix", code=0) == []
    shop.assert_exact()
    shop.execute(f"DROP TABLE tbl__totals__{second}")
    assert f"streambuild deployment rollback {first}" in shop.run("doctor", "--fix", code=1).stdout
    shop.run("deployment", "rollback", first, "--auto-approve")
    shop.send(5)
    shop.assert_exact()
    assert findings(shop, code=0) == []


def test_offsets_that_went_backwards_are_found(project):
    project.with_stream().build()
    project.produce([b"{}"] * 3, partition=0)
    wait_until(lambda: project.value("SELECT count() FROM raw__events") == 3)
    assert findings(project, code=0) == []
    copy = "INSERT INTO raw__events SELECT * REPLACE ({}) FROM raw__events WHERE _replay_offset = 0 LIMIT 1"
    project.execute(copy.format("now64(3) AS _replay_landed_at"))
    assert findings(project, code=0) == [("offsets_went_backwards", "events")]
    # What a recreated topic leaves: landed offsets that the broker has not reached.
    project.execute(copy.format("500 AS _replay_offset").replace("WHERE _replay_offset = 0", ""))
    output = project.run("doctor", code=1).stdout
    assert "partition 0 ends at 3, but offset 500 has been read" in output and "source reset events" in output


@contextmanager
def narrow_user(folder, grants):
    """A server of its own, since the embedded engine reads its users only as it starts."""
    password = secrets.token_hex()
    queries = "".join(f"<query>{grant}</query>" for grant in grants)
    with reserved_port() as http, reserved_port() as native:
        ports = engine.Ports(http, native)
        engine.configure(folder, ports, [ports], password)
        users = folder / "users.xml"
        everything = "<access_management>1</access_management>"
        users.write_text(users.read_text().replace(everything, f"<grants>{queries}</grants>"))

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", http)) == 0

        with subprocess.Popen(
            [sys.executable, "-m", engine.__name__, folder], stdin=subprocess.PIPE
        ) as server:
            try:
                wait_until(listens)
                yield Connection("127.0.0.1", http, engine.USERNAME, password)
            finally:
                server.kill()


@pytest.mark.long
def test_missing_grants_are_named_and_giving_them_is_enough_to_build(servers, tmp_path):
    with narrow_user(tmp_path / "before", ["GRANT SHOW DATABASES ON *.*"]) as connection:
        first = Project(tmp_path / "first", Servers((connection,), servers.broker)).with_stream()
        cures = [found["cure"] for found in first.json("doctor", code=1)["findings"]]
    assert f"Have an administrator run: GRANT INSERT ON `{first.database}`.* TO `streambuild`" in cures
    grants = [cure.partition("run: ")[2].rpartition(" TO ")[0] for cure in cures]
    with narrow_user(tmp_path / "after", grants) as connection:
        project = Project(tmp_path / "second", Servers((connection,), servers.broker))
        project.database = first.database
        project.configure()
        project.send(1)
        project.with_stream().build()
        project.assert_exact()
        project.build()
        assert findings(project, code=0) == []
        assert project.json("status")["health"] == "ok"
        assert project.json("verify")["models"][0]["rows"] == 1
